"""Keeps a command that writes something else from replacing a capture."""

from __future__ import annotations

import os
from contextlib import suppress

from gatorpy.errors import UsageError
from gatorpy.formats.stream.framing import FRAME_START
from gatorpy.record.destination import STANDARD_OUTPUT

_CAPTURE_STARTS = (FRAME_START, b"PERFILE2")


def check_is_no_capture(path: str) -> None:
    """Refuses to overwrite a capture. It checks the contents, so links can't get past it."""
    start = b""
    if path != STANDARD_OUTPUT and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(max(map(len, _CAPTURE_STARTS)))
    if start.startswith(_CAPTURE_STARTS):
        raise UsageError(
            f"{path} is a capture, and this would replace it.", "Choose another name with -o."
        )
