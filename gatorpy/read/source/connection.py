"""A reader's connection to a recorder that listens."""

from __future__ import annotations

import os
import socket
import time

from gatorpy.errors import CaptureError
from gatorpy.formats.stream import live
from gatorpy.formats.stream.live import Address, TcpAddress, UnixAddress

_STARTING_S = 5  # for a recorder that was started along with its reader
_RETRY_S = 0.02
_CONNECTING_S = 15
_TOKEN_FIX = (
    f"Set {live.TOKEN_VARIABLE} to the recorder's token,"
    f" or {live.TOKEN_FILE_VARIABLE} to a file that holds it."
)


def connect(text: str) -> socket.socket:
    """Returns once the stream has begun."""
    try:
        address = live.parse_address(text)
    except ValueError as failure:
        raise CaptureError(f"{failure}.") from None
    line = (_token(address) if isinstance(address, TcpAddress) else b"") + b"\n"
    connection = _reach(address)
    try:
        _greet(connection, address, line)
    except BaseException:
        connection.close()
        raise
    return connection


def _token(address: Address) -> bytes:
    name, text = live.TOKEN_VARIABLE, os.fsencode(os.environ.get(live.TOKEN_VARIABLE, ""))
    try:
        if not text:
            if not (name := os.environ.get(live.TOKEN_FILE_VARIABLE, "")):
                raise CaptureError(f"{address} needs a token.", _TOKEN_FIX)
            with open(os.path.expanduser(name), "rb") as file:
                text = file.read(2 * live.LONGEST_LINE)
        return live.parse_token(text)
    except OSError as failure:
        cause = f"can't read the token in {name}: {failure.strerror}."
        raise CaptureError(cause, _TOKEN_FIX) from None
    except ValueError as failure:
        raise CaptureError(f"the token in {name} {failure}.", _TOKEN_FIX) from None


def _reach(address: Address) -> socket.socket:
    deadline_s = time.monotonic() + _STARTING_S
    while True:
        try:
            return _open(address)
        # A new socket is refused for a moment, and under sudo is not yet ours.
        except (FileNotFoundError, ConnectionRefusedError, PermissionError) as failure:
            if time.monotonic() < deadline_s:
                time.sleep(_RETRY_S)
            elif isinstance(failure, PermissionError):
                fix = "A recorder's socket is private to whoever started it."
                raise CaptureError(f"can't read {address}: permission denied.", fix) from None
            else:
                fix = f"Start one with: gatorpy record --listen {address}"
                raise CaptureError(f"no recorder is listening at {address}.", fix) from None
        except (OSError, UnicodeError) as failure:
            cause = getattr(failure, "strerror", None) or failure
            raise CaptureError(f"can't connect to {address}: {cause}.") from None


def _open(address: Address) -> socket.socket:
    if isinstance(address, TcpAddress):
        connection = socket.create_connection((address.host, address.port), _CONNECTING_S)
        connection.settimeout(None)
        # Or a board that lost its power would be waited for without end.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5)):
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return connection
    if not hasattr(socket, "AF_UNIX"):
        raise CaptureError("this system has no Unix sockets.", "Use tcp:HOST:PORT.")
    if os.path.isfile(address.path):
        raise CaptureError(f"{address.path} is a file, not a socket.", "Leave out the unix:")
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address.path)
    except OSError:
        connection.close()
        raise
    return connection


def _greet(connection: socket.socket, address: Address, line: bytes) -> None:
    try:
        connection.sendall(line)
        answer = connection.recv(1, socket.MSG_PEEK)
    except ConnectionError:
        answer = b""
    if answer == live.BUSY[:1] and connection.recv(len(live.BUSY)) == live.BUSY:
        raise CaptureError(
            f"{address} has {live.MOST_READERS} readers, and takes no more.", "End one of them."
        )
    if not answer and isinstance(address, UnixAddress):
        raise CaptureError(f"the recording at {address} ended before it sent anything.")
    if not answer:
        raise CaptureError(
            f"{address} refused the token, or its recording has just ended.", _TOKEN_FIX
        )
