"""Every consumer gives the same times, states, frequencies and joules, on generated captures."""

import random
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import duckdb
import numpy as np
import pytest

import gatorpy
from gatorpy.analysis.query import Query
from gatorpy.cli.main import main
from gatorpy.commands.top.window import Window
from gatorpy.read import reader
from gatorpy.symbols.binaries import Places
from gatorpy.viewer.store.store import Limits, Store
from tests.analysis.test_energy import sensor
from tests.commands.export.trace_processor import trace_processor
from tests.support.made_up import PREEMPTED, SLEEPING, MadeUp, ns
from tests.support.made_up_ticks import Ticks
from tests.viewer.asking import viewing

pytestmark = pytest.mark.slow
LENGTH_MS = 3000
WORKERS, OTHER = (10, 11, 12), 20
SEEDS = range(4)


def near(expected, within=1e-9):
    return pytest.approx(expected, rel=1e-9, abs=within)


def add_power(made, chance, seed):
    """A counter that rises in steps, or power with a failed and a negative reading."""
    times = range(0, LENGTH_MS + 1, 20)
    if seed % 2:
        totals = np.cumsum([chance.choice((0, 0, chance.uniform(0.1, 0.3))) for _ in times])
        sensor(made, dict(zip(times, totals.tolist(), strict=True)), "energy")
    else:
        sensor(made, {ms: chance.uniform(2, 6) for ms in times} | {400: None, 1200: -1})


def system_wide(seed):
    """CPU 0 is shared and loses records, 1 is unplugged, 2 is idle and 3 never switches."""
    chance = random.Random(seed)
    made = MadeUp(range(4), length=LENGTH_MS, rates={"cycles": 1000}, clusters={3: 1})
    made.workload(10)
    made.process(10, b"app", threads={11: b"a", 12: b"b", 13: b"spinner"})
    made.process(OTHER, b"cron")
    made.running({0: [10], 3: [13]})
    for cpu in range(4):
        made.describe_cpu(1, cpu, khz=600_000, idle_states=["WFI", "off"])
        for ms in sorted(chance.sample(range(5, LENGTH_MS), 8)):
            made.frequency(ms + 0.3, chance.choice((600_000, 900_000, 1_400_000)), cpu=cpu)
    now, ms, asleep, lost_ms = 10, 2, {11, 12}, chance.randrange(1100, 1900)
    while (ms := ms + chance.choice((3, 7, 20, 150))) < LENGTH_MS - 5:
        following = chance.choice([tid for tid in (*WORKERS, 0) if tid != now])
        if following in asleep:
            made.wake(ms - 1.5, following)
            asleep.remove(following)
        state = chance.choice((SLEEPING, PREEMPTED))
        asleep |= {now} if now and state == SLEEPING else set()
        made.sample(ms - 1, now, weight=1000)
        made.switch(ms, now, following, state=state, lost=(is_lost := ms > lost_ms))
        if is_lost:
            made.lost(ms + 0.5, 1)
            lost_ms = LENGTH_MS
        now = following
    made.slices(0, 100, OTHER, 180, 0, cpu=1)
    made.hotplug(away_ms := chance.randrange(300, 900), 1, online=False)
    made.hotplug(away_ms + 700, 1, online=True)
    made.slices(0, 1700, OTHER, 2616, 0, cpu=1)  # across a reading
    for ms in range(5, LENGTH_MS, 10):
        made.sample(ms + 0.2, 13, cpu=3, weight=10_000)
    for cpu, ms in ((cpu, ms) for cpu in range(4) for ms in (1000.7, 2000.7)):
        if cpu != 1 or not away_ms < ms < away_ms + 700:
            made.reading(ms, cpu, "tick")
    add_power(made, chance, seed)
    return made


def traced(seed):
    """Two threads share CPU 0, and the kernel adds to their times in steps."""
    chance, made, owed = random.Random(seed), Ticks((0, 1), length=LENGTH_MS), Counter()
    for ms in range(10, LENGTH_MS - 30, 10):
        share = chance.randrange(9)
        for tid, ran_ms in ((10, share), (11, 8 - share)):
            shown_ms, owed[tid] = divmod(owed[tid] + ran_ms, 4)
            state = "R" if ran_ms else "S"
            made.tick(ms, tid, 0x10 * tid, 0x103, cpu_ms=4 * shown_ms, state=state, cpu=0)
    add_power(made, chance, seed)
    return made


class Case:
    def __init__(self, made, folder):
        self.path, self.has_switches = folder / "made-up.gpy", not isinstance(made, Ticks)
        self.path.write_bytes(made.bytes(every=50))
        self.capture = gatorpy.open(self.path)
        self.threads = self.rows("thread", "tid")
        self.cpus = self.rows("cpu", "cpu")
        self.joules = self.capture.report(system=True)["energy"]["total_j"]

    def rows(self, by, key):
        return {row[key]: row for row in self.capture.report(by, system=True)["rows"]}

    def thread_s(self, field):
        return {tid: row[field] for tid, row in self.threads.items() if tid and row[field]}

    def cpu_s(self, field):
        return {cpu: row[field] for cpu, row in self.cpus.items() if row[field]}

    def frequency_s(self):
        known = self.cpu_s("frequency_s").items()
        return {(cpu, int(khz)): time_s for cpu, own in known for khz, time_s in own.items()}

    def export(self, name):
        path = self.path.with_suffix(f".{name}")
        assert main(["export", str(self.path), "--to", name, "--system", "-o", str(path)]) == 0
        return path


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((kind, seed), marks=[pytest.mark.thorough] * (seed == 1))
        for kind in (system_wide, traced)
        for seed in SEEDS
    ],
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def case(request, tmp_path_factory):
    make, seed = request.param
    found = Case(make(seed), tmp_path_factory.mktemp("agreement"))
    with mock.patch.object(reader, "BATCH_BYTES", 0 if seed < 2 else reader.BATCH_BYTES):
        yield found


@contextmanager
def parquet(path):
    with duckdb.connect(config={"threads": 1}) as database:
        database.read_parquet(str(path)).create_view("t")
        yield lambda sql: sums(database.sql(sql).fetchall())


def sums(rows):
    return {row[0] if len(row) == 2 else row[:-1]: row[-1] for row in rows if row[-1]}


def test_the_report_has_what_was_constructed(case):
    assert case.joules > 5
    if case.has_switches:
        assert case.cpus[1]["busy_s"] == near(0.996) and case.cpus[1]["offline_s"] == near(0.7)
        assert case.cpus[2]["idle_s"] == case.cpus[3]["busy_s"] == near(3)
        assert 0 < case.cpus[0]["unknown_s"] <= 0.3
    else:
        assert sum(case.thread_s("cpu_s").values()) == near(0.008 * 296, within=0.008)


def test_top(case):
    query = Query("function", system=True)
    *_, last = Window(reader.Reader(str(case.path), Places()), query, 10**8, 99).pictures()
    window = last.window
    assert {t.tid: ns / 1e9 for t, ns in (+window.thread_ns).items()} == near(
        case.thread_s("cpu_s")
    )
    assert window.joules == near(case.joules)
    for state in ("busy", "idle", "offline") if case.has_switches else ():
        own = {cpu: ns / 1e9 for (cpu, one), ns in (+window.cpu_ns).items() if one == state}
        assert own == near(case.cpu_s(f"{state}_s"))
    frequencies = case.capture.frequency
    for cpu in (one for one in last.cpus if case.has_switches):
        assert cpu.khz == frequencies.khz[frequencies.cpu == cpu.info.cpu][-1]


def test_the_viewers_lanes(case):
    store = Store(str(case.path), Places(), None, Limits())
    store.read(lambda: None)
    lanes, whole = store.history.lanes, (ns(0), ns(LENGTH_MS))
    busy_s = {cpu: lanes.ran_ns([cpu], None, *whole) / 1e9 for cpu in case.cpus}
    all_s = {0: sum(case.thread_s("cpu_s").values())}
    assert sums(busy_s.items()) == near(case.cpu_s("busy_s") if case.has_switches else all_s)
    with viewing(case.path) as ask:
        ids = {tid: number for tid, number in ask.ids().items() if tid}
        drawn = ask("timeline", start=0, end=3, width=3000, threads=list(ids.values()))
    for state, field in (
        ("running", "cpu_s"),
        ("runnable", "runnable_s"),
        ("blocked", "blocked_s"),
    ):
        pixels = {tid: lane[state] for tid, lane in zip(ids, drawn["threads"], strict=True)}
        times_s = {tid: sum(own) / 1e5 for tid, own in pixels.items() if own}
        assert times_s == near(case.thread_s(field), within=1e-4), state
    for track in (one for one in drawn["tracks"] if one["id"] == "frequency:1"):
        cycles = sum(khz * time_s for (cpu, khz), time_s in case.frequency_s().items() if cpu == 3)
        assert sum(filter(None, track["mean"])) / 1e6 == pytest.approx(cycles, rel=2e-3)


def test_the_viewers_panels(case):
    with viewing(case.path) as ask:
        assert ask("functions", system=1, weight="energy")["total"]["weight"] == near(case.joules)
        for weight, name in (("cpu", "period"), ("energy", "energy")):
            rows = case.capture.filtered(tid=11).report(weight=name)["rows"]
            shares = {row["function"]: row["self_pct"] for row in rows if row["self_pct"]}
            shown = ask.shares(weight=weight, threads=[ask.ids()[11]])
            assert shown == near(shares, within=1e-3)
        if case.has_switches:
            found = ask("slice", cpu=1, time=2.3)["slice"]
            assert (found["start"], found["end"]) == near((1.7, 2.616))


def test_parquet(case):
    with parquet(case.export("parquet")) as ask:
        joules = ask("SELECT 0, sum(value * duration_ns / 1e9) FROM t WHERE type = 'sensor'")
        assert joules == near({0: case.joules})
        slices = "sum(duration_ns) / 1e9 FROM t WHERE type = 'switch' AND"
        if case.has_switches:
            assert ask(f"SELECT tid, {slices} tid > 0 GROUP BY 1") == near(case.thread_s("cpu_s"))
            for field, whose in (("busy_s", "tid > 0"), ("idle_s", "tid = 0")):
                assert ask(f"SELECT cpu, {slices} {whose} GROUP BY 1") == near(case.cpu_s(field))
        held = "SELECT cpu, value::INT, sum(duration_ns) / 1e9 FROM t WHERE type = 'frequency'"
        assert ask(f"{held} GROUP BY 1, 2") == near(case.frequency_s())


def test_perfetto(case):
    path = case.export("perfetto")

    def ask(sql):
        return sums(trace_processor().query(path, sql))

    steps = (
        """(SELECT *, lead(ts) OVER (PARTITION BY track_id ORDER BY ts) - ts AS dur FROM counter)"""
    )
    power = f"FROM {steps} c JOIN counter_track t ON c.track_id = t.id WHERE t.name LIKE 'rail%'"
    gaps = "FROM slice s WHERE name = 'no reading' AND s.ts > c.ts AND s.ts < c.ts + c.dur"
    [joules] = ask(
        f"SELECT 0, sum(value * (dur - (SELECT total(s.dur) {gaps}))) / 1e9 {power}"
    ).values()
    assert case.joules - 0.5 < joules <= case.joules  # a counter's last value has no end
    if case.has_switches:
        slices = "sum(dur) / 1e9 FROM sched JOIN thread USING (utid) WHERE tid BETWEEN 1 AND 99"
        assert ask(f"SELECT tid, {slices} GROUP BY 1") == near(case.thread_s("cpu_s"))
        assert ask(f"SELECT cpu, {slices} GROUP BY 1") == near(case.cpu_s("busy_s"))
        held = (
            f"FROM {steps} c JOIN cpu_counter_track t ON c.track_id = t.id WHERE name = 'cpufreq'"
        )
        found = ask(
            f"SELECT cpu, cast(value AS INT), sum(dur) / 1e9 {held} AND value GROUP BY 1, 2"
        )
        assert found == near(case.frequency_s())
