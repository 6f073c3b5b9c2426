"""Learning where the evaluation loop keeps its instruction pointer."""

import numpy as np

from gatorpy.arrays.table import Table
from gatorpy.formats.stream.python_frames import END_OF_SEGMENT, frame_word
from gatorpy.read.python_code import CodeObject, PythonProcess
from gatorpy.read.stacks.eval_loop import SLOTS, EvalLoop

CALLEE, CALLER, TID, MS = 10, 11, 12, 1_000_000


def test_a_slot_that_keeps_the_callers_place_is_not_taken_though_it_has_more_values():
    process, starts = PythonProcess(), {CALLEE: 0x1000, CALLER: 0x2000}
    process.minor = 11
    codes = [CodeObject(one, 0, 0, at - 200, at, 100, [0], [1]) for one, at in starts.items()]
    process.add_codes(codes, [])
    callee, caller = frame_word(CALLEE, 1), frame_word(CALLER, 1)
    process.add_stack(0, 0, TID, (caller, END_OF_SEGMENT))
    process.add_stack(MS, 100 * MS, TID, (callee, caller, END_OF_SEGMENT))
    numbers, state = np.arange(100), np.zeros((100, 8 + SLOTS), np.int64)
    state[:, 5], state[:, 14] = starts[CALLEE] + 10, starts[CALLER] + 10 + 2 * (numbers % 3)
    frames = Table(state=state, site=0 * numbers, depth=0 * numbers + 1, time_ns=numbers * MS)
    loop = EvalLoop()
    loop.learn(process, frames, np.ones(100, bool))
    assert loop.frames(process, frames).tolist() == [callee] * 100


def test_only_brief_threads_lend_callers_and_only_to_brief_threads():
    process, callee = PythonProcess(), frame_word(CALLEE, 1)
    usual, other = frame_word(CALLER, 1), frame_word(CALLER + 1, 1)
    for tid in range(100, 103):
        process.add_stack(tid * MS, tid * MS, tid, (callee, usual, END_OF_SEGMENT))
    assert process.borrow(200, 0, CALLEE, 101 * MS) is None  # three are too few to go by
    for time_ms in range(500, 600):
        process.add_stack(time_ms * MS, time_ms * MS, TID, (callee, other, END_OF_SEGMENT))
        process.add_stack(time_ms * MS, time_ms * MS, TID + 1, (other, END_OF_SEGMENT))
    assert process.borrow(200, 0, CALLEE, 499 * MS) == (usual,)
    assert process.borrow(200, 0, CALLEE, 550 * MS) in ((usual,), None)
    assert process.borrow(TID + 1, 0, CALLEE, 101 * MS) is None
