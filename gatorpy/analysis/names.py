"""The function of each frame, looked up once, when something first asks."""

from __future__ import annotations

import posixpath
from array import array
from functools import cached_property

import numpy as np

from gatorpy.analysis.facts import Facts
from gatorpy.analysis.spaces import KERNEL, UNMAPPED, Binaries
from gatorpy.analysis.stacks import Stacks
from gatorpy.analysis.table import groups
from gatorpy.formats.records import Array
from gatorpy.symbols.binaries import BinarySymbols
from gatorpy.symbols.kernel import KernelSymbols


class Names:
    def __init__(self, facts: Facts, binaries: Binaries, stacks: Stacks) -> None:
        self.functions: list[tuple[str, str]] = []  # name and binary
        self._function_ids: dict[tuple[str, str], int] = {}
        self._of_frame = array("q")
        self._symbols: dict[int, BinarySymbols] = {}
        self._facts = facts
        self._binaries = binaries
        self._stacks = stacks

    def functions_of(self, frames: Array) -> Array:
        """Indices into `functions`."""
        self._of_frame.extend([-1] * (len(self._stacks.frame_offsets) - len(self._of_frame)))
        of_frame = np.frombuffer(self._of_frame, np.int64)
        unnamed = np.unique(frames[of_frame[frames] < 0])
        binaries = np.frombuffer(self._stacks.frame_binaries, np.int64)[unnamed]
        offsets = np.frombuffer(self._stacks.frame_offsets, np.uint64)[unnamed]
        for binary, indices in groups(binaries):
            of_frame[unnamed[indices]] = list(
                map(self._id, self._look_up(binary, offsets[indices]))
            )
        return of_frame[frames]

    def stack(self, stack: int) -> list[str]:
        frames = self._stacks.frames[self._stacks.starts[stack] : self._stacks.starts[stack + 1]]
        known = self._of_frame
        if any(frame >= len(known) or known[frame] < 0 for frame in frames):
            self.functions_of(np.arange(len(self._stacks.frame_offsets)))
        return [self.functions[known[frame]][0] for frame in frames]

    def problem(self, binary: int) -> str | None:
        return self._symbols[binary].problem if binary in self._symbols else None

    @cached_property
    def _kernel(self) -> KernelSymbols:
        return KernelSymbols(b"".join(self._facts.kallsyms), self._facts.modules)

    def _look_up(self, number: int, offsets: Array) -> list[tuple[str, str]]:
        binary = self._binaries.all[number]
        if number == KERNEL:
            return self._kernel.names(offsets)
        if number == UNMAPPED:
            return [(binary.name, binary.name)] * len(offsets)
        if number not in self._symbols:
            self._symbols[number] = BinarySymbols(binary)
        path, names = binary.name, self._symbols[number].names(offsets)
        return [
            (name or f"{posixpath.basename(path)}+{offset:#x}", path)
            for name, offset in zip(names, offsets.tolist(), strict=True)
        ]

    def _id(self, function: tuple[str, str]) -> int:
        if function not in self._function_ids:
            self._function_ids[function] = len(self.functions)
            self.functions.append(function)
        return self._function_ids[function]
