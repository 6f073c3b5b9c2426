"""Lets readers in, and joins them to a recording."""

from __future__ import annotations

import errno
import hmac
import ipaddress
import logging
import os
import queue
import secrets
import shlex
import socket
import stat
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.stream import live
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.live import Address, TcpAddress, UnixAddress
from gatorpy.record.checkpoint.descriptions import Entry
from gatorpy.record.checkpoint.state import Checkpoint
from gatorpy.record.destination import give_to_invoking_user
from gatorpy.record.live.outlet import FAR_BEHIND_BYTES, Outlet, cost
from gatorpy.record.live.view import ClientStream
from gatorpy.record.options import Cut, Cutter, LiveOptions
from gatorpy.record.writer import Writer

log = logging.getLogger(__name__)
_GREETING_S = 5
_MOST_STRANGERS = 64  # connections yet to send their line; a new one displaces the oldest
_STALLED_S, _ENDING_S = 2, 10  # at the end: for a reader that is behind and takes nothing; for any
_REST_S = 0.01
# The stream's start is kept this long, so a reader that is started with the recorder gets it all.
_START_NS = 1_000_000_000
_BACKLOG = 512
_LONGEST_PATH = 107


def listen(address: Address, resources: ExitStack) -> tuple[socket.socket, Address]:
    """Returns a listening socket and its address, with any port that the kernel chose."""
    try:
        if isinstance(address, UnixAddress):
            return _listen_unix(address.path, resources), address
        listener = _listen_tcp(address, resources)
        return listener, TcpAddress(*listener.getsockname()[:2])
    except (OSError, UnicodeError) as failure:
        fix = "Choose another place." if isinstance(address, UnixAddress) else "Choose another."
        if getattr(failure, "errno", None) == errno.EADDRINUSE and isinstance(address, TcpAddress):
            fix = "Choose another port, or 0 for any that is free."
        cause = getattr(failure, "strerror", None) or failure
        raise GatorpyError(f"can't listen at {address}: {cause}.", fix) from None


def make_token(resources: ExitStack) -> tuple[bytes, str]:
    """Returns a new token, and the file that holds it."""
    token = secrets.token_hex(16).encode()
    try:
        fd, path = tempfile.mkstemp(prefix="gatorpy-token-")
        with open(fd, "wb") as file:
            resources.callback(_remove, path, os.fstat(fd))
            give_to_invoking_user(fd)
            file.write(token + b"\n")
    except OSError as failure:
        cause = f"can't write a file for the token: {failure.strerror}."
        raise GatorpyError(cause, "Give one of your own, in GATORPY_TOKEN.") from None
    return token, path


def _listen_tcp(address: TcpAddress, resources: ExitStack) -> socket.socket:
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    family, *_, place = min(found, key=lambda one: one[0] != socket.AF_INET)
    listener = resources.enter_context(socket.socket(family))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    listener.bind(place)
    listener.listen(_BACKLOG)
    return listener


def _listen_unix(path: str, resources: ExitStack) -> socket.socket:
    if len(os.fsencode(path)) > _LONGEST_PATH:
        raise OSError(errno.ENAMETOOLONG, f"a socket's path can have only {_LONGEST_PATH} bytes")
    _remove_if_stale(path)
    listener = resources.enter_context(socket.socket(socket.AF_UNIX))
    os.fchmod(listener.fileno(), 0o600)  # Linux gives the file the mode that the socket has
    listener.bind(path)
    # By descriptor, so that root never gives away another file that has been put in its place.
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    resources.callback(os.close, fd)
    if stat.S_ISSOCK((made := os.fstat(fd)).st_mode):
        resources.callback(_remove, os.path.abspath(path), made)
        give_to_invoking_user(f"/proc/self/fd/{fd}")
    listener.listen(_BACKLOG)
    return listener


def _remove_if_stale(path: str) -> None:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(found.st_mode):
        raise OSError(errno.EEXIST, "there is a file there that is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        outcome = probe.connect_ex(path)
    if outcome == errno.EACCES:
        raise OSError(outcome, "the socket there is another user's")
    if outcome != errno.ECONNREFUSED:
        raise OSError(errno.EADDRINUSE, "another program is listening there")
    _remove(path, found)


def _remove(path: str, known: os.stat_result) -> None:
    with suppress(OSError):
        if os.path.samestat(os.lstat(path), known):
            os.unlink(path)


class Hub:
    def __init__(self, ask_for_cut: Callable[[], None]) -> None:
        """`ask_for_cut` leads to a later call of `cut`."""
        self._ask_for_cut = ask_for_cut
        self._has_asked = False
        self._checkpoint = Checkpoint()
        self._arrivals: queue.SimpleQueue[Outlet] = queue.SimpleQueue()
        self._views: list[ClientStream] = []
        self._began_ns = 0
        self._start: list[Entry] | None = []
        self._start_bytes = 0

    def admit(self, reader: Outlet) -> None:
        """Adds a reader. Any thread may call it."""
        self._arrivals.put(reader)

    def add(self, kind: Kind, body: Body, data: bytes = b"") -> None:
        """`data` is the body's, before it was compressed."""
        self._views = [view for view in self._views if not view.outlet.is_closed]
        while not self._arrivals.empty():
            self._views.append(ClientStream(self._arrivals.get(), self._checkpoint, self._start))
        self._checkpoint.add(kind, body, data)
        if kind is Kind.COUNTING or (kind is Kind.FLUSH and not self._began_ns):
            self._began_ns = self._began_ns or body["time_ns"]
        if kind in (Kind.FLUSH, Kind.TRAILER):
            self._advance(body["time_ns"])
        for view in self._views:
            if kind is Kind.TRAILER:
                view.end(self._began_ns, body)
            else:
                view.add(kind, body, data)
        self._keep_start(kind, body)
        if not self._has_asked and any(view.wants_cut for view in self._views):
            self._has_asked = True
            self._ask_for_cut()

    def cut(self, cut: Cut) -> None:
        self._has_asked = False
        for view in self._views:
            view.cut(cut)

    def _advance(self, time_ns: int) -> None:
        for view in sorted(self._views, key=lambda view: view.turning_ns):
            if view.turning_ns <= time_ns:
                self._checkpoint.advance(view.turning_ns)
                view.move_on(self._began_ns)
        self._checkpoint.advance(time_ns)

    def _keep_start(self, kind: Kind, body: Body) -> None:
        if self._start is not None:
            self._start.append((kind, body))
            self._start_bytes += cost((kind, body))
            is_over = kind is Kind.FLUSH and body["time_ns"] > self._began_ns + _START_NS
            if is_over or self._start_bytes > FAR_BEHIND_BYTES:
                self._start = None


class LiveServer:
    """Make it after the helper is forked, which must not hold the socket."""

    def __init__(self, options: LiveOptions, writer: Writer, resources: ExitStack) -> None:
        assert options.address
        self._listener, self._address = listen(options.address, resources)
        self._listener.setblocking(False)
        self._token, self._token_path = options.token, ""
        if isinstance(self._address, TcpAddress) and not self._token:
            self._token, self._token_path = make_token(resources)
        self._writer = writer
        self._hub = Hub(self._ask_for_cut)
        self._outlets: list[Outlet] = []
        self._strangers: dict[trio.CancelScope, None] = {}
        self._accepting = trio.CancelScope()
        self._loop = trio.lowlevel.current_trio_token()
        self._cutter: Cutter
        writer.listeners.append(self._hub.add)
        resources.callback(self._hang_up)

    def announcement(self) -> list[str]:
        address = self._address
        token = f"{live.TOKEN_FILE_VARIABLE}={shlex.quote(self._token_path)} "
        command = f"{token * bool(self._token_path)}gatorpy top {shlex.quote(str(address))}"
        lines = [f"listening on {address}", f"Read it with, for one: {command}"]
        if isinstance(address, TcpAddress) and not ipaddress.ip_address(address.host).is_loopback:
            lines.append("Other machines can reach it, and nothing is encrypted. Prefer ssh -L.")
        return lines

    async def run(self, cutter: Cutter) -> None:
        self._cutter = cutter
        with self._accepting:
            async with trio.open_nursery() as tasks:
                while True:
                    await trio.lowlevel.wait_readable(self._listener)
                    try:
                        connection, _ = self._listener.accept()
                    except OSError:  # it has gone already, or descriptors have run out
                        await trio.sleep(_REST_S)
                        continue
                    if len(self._strangers) >= _MOST_STRANGERS:
                        self._dismiss(next(iter(self._strangers)))
                    self._strangers[scope := trio.move_on_after(_GREETING_S)] = None
                    tasks.start_soon(self._greet, connection, scope)

    async def finish(self) -> None:
        """Gives readers a moment to take the rest. Call it after the writer has finished."""
        self._accepting.cancel()
        ended_s = time.monotonic()

        def is_taking(outlet: Outlet) -> bool:
            is_stalled = time.monotonic() > max(ended_s, outlet.moved_s) + _STALLED_S
            # One with little left may only be busy, as with the names for its first batch.
            return not (outlet.is_closed or (is_stalled and outlet.is_behind))

        for outlet in self._outlets:
            outlet.end()
        with trio.move_on_after(_ENDING_S):
            while any(map(is_taking, self._outlets)):  # noqa: ASYNC110
                await trio.sleep(_REST_S)

    def _hang_up(self) -> None:
        for outlet in self._outlets:
            outlet.hang_up()

    def _dismiss(self, stranger: trio.CancelScope) -> None:
        stranger.cancel()
        self._strangers.pop(stranger, None)

    async def _greet(self, connection: socket.socket, scope: trio.CancelScope) -> None:
        with ExitStack() as refusal, suppress(OSError, RuntimeError):  # no thread can be started
            refusal.enter_context(connection)
            refusal.callback(self._dismiss, scope)
            line = None
            with scope:
                line = await _read_line(connection)
            if line is None or not hmac.compare_digest(line, self._token):
                log.info("dropped a connection that did not open with the right line")
                return
            self._outlets = [outlet for outlet in self._outlets if not outlet.is_closed]
            if len(self._outlets) >= live.MOST_READERS:
                connection.send(live.BUSY, socket.MSG_NOSIGNAL)
                return
            connection.setblocking(True)
            self._outlets.append(Outlet(connection))
            self._hub.admit(self._outlets[-1])
            refusal.pop_all()
            self._dismiss(scope)
            log.info("a reader joined, which makes %d", len(self._outlets))

    def _ask_for_cut(self) -> None:
        def pass_on(cut: Cut) -> None:
            self._writer.call(lambda: self._hub.cut(cut))

        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(lambda: self._cutter(pass_on))


async def _read_line(connection: socket.socket) -> bytes | None:
    connection.setblocking(False)
    line = b""
    while b"\n" not in line:
        await trio.lowlevel.wait_readable(connection)
        if not (piece := connection.recv(live.LONGEST_LINE - len(line))):
            return None
        line += piece
        if len(line) >= live.LONGEST_LINE and b"\n" not in line:
            return None
    return line.strip()
