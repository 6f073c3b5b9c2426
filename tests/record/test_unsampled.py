"""Shares add up to what really ran."""

import pytest


@pytest.mark.slow
def test_brief_threads_get_their_share_without_root(user_cli, program):
    user_cli("record", "--workload-only", "--", program("brief_threads", "-O2"))
    rows = {row["function"]: row["total_pct"] for row in user_cli.rows("function")}
    assert rows["steady"] == pytest.approx(23, abs=6)
    assert rows["brief"] > 50
    assert rows["brief"] + rows["[unsampled]"] == pytest.approx(76, abs=7)


@pytest.mark.slow
def test_at_a_given_rate_what_brief_threads_miss_is_unsampled(cli, program):
    cli("record", "--workload-only", "-F", 500, "--", program("brief_threads", "-O2"))
    report = cli.json("report")
    rows = {row["function"]: row["total_pct"] for row in report["rows"]}
    assert rows["steady"] == pytest.approx(23, abs=6)
    assert report["unsampled_pct"] == pytest.approx(rows["[unsampled]"]) == pytest.approx(76, abs=9)
    assert "unsampled" in [finding["code"] for finding in report["overview"]["findings"]]
    folded = cli("export", "--to", "folded", "-o", "-").stdout.splitlines()
    weights = {line.rpartition(" ")[0]: int(line.rpartition(" ")[2]) for line in folded}
    unsampled = sum(weight for stack, weight in weights.items() if "[unsampled]" in stack)
    assert 100 * unsampled / sum(weights.values()) == pytest.approx(
        report["unsampled_pct"], abs=0.5
    )


@pytest.mark.slow
def test_samples_of_page_faults_give_no_share_of_time(cli):
    cli("record", "-e", "page-faults", "-c", 1, "--", "dd", "if=/dev/urandom", "of=x", "count=99")
    assert cli.json("report")["overview"]["kernel_pct"] is None
