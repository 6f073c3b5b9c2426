"""What the machine or the user lacks is done without, out loud."""

import re
import resource
from pathlib import Path

import pytest

from tests.support import needs, watching
from tests.support.cli import finish


def lines_with(text, part):
    return [line for line in text.splitlines() if part in line]


@pytest.mark.slow
def test_samples_come_from_cycles_where_perf_counts_them_else_from_cpu_clock(cli, program):
    split = program("split")
    probe = cli.run(needs.perf(), "stat", "-x,", "-e", "cycles:u", split, 0.05, status=None)
    has_pmu = bool(re.search(r"^[1-9]\d*,", probe.stderr, re.MULTILINE))
    said = cli("record", "--", split, 0.2).stderr
    assert cli.json("info")["sampling"]["event"] == ("cycles" if has_pmu else "cpu-clock")
    assert len(lines_with(said, "cpu-clock")) == (0 if has_pmu else 1)
    [thread] = cli.rows("thread")
    assert thread["samples"] > 100
    assert thread["counts"]["cycles"] > 0 if has_pmu else thread["counts"]["cycles"] is None


def test_an_ordinary_user_gets_what_the_paranoid_level_allows_and_is_told(user_cli):
    level = needs.paranoid_level()
    said = user_cli("record", "--", "true").stderr
    assert user_cli.json("info")["scope"] == ("workload" if level > 0 else "system")
    assert ("only the command's own tree" in said) == (level > 0)
    assert ("user space only" in said) == (level > 1)
    assert (f"kernel.perf_event_paranoid is {level}" in said) == (level > 0)


def test_asking_for_the_whole_system_without_the_right_is_an_error(user_cli):
    refused = needs.paranoid_level() > 0
    said = user_cli("record", "-a", "--", "touch", "ran", status=125 if refused else 0).stderr
    assert ("sysctl kernel.perf_event_paranoid=0" in said) == refused
    assert (user_cli.folder / "ran").exists() != refused


@pytest.mark.slow
def test_a_rate_above_the_kernels_limit_is_lowered_and_leaves_no_child(cli):
    setting = Path("/proc/sys/kernel/perf_event_max_sample_rate")
    before = int(setting.read_text())
    with cli.start("record", "--workload-only", "-F", before * 10, "--", "true") as recorder:
        said = finish(recorder).stderr
        assert watching.session_members(recorder.pid) == []
    assert len(lines_with(said, "perf_event_max_sample_rate")) == 1
    # The kernel lowers its own limit when interrupts are slow.
    assert int(setting.read_text()) <= cli.json("info")["sampling"]["rate_hz"] <= before


@pytest.mark.slow
def test_a_small_locked_memory_limit_gives_smaller_rings_and_names_the_limit(
    lone_user_cli, program
):
    limited = lone_user_cli.under("prlimit", f"--memlock={resource.getpagesize()}")
    said = limited("record", "--", program("split"), 0.2).stderr
    assert len(lines_with(said, "ulimit -l")) == (needs.paranoid_level() >= 0)
    assert lone_user_cli.rows("function")[0]["function"] == "heavy"


def test_seccomp_is_named_as_the_cause_and_not_the_paranoid_level(each_cli, program):
    confined = each_cli.under(program("forbid"), "perf_event_open")
    said = confined("record", "--engine", "perf", "--", "touch", "ran", status=125).stderr
    assert "seccomp" in said
    assert "paranoid" not in said
    assert list(each_cli.folder.iterdir()) == []


@pytest.mark.slow
def test_without_tracepoints_every_switch_still_arrives(root_cli, program):
    needs.namespace("mount")
    script = 'umount -a -t tracefs; exec setpriv --bounding-set=-sys_admin "$@"'
    limited = root_cli.under(
        "unshare", "--mount", "--propagation=private", "sh", "-c", script, "sh"
    )
    done = limited("record", "-a", "--", program("switches"), program("tally"), 1000, 2000)
    assert len(lines_with(done.stderr, "switch records")) == 1
    assert root_cli.json("info")["scope"] == "system"
    [tally] = [row for row in root_cli.rows("process") if row["name"] == "tally"]
    assert tally["switches"] == pytest.approx(int(done.stdout.split()[-1]), abs=5)
    assert tally["switches"] > 20
