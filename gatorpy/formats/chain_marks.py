"""gatorpy's own markers in a call chain. They lie in the range that perf keeps for markers."""

from enum import IntEnum


class ChainMark(IntEnum):
    CUT = 2**64 - 4001  # the stack goes on, but is not known
    GAP = 2**64 - 4002  # one frame or more is missing here
    GUESSES = 2**64 - 4003  # the frames from here on rest on a scan of the stack
