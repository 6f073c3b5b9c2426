"""`doctor` tries each capability, and gives a cause and a fix for each that fails."""

import os
import re

import pytest

from tests.support import needs


def checks_of(cli):
    return {check["name"]: check for check in cli.json("doctor")["checks"]}


@pytest.mark.slow
def test_every_failure_has_a_cause_and_a_fix_in_both_forms(each_cli):
    text = each_cli("doctor").stdout
    checks = checks_of(each_cli)
    assert checks["perf_event"]["ok"]
    assert checks["ptrace engine"]["ok"]
    assert checks["system-wide recording"]["ok"] == (each_cli.is_root or needs.paranoid_level() < 1)
    for check in checks.values():
        assert check["name"] in text
        assert check["ok"] or (check["cause"] in text and check["fix"] in text)


def test_every_cpu_is_named(cli):
    cpus = cli.json("doctor")["cpus"]
    assert os.sched_getaffinity(0) <= {cpu["cpu"] for cpu in cpus if cpu["name"]}


@pytest.mark.slow
def test_it_agrees_with_perf_about_cycles(cli):
    probe = cli.run(needs.perf(), "stat", "-x,", "-e", "cycles:u", "ls", status=None)
    counted = re.search(r"^[1-9]\d*,", probe.stderr, re.MULTILINE)
    assert checks_of(cli)["cycles"]["ok"] == bool(counted)


def test_seccomp_is_named_for_each_call_that_it_blocks(cli, program):
    forbid = program("forbid")
    checks = checks_of(cli.under(forbid, "perf_event_open", forbid, "ptrace"))
    for name in ("perf_event", "exact start (ptrace)", "ptrace engine"):
        assert not checks[name]["ok"]
        assert "seccomp" in checks[name]["cause"]
