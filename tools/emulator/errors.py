"""The ways a run can end without the command's own status."""


class BoardError(Exception):
    """The board could not be built or booted, or it stopped before the command did."""

    status = 125


class TimeLimitError(BoardError):
    """The command outlasted its time limit."""

    status = 124
