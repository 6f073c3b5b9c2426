"""A system-wide Linux profiler for ARM boards. `gatorpy.open` is the public Python API."""

from __future__ import annotations

from gatorpy.errors import CaptureError

TYPE_CHECKING = False  # importing `typing` would slow every command's start
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gatorpy.api import Capture, StrPath
    from gatorpy.linux.sensors.sensor import Sensor

__version__ = "0.1.0"
__all__ = ["CaptureError", "Sensor", "open"]


def open(
    path: StrPath = "capture.gpy",
    *,
    sysroot: StrPath | None = None,
    symbols: StrPath | Iterable[StrPath] = (),
) -> Capture:
    """Open a capture or a perf.data file, or standard input for `-`. Binaries are also looked for
    under `sysroot` and in `symbols`. Raises `CaptureError` if it can't be read."""
    # Here, so that recording never loads numpy.
    from gatorpy.api import Capture, checked_places

    return Capture(path, checked_places(sysroot, symbols))


def __getattr__(name: str) -> type[Sensor]:
    """`Sensor` is for other packages' sources of power, and is loaded only for them."""
    if name != "Sensor":
        raise AttributeError(f"module 'gatorpy' has no attribute {name!r}")
    from gatorpy.linux.sensors.sensor import Sensor

    return Sensor
