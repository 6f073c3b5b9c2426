"""The bodies of the frames that hold the kernel's symbols."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress

from gatorpy.formats.stream import compression
from gatorpy.formats.stream.framing import Body
from gatorpy.linux import kernel_code, own_process


class Kallsyms:
    def __init__(self) -> None:
        self._bodies: list[Body] = []
        self._thread: threading.Thread | None = None

    def read_ahead(self, codec: str | None) -> None:
        """Starts reading them on another core. They wait compressed, to spare memory."""
        codec = codec or compression.best_codec()
        compress = compression.compressor(codec)

        def read() -> None:
            with suppress(OSError, MemoryError):
                pieces = kernel_code.read_kallsyms() if kernel_code.kallsyms_visible() else ()
                self._bodies = [{"codec": codec, "data": compress(piece)} for piece in pieces]

        if not own_process.has_one_cpu():
            with suppress(RuntimeError):  # there is no thread to be had
                (thread := threading.Thread(target=read, daemon=True)).start()
                self._thread = thread

    def take(self) -> Iterable[Body]:
        if self._thread:
            self._thread.join()
        bodies, self._bodies = self._bodies, []
        return bodies or ({"data": piece} for piece in kernel_code.read_kallsyms())
