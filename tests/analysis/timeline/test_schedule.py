"""Times and counts, from the switches of a system-wide capture."""

import pytest

from tests.support.made_up import KERNEL_TEXT, MadeUp, encode, ns
from tests.support.made_up_reading import events, info, report, rows
from tests.support.made_up_records import Tracepoints

TIMES = ("busy_s", "idle_s", "offline_s", "unknown_s")
KERNELS = {
    "64-bit": Tracepoints(),
    "12-byte common header": Tracepoints(common_bytes=12),
    "4-byte prev_state": Tracepoints(long_bytes=4),
    "switch records": False,
}


def board(cpus=(0,), **options):
    made = MadeUp(cpus, **{"rates": {"cycles": 1000}} | options)
    made.process(10, b"app", threads={11: b"worker"})
    made.process(20, b"daemon")
    return made


def cycles(count):
    return {"cycles": count}


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_thread_gets_the_time_and_counts_between_its_switches(kernel):
    made = board(tracepoints=KERNELS[kernel])
    made.slices(10, 15, 11, 20, 0, 50, 10, 75, 20)
    assert rows(made, "thread", "cpu_s", "switches", "counts") == {
        10: (0.040, 2, cycles(40_000)),
        11: (0.005, 1, cycles(5_000)),
        20: (0.025, 0, cycles(25_000)),
        0: (0.030, 1, cycles(30_000)),
    }
    assert rows(made, "process", "cpu_s", "counts")[10] == (0.045, cycles(45_000))
    assert rows(made, "cpu", *TIMES, "switches") == {0: (0.07, 0.03, 0, 0, 4)}
    assert info(made)["switches"] == 4


@pytest.mark.parametrize("kernel", ["64-bit", "switch records"])
def test_time_around_lost_switches_is_unknown_and_never_idle(kernel):
    made = board(tracepoints=KERNELS[kernel])
    made.switch(10, 10, 0)
    made.switch(20, 0, 20, lost=True)
    made.switch(60, 20, 0, lost=True)
    made.lost(70, 2)
    made.switch(70, 0, 10)
    assert rows(made, "cpu", *TIMES) == {0: (0.04, 0, 0, 0.06)}
    assert rows(made, "thread", "cpu_s", "counts") == {
        10: (0.04, cycles(40_000)),
        0: (None, cycles(None)),
    }
    assert "lost 2 records" in report(made, "cpu")["warnings"][0]


def test_time_before_a_loss_at_the_very_end_is_unknown():
    made = board()
    made.switch(10, 10, 0)
    made.switch(20, 0, 20, lost=True)
    assert rows(made, "cpu", *TIMES) == {0: (0.01, 0, 0, 0.09)}


def test_time_with_counting_off_is_nobodys():
    made = board()
    made.counting(30, on=False)
    made.counting(70, on=True)
    made.slices(10, 10, 11)
    made.slices(20, 80, 0)
    assert rows(made, "thread", "cpu_s") == {10: 0.01, 11: 0.02, 20: 0.01, 0: 0.02}
    assert rows(made, "cpu", *TIMES, "counts") == {0: (0.04, 0.02, 0, 0, cycles(60_000))}
    assert info(made)["duration_s"] == 0.06


def test_a_cpu_that_never_switches_belongs_to_whoever_proc_shows_there():
    made = board((0, 1, 2))
    made.running({0: [11], 2: [10, 20]})
    assert rows(made, "cpu", *TIMES) == {0: (0.1, 0, 0, 0), 1: (0, 0.1, 0, 0), 2: (0, 0, 0, 0.1)}
    assert rows(made, "thread", "cpu_s", "counts")[11] == (0.1, cycles(100_000))
    assert report(made, "cpu")["total"]["counts"] == cycles(300_000)


def test_a_silent_cpu_is_not_called_idle_when_proc_hides_tasks():
    made = board()
    made.running({}, complete=False)
    assert rows(made, "cpu", *TIMES) == {0: (0, 0, 0, 0.1)}


def test_a_cut_capture_is_known_up_to_its_last_reading():
    made = board()
    made.slices(0, 10, 10)
    made.reading(45, 0, "tick")
    assert rows(made, "cpu", *TIMES, cut=60) == {0: (0.035, 0.01, 0, 0.015)}
    assert rows(made, "thread", "counts", cut=60)[10] == cycles(35_000)


def test_a_thread_that_nothing_describes_gets_its_pid_from_its_switches():
    made = board()
    made.pids[31] = 30
    made.slices(0, 5, 31, 25, 0)
    assert rows(made, "thread", "pid", "name", "cpu_s")[31] == (30, "[unknown]", 0.02)


def test_an_unplugged_cpu_is_offline_and_not_idle():
    made = board((0, 1), offline=[0])
    made.slices(10, 10, 0, cpu=1)
    made.hotplug(25, 1, online=False)
    made.hotplug(65, 1, online=True)
    made.slices(0, 70, 10, cpu=1)
    made.sample(80, 10, cpu=1)
    made.hotplug(90, 0, online=True)
    assert rows(made, "cpu", *TIMES, "samples") == {
        0: (0, 0, 0.09, 0.01, 0),
        1: (0.04, 0.02, 0.04, 0, 1),
    }
    assert [(e["cpu"], e["online"]) for e in events(made, "hotplug")] == [
        (0, False),
        (1, False),
        (1, True),
        (0, True),
    ]


def test_a_cpu_found_offline_only_later_is_offline_from_when_it_left():
    made = board()
    made.slices(0, 10, 10)
    made.hotplug(25, 0, online=False)
    frames = made.frames()
    late = [frame for frame in frames if frame[1].get("time_ns") == ns(25)]
    frames = [frame for frame in frames if frame not in late]
    frames[-4:-4] = late
    assert rows(encode(frames), "cpu", *TIMES) == {0: (0.015, 0.01, 0.075, 0)}


@pytest.mark.parametrize("opened_ms", [25, 35], ids=["while offline", "between unplugs"])
def test_a_group_that_opened_as_its_cpu_left_vouches_for_no_idle_time(opened_ms):
    made = board()
    made.slices(0, 10, 10)
    made.hotplug(20, 0, online=False)
    # Its "off" is dated when the CPU left, and so before its "on".
    made.reading(opened_ms, 0, "on")
    made.running({}, ms=opened_ms + 1)
    for ms, online in ((30, True), (40, False), (70, True)):  # too quickly to open another
        made.add(ms, "hotplug", cpu=0, online=online)
    made.reading(80, 0, "off")
    assert rows(made, "cpu", *TIMES) == {0: (0.01, 0.01, 0.04, 0.04)}


def test_cpus_keep_their_numbers_around_offline_ones():
    made = board(range(6), offline=(1, 2))
    for cpu in (0, 3, 4, 5):
        made.slices(10, 10 + 10 * cpu, 0, cpu=cpu)
        made.sample(5 + cpu / 10, 10, cpu=cpu)
    assert rows(made, "cpu", "busy_s", "offline_s", "samples") == {
        0: (0.01, 0, 1),
        1: (0, 0.1, 0),
        2: (0, 0.1, 0),
        3: (0.04, 0, 1),
        4: (0.05, 0, 1),
        5: (0.06, 0, 1),
    }
    assert [event["cpu"] for event in events(made, "sample")] == [0, 3, 4, 5]
    assert report(made, "cpu")["total"]["counts"] == cycles(400_000)


def big_little():
    rates = {"cycles": 1000, "stalls": 10}
    made = board((0, 1), rates=rates, clusters={1: 1}, lacking=[(0, "stalls")])
    made.slices(10, 30, 0)
    made.slices(0, 40, 10, 60, 20, cpu=1)
    return made


def test_a_count_that_one_cluster_lacks_is_null_wherever_it_would_be_partial():
    made = big_little()
    assert rows(made, "cluster", "name", "counts") == {
        0: ("Cortex-A53", {"cycles": 100_000, "stalls": None}),
        1: ("Cortex-A72", {"cycles": 100_000, "stalls": 1000}),
    }
    assert report(made, "cluster")["total"]["counts"] == {"cycles": 200_000, "stalls": None}
    threads = rows(made, "thread", "counts")
    assert threads[10] == {"cycles": 50_000, "stalls": None}
    assert threads[20] == {"cycles": 40_000, "stalls": 400}


def test_a_workload_that_stays_on_one_cluster_keeps_that_clusters_counts():
    made = big_little()
    made.workload(20)
    assert report(made, "cluster")["total"]["counts"] == {"cycles": 40_000, "stalls": 400}


def test_a_count_is_null_if_a_cpu_lacks_it_whose_time_is_unknown():
    made = board((0, 1), lacking=[(0, "cycles")])
    made.slices(10, 30, 0, cpu=1)
    assert report(made, "cpu")["total"]["counts"] == cycles(None)


def test_a_counter_lost_midway_is_null_and_not_a_partial_sum():
    made = board()
    made.reading(0, 0, "on")
    made.slices(10, 20, 20)
    made.drop_counter(50, 0, "cycles")
    made.slices(20, 70, 0)
    assert rows(made, "cpu", "busy_s", "counts") == {0: (0.07, cycles(None))}
    assert rows(made, "thread", "counts")[20] == cycles(None)


def test_an_uncore_count_belongs_to_its_cpu_and_to_no_thread():
    made = board(rates={}, asked=["ddr"], counters=["ddr"], uncore=["ddr"])
    made.slices(10, 30, 0)
    made.add(101, "totals", name="ddr", values=[(None, 0, 77)])
    assert rows(made, "cpu", "counts") == {0: {"ddr": 77}}
    assert rows(made, "thread", "counts")[10] == {"ddr": None}


def container(**options):
    made = board(pid_namespace=True, **options)
    made.local = {5010: 10}
    made.slices(5010, 15, 7000, 45, 0, 65, 5010, 85, 0)
    for ms, tid in ((5, 5010), (25, 7000), (55, 0)):
        made.sample(ms, tid, KERNEL_TEXT)
    return made


def test_in_a_pid_namespace_ids_are_local_and_outsiders_are_never_idle():
    made = container()
    assert rows(made, "thread", "name", "cpu_s", "samples") == {
        10: ("app", 0.035, 1),
        None: ("[outside namespace]", 0.03, 1),
        0: ("[idle]", 0.035, 1),
    }
    assert rows(made, "cpu", *TIMES) == {0: (0.065, 0.035, 0, 0)}


def test_in_a_pid_namespace_without_tracepoints_idle_is_not_claimed():
    made = container(tracepoints=False)
    assert rows(made, "cpu", *TIMES) == {0: (0.035, None, 0, 0.065)}
    assert rows(made, "thread", "name", "samples") == {
        10: ("app", 1),
        None: ("[outside namespace or idle]", 2),
    }
