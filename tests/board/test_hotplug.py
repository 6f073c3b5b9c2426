"""CPUs that leave and arrive, in every order."""

import pytest

from tests.board.running import install, record, replug, set_online, stat, without

AWAY_S = 1.0
# The workload's parent is the helper, and the helper's is the recorder.
COUNT_EVENTS = """
recorder=$(awk '/^PPid/ {print $2}' /proc/$PPID/status)
events() { ls -l /proc/$recorder/fd | grep -c perf_event; }
"""


def changes(recorded, cpu):
    return [event["online"] for event in recorded.events("hotplug") if event["cpu"] == cpu]


def assert_times_add_up(recorded):
    for row in recorded.rows("cpu", "cpu").values():
        parts = (row["busy_s"], row["idle_s"] or 0, row["offline_s"], row["unknown_s"])
        assert sum(parts) == pytest.approx(recorded.info["duration_s"], abs=1e-6)


@pytest.mark.parametrize(
    ("launcher", "scope"),
    [
        ("", "-a"),
        pytest.param(without("libudev"), "-a", marks=pytest.mark.thorough),
        pytest.param("", "--workload-only", marks=pytest.mark.thorough),
    ],
    ids=["uevents", "without libudev", "workload only"],
)
def test_a_replugged_cpu_is_sampled_again_and_its_gap_is_offline(big_little, launcher, scope):
    install(big_little, "split")
    work = replug(big_little, 3, meanwhile="taskset -c 3 ./split 600") + "; sleep 1; kill $!; wait"
    recorded = record(big_little, f"{scope} -- sh -c '{work}'", launcher)
    assert ("polling for CPU hotplug" in recorded.said) == bool(launcher)
    assert changes(recorded, 3) == [False, True]
    cpus = recorded.rows("cpu", "cpu")
    assert cpus[3]["offline_s"] >= 0.7 * AWAY_S
    assert [cpus[cpu]["offline_s"] for cpu in (0, 1, 2)] == [0, 0, 0]
    assert cpus[3]["counts"]["cycles"] > 0
    assert_times_add_up(recorded)
    # Its exec can come before the CPU's events are open again, and must not cost it its names.
    there = [s for s in recorded.events("sample") if s["cpu"] == 3 and s["stack"][0] == "heavy"]
    assert len(there) > 10
    assert {sample["name"] for sample in there} == {"split"}
    assert recorded.rows("process", "name")["split"]["samples"] >= len(there)


@pytest.mark.thorough
def test_cpus_that_are_offline_at_the_start_keep_their_numbers(big_little):
    install(big_little, "split")
    work = f"taskset -c 3 ./split 0.5; {set_online(2, True)}; taskset -c 2 ./split 1.5"
    before = f"{set_online(1, False)}; {set_online(2, False)}"
    recorded = record(big_little, f"-- sh -c '{work}'", before=before)
    assert (changes(recorded, 1), changes(recorded, 2)) == ([False], [False, True])
    assert [cpu["cluster"] for cpu in recorded.info["cpus"]] == [0, 0, 1, 1]
    assert recorded.info["cpus"][2]["name"] == recorded.info["cpus"][3]["name"] == "Cortex-A72"
    assert {s["cpu"] for s in recorded.events("sample") if s["stack"][0] == "heavy"} == {2, 3}
    cpus = recorded.rows("cpu", "cpu")
    assert cpus[1]["offline_s"] == pytest.approx(recorded.info["duration_s"])
    assert 0.5 < cpus[2]["offline_s"] < recorded.info["duration_s"] - 1
    assert 2 in {event["cpu"] for event in recorded.events("frequency")}
    assert_times_add_up(recorded)


@pytest.mark.thorough
def test_fifty_quick_cycles_leave_the_cpu_sampled_and_no_descriptor_open(big_little):
    install(big_little, "split")
    (big_little.dir / "cycles.sh").write_text(f"""
        {COUNT_EVENTS}
        events > descriptors
        for n in $(seq 50); do {set_online(3, False)}; {set_online(3, True)}; done
        taskset -c 3 ./split 5
        events >> descriptors
    """)
    # At a rate that the kernel will lower meanwhile, which each reopening must survive.
    recorded = record(big_little, "-F 997 -- sh cycles.sh")
    before, after = (big_little.dir / "descriptors").read_text().split()
    assert int(before) == int(after) > 0
    seen = changes(recorded, 3)
    assert 1 <= len(seen) // 2 <= 50
    assert seen == [False, True] * (len(seen) // 2)
    assert any(s["cpu"] == 3 and s["stack"][0] == "light" for s in recorded.events("sample"))
    assert recorded.info["complete"]
    assert_times_add_up(recorded)


@pytest.mark.thorough
def test_cycles_under_load_leave_nothing_uncounted_stopped_or_open(big_little):
    install(big_little, "split")
    install(big_little, "ordeal")
    away, back = (f"{set_online(2, on)}; {set_online(3, on)}" for on in (False, True))
    (big_little.dir / "loaded.sh").write_text(f"""
        {COUNT_EVENTS}
        events > descriptors
        ./split 600 & load=$!
        echo fork 30 | taskset -c 0 ./ordeal > answers & storm=$!
        for n in $(seq 8); do {away}; {back}; done
        wait $storm
        grep -E '^(State|TracerPid)' /proc/$load/status > load
        kill $load
        taskset -c 3 ./split 5
        events >> descriptors
    """)
    recorded = record(big_little, "-- sh loaded.sh")
    before, after = (big_little.dir / "descriptors").read_text().split()
    assert int(before) == int(after) > 0
    assert (big_little.dir / "load").read_text().split()[1::3] == ["R", "0"]
    pid, *descriptors, _ = (big_little.dir / "answers").read_text().split()
    assert descriptors == ["0", "1", "2"]
    assert "gatorpy" not in big_little.run("cat /proc/[0-9]*/comm").stdout
    forks = [event for event in recorded.events("fork") if event["parent_tid"] == int(pid)]
    assert len(forks) <= 30 <= len(forks) + recorded.info["lost"]
    for cpu in (2, 3):
        seen = changes(recorded, cpu)
        assert seen == [False, True] * max(1, len(seen) // 2)
    assert recorded.info["complete"]
    assert_times_add_up(recorded)


@pytest.mark.thorough
def test_stat_keeps_a_replugged_cpus_counts_and_goes_on(big_little):
    install(big_little, "calls")
    calls = "taskset -c 3 ./calls"
    away = f"{set_online(3, False)}; sleep {AWAY_S}; {set_online(3, True)}"
    event = "syscalls:sys_enter_getppid"
    work = f"sh -c '{calls} 1000; {away}; sleep 2; {calls} 234'"
    result = stat(big_little, f"-C 3 -e '{{cpu-clock,cycles,{event}}}' -- taskset -c 0 {work}")
    clock, cycles, called = result["counts"]
    assert called["value"] == 1234
    assert cycles["running_pct"] == 100
    assert clock["value"] / 1e9 < result["elapsed_s"] - 0.9 * AWAY_S
