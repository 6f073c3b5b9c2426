"""The callers of a function that the recorder never read."""

from gatorpy.formats.stream.python_frames import END_OF_SEGMENT, frame_word
from gatorpy.read.python_code import PythonProcess
from gatorpy.read.stacks.python import _steady_callers

LEAF, OTHER_LEAF, CALLER, OUTER, OTHER_OUTER, TID = range(10, 16)


def test_polls_on_both_sides_give_callers_only_if_they_were_where_the_sample_was():
    process = PythonProcess()
    for time_ns, leaf in ((10, LEAF), (30, OTHER_LEAF)):
        inner = frame_word(leaf, 1), frame_word(CALLER, 2), END_OF_SEGMENT
        process.add_stack(time_ns, time_ns, TID, (*inner, frame_word(OUTER, 3), END_OF_SEGMENT))
    assert _steady_callers(process, TID, OUTER, 20, 1) == (frame_word(CALLER, 2),)
    assert _steady_callers(process, TID, OTHER_OUTER, 20, 1) == ()
