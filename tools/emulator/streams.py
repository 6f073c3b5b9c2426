"""The command's standard streams and exit status, carried over the guest's virtio ports."""

import contextlib
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence

_CHUNK_BYTES = 65536


def relay(ports: Sequence[socket.socket], end_mark: bytes, timeout_s: float | None) -> int:
    """Connect our streams to the command's until it ends, and return its status.

    Raises TimeoutError at the time limit, and EOFError if the machine stops first.
    """
    stdin, stdout, stderr, status = ports
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    outcomes: queue.SimpleQueue[int | Exception | None] = queue.SimpleQueue()

    def report(task: Callable[[], int | None]) -> None:
        try:
            outcomes.put(task())
        except Exception as error:
            outcomes.put(error)

    # Threads, so that a reader who stalls on our output can't hold off the time limit.
    threading.Thread(target=_send_input, args=[stdin], daemon=True).start()
    tasks = [
        lambda: _copy_output(stdout, 1, end_mark),
        lambda: _copy_output(stderr, 2, end_mark),
        lambda: _read_status(status),
    ]
    for task in tasks:
        threading.Thread(target=report, args=[task], daemon=True).start()

    exit_status = 0
    for _ in tasks:
        try:
            remaining_s = None if deadline is None else max(0, deadline - time.monotonic())
            outcome = outcomes.get(timeout=remaining_s)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(outcome, Exception):
            raise outcome
        if outcome is not None:
            exit_status = outcome
    return exit_status


def _send_input(port: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := os.read(0, _CHUNK_BYTES):
            port.sendall(chunk)
    with contextlib.suppress(OSError):
        port.shutdown(socket.SHUT_WR)


def _copy_output(port: socket.socket, descriptor: int, end_mark: bytes) -> None:
    for chunk in _until(port, end_mark):
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]


def _read_status(port: socket.socket) -> int:
    return int(b"".join(_until(port, b".")))


def _until(port: socket.socket, mark: bytes) -> Iterator[bytes]:
    """What arrives before `mark`. Only bytes that may be the start of it are held back."""
    held = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := port.recv(_CHUNK_BYTES):
            data, found, _ = (held + chunk).partition(mark)
            if found:
                yield data
                return
            held = next((mark[:n] for n in range(len(mark), 0, -1) if data.endswith(mark[:n])), b"")
            yield data.removesuffix(held)
    raise EOFError
