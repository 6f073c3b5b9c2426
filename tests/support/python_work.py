"""What a recording of tests/programs/python_work.py must show, here and on the board."""

from collections import Counter
from itertools import pairwise

import pytest

from tests.support.cli import CHECKOUT

WORK = CHECKOUT / "tests/programs/python_work.py"


def python_rows(capture, **options):
    rows = capture.filtered(frames="python").report("function", **options)["rows"]
    return {row["function"]: row for row in rows}


def check_split(capture):
    rows = python_rows(capture)
    heavy, light = (rows[name]["total_pct"] for name in ("heavy", "light"))
    assert heavy + light > 0.9 * rows["split"]["total_pct"]
    assert 100 * heavy / (heavy + light) == pytest.approx(75, abs=5)
    assert rows["heavy"]["binary"].endswith("/python_work.py")
    assert rows["heavy"]["language"] == "python"


def callers_of_libraries(capture):
    """Counts the samples in zlib and in OpenSSL by the Python function that is shown over them."""
    found = {}
    for library in ("libz.so*", "libcrypto.so*"):
        events = capture.filtered(binary=library).events(inline=False)
        stacks = (event["stack"] for event in events if event["type"] == "sample")
        found[library[3:-4]] = Counter(
            next((name for name in stack if name in ("squeeze", "digest")), None)
            for stack in stacks
            if "repeat" in stack
        )
    return found


def check_alternation(capture, most_wrong):
    found = callers_of_libraries(capture)
    for library, caller, other in (("z", "squeeze", "digest"), ("crypto", "digest", "squeeze")):
        assert found[library][caller] > max(20, 0.9 * found[library].total())
        assert found[library][other] <= most_wrong * found[library].total()


def check_sleep(capture, seconds):
    """Its end is fixed before it begins, so any wait for a CPU in between makes it shorter."""
    [sleeper] = [row for row in capture.report("thread")["rows"] if row["tid"] != row["pid"]]
    unseen_s = sleeper["runnable_s"]
    if capture.info()["engine"] == "ptrace":
        # It counts up to the last tick that saw it, and the machine decides how late the next is.
        samples = (event for event in capture.events() if event["type"] == "sample")
        times_ns = sorted(sample["time_ns"] for sample in samples)
        unseen_s += max(after - before for before, after in pairwise(times_ns)) / 1e9
    blocked_s = python_rows(capture, off_cpu=True)["doze"]["blocked_s"]
    assert blocked_s > max(0.98 * seconds - unseen_s, 0.9 * sleeper["blocked_s"])
