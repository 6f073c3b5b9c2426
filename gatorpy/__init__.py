"""A system-wide Linux profiler for ARM boards. `gatorpy.open` is the public Python API."""

from __future__ import annotations

import os

from gatorpy.errors import CaptureError

TYPE_CHECKING = False  # importing `typing` would slow every command's start
if TYPE_CHECKING:
    from gatorpy.analysis.capture import Capture

__version__ = "0.1.0"
__all__ = ["CaptureError", "open"]


def open(path: str | os.PathLike[str] = "capture.gpy") -> Capture:
    """Open a capture, or standard input for `-`. Raises `CaptureError` if it can't be read."""
    from gatorpy.analysis.capture import Capture  # here, so that recording never loads numpy

    return Capture(path)
