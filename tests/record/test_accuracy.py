"""Profiles agree with programs whose split is known, and with perf."""

import re
import sys
from collections import Counter
from os.path import basename

import pytest

from tests.support import needs

# By CPU time, so that on any machine three points are over six times the sampling error.
SCRIPT = """
import time
total = 0
while time.process_time() < 3:
    for number in range(100_000):
        total += len(str(number))
while time.process_time() < 7:
    pow(7, 100_000) * pow(11, 100_000)
"""


@pytest.mark.slow
@pytest.mark.alone  # each preemption adds time in the kernel, which neither function has itself
def test_a_75_25_split_is_reported_within_three_points(each_cli, program):
    split = program("split")
    each_cli("record", "--", split, 1.5)
    rows = {row["function"]: row for row in each_cli.rows("function")}
    # What a starved recorder missed has a row of its own, and must not tilt the others.
    sampled = 1 - rows.get("[unsampled]", {"self_pct": 0})["self_pct"] / 100
    assert rows["heavy"]["self_pct"] / sampled == pytest.approx(75, abs=3)
    assert rows["light"]["self_pct"] / sampled == pytest.approx(25, abs=3)
    assert rows["heavy"]["binary"] == str(split)
    assert rows["main"]["total_pct"] / sampled > 97


@pytest.mark.slow
@pytest.mark.thorough
def test_a_python_script_ranks_as_it_does_under_perf(root_cli):
    # Both watch the same run, so that they differ only by chance.
    perf = (needs.perf(), "record", "-No", "perf.data", "-e", "cpu-clock", "-F", 2003, "--")
    root_cli("record", "-e", "cpu-clock", "-F", 1999, "--", *perf, sys.executable, "-c", SCRIPT)
    report = root_cli.run("perf", "report", "--stdio", "-F", "sample,dso,sym").stdout
    found = re.findall(r"^ *(\d+) +(\S+) +\[.\] (\S+)", report, re.MULTILINE)
    total = sum(int(count) for count, _, _ in found)
    theirs, ours = Counter(), Counter()
    # The two choose differently among the C library's aliases, so it is compared as a whole.
    for count, binary, name in found:
        theirs[binary if binary.startswith("libc.") else name] += int(count)
    for row in root_cli.rows("function", "--frames", "native"):
        binary = basename(row["binary"])
        ours[binary if binary.startswith("libc.") else row["function"]] += row["samples"]
    # perf shows an address where a stripped interpreter has no symbol.
    hottest = [name for name, _ in theirs.most_common() if not name.startswith("0x")][:8]
    assert len(hottest) == 8
    for name in hottest:
        assert name in ours
        assert 100 * ours[name] / total == pytest.approx(100 * theirs[name] / total, abs=3), name
    assert max(hottest, key=ours.get) in [
        name for name in hottest if theirs[hottest[0]] - theirs[name] < 0.03 * total
    ]


@pytest.mark.slow
def test_time_in_the_kernel_is_named_and_charged_to_its_user_space_caller(root_cli, program):
    root_cli("record", "--", program("tally"), 100_000)
    rows = root_cli.rows("function")
    kernel = [row for row in rows if row["binary"] == "[kernel]"]
    assert sum(row["self_pct"] for row in kernel) > 50
    assert "handle_mm_fault" in [row["function"] for row in kernel]
    assert "touch" in [row["function"] for row in rows if row["total_pct"] > 20]
