"""Which failures tools/test may run again."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import CHECKOUT

TESTS = """
from pathlib import Path
import pytest
from tests.support import steal

steal.STAT = Path(__file__).with_name("stat")
stolen, clock = [0, 0], [0]
steal.monotonic = lambda: clock[0]

def take(*ticks):
    stolen[:] = map(sum, zip(stolen, ticks))
    rows = zip(("cpu ", "cpu0", "cpu1"), (sum(stolen), *stolen))
    steal.STAT.write_text("".join(f"{name} 9 9 9 9 9 9 9 {n} 0 0\\n" for name, n in rows))

take(0, 0)

@pytest.fixture(scope="module")
def recording(): take(3, 0)

def test_passes(recording): take(5, 5)
def test_shares(recording): assert False
def test_calm(): assert take(1, 1)
def test_long(): clock[0] += 10; assert take(4, 4)
def test_frozen(): assert take(0, 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"),
    [
        (("-k", "passes"), 0),
        (("-k", "passes or calm"), 1),
        (("-k", "long"), 1),
        (("-k", "calm or frozen"), 1),
        (("-k", "passes or shares or frozen"), os.EX_TEMPFAIL),
        (("-k", "frozen", "-n", "1"), os.EX_TEMPFAIL),
    ],
)
def test_only_failures_that_were_all_frozen_are_temporary(tmp_path, words, status):
    (tmp_path / "test_it.py").write_text(TESTS)
    command = (sys.executable, "-m", "pytest", "-p", "tests.support.steal", "-p", "xdist", *words)
    env = {"PYTHONPATH": str(CHECKOUT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert ("stole 0.02 s from test_it.py::test_frozen" in done.stdout) == ("frozen" in words[1])
