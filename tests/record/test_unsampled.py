"""Shares add up to what really ran."""

import pytest

from tests.support.tiers import thorough

BRIEF_PROGRAMS = "for n in $(seq 300); do ls / | wc; done"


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
@pytest.mark.parametrize("scope", ["-a", *thorough("--workload-only")])
def test_samples_add_up_to_the_faults_of_brief_programs(root_cli, scope):
    root_cli("record", scope, "-e", "page-faults", "--", "sh", "-c", BRIEF_PROGRAMS)
    processes = root_cli.rows("process")
    pids = {row["pid"] for row in processes}
    sampled = sum(one["weight"] for one in root_cli.events("sample") if one["pid"] in pids)
    counted = sum(row["counts"]["page-faults"] for row in processes)
    assert sampled == pytest.approx(counted, rel=0.1)
    assert root_cli.json("report")["unsampled_pct"] < 10


@pytest.mark.slow
def test_what_a_child_does_before_its_exec_is_not_called_unsampled(root_cli):
    root_cli("record", "-e", "page-faults", "-c", 31, "--", "sh", "-c", BRIEF_PROGRAMS)
    assert root_cli.json("report")["unsampled_pct"] == 0


@pytest.mark.slow
def test_each_switch_has_a_sample_with_a_whole_stack(root_cli, program):
    napper = program("napper", "-O2", "-fomit-frame-pointer", "-DFRAME_BYTES=2000")
    root_cli("record", "--workload-only", "-e", "cs", "--", napper, 30, 2)
    stacks = [one["stack"] for one in root_cli.events("sample") if "nap" in one["stack"]]
    assert len([stack for stack in stacks if "do_nanosleep" in stack]) == 30
    assert all(stack[-1] == "_start" for stack in stacks)


@pytest.mark.slow
def test_faults_at_a_rate_get_a_warning_and_too_few_get_advice(cli):
    cli("record", "--workload-only", "-e", "page-faults", "-F", 997, "--", "true")
    assert "Record with a period" in cli("report").stderr
    cli("record", "--workload-only", "-e", "page-faults", "-c", 9999, "--", "true")
    said = cli("report").stderr
    assert "use -c 1" in said and "Record with a period" not in said


@pytest.mark.slow
def test_samples_of_page_faults_give_no_share_of_time(cli):
    cli("record", "-e", "page-faults", "-c", 1, "--", "dd", "if=/dev/urandom", "of=x", "count=99")
    assert cli.json("report")["overview"]["kernel_pct"] is None
