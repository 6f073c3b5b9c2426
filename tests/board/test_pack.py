"""A capture packed on the board reads the same on the host, which has none of its binaries."""

import json
import subprocess

import pytest

from tests.board.running import record, run
from tests.support import needs
from tests.support.cli import CHECKOUT


@pytest.fixture(scope="module")
def packed(big_little):
    """Of a program linked to the board's own C library, and of writes to the 9p share."""
    source, program = CHECKOUT / "tests/programs/callback.c", big_little.dir / "packed"
    compiler = needs.program("aarch64-linux-gnu-gcc")
    subprocess.run(
        [compiler, "-O2", "-g", "-fomit-frame-pointer", source, "-o", program], check=True
    )
    work = "./packed 0.4 sort inlining; dd if=/dev/zero of=written count=1000 oflag=sync"
    recorded = record(
        big_little,
        f"--workload-only -F 300 -- sh -c '{work}'",
        kernel_names=True,
        raw=False,
    )
    on_the_board = json.loads(run(big_little, f"gatorpy report --json {recorded.path.name}").stdout)
    program.unlink()
    return recorded.capture.report(), on_the_board


def test_the_host_gives_the_boards_report(packed):
    on_the_host, on_the_board = packed
    assert on_the_host == on_the_board
    rows = {row["function"]: row for row in on_the_host["rows"]}
    assert rows["qsort_r"]["binary"].endswith("/lib/aarch64-linux-gnu/libc.so.6")
    assert rows["folded"]["inlined"]
    assert (
        rows["main"]["total_pct"] >= rows["sort"]["total_pct"] >= rows["qsort_r"]["total_pct"] > 0
    )


def test_a_kernel_modules_functions_have_its_name(packed):
    in_modules = {(row["binary"], row["function"].partition("_")[0]) for row in packed[0]["rows"]}
    assert {("[9p]", "v9fs"), ("[9pnet]", "p9")} <= in_modules
