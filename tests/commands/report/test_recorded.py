"""Reports of a real recording."""

import re

import pytest

TIMES = ("cpu_s", "runnable_s", "blocked_s")


@pytest.mark.slow
@pytest.mark.alone
def test_a_program_is_followed_through_recursion_and_inlining_and_into_its_sleep(
    root_cli, program, report
):
    root_cli("record", "--off-cpu", "-F", 499, "--", program("folding"))
    path = root_cli.folder / "capture.gpy"

    rows = report(path, "--callers", "churn", "--json")["rows"]
    assert [(row["function"], row["inlined"], row["recursive"]) for row in rows[:3]] == [
        ("churn", True, False),
        ("descend", False, True),
        ("main", False, False),
    ]
    assert 70 < rows[0]["total_pct"] == rows[2]["total_pct"] <= 100

    # The copy of a shallow stack reaches further above main than a deep one's.
    tree = report(path, "--tree", "--wall", "--json")["rows"]
    assert [row["function"] for row in tree].count("main") == 1

    overview = report(path, "--json")["overview"]
    assert overview["wall_time"]["running_s"] == pytest.approx(0.1, abs=0.05)
    assert overview["life_s"] == pytest.approx(sum(overview["threads"][t] for t in TIMES), rel=0.05)
    [longest, *_] = overview["blocked_in"]
    assert longest["function"] == "nap"
    assert longest["blocked_s"] == pytest.approx(0.4, abs=0.1)

    [nap, *_] = report(path, "--callees", "nap", "--off-cpu", "--json")["rows"]
    assert nap["blocked_s"] == pytest.approx(longest["blocked_s"])
    assert nap["total_low_pct"] is None  # every wait is timed
    lines = report(path, "--off-cpu").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert re.search(r" < \.\.\. < \w*nanosleep < nap < main", " ".join(" ".join(lines).split()))
