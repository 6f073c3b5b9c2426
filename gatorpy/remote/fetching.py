"""Brings the binaries that a capture needs into the cache, where every reader looks for them.

The board never names a place here: an entry's name is a hash of what the capture says of the file.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from gatorpy import cache
from gatorpy.formats.elf import read_build_id
from gatorpy.formats.stream.framing import Frame
from gatorpy.read.reader import Reader
from gatorpy.read.source.source import Source
from gatorpy.remote.session import RemoteSession, Request
from gatorpy.remote.ssh import Ssh
from gatorpy.remote.start import start_agent
from gatorpy.remote.wire import Up
from gatorpy.symbols.binaries import Binary, Places
from gatorpy.text.words import count_of, format_size, printable

if TYPE_CHECKING:
    from gatorpy.symbols.binaries import Binary

_MOST_BINARIES = 2000  # with their debug files, about as many entries as the cache holds
_ANNOUNCEMENT = re.compile(rb"(binary|debug) (\d{1,18})")
_CHANGED = "it is no longer the file that ran"


class _Passing(Source):
    def __init__(self, frames: Iterator[Frame]) -> None:
        super().__init__("-")
        self.name = "the capture"
        self._passing = frames

    def _decoded(self) -> Iterator[Frame]:
        while frame := next(self._passing, None):  # `yield from` would close them with us
            yield frame


def fetch_hits(capture: str | Iterator[Frame], fetch: Callable[[Binary], None]) -> None:
    """Reads a capture, and fetches each binary just before it is needed: only unwinding shows which
    ones a stack passes through. A frame is asked for once all earlier ones are served."""
    reader = Reader(capture if isinstance(capture, str) else _Passing(capture), Places())
    reader.lookup.before_search = fetch
    seen = 0
    for step in reader.steps(eagerly=reader.source.is_stream):
        if isinstance(step, Frame):
            continue
        step.sleeps()  # the stacks of --off-cpu
        binaries = reader.stacks.frame_binaries[seen:]
        seen += len(binaries)
        for number in np.unique(binaries).tolist():
            reader.lookup.code(number)
        if reader.evict():
            seen = 0


class Fetcher:
    def __init__(self, session: RemoteSession) -> None:
        self.files = self.size_bytes = 0
        self._session = session
        self._bound = self._room = cache.bound_bytes()  # more would push out the first of them
        self._asked: set[Binary] = set()
        self._is_past_limit = False
        self._problems: list[tuple[str, str]] = []

    def fetch(self, binary: Binary) -> None:
        """Fetches a binary and its debug file, unless they are here."""
        if binary in self._asked or binary.size is None or binary.mtime_ns is None:
            return
        if len(self._asked) == _MOST_BINARIES:
            self._is_past_limit = True
            return
        self._asked.add(binary)
        identity = (binary.path, binary.build_id, binary.size, binary.mtime_ns)
        key = cache.build_key(*identity)
        has_binary = bool(cache.find(cache.BINARY, key, binary.size))
        has_debug = len(cache.kept_files(*identity)) > has_binary
        kinds = [cache.BINARY] * (not has_binary) + [cache.DEBUG] * (not has_debug)
        self._room = max(0, self._room - binary.size * has_binary)
        messages = self._session.fetch([*identity, kinds, self._room]) if kinds else iter(())
        while message := next(messages, None):
            found = _ANNOUNCEMENT.fullmatch(message[1]) if message[0] is Up.FILE else None
            if not found or found[1].decode() not in kinds:
                raise self._session.garbled()
            kinds.remove(kind := found[1].decode())
            if problem := self._store(binary, kind, key, int(found[2]), messages):
                what = binary.name if kind == cache.BINARY else f"the debug file of {binary.name}"
                self._problems.append((what, problem))
        if cache.BINARY in kinds:
            self._problems.append((binary.name, "it is gone, has changed, or can't be read there"))

    def warnings(self) -> list[str]:
        found = [f"only the first {_MOST_BINARIES:,} binaries were fetched"] * self._is_past_limit
        if self._problems:
            (what, why), others = self._problems[0], len(self._problems) - 1
            what += f" and {count_of(others, 'other file')}" if others else ""
            found.append(f"can't fetch {what}: {why}")
        return [f"{text}. Give the report what is missing with --symbols DIR." for text in found]

    def _store(
        self, binary: Binary, kind: str, key: str, size: int, messages: Iterator[tuple[Up, bytes]]
    ) -> str | None:
        """Why it could not be kept."""
        if size > self._room:
            return f"the cache holds only {format_size(self._bound)} (GATORPY_CACHE_SIZE)"
        self._room -= size
        logging.info("fetching %s (%s), %s", printable(binary.name), kind, format_size(size))
        parts = self._parts(size, messages)

        def write(output: BinaryIO) -> None:
            output.writelines(parts)
            output.flush()
            with open(output.name, "rb") as file:
                is_elf = file.read(4) == b"\x7fELF"
                is_build = not binary.build_id or (
                    read_build_id(partial(_read_at, file)) == binary.build_id
                )
            sizes = {size, output.tell(), binary.size if kind == cache.BINARY else size}
            if not (is_elf and is_build and len(sizes) == 1):
                raise OSError(0, _CHANGED)

        try:
            cache.put(kind, key, write, size)
        except OSError as failure:
            for _ in parts:
                pass
            reason = failure.strerror or str(failure)
            return reason if reason == _CHANGED else f"{cache.folder()}: {reason}"
        self.files, self.size_bytes = self.files + 1, self.size_bytes + size
        return None

    def _parts(self, size: int, messages: Iterator[tuple[Up, bytes]]) -> Iterator[bytes]:
        """An empty one says that the rest will not come."""
        while size:
            kind, part = next(messages, (Up.FETCHED, b""))
            if kind is not Up.PART or len(part) > size:
                raise self._session.garbled()
            if not part:
                return
            size -= len(part)
            yield part


def _read_at(file: BinaryIO, size: int, offset: int) -> bytes:
    file.seek(min(offset, 1 << 40))
    return file.read(size)


_ANSWER_S = 10  # the board may well be gone


@contextmanager
def reconnected(
    target: str, command: str, python: str | None, request: Request
) -> Iterator[Fetcher]:
    """Connects again, without sudo, which could ask for a password. Raises Lost or
    KeyboardInterrupt."""
    with Ssh(target, command, ("-o", "BatchMode=yes")) as ssh:
        ssh.patience_s = min(_ANSWER_S, request.patience_s)
        session = RemoteSession(ssh, request, lambda _: None)
        with session.taking_signals():
            start_agent(ssh, python, sudo=False, patience_s=request.patience_s)
            ssh.keep_alive()
            yield Fetcher(session)
