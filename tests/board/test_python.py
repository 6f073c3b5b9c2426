"""Python's functions on AArch64 and 32-bit ARM."""

import shutil

import pytest

from tests.board.running import record, with_own_binaries
from tests.support.python_work import WORK, check_alternation, check_sleep, check_split
from tests.support.tiers import thorough

BOARDS = pytest.mark.parametrize("board", ["big_little", *thorough("armhf")])


@BOARDS
def test_shares_of_python_functions(request, board):
    guest = request.getfixturevalue(board)
    shutil.copy(WORK, guest.dir)
    work = f"python3 {WORK.name}"
    check_split(with_own_binaries(guest, record(guest, f"--workload-only -- {work} split 10")))


@pytest.mark.parametrize("board", ["big_little", "armhf"])
@pytest.mark.thorough
def test_native_callers_and_sleeps(request, board):
    guest = request.getfixturevalue(board)
    shutil.copy(WORK, guest.dir)
    work = f"python3 {WORK.name}"
    recorded = record(guest, f"--workload-only -- {work} alternate 4")
    check_alternation(with_own_binaries(guest, recorded), 0.05)
    recorded = record(guest, f"--workload-only --off-cpu -- {work} sleep 2")
    check_sleep(with_own_binaries(guest, recorded), 2)
