"""How a capture writes a Python frame: a function's number and a line, in one word."""

LINE_BITS = 24
LINE_MASK = (1 << LINE_BITS) - 1
MOST_FUNCTIONS = 1 << 24
FRAME_BITS = 48
IN_CHAIN = 0xFFFE  # the bits above a frame's, where it is in the user part of a call chain
END_OF_SEGMENT = 0
# The first numbers stand for no function of the program.
UNKNOWN_FUNCTION, GIL, FIRST_FUNCTION = range(1, 4)


def frame_word(function: int, line: int = 0) -> int:
    return function << LINE_BITS | min(line, LINE_MASK)


UNKNOWN_FRAME = frame_word(UNKNOWN_FUNCTION)
