"""Profiles agree with programs whose split is known, and with perf."""

import pytest


def test_a_75_25_split_is_reported_within_three_points(each_cli, program):
    split = program("split")
    each_cli("record", "--", split, 1.5)
    rows = {row["function"]: row for row in each_cli.rows("function")}
    print({name: rows[name]["self_pct"] for name in ("heavy", "light")})
    assert rows["heavy"]["self_pct"] == pytest.approx(75, abs=3)
    assert rows["light"]["self_pct"] == pytest.approx(25, abs=3)
    assert rows["heavy"]["binary"] == str(split)
    assert rows["main"]["total_pct"] > 97
