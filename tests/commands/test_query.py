"""SQL, data sets and merged reports, of made-up captures from two boards."""

import json
import os
import re

import pytest

import gatorpy
from tests.analysis.test_energy import board, run, steady
from tests.support import needs
from tests.support.cli import CHECKOUT, Cli
from tests.support.made_up import ns
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
DOCUMENTED = re.findall(r"(?s)-- [^\n]*\n(.*?);", (CHECKOUT / "docs/fleet.md").read_text())


def minute(host, heavy_ms, light_ms, start_ms=0):
    """The workload runs app+0x10 and then app+0x20, and cron runs for 10 ms."""
    made = board()
    made.header["hostname"], made.header["rotation"] = host, 1
    made.clock(0)
    made.add(-1, "cgroup", pid=10, path=b"/app.service")
    run(made, 10, 1, 1 + heavy_ms, 0x10)
    made.wake(59, 10, by=20)
    run(made, 10, 60, 60 + light_ms, 0x20)
    run(made, 20, 85, 95, 0x30)
    steady(made, 2)
    made.add(5, "mark", name="=load")
    made.add(25, "mark", name=None)
    made.fire(8, "tracepoint", 2 << 16 | 19, -7, b"key", tid=10, tail=b"a\0")
    made.add(9, "usage", pid=10, rss_bytes=5, peak_rss_bytes=9, minor_faults=0, major_faults=0)
    made.header["kernel"] = f"6.{start_ms}"  # so that each is another recording
    return made.bytes()


def write_fleet(folder, light_ms=10):
    for host, heavy_ms in (("pi", 30), ("it's/7", 50)):
        (own := folder / host[:2]).mkdir(parents=True)
        for number in range(3):
            (own / f"{number}.gpy").write_bytes(minute(host, heavy_ms, light_ms, number))


@pytest.fixture
def fleet(tmp_path):
    write_fleet(tmp_path / "fleet")
    return Cli(tmp_path, is_root=False).with_env(GATORPY_CACHE_DIR=str(tmp_path / "cache"))


def ask(cli, sql, *words):
    return [tuple(row.values()) for row in cli.json("query", sql, *(words or ["fleet"]))["rows"]]


def test_sql_and_the_merged_report_give_the_constructed_shares_and_times(fleet):
    shares = [("app+0x10", 80), ("app+0x20", 20)]
    assert ask(fleet, DOCUMENTED[0]) == shares
    report = fleet.json("report", "fleet")
    assert [(row["function"], row["self_pct"]) for row in report["rows"][:2]] == shares
    assert (report["captures"], report["samples"]) == (6, 300)
    assert report["rows"][0]["self_low_pct"] == pytest.approx(75, abs=0.3)
    rows = {row["name"]: row for row in fleet.rows("process", "fleet", "--system")}
    sql = """SELECT
        (SELECT sum(duration_ns) / 1e9 FROM slices WHERE process = 'app'),
        (SELECT sum(cpu_s) FROM cgroups WHERE cgroup = 'app.service'),
        sum(cpu_s), sum(joules) / 2 FROM processes WHERE process = 'app'"""
    assert (*ask(fleet, sql)[0], rows["app"]["cpu_s"]) == pytest.approx([0.3] * 5)
    sql = "SELECT sum(duration_ns) / 1e9 FROM waits WHERE process = 'app'"
    assert ask(fleet, sql)[0][0] == pytest.approx(rows["app"]["blocked_s"])
    assert ask(fleet, "SELECT count(*) FROM samples", "fleet", "--system") == [(360,)]


def test_each_table_has_its_rows(fleet):
    one = "fleet/pi/0.gpy"
    sql = "SELECT time_ns, duration_ns, waker FROM waits WHERE tid = 10 AND waker_tid = 20"
    assert ask(fleet, sql, one) == [(ns(31), 28_000_000, "cron")]
    assert ask(fleet, "SELECT path, flags, process FROM open", one) == [("a", -7, "app")]
    sql = "SELECT round(sum(value * duration_ns) / 1e9, 3) FROM sensors WHERE name = 'rail'"
    assert ask(fleet, sql, one) == [(0.2,)]
    shown = fleet("query", "--csv", "SELECT name, duration_ns FROM phases", one).stdout
    assert shown == "name,duration_ns\n'=load,20000000\n"
    listed = {row["table"]: row["columns"] for row in fleet.json("query", one)["rows"]}
    text = (CHECKOUT / "docs/fleet.md").read_text()
    for name, columns in listed.items():
        assert (
            list(
                fleet.json("query", f"FROM {name} UNION ALL BY NAME (SELECT 'x' AS host)", one)[
                    "rows"
                ][0]
            )
            == columns
        )
        assert name == "open" or all(f"`{word}`" in text for word in (name, *columns))


def test_python_gets_arrow(fleet, monkeypatch):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(fleet.folder / "cache"))
    with pytest.warns(UserWarning, match="no names"):
        table = gatorpy.query("SELECT count(*) AS n FROM samples", fleet.folder / "fleet")
    assert table.to_pylist() == [{"n": 300}]
    with pytest.raises(gatorpy.CaptureError, match="nothing"):
        gatorpy.query("SELECT nothing FROM samples", fleet.folder / "fleet")


def test_a_second_query_reads_only_the_captures_that_changed(fleet):
    def stamps():
        return {p.name: p.stat().st_mtime_ns for p in fleet.folder.glob("cache/tables/*.parquet")}

    assert ask(fleet, "SELECT count(*) FROM samples") == [(300,)]
    before = stamps()
    (fleet.folder / "fleet/pi/0.gpy").write_bytes(minute("pi", 31, 10))
    assert ask(fleet, "SELECT count(*) FROM samples") == [(301,)]
    assert (len(before), len(stamps().items() - before.items())) == (6, 1)


def test_a_damaged_file_costs_only_itself_and_a_copy_counts_once(fleet):
    (fleet.folder / "fleet/bad.gpy").write_bytes(b"nonsense")
    for words in (["query", "SELECT sum(samples) FROM samples"], ["report"]):
        done = fleet(*words, "fleet")
        assert "300" in done.stdout
        assert "left out fleet/bad.gpy" in done.stderr
    (fleet.folder / "fleet/copy.gpy").write_bytes(minute("pi", 30, 10))
    assert ask(fleet, "SELECT count(*) FROM samples") == [(300,)]
    assert fleet.json("report", "fleet")["samples"] == 300


@pytest.mark.parametrize("sql", ["SELEC 1", "FROM sample", "SELECT thread::INT FROM samples"])
def test_an_sql_error_is_one_message(fleet, sql):
    lines = fleet("query", "-q", sql, "fleet", status=1).stderr.splitlines()
    assert (len(lines), "Error" in lines[0], "gatorpy query" in lines[1]) == (2, True, True)


def test_a_data_set_is_partitioned_and_gets_only_what_is_new(fleet):
    assert "added 6 captures" in fleet("export", "fleet", "--to", "parquet", "-o", "set").stderr
    assert sorted(os.listdir(fleet.folder / "set")) == ["host=it%27s%2F7", "host=pi"]
    assert len(list(fleet.folder.glob("set/host=*/day=????-??-??/*.parquet"))) == 6
    (fleet.folder / "fleet/new.gpy").write_bytes(minute("pi", 30, 10, 9))
    assert "added 1 capture " in fleet("export", "fleet", "--to", "parquet", "-o", "set").stderr
    assert ask(fleet, DOCUMENTED[0], "set") == ask(fleet, DOCUMENTED[0])


@pytest.mark.parametrize("urls", [[None], *thorough([None, "local[1]"])], ids=["duckdb", "both"])
def test_duckdb_and_spark_give_the_same_rows_for_the_documented_queries(fleet, urls):
    needs.program("java")
    fleet("export", "fleet", "--to", "parquet", "-o", "set")
    queries = [sql.replace("heavy", "app+0x10") for sql in DOCUMENTED]
    queries.append("SELECT host, path, flags FROM open ORDER BY host")
    script = (
        "import gatorpy, json, sys; print(json.dumps([[gatorpy.query(sql, 'set', spark=url)"
        f".to_pylist() for sql in sys.argv[1:]] for url in {urls}], default=str))"
    )
    # The queries are over before the JVM's slow compiler could pay for itself.
    quick = fleet.with_env(JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    ours, *sparks = json.loads(quick.run(fleet.entry[0], "-c", script, *queries).stdout)
    assert len(ours) == 7
    assert all(ours)
    assert sparks == [ours] * len(urls[1:])
    assert [row["total_pct"] for row in ours[1]] == [83.33, 75]


def test_flame_graphs_and_call_graphs_are_merged(fleet):
    folded = fleet("export", "fleet", "--to", "folded", "-o", "-").stdout
    assert folded == "app+0x99;app+0x10 240\napp+0x99;app+0x20 60\n"
    assert "80.00%" in fleet("export", "fleet", "--to", "svg", "-o", "-").stdout
    (fleet.folder / "fleet/other.gpy").write_bytes(minute("x", 20, 0))
    rows = fleet.json("report", "fleet", "--callers", "app+0x20")["rows"]
    assert [(row["function"], row["total_pct"], row["parent"]) for row in rows] == [
        ("app+0x20", 18.75, None),
        ("app+0x99", 18.75, 0),
    ]


def test_diff_finds_the_function_that_grew_over_all_boards(fleet):
    write_fleet(fleet.folder / "later", light_ms=20)
    diff = fleet.json("diff", "fleet", "later", "-o", "grew.svg")
    changes = {row["function"]: (row["change_pct"], row["verdict"]) for row in diff["rows"]}
    assert (changes["app+0x20"], changes["app+0x10"]) == ((100, "more"), (0, "noise"))
    assert (diff["before"]["cost"], diff["after"]["cost"]) == pytest.approx((500, 600))
    assert "+100.0%" in (fleet.folder / "grew.svg").read_text()
    assert "6 captures" in fleet("diff", "fleet", "later").stdout
