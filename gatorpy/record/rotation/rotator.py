"""Joins a splitter to a recording: cuts it on a timer, and writes each capture as it comes."""

from __future__ import annotations

import itertools
import os
import subprocess
from contextlib import ExitStack, suppress

import trio

from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.spares import Encoder
from gatorpy.record.options import Cutter, RotationOptions
from gatorpy.record.outcome import Console
from gatorpy.record.rotation.folder import Folder
from gatorpy.record.rotation.splitter import Splitter
from gatorpy.record.writer import Writer

# Runs the packer once for all the bytes that have come, and again when the recorder has gone, even
# by SIGKILL.
_PACKING = """trap "" INT TERM HUP
while [ -n "$(dd bs=65536 count=1 2>/dev/null)" ]; do "$@" </dev/null; done; exec "$@"
"""


class Rotator:
    def __init__(
        self, options: RotationOptions, writer: Writer, console: Console, resources: ExitStack
    ) -> None:
        self._options, self._writer, self._console = options, writer, console
        self._folder = Folder(options.folder, options.keep_bytes)
        self._splitter, self._encoder = Splitter(self._write), Encoder()
        self._draft: tuple[str, int] | None = None
        self._is_counting = self._is_failing = False
        self._packer: subprocess.Popen[bytes] | None = None
        if options.packer:
            self._packer = resources.enter_context(
                subprocess.Popen(
                    ["/bin/sh", "-c", _PACKING, "gatorpy-pack", *options.packer],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
            )
            assert self._packer.stdin
            os.set_blocking(self._packer.stdin.fileno(), False)
        writer.listeners.append(self._add)
        with suppress(OSError):
            if self._folder.closed_drafts():  # from an earlier run
                self._publish()

    async def run(self, cutter: Cutter) -> None:
        start_s, interval_s = trio.current_time(), self._options.interval_s
        for number in itertools.count(1):
            await trio.sleep_until(due_s := start_s + number * interval_s)
            if self._is_counting and trio.current_time() < due_s + interval_s:
                cutter(lambda cut: self._writer.call(lambda: self._splitter.cut(cut)))

    def _add(self, kind: Kind, body: Body, data: bytes) -> None:
        """It runs on the writer's thread, like everything that touches the files."""
        if kind is Kind.COUNTING:
            self._is_counting = body["on"]
        self._splitter.add(kind, body, data)

    def _write(self, kind: Kind, body: Body) -> None:
        try:
            if kind is Kind.HEADER:
                self._draft, self._encoder = self._folder.begin_draft(), Encoder()
            if self._draft:
                self._folder.write(self._draft[1], self._encoder.encode(kind.value, body))
            if self._draft and kind is Kind.TRAILER:
                self._close()
                if self._is_failing:
                    self._console.announce(f"writing to {self._folder.path} again.")
                self._is_failing = False
        except OSError as failure:
            if not self._is_failing:
                cause = f"can't write to {self._folder.path}: {failure.strerror}."
                self._console.announce(cause, "Intervals are lost until that is put right.")
            self._is_failing = True
            with suppress(OSError):
                self._close()

    def _close(self) -> None:
        if self._draft:
            (path, fd), self._draft = self._draft, None
            os.close(fd)
            if not os.path.getsize(path):
                os.unlink(path)
        self._publish()

    def _publish(self) -> None:
        if self._packer and self._packer.stdin and self._packer.poll() is None:
            self._packer.stdin.write(b".")
        else:
            for draft in self._folder.closed_drafts():
                self._folder.publish(draft)
