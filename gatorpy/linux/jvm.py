"""Asks a running HotSpot JVM to write its perf map, by the protocol that `jcmd` uses."""

from __future__ import annotations

import os
import signal
import socket
import struct
import time
from contextlib import suppress

from gatorpy.linux import processes
from gatorpy.linux.executables import regular_status
from gatorpy.linux.files import list_directory, read_bytes

_REQUEST = b"1\0jcmd\0Compiler.perfmap\0\0\0"  # the version, the operation and three arguments
_CAPABILITIES = b"sun.rt.jvmCapabilities\0"
_LARGEST_COUNTERS = 1 << 20
_PATIENCE_S, _POLL_S = 5, 0.005


class Refused(Exception):
    """This JVM will never answer. The message says why."""


class Jvm:
    def __init__(self, pid: int) -> None:
        self._pid, self._inner = pid, processes.inner_id(pid)
        self._tmp = f"/proc/{pid}/root/tmp"
        self._socket = f"{self._tmp}/.java_pid{self._inner}"

    def write_map(self) -> bool:
        """Returns False if it is not yet listening. Raises Refused."""
        try:
            if not (os.path.exists(self._socket) or self._start_listener()):
                return False
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(_PATIENCE_S)
                link.connect(self._socket)
                credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                if struct.unpack("3i", credentials)[0] != self._pid:
                    return False
                link.sendall(_REQUEST)
                answer = link.makefile("rb").read(4096)
        except PermissionError:
            raise Refused("it belongs to another user") from None
        except OSError:
            return False
        if b"Unknown diagnostic command" in answer:
            raise Refused("it is older than Java 17")
        return answer.startswith(b"0\n")

    def _start_listener(self) -> bool:
        """On SIGQUIT a JVM listens if it finds our file and allows attaching. Otherwise it prints
        its threads or, before it is ready, dies. So each condition is checked first."""
        names = {thread.name for thread in processes.read_threads(self._pid)}
        caught = int(processes.status_field(self._pid, "SigCgt") or "0", 16)
        if b"Signal Dispatch" not in names or not caught >> signal.SIGQUIT - 1 & 1:
            return False
        if b"Attach Listener" in names:
            return False
        if not self._allows_attaching():
            if not processes.process_of(self._pid) or not read_bytes(f"/proc/{self._pid}/maps"):
                return False
            raise Refused("it does not allow attaching, or was run with -XX:-UsePerfData")
        folder, name = os.open(self._tmp, os.O_PATH | os.O_DIRECTORY), f".attach_pid{self._inner}"
        try:
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGQUIT)
            deadline_s = time.monotonic() + _PATIENCE_S
            while not os.path.exists(self._socket) and processes.process_of(self._pid):
                if time.monotonic() > deadline_s:  # the file must stay for as long as the signal
                    raise Refused("it did not answer")
                time.sleep(_POLL_S)
            os.unlink(name, dir_fd=folder)
        finally:
            os.close(folder)
        return True

    def _allows_attaching(self) -> bool:
        """Reads the first of its capabilities, from the counters that it shares for `jstat`."""
        for name in list_directory(self._tmp):
            path = f"{self._tmp}/{name}/{self._inner}"
            status = name.startswith("hsperfdata_") and regular_status(path.encode())
            if status and status.st_size <= _LARGEST_COUNTERS:
                mapped = f" {status.st_ino} ".encode() in read_bytes(f"/proc/{self._pid}/maps")
                value = read_bytes(path).partition(_CAPABILITIES)[2]
                if mapped and value.lstrip(b"\0").startswith(b"1"):
                    return True
        return False
