"""Leaves out of a packed capture the symbols, maps and files that none of its records can need."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gatorpy.arrays.table import Array, distinct
from gatorpy.formats.kernel.sideband import ANONYMOUS, Fork, Mapping
from gatorpy.formats.stream.framing import Frame, Kind
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader

_U = np.uint64
_ID_BYTES = 128  # what remembering a process or a file is reckoned to cost


class Needs:
    """What is needed is known only at the end, and must be written before the records."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._addresses, self._address_bytes = [np.zeros(0, _U)], 0
        self._active: set[int] = set()  # the processes that have stacks, or hand on their maps
        self._mapped: set[tuple[bytes, int]] = set()  # by path and inode

    @property
    def size_bytes(self) -> int:
        return self._address_bytes + _ID_BYTES * (len(self._active) + len(self._mapped))

    def note_batch(self, batch: Batch) -> None:
        others = (decode()[0] for decode in (batch.sleeps, batch.wakers, batch.event_samples))
        for samples in (batch.samples, *others):
            self._active.update(distinct(samples.pid).tolist())
        for _, record in batch.tasks:
            if isinstance(record, Fork) and record.pid == record.tid:
                self._active.add(record.parent_pid)
            if isinstance(record, Mapping):
                self._mapped.add((record.path, record.inode))

    def note_data(self, data: bytes) -> None:
        self._addresses.append(_kernel_addresses(np.frombuffer(data, _U)))
        self._address_bytes += self._addresses[-1].nbytes

    def trimmed(self, frames: list[Frame]) -> list[Frame]:
        """Takes a whole capture that has no damage. The kernel's symbols come uncompressed."""
        reader = self._reader
        ours = {t.process.pid for t, _ in reader.tasks.labels if t.process.in_workload}
        run = {reader.tasks.binaries.all[n].path for n in set(reader.stacks.frame_binaries)}
        frames, mapped = frames.copy(), self._mapped.copy()
        for place, frame in enumerate(frames):
            if frame.kind == Kind.PROCESS:
                pid, maps = frame.body["pid"], frame.body["maps"]
                if pid not in ours:
                    maps = _needed_maps(maps, run) if pid in self._active else []
                frames[place] = replace(frame, body=frame.body | {"maps": maps})
                mapped.update((path, inode) for *_, inode, path in maps)
        kept, has_symbols = list[Frame](), False
        for frame in frames:
            body, is_needed = frame.body, True
            if frame.kind == Kind.KALLSYMS:
                if is_needed := not has_symbols:
                    lines = reader.lookup.kernel.lines_for(np.concatenate(self._addresses))
                    body, has_symbols = {"codec": "none", "data": lines}, True
            elif frame.kind == Kind.FILE:
                is_needed = (body["path"], body["inode"]) in mapped
            if is_needed:
                kept.append(replace(frame, sequence=len(kept), body=body))
        return kept


def _needed_maps(maps: list[Any], run: set[bytes]) -> list[Any]:
    """Drops the libraries that no stack passes through. The first file is the program."""
    paths = (path for *_, path in maps)
    files = [path for path in paths if path.startswith(b"/") and not path.startswith(ANONYMOUS)]
    unused = set(files) - run - set(files[:1])
    return [one for one in maps if one[-1] not in unused]


def _kernel_addresses(words: Array) -> Array:
    """Returns those that are in the upper part of a 64-bit or a 32-bit address space."""
    return distinct(words[(words >= _U(1 << 63)) | ((words >> _U(30)) - _U(1) < _U(3))])
