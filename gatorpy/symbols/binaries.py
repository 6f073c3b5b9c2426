"""What is known of one binary, from whichever files of its build know the most."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.symbols.elf import DYNSYM, SYMTAB, X86_64, Elf, Segment
from gatorpy.symbols.files import Changed, Damaged, File
from gatorpy.symbols.go_table import GoFunction, GoTable, read_go_table
from gatorpy.symbols.places import MOST_ENTRIES, Places
from gatorpy.symbols.plt import Plt
from gatorpy.symbols.search import Binary, Miss, Search
from gatorpy.symbols.symtab import Functions, SymbolTable, read_mini_debug_info, read_table
from gatorpy.symbols.table import SourceLine
from gatorpy.symbols.unwind.code import PagedCode
from gatorpy.symbols.unwind.machines import BY_ELF_NUMBER

if TYPE_CHECKING:
    from gatorpy.symbols.source.lines import Lines
    from gatorpy.symbols.unwind.finder import RuleFinder

__all__ = ["Binary", "BinarySymbols", "Places"]

_NOWHERE = Places()
_GIVE_IT = "give the build that ran with --symbols DIR"
_ELSEWHERE = f"{_GIVE_IT} or --sysroot DIR, or run gatorpy pack on the machine that recorded"
_MISSES = {
    Miss.ABSENT: f"it is not on this machine; {_ELSEWHERE}",
    Miss.NOT_REGULAR: f"it is no longer a regular file; {_GIVE_IT}",
    Miss.UNREADABLE: f"it can't be read; read the capture as a user who can, or {_GIVE_IT}",
    Miss.OTHER_BUILD: f"the file here is another build than the one that ran; {_ELSEWHERE}",
    Miss.OTHER_TIME: "it has no build ID, and by its time the file here is another build; "
    f"{_GIVE_IT}, copied with its time (cp -p), or link with -Wl,--build-id",
    Miss.DAMAGED: "it is damaged, or is not an ELF file; give a good copy with --symbols DIR",
}
_UNIDENTIFIED = (
    "it was gone or had changed before the recorder could identify it; "
    "record again, and leave it in place while it runs"
)
_NO_DWARF = "it has no DWARF; build it with -g, or install its debug symbols"
_ONLY_DEBUG_FILE = f"its debug file is not enough without the binary itself; {_ELSEWHERE}"
_VDSO = "only its exports have names; install the kernel's debug symbols for the rest"
_NO_VDSO = "the capture has no copy of it"
_CHANGED = "it changed while it was being read; try again"
_NO_LZMA = "its symbols are compressed with xz; use a Python that has the lzma module"
# endbr64, a frame that is made and dropped, and a long or short jump
_ONLY_A_JUMP = re.compile(
    rb"(?:\xf3\x0f\x1e\xfa)?(?:\x55\x48\x89\xe5\x5d)?(?:\xe9(....)|\xeb(.))", re.DOTALL
)
_LONGEST_JUMP = 14
_MOST_FUNCTIONS = 1000
_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # version 1, with 32-bit entries relative to its own start


def with_bodies(elf: Elf, functions: Array) -> Array:
    """Extends each symbol that is only a jump over the code that it jumps to."""
    sizes = _unwound_ranges(elf) if elf.machine == X86_64 else {}
    ranges = functions[["start", "size"]][:_MOST_FUNCTIONS].tolist()
    targets = {}
    for start, size in set(ranges):
        if size <= _LONGEST_JUMP and (jump := _ONLY_A_JUMP.fullmatch(elf.loaded(start, size))):
            target = start + size + int.from_bytes(jump[1] or jump[2], "little", signed=True)
            if target in sizes and not any(at <= target < at + length for at, length in ranges):
                targets[start] = target
    callers = Counter(targets.values())  # a body that two functions share is neither's
    jumps = [at for at, (start, _) in enumerate(ranges) if callers[targets.get(start, -1)] == 1]
    result: Array = functions[[*range(len(functions)), *jumps]]
    for body in result[len(functions) :]:
        target = targets[int(body["start"])]
        body["start"], body["size"] = target, sizes[target]
    return result


def _unwound_ranges(elf: Elf) -> dict[int, int]:
    section = elf.section(".eh_frame_hdr")
    index = elf.contents(section) if section else b""
    if not section or not index.startswith(_USUAL_INDEX):
        return {}
    sizes = {}
    count = min((len(index) - 12) // 8, _MOST_FUNCTIONS)
    for start, entry in struct.iter_unpack("<ii", index[12:][: 8 * count]):
        fields = elf.loaded(section.address + entry + 8, 8)
        relative, size = struct.unpack("<iI", fields.ljust(8, b"\0"))
        # That the entry gives the same start shows that it too has the usual encoding.
        if size and entry + 8 + relative == start and 0 < section.address + start < 1 << 63:
            sizes[section.address + start] = size
    return sizes


class BinarySymbols:
    """Reads nothing until asked, and never raises. Addresses are the file's own, as linked."""

    def __init__(
        self,
        binary: Binary,
        places: Places = _NOWHERE,
        as_perf: bool = False,
        may_fetch: Callable[[], bool] = lambda: True,
        has_plain_aliases: bool = False,
    ) -> None:
        self._as_perf = as_perf and not has_plain_aliases
        self._binary = binary
        self._places = places
        self._files = Search(binary, places, as_perf, may_fetch)
        self._failure: str | None = None
        self._is_full = False

    @property
    def problem(self) -> str | None:
        """Why names are missing or partial, and what would fix it."""
        binary = self._binary
        if not (binary.image or binary.build_id or binary.path.startswith(b"/")):
            return None
        if not self._is_identified:
            return _UNIDENTIFIED
        if self._functions and self._segments and self._is_full:
            return None if self._code else _ONLY_DEBUG_FILE
        problem = self._failure or self._shortfall()
        for tree in self._places.trees:
            if tree.is_cut:
                problem += f" (only {MOST_ENTRIES:,} files of {tree.top} were searched)"
        if failed := self._places.debuginfod.problem:
            problem += f" (debuginfod: {failed})"
        return problem

    @property
    def lines_problem(self) -> str | None:
        """The same, for source lines."""
        if self._go and not self._lines:
            return None
        if self._lines and self._segments:
            return self._lines.problem or self._failure
        return _NO_DWARF if self._code else self.problem

    @property
    def code_problem(self) -> str | None:
        """The same, for its instructions."""
        if self._code:
            return self._failure
        problem = self._shortfall() if self._is_identified else _UNIDENTIFIED
        return problem.replace(_ELSEWHERE, f"{_GIVE_IT} or --sysroot DIR")  # a pack has no code

    @property
    def is_found(self) -> bool:
        """The right build's code is available."""
        return self._code is not None

    @property
    def has_symbol_table(self) -> bool:
        """Whether any file of this build has more names than a stripped one."""
        return any(elf.section(".symtab") or elf.section(".gnu_debugdata") for elf in self._files)

    @property
    def is_unverified(self) -> bool:
        """Whether its file was used on the user's word, without a build ID to check."""
        return bool(self._segments) and self._files.is_unverified

    def names(self, offsets: Array) -> list[str | None]:
        addresses = self.addresses(offsets)
        names = self._functions.names(addresses)
        # perf has the symbol table's names, in which assembly functions end in .abi0.
        for index, function in self._in_go(addresses):
            names[index] = (self._as_perf and names[index]) or function.name
        if self._plt and len(stubs := np.flatnonzero(self._plt.holds(addresses))):
            with self._noting_failure():
                for index, name in zip(
                    stubs.tolist(), self._plt.names(addresses[stubs]), strict=True
                ):
                    names[index] = name or names[index]
        return [name if at else None for name, at in zip(names, addresses.tolist(), strict=True)]

    def starts(self, offsets: Array) -> list[int]:
        """Returns where the function of each unnamed offset starts, or else the offset itself."""
        finder, starts = self._finder, offsets.tolist()
        for index, address in enumerate(self.addresses(offsets).tolist()) if finder else ():
            if finder and 0 < address < 1 << 62:
                extent = finder.extent(address)
                start = extent[0] if extent else finder.start_by_code(address)
                starts[index] -= min(address - (start or address), starts[index])
        return list(starts)

    def sources(self, offsets: Array) -> list[tuple[SourceLine, ...]]:
        """Innermost first: each inlined function, and last the real one. Empty with no DWARF."""
        found: list[tuple[SourceLine, ...]] = [()] * len(offsets)
        addresses = self.addresses(offsets)
        for index, function in self._in_go(addresses):
            lines = self._go.lines(function, int(addresses[index])) if self._go else []
            found[index] = tuple(SourceLine(*line) for line in lines)
            addresses[index] = 0
        if len(wanted := np.flatnonzero(addresses)) and self._lines:
            with self._noting_failure():
                stacks = self._lines.at(addresses[wanted].tolist())
                for index, frames, name in zip(
                    wanted.tolist(), stacks, self.names(offsets[wanted]), strict=True
                ):
                    if frames:
                        real = frames[-1]._replace(function=name or frames[-1].function)
                        found[index] = (*frames[:-1], real)
        return found

    def addresses(self, offsets: Array) -> Array:
        """Converts file offsets to addresses. 0 outside the code."""
        offsets = offsets.astype(np.uint64, copy=False)
        addresses = np.zeros_like(offsets)
        for segment in self._segments:
            within = offsets - np.uint64(segment.offset)
            is_inside = within < np.uint64(segment.size)
            addresses = np.where(is_inside, within + np.uint64(segment.address), addresses)
        return addresses

    def offsets(self, addresses: Array) -> Array:
        """The reverse. Outside the code, one that no file has."""
        offsets: Array = np.full(len(addresses), ~np.uint64(0))
        for segment in self._segments:
            within = addresses - np.uint64(segment.address)
            is_inside = within < np.uint64(segment.size)
            offsets = np.where(is_inside, within + np.uint64(segment.offset), offsets)
        return offsets

    def extents(self, addresses: Array) -> list[tuple[int, int] | None]:
        """The start and end of the function that covers each."""
        extents = self._functions.extents(addresses)
        for index, function in self._in_go(addresses):
            extents[index] = extents[index] or (function.start, function.end)
        return [
            extent or (self._finder.extent(address) if self._finder else None)
            for extent, address in zip(extents, addresses.tolist(), strict=True)
        ]

    def extent_of(self, name: str) -> tuple[int, int] | None:
        return self._functions.extent_of(name)

    def marks(self) -> tuple[Array, Array] | None:
        """Returns the addresses and letters of ARM's mapping symbols. None if they were
        stripped."""
        for elf in self._files:
            with self._noting_failure():
                if (table := read_table(elf, SYMTAB)) and len((found := table.marks())[0]):
                    return found
        return None

    @property
    def machine(self) -> tuple[int, int] | None:
        """Returns its ELF machine and word size in bytes. None unless the code is available."""
        return (self._code.machine, self._code.word_bytes) if self._code else None

    def section(self, name: str) -> tuple[int, bytes] | None:
        """Returns a section's address and contents, from the binary or, for DWARF, a debug file."""
        for elf in self._files if name.startswith(".debug") else filter(None, [self._code]):
            if section := elf.section(name):
                with self._noting_failure():
                    return section.address, elf.contents(section)
        return None

    def read(self, address: int, size: int) -> bytes:
        """Loaded bytes. Shorter or empty where there are none."""
        if self._code:
            with self._noting_failure():
                return self._code.loaded(address, size)
        return b""

    def function_start(self, address: int) -> int | None:
        """Returns the start of the symbol that covers an address, with bit 0 set for Thumb."""
        return self._functions.start(address) if 0 <= address < 1 << 64 else None

    def forget(self) -> None:
        """Drops what has gathered as addresses were asked for, and keeps the tables."""
        for part in filter(None, map(vars(self).get, ("_finder", "_lines"))):  # any that were made
            part.forget()

    @property
    def _is_identified(self) -> bool:
        binary = self._binary
        return bool(
            binary.image or binary.build_id or binary.size is not None or self.is_unverified
        )

    def _in_go(self, addresses: Array) -> Iterator[tuple[int, GoFunction]]:
        for index, address in enumerate(addresses.tolist()) if self._go else ():
            if self._go and (function := self._go.function(address)):
                yield index, function

    @cached_property
    def _go(self) -> GoTable | None:
        return read_go_table(self)

    @cached_property
    def _finder(self) -> RuleFinder | None:
        """Damage to its tables is reported where stacks are unwound."""
        if not (self.machine and (machine := BY_ELF_NUMBER.get(self.machine))):
            return None
        from gatorpy.symbols.unwind.finder import RuleFinder

        return RuleFinder(PagedCode(self), machine, lambda _: None)

    @cached_property
    def _code(self) -> Elf | None:
        damaged = None
        for elf in self._files:
            if not elf.is_debug_file and elf.code():
                if not elf.is_damaged:
                    return elf
                damaged = damaged or elf
        return damaged

    @cached_property
    def _segments(self) -> list[Segment]:
        files = [self._code] if self._code else self._files
        return next((code for elf in files if (code := elf.code())), [])

    @cached_property
    def _functions(self) -> Functions:
        partial: list[SymbolTable | None] = []
        for elf in self._files:
            with self._noting_failure():
                table = read_table(elf, SYMTAB)
                if table and table.is_full:
                    self._is_full = True
                    return Functions([table], self._as_perf)
                partial.append(table)
        if self._code:
            with self._noting_failure():
                partial.append(exports := read_table(self._code, DYNSYM))
                if exports and self._binary.path == b"[vdso]":
                    exports.functions = with_bodies(self._code, exports.functions)
            with self._noting_failure():
                partial.append(mini := read_mini_debug_info(self._code))
                self._is_full = mini is not None
        return Functions([table for table in partial if table], self._as_perf)

    @cached_property
    def _plt(self) -> Plt | None:
        return Plt(self._code, self._functions.ifunc_at) if self._code else None

    @cached_property
    def _lines(self) -> Lines | None:
        for elf in self._files:
            has_dwarf = elf.section(".debug_info") and elf.section(".debug_line")
            if has_dwarf and not elf.is_damaged and isinstance(elf.source, File):
                from gatorpy.symbols.source.lines import Lines

                return Lines(elf, elf.source, self._functions.aliases)
        return None

    def _shortfall(self) -> str:
        if self._code and self._code.is_damaged:
            return _MISSES[Miss.DAMAGED]
        if self._binary.path == b"[vdso]":
            return _VDSO if self._code else _NO_VDSO
        if self._code:
            from gatorpy.symbols.packages import debug_package

            package = debug_package(self._code, self._files.path, self._files.roots)
            which = f" (the package {package})" if package else ""
            server = "" if self._places.debuginfod.is_set else " set DEBUGINFOD_URLS,"
            return (
                f"it is stripped; install its debug symbols{which},{server} or give an unstripped"
                " copy with --symbols DIR"
            )
        if found := list(self._files):
            is_debug_file = any(elf.is_debug_file for elf in found)
            return _ONLY_DEBUG_FILE if is_debug_file else _MISSES[Miss.DAMAGED]
        return _MISSES[self._files.miss]

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Changed, FileNotFoundError):
            self._failure = _CHANGED
        except OSError:
            self._failure = _MISSES[Miss.UNREADABLE]
        except (Damaged, MemoryError):
            self._failure = _MISSES[Miss.DAMAGED]
        except ImportError:
            self._failure = _NO_LZMA
