"""The filters and weights that reports, `dump` and the exports share, on made-up captures."""

import json
from argparse import ArgumentTypeError
from collections import Counter

import pytest

import gatorpy
from gatorpy.analysis.query import Query
from gatorpy.analysis.weighing import Weighing
from gatorpy.cli import arguments
from gatorpy.cli.main import main
from gatorpy.commands.dump.events import weighed_events
from gatorpy.read.filters import Filters
from gatorpy.read.reader import Reader
from gatorpy.symbols.binaries import Places
from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, ns
from tests.support.made_up_reading import read

LIBRARY = 0x7000_0000
# Each runs for 20 ms, with a sample in every one: its start, CPU, thread and address.
TURNS = {
    "app": (0, 0, 10, CODE + 1),
    "library": (20, 0, 11, LIBRARY + 2),
    "kernel": (50, 0, 10, KERNEL_TEXT + 8),
    "moved": (75, 1, 11, CODE + 3),
    "cron": (10, 1, 20, CODE + 4),
}


def machine(**options):
    made = MadeUp((0, 1), rates={"cycles": 1000}, **options)
    made.workload(10)
    made.process(10, b"app", threads={11: b"a-worker-with-a"})
    made.process(20, b"Cron")
    made.running({0: [10]})
    made.mmap(1.2, 10, LIBRARY, b"/lib/libz.so.1")
    made.slices(10, 20, 11, 40, 0, 50, 10, 70, 0)
    made.slices(0, 10, 20, 30, 0, 75, 11, 95, 0, cpu=1)
    for start, cpu, tid, address in TURNS.values():
        for ms in range(start, start + 20):
            made.sample(max(ms + 0.5, 1.5), tid, address, cpu=cpu)
    for ms, name in ((20, "load"), (40, None), (50, "Solve"), (60, "load"), (65, "save")):
        made.add(ms, "mark", name=name)
    return made


def report(by="function", made=None, options=None, **filters):
    made = made or machine()
    return read(made, lambda capture: capture.filtered(**filters).report(by, **options or {}))


def by_id(found, key, *fields):
    return {row[key]: tuple(row[field] for field in fields) for row in found["rows"]}


@pytest.mark.parametrize(
    ("filters", "samples"),
    [
        ({}, 80),
        ({"time": (0.01, 0.03)}, 20),
        ({"time": (0.09, None)}, 5),
        ({"during": "load"}, 25),
        ({"during": ["solve", "S*e"]}, 35),
        ({"during": "load", "time": (0.03, 0.062)}, 12),
        ({"pid": 20}, 20),
        ({"pid": [10, 20]}, 100),
        ({"tid": 11}, 40),
        ({"tid": 11, "cpu": 1}, 20),
        ({"comm": "cron"}, 20),
        ({"comm": "a-worker-with-a-long-name"}, 40),
        ({"comm": "a*"}, 80),
        ({"cpu": 0}, 60),
        ({"binary": "libz"}, 20),
        ({"binary": "./app"}, 40),
        ({"binary": "../bin/app"}, 40),
        ({"binary": "kernel"}, 20),
        ({"mode": "kernel"}, 20),
        ({"mode": "user"}, 60),
    ],
)
def test_each_filter_leaves_its_samples_and_shares_are_of_those(filters, samples):
    found = report(**filters)
    assert found["samples"] == samples
    assert sum(row["self_pct"] for row in found["rows"]) == pytest.approx(100, abs=0.01)


def test_times_and_counts_are_those_of_the_range():
    found = report("thread", time=(0.015, 0.055))
    assert found["duration_s"] == pytest.approx(0.04)
    assert by_id(found, "tid", "cpu_s", "switches", "counts") == {
        10: (0.01, 1, {"cycles": 10_000}),
        11: (0.02, 1, {"cycles": 20_000}),
    }
    assert any("counts are estimates: 56%" in warning for warning in found["warnings"])
    cpus = by_id(report("cpu", time=(0.015, 0.055)), "cpu", "busy_s", "idle_s", "unknown_s")
    assert cpus == {0: (0.03, 0.01, 0), 1: (0.015, 0.025, 0)}


def test_a_threads_time_is_that_on_the_cpus_asked_for():
    assert by_id(report("thread", cpu=1), "tid", "cpu_s", "switches") == {11: (0.02, 1)}
    assert list(by_id(report("cpu", cpu=1), "cpu")) == [1]


def test_named_tasks_stand_in_for_the_workload():
    assert by_id(report("process", pid=20), "pid", "cpu_s") == {20: (0.02,)}
    assert by_id(report("cpu", pid=20), "cpu", "workload_s") == {0: (0,), 1: (0.02,)}


def test_counts_of_the_whole_run_are_not_passed_off_as_a_ranges():
    made = MadeUp(scope="workload", rates={"cycles": 1000})
    made.workload(10)
    made.process(10, b"app")
    made.slices(0, 10, 10, 30, 0)
    made.add(101, "totals", name="cycles", values=[[10, 0, 20_000]])
    for by in ("thread", "cpu"):
        assert report(by, made)["rows"][0]["counts"] == {"cycles": 20_000}
        assert report(by, made, time=(0, 0.02))["rows"][0]["counts"] == {"cycles": None}


@pytest.mark.parametrize(
    ("filters", "told"),
    [
        ({"pid": [10, 99]}, "there is no process 99."),
        ({"comm": "corn"}, "there is no thread named corn."),
        ({"during": "laod"}, "there is no mark laod. It has load, Solve, save."),
        ({"binary": "libc"}, "there are no samples in libc."),
        ({"cpu": 7}, "was not recorded"),
        ({"time": (5, None)}, "it ends at 0.10"),
    ],
)
def test_a_value_that_matches_nothing_is_told(filters, told):
    assert any(told in warning for warning in report(**filters)["warnings"])
    assert not any("there" in warning for warning in report(pid=10, during="load")["warnings"])


def test_a_late_reader_is_told_what_its_times_count_from():
    made = machine()
    made.add(0, "missed", duration_ns=5 * 10**9, cause="late")
    assert any("when this reader joined" in w for w in report(made=made, time=(0, 1))["warnings"])
    assert not any("--time" in warning for warning in report(made=made)["warnings"])


def test_a_name_with_commas_is_found_as_it_was_typed(tmp_path, capfd):
    made = machine()
    made.add(90, "mark", name="Read, write")
    (path := tmp_path / "a.gpy").write_bytes(made.bytes())
    assert main(["report", "--json", str(path), "--during", "read, write"]) == 0
    found = json.loads(capfd.readouterr().out)
    assert found["samples"] == 5
    assert not any("no mark" in warning for warning in found["warnings"])


def test_info_lists_the_phases():
    assert read(machine(), lambda capture: capture.info()["marks"][:2]) == [
        {"name": "load", "count": 2, "duration_s": 0.025},
        {"name": "Solve", "count": 1, "duration_s": 0.01},
    ]


def test_events_and_columns_are_filtered_alike():
    def both(capture):
        narrow = capture.filtered(tid=11, time=(0, 0.05), binary="libz")
        kinds = Counter(event["type"] for event in narrow.events())
        return kinds["sample"], kinds["switch"], len(narrow.samples), len(narrow.switches)

    assert read(machine(), both) == (20, 2, 20, 2)


def with_power():
    """2 W throughout."""
    made = machine()
    made.add(-8, "sensor", id=0, name="rail", quantity="power", unit="W", is_total=True)
    for ms in range(0, 101, 5):
        made.add(ms + 3, "measures", sensor=0, times_ns=[ns(ms)], values=[2.0])
    return made


@pytest.mark.parametrize(
    ("filters", "joules", "total"),
    [
        ({"during": "solve"}, 0.02, 0.02),
        ({"mode": "kernel"}, 0.04, 0.2),
        ({"binary": "libz"}, 0.03, 0.2),  # it shares half of its turn with cron
        ({"cpu": 1}, 0.04, 0.2),
    ],
)
def test_energy_that_a_filter_leaves_out_goes_to_nobody_else(tmp_path, filters, joules, total):
    (path := tmp_path / "a.gpy").write_bytes(with_power().bytes())
    for by, key in (("binary", "binary"), ("process", "name")):
        found = gatorpy.open(path).filtered(**filters).report(by)
        apart = ("[idle]", "[other processes]")
        assert sum(r["joules"] for r in found["rows"] if r[key] not in apart) == pytest.approx(
            joules
        )
        assert sum(row["joules"] for row in found["rows"]) == pytest.approx(total)


def test_samples_weighed_by_energy_hold_every_joule_in_time_order(tmp_path):
    (path := tmp_path / "a.gpy").write_bytes(with_power().bytes())
    weighing = Weighing(
        Reader(str(path), Places(), Filters()), Query("function", True, by_energy=True)
    )
    events = [event for some in weighed_events(weighing) for event in some]
    joules = Counter()
    for event in events:
        joules[event.get("tid")] += event.get("weight", 0)
    assert +joules == pytest.approx({10: 0.07, 11: 0.07, 20: 0.02, None: 0.04})
    times = [event["time_ns"] for event in events if event["type"] == "sample"]
    assert times[:-1] == sorted(
        ns(max(s + ms + 0.5, 1.5)) for s, *_ in TURNS.values() for ms in range(20)
    )


def test_report_and_dump_take_the_same_flags(tmp_path, capfd):
    (path := tmp_path / "a.gpy").write_bytes(machine().bytes())
    flags = [str(path), "--time", " 25 - 80 MS", "--comm", "APP, a-w*", "--user", "-C", "0"]
    assert main(["report", "--json", *flags]) == 0
    assert json.loads(capfd.readouterr().out)["samples"] == 15
    assert main(["dump", *flags]) == 0
    assert capfd.readouterr().out.count('"type": "sample"') == 15


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1.5-3", (1.5, 3)),
        ("1.5,3", (1.5, 3)),
        ("500ms..2s", (0.5, 2)),
        ("1-3m", (60, 180)),
        ("10-", (10, None)),
        (",2", (0, 2)),
        ("1e-3-2", (0.001, 2)),
    ],
)
def test_a_range_is_read_as_people_type_it(typed, meant):
    assert arguments.time_range(typed) == meant


@pytest.mark.parametrize("typed", ["3", "-", "3-1", "1-2-3", "soon-later"])
def test_what_is_no_range_is_refused(typed):
    with pytest.raises(ArgumentTypeError):
        arguments.time_range(typed)
