"""Tracepoint names and formats, read without leaving a mount behind."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import struct
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from functools import cached_property

from gatorpy.formats.kernel import tracepoint
from gatorpy.linux.syscalls import syscall

_MOUNT_POINTS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_CLOEXEC = 1
_FSCONFIG_CMD_CREATE = 6
_IOC_SET_FILTER = 0x40002406 | struct.calcsize("P") << 16
_STRING = re.compile(r'^0x([0-9a-f]+) : "(.*)"$', re.MULTILINE)


class Tracefs(AbstractContextManager["Tracefs"]):
    """Reads tracepoint formats. If tracefs can't be read there are none, and `failure` says why."""

    def __init__(self) -> None:
        self.failure: OSError | None = None
        self._events = -1
        try:
            self._events = _open_events()
        except OSError as failure:
            self.failure = failure

    def __exit__(self, *_: object) -> None:
        if self._events >= 0:
            os.close(self._events)

    def get(self, name: str) -> tracepoint.Tracepoint | None:
        if self.failure or "/" in name:
            return None
        try:
            fd = os.open(f"{name.replace(':', '/')}/format", os.O_RDONLY, dir_fd=self._events)
            with open(fd, encoding="utf-8", errors="replace") as file:
                return tracepoint.parse(name, file.read())
        except (OSError, ValueError):
            return None

    def define_uprobes(self, name: str, file: int, offsets: Iterable[int]) -> None:
        """Makes one tracepoint, `GROUP/NAME`, of those places in an open file. Its payload has the
        stack pointer. perf's own uprobe PMU is no use here: a task that inherits one of its events
        can't fork."""
        for offset in offsets:
            self._command(f"p:{name} /proc/self/fd/{file}:{offset:#x} sp=%sp")

    def remove_uprobes(self, name: str) -> None:
        """Does nothing while they are in use."""
        with suppress(OSError):
            self._command(f"-:{name}")

    def _command(self, line: str) -> None:
        # Appending, since truncating the file would remove everyone's probes.
        fd = os.open("../uprobe_events", os.O_WRONLY | os.O_APPEND, dir_fd=self._events)
        try:
            os.write(fd, line.encode() + b"\n")
        finally:
            os.close(fd)

    def strings(self) -> dict[int, str]:
        """The constant strings that payloads point to, by address."""
        try:
            fd = os.open("../printk_formats", os.O_RDONLY, dir_fd=self._events)
            with open(fd, encoding="utf-8", errors="replace") as file:
                return {int(at, 16): text for at, text in _STRING.findall(file.read())}
        except OSError:
            return {}

    @cached_property
    def names(self) -> list[str]:
        if self.failure:
            return []
        systems = self.folders(".")
        return [f"{system}:{name}" for system in systems for name in self.folders(system)]

    def folders(self, path: str) -> list[str]:
        try:
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._events)
        except OSError:
            return []
        try:
            return sorted(entry.name for entry in os.scandir(fd) if entry.is_dir())
        finally:
            os.close(fd)


def set_filter(event_fd: int, condition: str) -> None:
    """Has a tracepoint's perf event, and those inherited from it, fire only on `condition`.
    Where the kernel has no filters, it goes on firing always."""
    with suppress(OSError):
        fcntl.ioctl(event_fd, _IOC_SET_FILTER, condition.encode() + b"\0")


def _open_events() -> int:
    # Opening the second path would make debugfs mount tracefs there, so it is only ever used if
    # that has happened already.
    with open("/proc/self/mounts", encoding="utf-8", errors="replace") as mounts:
        mounted = [fields[1] for line in mounts if (fields := line.split())[2:3] == ["tracefs"]]
    refusal = None
    for path in sorted(mounted, key=lambda path: path not in _MOUNT_POINTS):
        try:
            return _events_in(os.open(path, os.O_PATH))
        except OSError as failure:
            refusal = failure
    try:
        context = syscall("fsopen", b"tracefs", _CLOEXEC)
    except OSError as failure:
        denied = refusal and refusal.errno == errno.EACCES
        raise refusal if refusal and denied else failure from None
    try:
        syscall("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return _events_in(syscall("fsmount", context, _CLOEXEC, 0))
    finally:
        os.close(context)


def _events_in(root: int) -> int:
    try:
        # Listing may be allowed where reading is not.
        os.close(os.open("events/header_page", os.O_RDONLY, dir_fd=root))
        return os.open("events", os.O_RDONLY | os.O_DIRECTORY, dir_fd=root)
    finally:
        os.close(root)
