"""Real cgroups, with a CPU quota and a limit on memory."""

import pytest

from tests.board.running import ROOMY, install, record, stat

TOP = "/sys/fs/cgroup"
PREPARE = f"""
mountpoint -q {TOP} || mount -t cgroup2 none {TOP}
echo +cpu +memory > {TOP}/cgroup.subtree_control
mkdir -p {TOP}/free.service {TOP}/held.service {TOP}/small.service
echo 25000 100000 > {TOP}/held.service/cpu.max
echo 32M > {TOP}/small.service/memory.max
"""


def within(name, command):
    return f"echo 0 > {TOP}/{name}.service/cgroup.procs; exec {command}"


def kernels_figures(guest, name):
    lines = guest.run(f"cat {TOP}/{name}.service/cpu.stat").stdout.splitlines()
    return {key: int(value) / 1e6 for key, value in map(str.split, lines)}


@pytest.fixture
def both(big_little):
    """A command that runs for 3 s of CPU time in one cgroup, and for 1 s in one with a quota."""
    install(big_little, "split")
    big_little.run(f"rmdir {TOP}/*.service")
    # Each is moved between its fork and its exec, as by a container's runtime.
    script = f"({within('free', './split 3')}) & ({within('held', 'taskset -c 1 ./split 1')}); wait"
    (big_little.dir / "both.sh").write_text(script)
    return "-- sh both.sh"


def test_two_cgroups_have_their_split_and_their_quota(big_little, both):
    # Whole copies of stacks can fill even these rings, and a loss makes the waits unknown.
    recorded = record(big_little, f"{ROOMY} -g {both}", before=PREPARE)
    rows = recorded.rows("cgroup", "name")
    for name, seconds in (("free", 3), ("held", 1)):
        truth, row = kernels_figures(big_little, name), rows[f"{name}.service"]
        assert truth["usage_usec"] >= seconds
        assert row["cpu_s"] == pytest.approx(truth["usage_usec"], rel=0.15)
        assert (row["quota_s"] or 0) == pytest.approx(truth["throttled_usec"], rel=0.15)
    assert rows["held.service"]["runnable_s"] < rows["held.service"]["quota_s"] / 3
    overview = recorded.capture.filtered(cgroup="held").report()["overview"]
    assert "quota" in {finding["code"] for finding in overview["findings"]}


@pytest.mark.thorough
def test_stat_counts_each_cgroup(big_little, both):
    (big_little.dir / "meter").write_text("2\n")
    flags = "--by cgroup -G free,held -e cpu-clock --sensor file:meter:W"
    counts = stat(big_little, f"{flags} {both}", before=PREPARE)
    found = {count["name"]: count["value"] / 1e9 for count in counts["counts"]}
    truth = {f"{n}.service": kernels_figures(big_little, n)["usage_usec"] for n in ("free", "held")}
    assert found == pytest.approx(truth, rel=0.15)
    joules = {one["name"]: one["total_j"] for one in counts["energy"]["cgroups"]}
    assert sum(joules.values()) <= counts["energy"]["total_j"]
    for name, time_s in truth.items():  # it has all of the 2 W, or shares them with a few others
        assert 2 * time_s / 4 < joules[name] < 2 * time_s * 1.15


@pytest.mark.thorough
def test_a_kill_by_the_oom_killer_is_named(big_little):
    install(big_little, "toucher")
    command = f"-- sh -c '{within('small', './toucher 100')}'"
    overview = record(big_little, command, before=PREPARE, status=137).capture.report()["overview"]
    [victim] = overview["memory"]["oom_kills"]
    assert (victim["name"], victim["in_workload"]) == ("toucher", True)
    assert "OOM killer ended toucher" in overview["findings"][0]["text"]
