"""A workload that moves between the two clusters."""

import json

import pytest

from tests.board.running import install, record, run, stat

LITTLE, BIG = [0, 1], [2, 3]
MOVING = "sh -c 'taskset -c 1 ./split 0.6; sleep 0.3; taskset -c 2 ./split 0.6'"
# QEMU's cycle counter runs at 1 GHz whatever the frequency.
CYCLES_A_SECOND = 1e9


@pytest.fixture(scope="module")
def moved(big_little):
    install(big_little, "split")
    return record(big_little, f"-- {MOVING}", kernel_names=True)


def test_each_cluster_has_its_own_pmu_and_capacity(moved):
    cpus = moved.info["cpus"]
    assert [cpu["pmu"] for cpu in cpus] == ["armv8_cortex_a53"] * 2 + ["armv8_cortex_a72"] * 2
    assert [cpu["cluster"] for cpu in cpus] == [0, 0, 1, 1]
    assert cpus[0]["capacity"] < cpus[2]["capacity"] == 1024


def test_cycles_come_from_both_clusters_and_add_up(moved):
    report = moved.capture.report("cluster")
    assert sorted(row["cpus"] for row in report["rows"]) == [LITTLE, BIG]
    for row in report["rows"]:
        assert row["samples"] > 10
        assert row["counts"]["cycles"] > 0.5 * CYCLES_A_SECOND
    total = report["total"]["counts"]["cycles"]
    assert total == sum(row["counts"]["cycles"] for row in report["rows"])
    assert total == sum(row["counts"]["cycles"] for row in moved.rows("process", "pid").values())


def test_a_missing_event_is_null_and_costs_no_other(moved):
    assert moved.said.count("not counting instructions") == 1
    assert moved.info["sampling"]["event"] == "cycles"
    assert moved.capture.report("cluster")["total"]["counts"]["instructions"] is None


def test_idle_and_frequency_changes_are_in_the_capture(moved):
    assert {event["cpu"] for event in moved.events("idle")} == {0, 1, 2, 3}
    assert moved.info["frequency_events"] > 0
    assert {event["cpu"] for event in moved.events("frequency")} == {0, 1, 2, 3}


def test_user_and_kernel_functions_have_their_names(moved):
    rows = moved.rows("function", "function")
    assert rows["heavy"]["samples"] > rows["light"]["samples"] > 0
    assert rows["el0_svc"]["binary"] == "[kernel]"


@pytest.mark.thorough
def test_an_event_of_one_cluster_and_a_steady_frequency(big_little):
    install(big_little, "split")
    policies = "/sys/devices/system/cpu/cpufreq/policy*"
    govern = f"for p in {policies}; do echo %s > $p/scaling_governor; done"
    only_big = "armv8_cortex_a72/cpu_cycles/"
    try:
        recorded = record(
            big_little,
            f"-e cycles:ppp,{only_big} --regs sp,pc -- {MOVING}",
            before=govern % "performance",
        )
        tops = run(big_little, f"cat {policies}/scaling_max_freq").stdout.split()
    finally:
        run(big_little, govern % "schedutil")

    assert f"{only_big} on CPUs 0-1" in recorded.said
    little, big = (recorded.rows("cluster", "cluster")[number]["counts"] for number in (0, 1))
    assert little[only_big] is None
    assert min(little["cycles:ppp"], big["cycles:ppp"], big[only_big]) > 0.5 * CYCLES_A_SECOND

    assert recorded.info["frequency_events"] == 0
    starts = {event["cpu"]: event["khz"] for event in recorded.events("frequency")}
    assert starts == {cpu: int(tops[cpu // 2]) for cpu in LITTLE + BIG}

    # These cores accept the request for precision, and have none.
    assert "without precision" in recorded.said
    assert recorded.info["sampling"]["precise"] == 0
    samples = recorded.events("sample")
    assert not any(sample["exact_ip"] for sample in samples)
    # A task is still sampled for a moment after its exit, and then has left the workload.
    exits_ns = {one["pid"]: one["time_ns"] for one in recorded.events("exit")}
    ours = [s for s in samples if s["name"] == "split" and s["time_ns"] <= exits_ns[s["pid"]]]
    assert {tuple(sample["regs"]) for sample in ours} == {("sp", "pc")}
    assert {sample["regs"] for sample in samples if sample["pid"] == 0} == {None}


@pytest.mark.parametrize(("cpu", "cluster"), [(1, 0), (2, 1)])
@pytest.mark.thorough
def test_stat_counts_a_workload_in_full_on_either_cluster(big_little, cpu, cluster):
    install(big_little, "split")
    split = "--per-cluster" if cluster else ""
    result = stat(big_little, f"--pin {cpu} {split} -e task-clock,cycles -- ./split 1")
    counts = {(c["event"], c["cluster"] if split else cluster): c for c in result["counts"]}
    cycles, clock = counts["cycles", cluster], counts["task-clock", cluster]
    assert cycles["running_pct"] == 100
    assert cycles["value"] == pytest.approx(clock["value"] * CYCLES_A_SECOND / 1e9, rel=0.15)
    if split:
        assert counts["cycles", 0]["value"] == 0


@pytest.mark.thorough
def test_stat_scales_groups_that_take_turns(big_little):
    install(big_little, "split")
    # Each group takes four of a core's seven counters, so only one fits at a time.
    group, too_large = "{" + ",".join(["cycles"] * 4) + "}", "{" + ",".join(["cycles"] * 8) + "}"
    result = stat(
        big_little, f"-e task-clock,{group},{group},{too_large},instructions -- ./split 2"
    )
    clock, *cycles, instructions = result["counts"]
    for count in cycles[:8]:
        assert 35 < count["running_pct"] < 65
        assert count["value"] == pytest.approx(clock["value"] * CYCLES_A_SECOND / 1e9, rel=0.25)
    assert [(count["value"], count["status"]) for count in cycles[8:]] == [
        (None, "not counted")
    ] * 8
    assert (instructions["value"], instructions["status"]) == (None, "not supported")
    assert any("more events than the PMU has counters" in line for line in result["warnings"])


@pytest.mark.thorough
def test_doctor_and_list_say_what_each_cluster_has(big_little):
    doctor = json.loads(run(big_little, "gatorpy doctor --json").stdout)
    assert doctor["model"] == "linux,dummy-virt"
    assert {check["name"] for check in doctor["checks"] if not check["ok"]} == {
        "instructions on CPUs 0-1",
        "instructions on CPUs 2-3",
        "idle state names",
    }
    listed = json.loads(run(big_little, "gatorpy list --json '*c[yt][ci][lo]*'").stdout)
    clusters = {event["name"]: event["clusters"] for event in listed["events"]}
    assert clusters["cycles"] == [0, 1]
    assert "instructions" not in clusters
