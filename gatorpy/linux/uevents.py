"""The kernel's announcements of CPUs that come and go."""

from __future__ import annotations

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

    def discard_pending(self) -> None:
        """An event only says that it is time to look: by now the CPU may have changed again."""
        with suppress(OSError):  # the socket overflowed, which says the same
            while self._monitor.poll(0):
                pass
