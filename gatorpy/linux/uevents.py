"""The kernel's announcements of CPUs that come and go."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress


class CpuUevents:
    """Raises OSError, with the cause, where there is no libudev or no uevent socket."""

    def __init__(self) -> None:
        try:
            import pyudev

            # The kernel's own events need no udevd.
            self._monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        except ImportError as failure:
            raise OSError(f"libudev was not found ({failure})") from None
        self._monitor.filter_by("cpu")
        self._monitor.start()

    def fileno(self) -> int:
        return int(self._monitor.fileno())

    def arrivals(self) -> Counter[int]:
        """How often each CPU has come online since the last call. By now it may have left again."""
        arrivals: Counter[int] = Counter()
        with suppress(OSError):  # the socket overflowed
            while device := self._monitor.poll(0):
                if device.action == "online" and device.sys_number:
                    arrivals[int(device.sys_number)] += 1
        return arrivals
