"""Keeps a process's executable maps current. ptrace announces none, so /proc is read again
whenever they may have changed."""

from __future__ import annotations

import re
import time
from bisect import bisect_right
from dataclasses import replace

from gatorpy.formats.kernel.sideband import Mapping
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.processes import parse_maps, with_moved_code
from gatorpy.linux.thread_files import ThreadFiles

_PERMISSIONS = re.compile(rb" [r-][w-]x[ps] ")
# A process that keeps taking page faults is always in doubt. The rest after a reading is this many
# times what it cost, and less where a sample lies in no known map.
_REST, _URGENT_REST = 20, 2

_Key = tuple[bytes, ...]  # a line without its path, which changes if the file is moved or deleted


class Maps:
    def __init__(self, pid: int) -> None:
        self.doubted_ns: int | None = None  # the first sample that may need maps not yet sent
        self._pid = pid
        self._latest_ns = 0  # and the last
        self._known: set[_Key] = set()
        self._edges: list[int] = []
        self._is_urgent = False
        self._read_ns = 0
        self._cost_ns = 0

    def note_sample(self, time_ns: int, pc: int, may_have_changed: bool) -> None:
        is_outside = not self._covers(pc)
        if is_outside or may_have_changed:
            self.doubted_ns = min(self.doubted_ns or time_ns, time_ns)
            self._latest_ns = time_ns
            self._is_urgent |= is_outside

    def is_due(self, time_ns: int) -> bool:
        return time_ns - self._read_ns >= self._cost_ns * (
            _URGENT_REST if self._is_urgent else _REST
        )

    def refresh(self, files: ThreadFiles) -> list[Mapping]:
        """Returns the new maps, dated before the samples that need them."""
        began_ns, doubted_ns = time.thread_time_ns(), self.doubted_ns
        if not doubted_ns:
            return []
        lines = _executable_lines(with_moved_code(files.maps()))
        fresh = []
        if lines and lines.keys() != self._known:
            text = b"\n".join(line for key, line in lines.items() if key not in self._known)
            for mapping in parse_maps(text, self._pid, doubted_ns - 1):
                # Earlier samples at a replaced address may belong to what was there before.
                replaces = self._covers(mapping.start) or self._covers(mapping.end - 1)
                fresh.append(replace(mapping, time_ns=self._latest_ns - 1) if replaces else mapping)
            self._known = set(lines)
            spans = (key[0].split(b"-") for key in lines)
            self._edges = sorted(int(edge, 16) for span in spans for edge in span)
        self.doubted_ns, self._is_urgent = None, False
        self._read_ns, self._cost_ns = now_ns(), time.thread_time_ns() - began_ns
        return fresh

    def _covers(self, address: int) -> bool:
        return bool(bisect_right(self._edges, address) & 1)


def _executable_lines(text: bytes) -> dict[_Key, bytes]:
    starts = (found.start() for found in _PERMISSIONS.finditer(text))
    lines = (text[text.rfind(b"\n", 0, at) + 1 : text.find(b"\n", at)] for at in starts)
    return {tuple(line.split(None, 5)[:5]): line for line in lines}
