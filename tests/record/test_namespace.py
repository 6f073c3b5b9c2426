"""Recording from inside a container's pid namespace."""

import pytest

from tests.support import needs

pytestmark = pytest.mark.slow
UNSHARE = ("unshare", "--pid", "--fork")


@pytest.fixture(autouse=True)
def pid_namespaces(root_cli):
    needs.namespace("pid")


def test_ids_are_local_and_other_tasks_are_outside_not_idle(root_cli, program):
    script = f"echo $$; exec {program('split')} 0.5"
    with root_cli.spawn("taskset", "-c", 0, program("crowd"), 0) as outsider:
        outsider.stdout.readline()
        inside = root_cli.under(*UNSHARE, "--mount-proc")
        pid = int(inside("record", "--", "sh", "-c", script).stdout)
    assert root_cli.json("info")["workload"]["pid"] == pid
    [thread] = root_cli.rows("thread")
    assert (thread["pid"], thread["tid"], thread["name"]) == (pid, pid, "split")
    assert thread["cpu_s"] > 0.49
    everyone = root_cli.rows("thread", "--system")
    [outside] = [row for row in everyone if row["name"] == "[outside namespace]"]
    assert outside["samples"] > 50
    assert "crowd" not in [row["name"] for row in everyone]
    assert (
        root_cli.rows("cpu", "--system")[0]["idle_s"] < 0.01
    )  # the outsider never left CPU 0 idle
    switches = root_cli.events("switch")
    tids = {switch[side] for switch in switches for side in ("prev_tid", "next_tid")}
    assert pid in tids
    assert max(filter(None, tids)) < 50


def test_a_proc_from_another_namespace_is_not_believed(root_cli, program):
    said = root_cli.under(*UNSHARE)("record", "--", program("split"), 0.2).stderr
    assert "--mount-proc" in said
    assert root_cli.rows("function")[0]["function"] == "heavy"
    assert [row["name"] for row in root_cli.rows("process")] == ["split"]


def test_the_command_is_ended_even_with_a_proc_from_another_namespace(root_cli):
    root_cli.under(*UNSHARE)("record", "--workload-only", "--duration", "100ms", "--", "sleep", 600)
    assert root_cli.json("info")["workload"]["exit_code"] == 143
