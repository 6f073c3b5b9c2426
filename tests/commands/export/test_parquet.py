"""The Parquet export, queried with DuckDB."""

import re
import shutil

import duckdb
import pytest

import gatorpy
from gatorpy.commands.export import parquet_rows
from gatorpy.read import reader
from tests.commands.export import captures, timelines
from tests.commands.export.timelines import FIXTURES, TURNS, WALL_S
from tests.support.cli import CHECKOUT
from tests.support.made_up import START_NS, MadeUp

pytestmark = pytest.mark.slow
SPAN = f"(time_ns - {START_NS}) / 1e6, (time_ns + duration_ns - {START_NS}) / 1e6"
SHARES = """SELECT function, 100 * sum(weight) / sum(sum(weight)) OVER () FROM t
    WHERE type = 'sample' GROUP BY function HAVING sum(weight) > 0"""


def connect():
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


@pytest.fixture(scope="module")
def query():
    """`query(path, sql)`, in which the file is the table t."""
    with connect() as database:

        def run(path, sql):
            database.read_parquet(str(path)).create_view("t")
            return database.sql(sql).fetchall()

        yield run


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return timelines.board(tmp_path_factory.mktemp("board") / "board.gpy")


def test_the_75_25_program_has_the_reports_shares(export, query, split_capture):
    expected = timelines.shares(split_capture)
    found = dict(query(export(split_capture, "parquet", "--no-inline"), SHARES))
    assert found == pytest.approx(expected, abs=1e-3)


def test_self_and_total_shares_hold_with_recursion_and_inlining(export, query, shapes_capture):
    path = export(shapes_capture, "parquet")
    assert dict(query(path, SHARES)) == {n: own for n, (own, _) in captures.SHAPES.items() if own}
    frames = "SELECT unnest(list_distinct(stack)) AS frame, weight FROM t"
    totals = query(path, f"SELECT frame, sum(weight) / 1000 FROM ({frames}) GROUP BY frame")
    assert dict(totals) == {name: total for name, (_, total) in captures.SHAPES.items()}
    inlined = "SELECT stack, tid, cpu FROM t WHERE weight = 4000"
    assert query(path, inlined) == [(["inner", "outer", "main"], 10, 1)]
    flat = export(shapes_capture, "parquet", "--no-inline")
    assert query(flat, inlined) == [(["outer", "main"], 10, 1)]


def test_odd_names_stay_text(export, query, odd_capture):
    rows = query(export(odd_capture, "parquet"), "SELECT stack FROM t WHERE type = 'sample'")
    assert rows == [([name, "main"],) for name in captures.ODD_FUNCTIONS]


@pytest.mark.parametrize("batch_bytes", [reader.BATCH_BYTES, 0])
def test_every_type_of_row(export, query, board, monkeypatch, batch_bytes):
    monkeypatch.setattr(reader, "BATCH_BYTES", batch_bytes)
    path = export(board, "parquet")

    def spans(kind, columns, condition="true"):
        where = f"type = '{kind}' AND {condition}"
        return query(path, f"SELECT {SPAN}, {columns} FROM t WHERE {where} ORDER BY time_ns")

    for cpu, slices in TURNS.items():
        assert spans("switch", "thread, state", f"cpu = {cpu}") == slices
    assert spans("switch", "pid, tid", "thread = '[offline]'") == [(50, 70, None, None)]
    assert spans("counter", "name, value, process, in_workload", "tid = 11") == [
        (15, 25, "cycles", 10_000, "app", True),
        (80, 100, "cycles", 20_000, "app", True),
    ]
    assert spans("idle", "name", "cpu = 1") == [(26, 50, "state0")]
    assert spans("idle", "name, core", "cpu = 0")[0] == (21, 29, "sleep", "Cortex-A53")
    assert spans("frequency", "value, unit")[-1] == (65, 100, 1_000_000, "kHz")
    assert spans("sensor", "value", "name = 'soc'") == [(0, 20, 40), (20, 40, 55), (60, 100, 45)]
    assert spans("mark", "name") == [(5, 35, "load"), (35, 90, "=cmd()")]
    assert spans("lost", "cpu, value") == [(40.5, 59, 0, 3)]
    wall = "SELECT DISTINCT host, epoch_us(time) - time_ns // 1000 FROM t"
    assert query(path, wall) == [("board", WALL_S * 10**6 - START_NS // 1000)]


def test_filters_share_out_the_counts_of_a_turn_that_they_cut(export, query, board):
    path = export(board, "parquet", "--time", "0.02-0.09", "--tid", "11")
    rows = f"SELECT {SPAN}, value FROM t WHERE type = 'counter' ORDER BY time_ns"
    assert query(path, rows) == [(20, 25, 5000), (80, 90, 10_000)]
    assert query(path, "SELECT DISTINCT tid FROM t WHERE type IN ('switch', 'sample')") == [(11,)]


@pytest.mark.parametrize("name", ["big-little", "exact"])
def test_the_boards_threads_have_the_reports_times_and_counts(export, query, name):
    capture = FIXTURES / f"{name}.gpy"
    path, rows = export(capture, "parquet"), gatorpy.open(capture).report("thread")["rows"]
    sums = "SELECT tid, sum({}) FROM t WHERE type = '{}' AND in_workload {} GROUP BY tid"
    times_s = dict(query(path, sums.format("duration_ns / 1e9", "switch", "")))
    assert times_s == pytest.approx({row["tid"]: row["cpu_s"] for row in rows})
    for counter in rows[0]["counts"]:
        counts = dict(query(path, sums.format("value", "counter", f"AND name = '{counter}'")))
        known = {row["tid"]: row["counts"][counter] for row in rows if row["counts"][counter]}
        assert known and {tid: counts[tid] for tid in known} == known


@pytest.mark.parametrize("name", ["big-little", "with a loss"])
def test_idle_states_and_frequencies_add_up_to_the_reports(export, query, board, name):
    capture = board if name == "with a loss" else FIXTURES / f"{name}.gpy"
    path, rows = export(capture, "parquet"), gatorpy.open(capture).report("cpu")["rows"]
    sums = "SELECT {}, sum(duration_ns) / 1e9 FROM t WHERE type = '{}' AND cpu = {} GROUP BY 1"
    for row in rows:
        idle = dict(query(path, sums.format("name", "idle", row["cpu"])))
        frequency = dict(query(path, sums.format("value::INT::TEXT", "frequency", row["cpu"])))
        assert idle == pytest.approx(row["idle_states_s"])
        assert frequency == pytest.approx(row["frequency_s"] or {})


def test_a_workload_alone_has_each_threads_total(export, query, tmp_path, capsys):
    made = MadeUp(scope="workload", rates={"cycles": 1})
    made.workload(10)
    made.process(10, b"app")
    made.fork(5, 10, 11)
    made.switch(10, 0, 11)
    made.exit_count(20, 11, "cycles", 300)
    made.exit(20, 11)
    made.add(101, "totals", name="cycles", values=[(10, 0, 1000)])
    (capture := tmp_path / "alone.gpy").write_bytes(made.bytes())
    counts = "SELECT tid, value, cpu FROM t WHERE type = 'counter' ORDER BY tid"
    path = export(capture, "parquet")
    assert query(path, counts) == [(10, 700, None), (11, 300, None)]
    assert query(path, "SELECT state FROM t WHERE type = 'switch' AND tid = 11") == [("X",)]
    assert query(export(capture, "parquet", "--time", "0-0.05"), counts) == []
    assert "there are no counter rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--off-cpu"], {"off_cpu": True}),
        (["--wall"], {"wall": True}),
        (["--weight", "energy"], {"weight": "energy"}),
    ],
)
def test_each_weight_gives_the_reports_shares(export, query, flags, options):
    capture = FIXTURES / ("packed.gpy" if "energy" in flags else "ptrace.gpy")
    expected = timelines.shares(capture, **options)
    found = dict(query(export(capture, "parquet", *flags), SHARES))
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_jit_map_that_comes_last_names_the_samples(export, query, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 0)
    path = export(timelines.late_jit(tmp_path / "jit.gpy"), "parquet")
    assert query(path, "SELECT function, stack FROM t WHERE type = 'sample'") == [("hot", ["hot"])]


def test_row_groups_hold_one_type_and_only_what_spark_reads(export, query, board, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 0)
    monkeypatch.setattr(parquet_rows, "_GROUP_ROWS", 4)
    path = export(board, "parquet")
    ranges = f"SELECT stats_min_value, stats_max_value FROM parquet_metadata('{path}')"
    groups = query(path, f"{ranges} WHERE path_in_schema = 'type'")
    assert all(low == high for low, high in groups)
    assert groups.count(("switch", "switch")) > 1
    types = query(path, f"SELECT converted_type, logical_type FROM parquet_schema('{path}')")
    assert not re.search("UINT|NanoSeconds", str(types))


def test_an_empty_capture_has_the_same_columns(export, query, board, tmp_path):
    (tmp_path / "empty.gpy").write_bytes(MadeUp().bytes(cut=-1))
    path = export(tmp_path / "empty.gpy", "parquet")
    assert query(path, "SELECT count(*) FROM t") == [(0,)]
    assert query(path, "DESCRIBE t") == query(export(board, "parquet"), "DESCRIBE t")


def test_it_can_be_piped_from_a_piped_capture(cli, query, board, tmp_path):
    words = "export", "-", "--to", "parquet", "-o", "-"
    (tmp_path / "piped").write_bytes(cli(*words, input=board.read_bytes(), text=False).stdout)
    assert dict(query(tmp_path / "piped", SHARES)) == {"parse": 75, "print": 25}


def test_the_manuals_queries_read_many_boards_at_once(export, tmp_path, monkeypatch):
    (tmp_path / "boards").mkdir()
    for host, heavy in (("pi", 3), ("rock", 1)):
        program = captures.Program(
            hostname=host, rates={"cycles": 1000, "instructions": 500 * heavy}
        )
        program.sample("main", "parse", weight=heavy)
        program.sample("main", "print", weight=1)
        program.made.slices(10, 10 * heavy, 0)
        path = export(program.save(tmp_path / f"{host}.gpy"), "parquet")
        shutil.move(path, tmp_path / "boards" / f"{host}.parquet")
    monkeypatch.chdir(tmp_path)
    manual = (CHECKOUT / "docs/export.md").read_text()
    with connect() as database:
        hottest, times, ipc = (
            sorted(database.sql(sql).fetchall())
            for block in re.findall("```sql\n(.*?)```", manual, re.DOTALL)
            for sql in block.split(";")[:-1]
        )
        ids = database.sql("SELECT DISTINCT host, capture FROM 'boards/*.parquet'").fetchall()
    assert hottest == [
        ("pi", "parse", 75),
        ("pi", "print", 25),
        ("rock", "parse", 50),
        ("rock", "print", 50),
    ]
    assert times == [("pi", "app", 0.03), ("rock", "app", 0.01)]
    assert ipc == [("pi", "Cortex-A53", 1.5), ("rock", "Cortex-A53", 0.5)]
    assert len({capture for _, capture in ids}) == len(ids) == 2
