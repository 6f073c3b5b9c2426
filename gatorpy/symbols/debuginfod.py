"""Fetches files by build ID from the servers in DEBUGINFOD_URLS, into the cache."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from gatorpy import cache
from gatorpy.text.words import format_size

_KIND, _ABSENT = "debuginfod", "absent"
_SILENCE_S, _TOTAL_S = 10, 120
_ABSENCE_S = 600  # for how long a server's 404 is believed
_NO_LIMIT = 1 << 62
_LONGEST_WAIT_S = 86_400
_CHUNK_BYTES = 1 << 20


class Debuginfod:
    """Share one among binaries: a server that fails is not asked again, and all share one time."""

    def __init__(self) -> None:
        self.on_progress: Callable[[str | None], None] = lambda _: None  # with None at each end
        self.problem: str | None = None
        self._urls = [url.rstrip("/") for url in os.environ.get("DEBUGINFOD_URLS", "").split()]
        self.is_set = bool(self._urls)
        self._silence_s = _setting("DEBUGINFOD_TIMEOUT", _SILENCE_S)
        self._total_s = _setting("DEBUGINFOD_MAXTIME", _TOTAL_S)
        self._left_s: float = self._total_s
        self._most_bytes = min(_setting("DEBUGINFOD_MAXSIZE", _NO_LIMIT), cache.bound_bytes())

    def paths(self, build_id: bytes, what: str, name: str) -> list[str]:
        """`what` is `debuginfo` or `executable`. The caller checks the file's build ID."""
        request = f"buildid/{build_id.hex()}/{what}"
        if path := cache.find(_KIND, request):
            return [path]
        for url in list(self._urls):
            absence = f"{url}/{request} {time.time() // _ABSENCE_S}"
            if self._left_s <= 0 or cache.find(_ABSENT, absence):
                continue
            began_s = time.monotonic()
            try:
                if path := self._fetch(url, request, name, began_s + self._left_s):
                    return [path]
                cache.store(_ABSENT, absence, lambda _: None)
            except _TooLarge:
                self.problem = (
                    f"{url} has a file that is over {format_size(self._most_bytes)}; raise"
                    " GATORPY_CACHE_SIZE or DEBUGINFOD_MAXSIZE"
                )
            except OSError as failure:
                self._urls.remove(url)
                self.problem = f"{url} failed: {getattr(failure, 'reason', None) or failure}"
            finally:
                self._left_s -= time.monotonic() - began_s
                self.on_progress(None)
        return []

    def _fetch(self, url: str, request: str, name: str, until_s: float) -> str | None:
        """Downloads a file. Returns None if the server does not have it."""
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import urlopen

        self.on_progress(f"asking {url} for {name}")
        address = f"{url}/{request}" if "://" in url else f"http://{url}/{request}"
        try:
            with urlopen(
                address, timeout=min(self._silence_s, self._left_s, _LONGEST_WAIT_S)
            ) as response:
                return cache.put(_KIND, request, partial(self._copy, response, name, until_s))
        except HTTPError as failure:
            if failure.code != 404:
                raise
            return None
        except (HTTPException, ValueError) as failure:
            raise OSError(str(failure)) from None

    def _copy(self, response: Any, name: str, until_s: float, file: BinaryIO) -> None:
        size = int(response.headers.get("Content-Length") or 0)
        while max(size, file.tell()) <= self._most_bytes:
            if time.monotonic() > until_s:
                raise TimeoutError(f"it took over {self._total_s:g} s; raise DEBUGINFOD_MAXTIME")
            if not (chunk := response.read1(_CHUNK_BYTES)):
                if file.tell() < max(size, 1):
                    raise OSError("its answer was cut short")
                return
            if not file.tell() and not b"\x7fELF".startswith(chunk[:4]):
                raise OSError("its answer is not an ELF file")  # as from a captive portal
            file.write(chunk)
            whole = f" of {format_size(size)}" if size else ""
            self.on_progress(f"fetching symbols for {name}, {format_size(file.tell())}{whole}")
        raise _TooLarge


class _TooLarge(Exception):
    pass


def _setting(name: str, usual: int) -> int:
    """Reads a limit from the environment. As for elfutils' client, 0 or less means none."""
    with suppress(KeyError, ValueError):
        value = int(os.environ[name])
        return value if value > 0 else _NO_LIMIT
    return usual
