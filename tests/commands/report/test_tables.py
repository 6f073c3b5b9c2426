"""Tables and CSV: their width, and names that stay text."""

import csv
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from tests.commands.report.named import with_stacks
from tests.support.made_up import MadeUp
from tests.support.made_up_reading import EVERY_BY, busy_board

pytestmark = pytest.mark.slow
LONG = "outer::inner::Container<std::pair<int,long>,std::allocator<char>>::insert_or_assign(int)"
HOSTILE = "=cmd()\x1b[2J\u202e\x9b"
EXAMPLE = Path(__file__).parents[3] / "examples" / "why_slow.py"


def width(line):
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in line)


def crowded():
    """Long names and large numbers wherever they can be."""
    rates = {f"armv8_cortex_a53/event={n},long=1,threshold=100/u": 10**12 for n in range(4)}
    made = with_stacks(([LONG, "関数" * 40, HOSTILE], 2), ([LONG], 1), cpus=(0, 1), rates=rates)
    made.workload(10, argv=[("日本語" * 40).encode()])
    made.process(4194303, "名前名前名".encode())
    made.describe_cpu(1, 0, idle_states=["cluster-sleep-with-a-long-name-0"], khz=408_000)
    for n in range(1, 20):
        made.frequency(4 * n, 100_000 * n)
    made.wake(5, 4194303, by=10)
    made.slices(10, 20, 4194303, 30, 0, 50, 10)
    made.idle(31, 0)
    made.sample(25, 4194303)
    return made


VIEWS = [[], ["--tree"], ["--callers", "cmd"], *(["--by", by] for by in (*EVERY_BY, "line"))]


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_every_view_fits_80_columns_and_has_no_control_characters(report, view):
    text = report(crowded(), *view, "--system").out
    assert max(map(width, text.splitlines())) <= 80
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_csv_has_every_row_of_the_json(report, view):
    rows = report(crowded(), *view, "--system", "--json")["rows"]
    text = report(crowded(), *view, "--system", "--csv", "--limit", 1).out
    found = list(csv.DictReader(text.splitlines()))
    assert [float(row["self_pct"]) for row in found] == [row["self_pct"] for row in rows]
    assert not any(cell.startswith("=") for row in found for cell in row.values())
    assert text.replace("\n", "").isprintable()


def test_a_function_named_as_a_formula_stays_text(report):
    assert r"'=cmd()\x1b[2J\u202e\x9b," in report(crowded(), "--csv").out
    assert r"=cmd()\x1b[2J\u202e\x9b" in report(crowded(), "--by", "function").out


def test_long_names_keep_their_ends_and_columns_stay_aligned(report):
    lines = report(crowded(), "--by", "function").out.splitlines()[2:]
    assert "::insert_or_assign(int)" in "".join(lines)
    assert len({width(line.rpartition("  ")[0]) for line in lines}) == 1
    assert LONG in report(crowded(), "--wide").out


def test_a_threads_times_counts_and_wake_ups_are_all_shown(report):
    text = report(crowded(), "--by", "thread", "--system").out
    assert text.count("10,000,000,000,000  ") == 4  # 10 ms of each counter
    assert ["15.000", "15.000", "15.000"] in [line.split()[1:4] for line in text.splitlines()]


def test_every_frequency_and_idle_state_is_shown(report):
    words = report(crowded(), "--by", "cpu").out.split()
    assert {f"{100 * n:,}" for n in range(1, 20)} < set(words)
    assert "cluster-sleep-with-a-long-name-0" in words


def test_csv_of_an_empty_capture_has_a_header(report):
    assert report(MadeUp(), "--csv").out == "function\n"


def test_a_reader_that_leaves_early_costs_no_error_and_no_warning(cli):
    made = with_stacks(*(([f"function_{n}"], 1) for n in range(3000)))
    made.lost(50, 7)
    (cli.folder / "capture.gpy").write_bytes(made.bytes())
    with cli.start("report", "--limit", 0) as process:
        assert "3,000 samples" in process.stdout.readline()
        process.stdout.close()
        assert "lost 7 records" in process.stderr.read()
        assert process.wait() == 0


def test_the_example_names_the_hottest_function_and_its_caller(tmp_path):
    (path := tmp_path / "capture.gpy").write_bytes(busy_board().bytes())
    text = subprocess.check_output([sys.executable, EXAMPLE, path], text=True)
    assert "48.0%" in text
    assert "called by app+0x101" in text
