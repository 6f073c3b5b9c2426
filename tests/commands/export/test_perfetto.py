"""The Perfetto export, read by Perfetto's own trace_processor."""

from collections import Counter

import pytest

import gatorpy
from gatorpy.read import reader
from tests.commands.export import captures, timelines
from tests.commands.export.perfetto_trace import NOT_IDLE, Trace, protos
from tests.commands.export.timelines import FIXTURES, TURNS
from tests.support.made_up import START_NS, MadeUp, ns
from tests.support.made_up_records import Tracepoints

pytestmark = pytest.mark.slow


@pytest.fixture(params=[reader.BATCH_BYTES, 0], ids=["one batch", "many batches"])
def trace(request, export, monkeypatch, tmp_path):
    """`trace(capture or MadeUp, *flags)`."""
    monkeypatch.setattr(reader, "BATCH_BYTES", request.param)

    def run(capture, *flags):
        if isinstance(capture, MadeUp):
            (tmp_path / "made-up.gpy").write_bytes(capture.bytes())
            capture = tmp_path / "made-up.gpy"
        return Trace(export(capture, "perfetto", *flags))

    return run


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return timelines.board(tmp_path_factory.mktemp("board") / "board.gpy")


def test_the_75_25_program_has_the_reports_shares(export, split_capture, capsys):
    found = Trace(export(split_capture, "perfetto", "--no-inline")).shares()
    rows = gatorpy.open(split_capture).report("function", children=False)["rows"]
    total = sum(row["samples"] for row in rows)
    warned = "counts all samples alike" in capsys.readouterr().err
    for row in [row for row in rows if row["samples"]][:2]:  # [unsampled] has none
        assert found[row["function"]] == pytest.approx(100 * row["samples"] / total)
        assert warned or found[row["function"]] == pytest.approx(row["self_pct"], abs=0.5)


def test_a_note_tells_when_counting_samples_gives_other_shares(export, shapes_capture, capsys):
    samples = list(Trace(export(shapes_capture, "perfetto")).samples())
    assert "visit has 20.0% of the samples, but 35.0% of the cycles" in capsys.readouterr().err
    stacks = Counter(";".join(name for name, _ in stack) for _, stack in samples)
    assert (stacks["main;outer;inner"], stacks["main;walk;visit;walk;visit"]) == (3, 1)
    in_kernel = [stack for one, stack in samples if one.cpu_mode == protos.Profiling.MODE_KERNEL]
    assert [stack[-1][0] for stack in in_kernel] == ["do_syscall"] * 2
    assert {one.cpu: one.timebase_count for one, _ in samples} == {0: 60_000, 1: 40_000}
    assert {(one.pid, one.tid) for one, _ in samples} == {(10, 10), (10, 11)}


def test_odd_names_stay_text(export, odd_capture):
    found = Trace(export(odd_capture, "perfetto"))
    binary = captures.ODD_BINARY.decode(errors="backslashreplace")
    assert [stack[-1] for _, stack in found.samples()] == [
        (name, binary) for name in captures.ODD_FUNCTIONS
    ]
    names = [found.threads()[11 + n][1] for n in range(len(captures.ODD_THREADS))]
    assert names == [name.decode(errors="backslashreplace") for name in captures.ODD_THREADS]


def test_lost_and_offline_time_is_neither_idle_nor_a_threads(trace, board):
    found = trace(board)
    for cpu, turns in TURNS.items():
        assert found.named_slices(cpu) == [turn[:3] for turn in turns]
    assert found.states(0)[:4] == ["R", "D", "R", "S"]
    assert found.threads()[11] == ("app", "worker")
    assert found.tracks()["Offline/CPU 1"] == [(50, 70, "offline")]
    assert found.tracks()["Lost records/CPU 0"] == [(40.5, 59, "lost 3 records")]
    assert [bundle.cpu for _, bundle in found.of("ftrace_events") if bundle.lost_events] == [0]
    [(_, waker, woken)] = found.kernel("sched_waking")
    assert (waker.timestamp, waker.pid, woken.pid, woken.comm) == (ns(14), 20, 11, "worker")
    [(_, system)] = found.of("system_info")
    assert (system.utsname.sysname, system.utsname.release) == ("Linux", "6.1")


def test_idle_and_frequency_end_where_they_are_no_longer_known(trace, board, capsys):
    found = trace(board)
    assert found.changes("cpu_idle", 0) == [(21, 1), (29, NOT_IDLE)]
    assert found.changes("cpu_idle", 1) == [(26, 0), (50, NOT_IDLE)]
    starting = [(0, 600_000), (1, 600_000)]  # read at 1, with no change before
    frequencies = [*starting, (12, 1_400_000), (40.5, 0), (65, 1_000_000), (100, 0)]
    assert found.changes("cpu_frequency", 0) == frequencies
    assert found.changes("cpu_frequency", 1) == [(26, 1)]
    assert "the frequency of CPU 1 is not known" in capsys.readouterr().err


def test_counters_sensors_and_marks_have_tracks(trace, board):
    tracks = trace(board).tracks()
    assert "lost 3 records" in tracks["Warnings/Warning 1"][0][2]
    assert tracks["Marks"] == [(5, 35, "load"), (35, 90, "=cmd()")]
    assert tracks["Sensors/soc (C)"] == [(0, 40), (20, 55), (60, 45)]
    assert tracks["Sensors/soc: no reading"] == [(40, 60, "no reading")]
    assert tracks["Sensors/meter (W)"] == [(0, 2), (50, 6)]
    rates = tracks["Counters/CPU 1 cycles (/s)"]
    assert rates == [(0, 1e6), (15, 1e6), (25, 0), (70, 1e6), (80, 1e6), (100, 0)]


def test_the_whole_machine_is_scheduled_but_samples_are_the_workloads(trace, board):
    assert [one.tid for one, _ in trace(board).samples()] == [10, 10]
    assert [one.tid for one, _ in trace(board, "--system").samples()] == [10, 10, 20]


def test_filters_cut_turns_and_hide_other_threads(trace, board):
    found = trace(board, "--time", "0.005-0.025", "--comm", "daemon", "-C", "0")
    assert found.named_slices(0) == [
        (5, 10, "[filtered out]"),
        (10, 20, "daemon"),
        (20, 25, "[idle]"),
    ]
    assert found.named_slices(1) == []
    assert [one.tid for one, _ in found.samples()] == [20]
    assert found.changes("cpu_frequency", 0) == [(5, 600_000), (12, 1_400_000), (25, 0)]
    assert trace(board, "--during", "load").named_slices(1) == [
        (5, 15, "[idle]"),
        (15, 25, "worker"),
        (25, 35, "[idle]"),
    ]


def test_a_workload_alone_leaves_the_rest_and_its_pauses_unrecorded(trace):
    made = MadeUp(scope="workload")
    made.process(10, b"app")
    made.switch(10, 0, 10)
    made.counting(30, on=False)
    made.counting(50, on=True)
    made.slices(0, 60, 10, 70, 0)
    turns = trace(made).named_slices(0)
    assert [turn[:2] for turn in turns if turn[2] == "app"] == [(10, 30), (60, 70)]
    assert {turn[2] for turn in turns} == {"app", "[not recorded]"}


def test_times_are_on_the_boot_clock_and_nothing_runs_through_a_suspend(trace):
    made = MadeUp()
    made.process(10, b"app")
    made.clock(0, asleep_s=2)
    made.clock(50, asleep_s=5)
    made.slices(0, 10, 10, 60, 0)
    found = trace(made)
    assert found.named_slices(0) == [
        (2000, 2010, "[idle]"),
        (2010, 2050, "app"),
        (2050, 5050, "[not recorded]"),
        (5050, 5060, "app"),
        (5060, 5100, "[idle]"),
    ]
    assert found.tracks()["Suspends"] == [(2050, 5050, "suspended for 3.0 s")]
    [(_, snapshot)] = found.of("clock_snapshot")
    clocks = {clock.clock_id: clock.timestamp - START_NS for clock in snapshot.clocks}
    assert clocks[protos.BUILTIN_CLOCK_BOOTTIME] == 2 * 10**9
    assert clocks[protos.BUILTIN_CLOCK_MONOTONIC_RAW] == 0


def test_switches_that_go_missing_untold_are_lost_too(trace):
    made = MadeUp()
    made.process(10, b"app")
    made.switch(10, 0, 10)
    made.switch(20, 10, 0, lost=True)
    made.switch(30, 0, 10)
    found = trace(made)
    assert found.named_slices(0) == [(0, 10, "[idle]"), (10, 30, "[lost]"), (30, 100, "app")]
    assert found.tracks()["Lost records/CPU 0"] == [(10, 30, "lost records")]


def test_a_real_time_thread_keeps_its_priority(trace):
    class RealTime(Tracepoints):
        def payload(self, name, *values):
            values = (*values[:2], 49, *values[3:]) if values[1] == 10 else values
            return super().payload(name, *values)

    made = MadeUp(tracepoints=RealTime())
    made.slices(0, 10, 10, 20, 11, 30, 0)
    switches = trace(made).kernel("sched_switch")
    assert [one.next_prio for _, _, one in switches if one.next_pid in (10, 11)] == [49, 120]


def test_an_id_is_let_go_before_it_is_used_again(trace, tmp_path):
    found = trace(timelines.reused_tid(tmp_path / "reused.gpy"))
    freed = [(one.pid, event.timestamp) for _, event, one in found.kernel("sched_process_free")]
    assert freed[-1] == (11, ns(39) - 1)
    assert found.threads()[11] == ("second", "second")


def test_a_process_keeps_a_name_with_a_space(trace):
    made = MadeUp()
    made.process(10, b"Web Content")
    made.slices(0, 10, 10, 20, 0)
    assert trace(made).threads()[10] == ("Web\N{NO-BREAK SPACE}Content", "Web Content")


def test_a_jit_map_that_comes_last_names_the_samples(trace, tmp_path):
    assert trace(timelines.late_jit(tmp_path / "jit.gpy")).shares() == {"hot": 100}


@pytest.mark.parametrize("name", ["big-little", "armhf", "16k", "ptrace", "split"])
def test_real_captures_have_the_reports_times(export, name, split_capture):
    path = split_capture if name == "split" else FIXTURES / f"{name}.gpy"
    found, report = Trace(export(path, "perfetto", "--no-inline")), gatorpy.open(path).report
    cpus = report("cpu")
    assert len(list(found.samples())) == cpus["samples"]
    for row in cpus["rows"]:
        times_s = Counter()
        for start_ns, end_ns, tid, thread, _ in found.slices(row["cpu"]):
            is_made_up = tid > 2**22 and "outside" not in thread and thread != "[unknown]"
            kind = thread if is_made_up else "busy" if tid else "idle"
            times_s[kind] += (end_ns - start_ns) / 1e9
        assert times_s["busy"] == pytest.approx(row["busy_s"] or row["workload_s"] or 0)
        assert times_s["[offline]"] == pytest.approx(row["offline_s"] or 0)
        # Where switches are missing, the report can still know of idle time by the idle states.
        unknown_s = times_s["[not recorded]"] + times_s["[lost]"]
        assert -1e-9 < (row["idle_s"] or 0) - times_s["idle"] < unknown_s + 1e-9
        assert name == "ptrace" or times_s.total() == pytest.approx(cpus["duration_s"])
