"""A pytest plugin that tells a failure from a measurement that the hypervisor spoiled.

A host that holds a virtual machine to a quota freezes it for tens of milliseconds at a time. perf's
clocks count that time, and a program's own CPU clock does not. So when every test that failed lost
that much to the host, pytest exits with EX_TEMPFAIL, and tools/test runs those tests again.
"""

import os
from pathlib import Path
from time import monotonic

import pytest

STAT = Path("/proc/stat")
_LEAST_S = 0.02  # from one CPU. /proc/stat counts in hundredths, so one of them can be an instant.
_LEAST_SHARE = 0.005  # of the test's time, since any long test loses 20 ms in harmless crumbs


def _reading():
    lines = STAT.read_text().splitlines()[1:]
    ticks = [int(line.split()[8]) for line in lines if line.startswith("cpu")]
    return monotonic(), [count / os.sysconf("SC_CLK_TCK") for count in ticks]


def _frozen_s(earlier):
    """Returns the most that a CPU has lost since that reading, if it is enough to matter."""
    (then_s, before), (now_s, after) = earlier, _reading()
    stolen_s = round(max(new - old for new, old in zip(after, before, strict=False)), 3)
    return stolen_s if stolen_s >= max(_LEAST_S, _LEAST_SHARE * (now_s - then_s)) else 0


class Steal:
    def __init__(self):
        self._in_fixtures_s = {}  # one test can record what the next ones check
        self._spoiled = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self._at_start = _reading()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        if fixturedef.scope == "function":
            return (yield)
        before = _reading()
        try:
            return (yield)
        finally:
            self._in_fixtures_s[fixturedef.argname] = _frozen_s(before)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.failed:
            earlier_s = (self._in_fixtures_s.get(name, 0) for name in item.fixturenames)
            report.stolen_s = max([_frozen_s(self._at_start), *earlier_s])
        return report

    def pytest_runtest_logreport(self, report):
        if getattr(report, "stolen_s", 0):
            self._spoiled.append(report)

    def pytest_terminal_summary(self, terminalreporter):
        for report in self._spoiled:
            terminalreporter.line(f"The hypervisor stole {report.stolen_s} s from {report.nodeid}")

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus == pytest.ExitCode.TESTS_FAILED and len(self._spoiled) == session.testsfailed:
            session.exitstatus = os.EX_TEMPFAIL


def pytest_configure(config):
    config.pluginmanager.register(Steal())
