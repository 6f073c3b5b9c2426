"""A system-wide Linux profiler for ARM boards. This is the public Python API."""

from __future__ import annotations

from gatorpy.errors import CaptureError

TYPE_CHECKING = False  # importing `typing` would slow every command's start
if TYPE_CHECKING:
    from collections.abc import Iterable

    import pyarrow

    from gatorpy.api import Capture
    from gatorpy.linux.sensors.sensor import Sensor
    from gatorpy.symbols.places import StrPath

__version__ = "0.1.0"
__all__ = ["CaptureError", "Sensor", "open", "query"]


def open(
    path: StrPath = "capture.gpy",
    *,
    sysroot: StrPath | None = None,
    symbols: StrPath | Iterable[StrPath] = (),
) -> Capture:
    """Open a capture or a perf.data file, or standard input for `-`. Binaries are also looked for
    under `sysroot` and in `symbols`. Raises `CaptureError` if it can't be read."""
    # Here, so that recording never loads numpy.
    from gatorpy.api import Capture
    from gatorpy.symbols.places import checked_places

    return Capture(path, checked_places(sysroot, symbols))


def query(
    sql: str, *paths: StrPath, spark: str | None = None, system: bool = False
) -> pyarrow.Table:
    """Ask SQL of captures, folders of them and data sets, as `gatorpy query` does. Raises
    `CaptureError`, and warns of each file that is damaged."""
    from gatorpy.api import run_query

    return run_query(sql, paths or ("capture.gpy",), spark, system)


def __getattr__(name: str) -> type[Sensor]:
    """`Sensor` is for other packages' sources of power, and is loaded only for them."""
    if name != "Sensor":
        raise AttributeError(f"module 'gatorpy' has no attribute {name!r}")
    from gatorpy.linux.sensors.sensor import Sensor

    return Sensor
