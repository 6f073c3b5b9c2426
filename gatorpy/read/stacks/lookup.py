"""What is known of an offset in a binary: from the capture itself, or else from files here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.formats.stream.python_frames import LINE_MASK
from gatorpy.read.code_metadata import NO_LINE, PackedNames
from gatorpy.read.metadata import Metadata
from gatorpy.read.spaces import FIRST_BINARY, PYTHON, Binaries
from gatorpy.symbols.binaries import Binary, BinarySymbols, Places
from gatorpy.symbols.jit import JitSymbols, Runtime, address_of, runtimes_among
from gatorpy.symbols.kernel import KernelSymbols
from gatorpy.symbols.table import SourceLine

_Answer = TypeVar("_Answer")
_ANY_JIT = "Have it write /tmp/perf-PID.map, as `node --perf-basic-prof` does"
_NO_BUILD_ID = (
    "perf noted no build ID for it, so no file here is known to be the one that ran. Give it with"
    " --symbols DIR or --sysroot DIR, or record with perf record --buildid-mmap"
)
_NOT_IN_JIT_MAP = "its JIT's map leaves those addresses out, or gives them more than one name"


class Lookup:
    def __init__(self, meta: Metadata, binaries: Binaries, places: Places) -> None:
        self.before_search: Callable[[Binary], None] = lambda _: None  # a chance to fetch it
        self.fetches_for_all = True  # from debuginfod; or else only for the workload's binaries
        # A perf.data's functions have perf's names, unless they are to meet a capture's.
        self.has_plain_aliases = False
        self._code = meta.code
        self._is_from_perf = meta.is_from_perf
        self._binaries = binaries
        self.places = places
        self._symbols: dict[int, BinarySymbols] = {}

    @property
    def jit_frames(self) -> int:
        return self._code.jit_frames

    def binary(self, number: int) -> Binary:
        return self._binaries.all[number]

    def title(self, number: int) -> str:
        """The binary's name in a report."""
        return "[jit]" if self._jit_maps(number) else self.binary(number).name

    def code(self, number: int) -> BinarySymbols | None:
        """Returns a binary's symbols, or None for code that no file holds."""
        if number < FIRST_BINARY or self.binary(number).pid is not None:
            return None
        if number not in self._symbols:
            binary = self.binary(number)
            self.before_search(binary)

            def may_fetch() -> bool:
                return self.fetches_for_all or binary in self._binaries.of_workload

            self._symbols[number] = BinarySymbols(
                binary, self.places, self._is_from_perf, may_fetch, self.has_plain_aliases
            )
        return self._symbols[number]

    def forget(self) -> None:
        for symbols in self._symbols.values():
            symbols.forget()

    def renumber(self, numbers: dict[int, int]) -> None:
        """`numbers` has the new number of each binary that is kept."""
        self._symbols = {numbers[n]: one for n, one in self._symbols.items() if n in numbers}

    @cached_property
    def kernel(self) -> KernelSymbols:
        code = self._code
        return KernelSymbols(
            b"".join(code.kallsyms), code.modules, code.kallsyms_gaps, code.extents
        )

    def names(self, number: int, offsets: Array) -> list[str | None]:
        if not (symbols := self.code(number)):
            names: list[str | None] = [None] * len(offsets)
            for jit in self._jit_maps(number):
                found = jit.names(offsets, is_own=jit is self.own_jit_map(number))
                names = [own or other for own, other in zip(names, found, strict=True)]
            return names
        packed = self._packed(number)
        if self._is_from_perf and self.has_plain_aliases:  # its packed names are perf's
            pairs = zip(symbols.names(offsets), offsets.tolist(), strict=True)
            return [name or packed.names.get(offset) for name, offset in pairs]

        def look_up(rest: Array) -> list[str | None]:
            # A stripped file that had no name for them at packing has none now.
            if packed.starts.keys() >= set(rest.tolist()) and not symbols.has_symbol_table:
                return [None] * len(rest)
            return symbols.names(rest)

        return _with_rest(packed.names, offsets, look_up)

    def starts(self, number: int, offsets: Array) -> list[int]:
        """Returns where the function of each unnamed offset starts, or else the offset itself."""
        if not (symbols := self.code(number)):
            return list(map(address_of, offsets.tolist()))
        return _with_rest(self._packed(number).starts, offsets, symbols.starts)

    def is_workloads(self, number: int) -> bool:
        return self.binary(number) in self._binaries.of_workload

    def is_unverified(self, number: int) -> bool:
        symbols = self.code(number) if self._is_from_perf else None
        return bool(symbols and (self._packed(number).is_unverified or symbols.is_unverified))

    def sources(self, number: int, offsets: Array) -> list[tuple[SourceLine, ...]]:
        if number == PYTHON:
            return _with_rest(self._packed(number).sources, offsets, self._python_lines)
        if not (symbols := self.code(number)):
            return [()] * len(offsets)
        return _with_rest(self._packed(number).sources, offsets, symbols.sources)

    def problem(self, number: int) -> str | None:
        """Why some of its addresses have no name, and what would fix that."""
        binary, symbols = self.binary(number), self.code(number)
        if binary.pid is not None:
            if self._jit_maps(number):
                return _NOT_IN_JIT_MAP
            fixes = (f"For {r.name}, {r.for_names}" for r in self.runtimes(number) if r.for_names)
            return f"it is code that a JIT made. {'. '.join(fixes) or _ANY_JIT}"
        is_known = binary.build_id or binary.size or binary.image or self.is_unverified(number)
        if self._is_from_perf and not is_known:
            return _NO_BUILD_ID
        has_turned_up = self.is_absent(number) and symbols and symbols.is_found
        if binary in self._code.packed and not has_turned_up:
            return self._packed(number).problem
        return symbols.problem if symbols else None

    def lines_problem(self, number: int) -> str:
        symbols = self.code(number)
        if not symbols or self.binary(number).image:
            return "gatorpy has lines only for programs and libraries"
        if (packed := self._packed(number)).has_lines:
            return packed.lines_problem or NO_LINE
        return symbols.lines_problem or NO_LINE

    def is_absent(self, number: int) -> bool:
        """Whether it is a file that was not available to unwind by."""
        if self.binary(number) in self._code.packed:
            return not self._packed(number).was_found
        symbols = self.code(number)
        return bool(symbols and not symbols.is_found)

    def runtimes(self, number: int) -> list[Runtime]:
        """Returns those that may have made this anonymous code."""
        known = self._binaries.of_workload if self.is_workloads(number) else self._binaries.all
        return runtimes_among(binary.path for binary in known)

    def own_jit_map(self, number: int) -> JitSymbols | None:
        return self._code.jit.get(self.binary(number).pid or 0)

    def _python_lines(self, words: Array) -> list[tuple[SourceLine, ...]]:
        name = self._code.python.name
        return [(SourceLine(*name(word), word & LINE_MASK or None),) for word in words.tolist()]

    def _jit_maps(self, number: int) -> list[JitSymbols]:
        """The process's own, and then its forebears'."""
        family = self._binaries.lineage(self.binary(number).pid)
        return [self._code.jit[pid] for pid in family if pid in self._code.jit]

    def _packed(self, number: int) -> PackedNames:
        return self._code.packed.get(self.binary(number)) or PackedNames()


def _with_rest(
    packed: Mapping[int, _Answer], offsets: Array, look_up: Callable[[Array], list[_Answer]]
) -> list[_Answer]:
    """What was packed, and for the rest whatever this machine has, which may be more."""
    asked = offsets.tolist()
    rest = [offset for offset in asked if offset not in packed]
    found = dict(zip(rest, look_up(np.array(rest, np.uint64)), strict=True)) if rest else {}
    return [packed[offset] if offset in packed else found[offset] for offset in asked]
