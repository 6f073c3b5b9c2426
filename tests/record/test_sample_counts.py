"""Page faults by function, on this kernel: they go through the same reads as a PMU's events."""

import re

import pytest

import gatorpy
from tests.support import needs
from tests.support.stacks import plain_bytes

pytestmark = pytest.mark.slow
# Another test's ptrace sampler wakes at the default rate, and would take every sample of its CPU.
RATE = ("-F", 1291)
EVENTS = (*RATE, "-e", "cpu-clock,page-faults")
FAULTS = 2 * 8000


def by_function(cli, *words):
    return {row["function"]: row for row in cli.rows("function", *words)}


def perfs_columns(cli, *command):
    cli.run(
        needs.perf(),
        "record",
        "-q",
        "--no-bpf-event",
        "-operf.data",
        "-e",
        "{cpu-clock,page-faults}:S",
        *command,
    )
    flags = ("--stdio", "--group", "--no-children", "-gnone", "--sort", "sym", "-F", "period,sym")
    lines = re.findall(
        r"(\d+) +(\d+) +\[\.\] (\w+)", cli.run("perf", "report", "-iperf.data", *flags).stdout
    )
    return {
        name: {"cpu-clock": int(clock), "page-faults": int(faults)} for clock, faults, name in lines
    }


@pytest.mark.parametrize(
    "flags",
    [
        "-a",
        "--workload-only",
        # A CPU's faults, whoever takes them, count towards its next sample.
        pytest.param("--sample-each", marks=pytest.mark.alone),
        "--workload-only --sample-each",
    ],
)
def test_faults_land_in_the_function_that_takes_them(root_cli, program, flags):
    root_cli("record", *flags.split(), *EVENTS, "--", program("faults_and_spins"), 2, 8000)
    rows = by_function(root_cli, "-e", "page-faults")
    assert rows["faults"]["total_pct"] > 90
    assert rows["spins"]["counts"]["page-faults"] < 0.03 * FAULTS
    total = sum(row["counts"]["page-faults"] for row in rows.values())
    assert total == pytest.approx(FAULTS, rel=0.06)
    assert not root_cli.json("info")["holds_stack_bytes"]


def test_an_ordinary_user_gets_them_for_each_child_and_line(user_cli, program):
    app = program("faults_and_spins")
    user_cli("record", *EVENTS, "--", "sh", "-c", f"{app} 1 8000 & {app} 1 8000; wait")
    rows = by_function(user_cli)
    assert rows["faults"]["counts"]["page-faults"] == pytest.approx(FAULTS, rel=0.06)
    lines = [row for row in user_cli.rows("line") if row["function"] == "faults"]
    assert (
        sum(row["counts"]["page-faults"] for row in lines)
        == rows["faults"]["counts"]["page-faults"]
    )


def test_a_spinner_gets_none_of_the_faults_of_a_process_on_its_cpu(root_cli, program):
    spinner = program("split", "-static")  # whose first sample then has few faults of its own start
    script = f"{spinner} 0.5 & {program('faults_and_spins')} 2 8000; wait"
    root_cli("record", "--pin", 0, *EVENTS, "--", "sh", "-c", script)
    assert by_function(root_cli)["heavy"]["counts"]["page-faults"] < 100
    root_cli("pack", "--workload-only", "-o", "own.gpy")
    counts = by_function(root_cli)["faults"]["counts"]
    assert by_function(root_cli, "own.gpy")["faults"]["counts"] == counts


@pytest.mark.parametrize("flags", [(), ("--sample-each",)], ids=str)
def test_other_processes_still_leave_no_stack_bytes(root_cli, program, flags):
    script = "x=canary-$((6*7))-canary; while :; do echo $x >/dev/null; y=$(echo $x); done"
    with root_cli.spawn("bash", "-c", script):
        root_cli("record", "--raw", *flags, *EVENTS, "--", program("split"), 0.5)
    assert b"canary-42-canary" not in plain_bytes((root_cli.folder / "capture.gpy").read_bytes())
    assert by_function(root_cli)["heavy"]["total_pct"] > 50


def test_the_shares_are_those_under_perf_report_group(root_cli, program):
    command = (program("faults_and_spins"), 2, 8000)
    theirs = perfs_columns(root_cli, "--all-user", "--", *command)
    root_cli("record", *RATE, "-e", "cpu-clock:u,page-faults:u", "--", *command)
    ours = by_function(root_cli)
    for name in ("faults", "spins"):
        faults = ours[name]["counts"]["page-faults:u"]
        assert faults == pytest.approx(theirs[name]["page-faults"], abs=0.03 * FAULTS)


@pytest.mark.parametrize("flags", [(), ("-g", "--sample-cpu")], ids=str)
def test_a_perf_data_has_the_columns_of_perf_report_group(root_cli, program, flags):
    theirs = perfs_columns(root_cli, *flags, "--", program("faults_and_spins"), 2, 8000)
    root_cli("pack", "perf.data", "-o", "packed.gpy")
    for name in ("perf.data", "packed.gpy"):
        rows = gatorpy.open(root_cli.folder / name).report(system=True)["rows"]
        ours = {row["function"]: row["counts"] for row in rows}
        assert (ours["faults"], ours["spins"]) == (theirs["faults"], theirs["spins"])
