"""The callers of a function that the recorder never read."""

from gatorpy.formats.stream.python_frames import END_OF_SEGMENT, frame_word
from gatorpy.read.python_code import PythonProcess
from gatorpy.read.stacks.python import _steady_callers

LEAF, CALLER, OTHER_CALLER, OUTER, OTHER_OUTER, TID = range(10, 16)


def polled(*callers):
    """A thread that was polled at 10, 20 and so on, each time on another line of its leaf."""
    process = PythonProcess()
    for number, caller in enumerate(callers, 1):
        inner = frame_word(LEAF, number), frame_word(caller, 2), END_OF_SEGMENT
        stack = (*inner, frame_word(OUTER, 3), END_OF_SEGMENT)
        process.add_stack(10 * number, 10 * number, TID, stack)
    return process


def test_polls_on_both_sides_give_callers_only_if_they_were_where_the_sample_was():
    process = polled(CALLER, CALLER)
    assert _steady_callers(process, TID, OUTER, 15, 1) == (frame_word(CALLER, 2),)
    assert _steady_callers(process, TID, OTHER_OUTER, 15, 1) == ()


def test_polls_on_one_side_give_no_callers():
    process = polled(CALLER, CALLER)
    assert _steady_callers(process, TID, OUTER, 5, 1) == ()
    assert _steady_callers(process, TID, OUTER, 25, 1) == ()


def test_a_caller_that_the_next_poll_but_one_did_not_see_is_not_steady():
    process = polled(OTHER_CALLER, CALLER, CALLER, CALLER, CALLER, OTHER_CALLER)
    assert _steady_callers(process, TID, OUTER, 25, 1) == ()
    assert _steady_callers(process, TID, OUTER, 35, 1) == (frame_word(CALLER, 2),)
    assert _steady_callers(process, TID, OUTER, 45, 1) == ()
