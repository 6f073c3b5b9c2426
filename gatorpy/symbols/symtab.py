"""Function names from ELF symbol tables."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.symbols.elf import ARM, LONGEST_STRING, SYMTAB, Elf, Section, most_expanded, string_at
from gatorpy.symbols.files import Damaged, Image
from gatorpy.symbols.table import demangle, find_ranges, flatten
from gatorpy.text.words import decode_name

_SYMBOL = (
    "name:4 value:4 size:4 info:1 other:1 section:2",
    "name:4 info:1 other:1 section:2 value:8 size:8",
)
_FUNCTION = np.dtype(
    [(name, "u8") for name in ("start", "size", "section_end", "name", "file", "unit")]
    + [(name, "u1") for name in ("type", "binding", "thumb")]
)
_NOTYPE, _FUNC, _FILE, _IFUNC = 0, 2, 4, 10
_LOCAL, _GLOBAL, _WEAK = 0, 1, 2
_LARGEST_XZ_DICTIONARY = 128 << 20
_RUST_HASH = re.compile(rb"17h([0-9a-f]{16})E")
_MOST_NAMESAKES = 1000  # on each side, in the order of their mangled names


class Symbol(NamedTuple):
    mangled: bytes
    start: int
    file: bytes  # the source of a local function, if the table says
    unit: int  # the same for the local functions of one object file, and 0 for the others


class Namesakes:
    """Distinguishes functions that share a name. It goes by the whole symbol table, not by what was
    sampled, so that a function has the same name in every capture of that build."""

    def __init__(self, mangled: list[bytes], symbol_at: Callable[[int], Symbol]) -> None:
        """`symbol_at` takes a place in `mangled`."""
        self._order = sorted(range(len(mangled)), key=mangled.__getitem__)
        self._mangled, self._symbol_at = [mangled[place] for place in self._order], symbol_at
        self._names: dict[bytes, str] = {}
        self._shown: dict[Symbol, str] = {}

    def name(self, symbol: Symbol) -> str:
        """Overloads get their parameters, static functions their file, and any others a number."""
        if symbol not in self._shown:
            group = sorted({symbol, *self._group(symbol)}, key=lambda one: one.start)
            names = self._distinct_names(group) if group[1:] else [self._plain(symbol.mangled)]
            self._shown |= dict(zip(group, names, strict=True))
        return self._shown[symbol]

    def _plain(self, mangled: bytes) -> str:
        if mangled not in self._names:
            self._names[mangled] = demangle(decode_name(mangled))
        return self._names[mangled]

    def _group(self, symbol: Symbol) -> list[Symbol]:
        """A name comes first in its mangled form, so namesakes are neighbours; but for a mark of
        const or static, which comes before it."""
        mangled, name, found = symbol.mangled, self._plain(symbol.mangled), []
        forms = {mangled}
        for prefix, mark in ((b"_ZN", b"K"), (b"_Z", b"L")):
            if mangled.startswith(prefix):
                rest = mangled[len(prefix) :].removeprefix(mark)
                forms |= {prefix + rest, prefix + mark + rest}
        for form in forms:
            at = bisect_left(self._mangled, form)
            for step in (1, -1):
                for index in range(at - (step < 0), at + step * _MOST_NAMESAKES, step):
                    if not 0 <= index < len(self._mangled):
                        break
                    if self._plain(self._mangled[index]) != name:
                        break
                    found.append(self._symbol_at(self._order[index]))
        return found

    def _distinct_names(self, group: list[Symbol]) -> list[str]:
        """A compiler's copies and parts of a function, and a constructor's forms, keep one name."""
        stems = [
            one.mangled.partition(b".")[0] if one.mangled[:2] == b"_Z" else one.mangled
            for one in group
        ]
        signatures = [demangle(decode_name(stem), with_parameters=True) for stem in stems]
        if len(set(signatures)) == 1:
            signatures = [self._plain(group[0].mangled)] * len(group)
        units: dict[bytes, set[int]] = {}
        for one, stem in zip(group, stems, strict=True):
            if one.mangled == stem:
                units.setdefault(stem, set()).add(one.unit)
        names, identities = [], []
        for one, stem, signature in zip(group, stems, signatures, strict=True):
            is_static = len(units.get(stem, ())) > 1
            names.append(
                f"{signature} ({decode_name(one.file)})" if is_static and one.file else signature
            )
            identities.append((one.unit if is_static else 0, *_RUST_HASH.findall(one.mangled)))
        numbers: dict[str, dict[tuple[object, ...], int]] = {}
        for name, identity in zip(names, identities, strict=True):
            alike = numbers.setdefault(name, {})
            alike.setdefault(identity, len(alike) + 1)
        return [
            f"{name} #{numbers[name][identity]}" if len(numbers[name]) > 1 else name
            for name, identity in zip(names, identities, strict=True)
        ]


class SymbolTable:
    """The entries of one ELF symbol table, and which of them name code."""

    def __init__(self, elf: Elf, section: Section) -> None:
        if section.link >= len(elf.sections):
            raise Damaged("a symbol table has no strings")
        self.entries = entries = elf.table(elf.contents(section), _SYMBOL)
        self.strings = elf.contents(elf.sections[section.link]) + b"\0"
        bounds = np.zeros((1 << 16, 2), np.uint64)
        for index, code in enumerate(elf.sections):
            if code.is_code and code.address + code.size < 1 << 64:
                bounds[index] = code.address, code.address + code.size
        low, high = bounds[entries["section"]].T
        in_code = np.isin(entries["info"] & 15, (_NOTYPE, _FUNC, _IFUNC))
        in_code &= (low <= entries["value"]) & (entries["value"] < high)
        # An object file's local symbols follow the one that names its source.
        units = np.maximum.accumulate(
            np.where(entries["info"] & 15 == _FILE, np.arange(len(entries)), 0)
        )
        files = entries["name"][units]
        is_own = (entries["info"] >> 4 == _LOCAL) & (_initials(self.strings, files) != 0)
        entries, high = entries[in_code], high[in_code]
        # `strip -x` leaves a .symtab, but with no local function in it.
        has_locals = (entries["info"] >> 4 == _LOCAL).any() or not entries["size"].any()
        self.is_full = bool(section.type == SYMTAB and len(entries) and has_locals)

        functions = np.zeros(len(entries), _FUNCTION)
        functions["type"], functions["binding"] = entries["info"] & 15, entries["info"] >> 4
        if elf.machine == ARM:
            functions["thumb"] = entries["value"] & 1
        functions["start"] = entries["value"] - functions["thumb"]
        functions["size"] = np.minimum(entries["size"], high - functions["start"])
        functions["section_end"], functions["name"] = high, entries["name"]
        functions["file"], functions["unit"] = files[in_code], (units * is_own)[in_code]
        initial = _initials(self.strings, entries["name"])
        # ARM marks its code and data with $x, $a, $t and $d, and compilers leave .L and .annobin.
        keep = (initial != 0) & ~(np.isin(initial, tuple(b"$.")) & (functions["type"] == _NOTYPE))
        self.functions: Array = functions[keep & ((functions["size"] > 0) | self.is_full)]
        self._marks = entries[(initial == ord("$")) & (functions["type"] == _NOTYPE)]

    def marks(self) -> tuple[Array, Array]:
        """The addresses of the mapping symbols, in order, and the letter after each one's $."""
        marks = self._marks[np.argsort(self._marks["value"], kind="stable")]
        return marks["value"].astype(np.uint64), _initials(self.strings, marks["name"] + 1)

    def name(self, index: int) -> str:
        return _shown(self.strings, int(self.entries["name"][index]))


def read_table(elf: Elf, kind: int) -> SymbolTable | None:
    section = next((section for section in elf.sections if section.type == kind), None)
    return section and SymbolTable(elf, section)


def read_mini_debug_info(elf: Elf) -> SymbolTable | None:
    """The functions that .dynsym lacks, as a small ELF file in xz. Raises ImportError too."""
    if not (section := elf.section(".gnu_debugdata")):
        return None
    import lzma  # a Python can be built without it

    expander = lzma.LZMADecompressor(lzma.FORMAT_XZ, _LARGEST_XZ_DICTIONARY)
    data = elf.contents(section)
    try:
        image = expander.decompress(data, most_expanded(data))
    except lzma.LZMAError as error:
        raise Damaged("its MiniDebugInfo can't be expanded") from error
    if not expander.eof:
        raise Damaged("its MiniDebugInfo is cut short or too large")
    return read_table(Elf(Image(image)), SYMTAB)


class Functions:
    """Several tables as one. An address belongs to the innermost symbol that covers it."""

    def __init__(self, tables: list[SymbolTable], as_perf: bool = False) -> None:
        """`as_perf` picks among aliases as perf does, rather than the plainest."""
        self._as_perf = as_perf
        self._strings = b"".join(table.strings for table in tables) or b"\0"
        is_nul = np.frombuffer(self._strings, np.uint8) == 0
        self._string_ends = np.flatnonzero(is_nul[1:] > is_nul[:-1]) + 1
        parts: list[Array] = [np.zeros(0, _FUNCTION)]
        base = 0
        for table in tables:
            parts.append(table.functions.copy())
            parts[-1]["name"] += np.uint64(base)
            parts[-1]["file"] += np.uint64(base)
            base += len(table.strings)
        found = np.concatenate(parts)
        self._all = found[np.argsort(found["start"])]
        self._all_starts = self._all["start"].copy()
        self._ifuncs = self._best_aliases(found[found["type"] == _IFUNC])
        self._functions = found = _without_inner_labels(self._best_aliases(found))
        # A label from assembly has no size. It runs to the next symbol, which is safe because a
        # full table leaves none out.
        following = np.append(found["start"][1:], ~np.uint64(0))
        label_ends = np.minimum(found["section_end"], following)
        ends = np.where(found["size"] > 0, found["start"] + found["size"], label_ends)
        self._whole_ends = ends
        self._starts, self._ends, self._owners = flatten(found["start"].copy(), ends)

    def names(self, addresses: Array) -> list[str | None]:
        found = find_ranges(self._starts, self._ends, addresses).tolist()
        names = {index: self._name(index) if index >= 0 else None for index in set(found)}
        return [names[index] for index in found]

    def start(self, address: int) -> int | None:
        """Returns the start of the function at an address, with bit 0 set for Thumb."""
        [index] = find_ranges(self._starts, self._ends, np.array([address], np.uint64))
        if index < 0:
            return None
        function = self._functions[self._owners[index]]
        return int(function["start"]) | int(function["thumb"])

    def extents(self, addresses: Array) -> list[tuple[int, int] | None]:
        """The start and end of the symbol that covers each."""
        found = find_ranges(self._starts, self._ends, addresses)
        owners = self._owners[found[found >= 0]]
        starts = self._functions["start"][owners].tolist()
        pairs = zip(starts, self._whole_ends[owners].tolist(), strict=True)
        return [next(pairs) if index >= 0 else None for index in found.tolist()]

    def extent_of(self, name: str) -> tuple[int, int] | None:
        places = [
            one.start() for one in re.finditer(re.escape(name.encode()) + b"\0", self._strings)
        ]
        found = self._all[np.isin(self._all["name"], places)][["start", "size"]].tolist()
        return next(((start, start + size) for start, size in found), None)

    def aliases(self, address: int) -> set[str]:
        """Every name of the nearest symbol at or before this address."""
        end = int(np.searchsorted(self._all_starts, np.uint64(address), side="right"))
        start = int(np.searchsorted(self._all_starts, self._all_starts[end - 1])) if end else 0
        return {_shown(self._strings, name) for name in self._all["name"][start:end].tolist()}

    def ifunc_at(self, resolver: int) -> str | None:
        """The function whose code is chosen, as the program loads, by the one at this address."""
        found = self._ifuncs[self._ifuncs["start"] | self._ifuncs["thumb"] == np.uint64(resolver)]
        return _shown(self._strings, int(found["name"][0])) if len(found) else None

    def _name(self, index: int) -> str:
        return self._namesakes.name(self._symbol(self._owners[index]))

    @cached_property
    def _namesakes(self) -> Namesakes:
        starts, strings = self._functions["name"].astype(np.intp), self._strings
        spans = zip(starts.tolist(), (starts + self._lengths(starts)).tolist(), strict=True)
        return Namesakes([strings[start:end] for start, end in spans], self._symbol)

    def _lengths(self, offsets: Array) -> Array:
        """Of the names that start there, none of which is empty."""
        ends = self._string_ends[np.searchsorted(self._string_ends, offsets)]
        return np.minimum(ends - offsets, LONGEST_STRING)

    def _symbol(self, place: int) -> Symbol:
        start, _, _, name, file, unit, *_ = self._functions[place].tolist()
        strings = self._strings
        return Symbol(
            string_at(strings, name), start, string_at(strings, file) if unit else b"", unit
        )

    def _best_aliases(self, found: Array) -> Array:
        """Picks one symbol for each range, in order of address and longest first."""
        offsets = found["name"].astype(np.intp)
        lengths = self._lengths(offsets)
        underscored = [_initials(self._strings, offsets + n) == ord("_") for n in range(3)]
        worse: tuple[Array, ...] = (
            found["type"] != _FUNC,
            found["binding"] == _LOCAL,
            underscored[0],
            found["binding"] != _GLOBAL,
            lengths,  # free, rather than cfree
        )
        if self._as_perf:
            underscores = np.logical_and.accumulate(underscored).sum(axis=0)
            worse = (found["binding"] == _WEAK, found["binding"] != _GLOBAL, underscores, -lengths)
        found = found[np.lexsort((*reversed(worse), ~found["size"], found["start"]))]
        is_first = np.ones(len(found), bool)
        is_first[1:] = (np.diff(found["start"]) != 0) | (np.diff(found["size"]) != 0)
        best: Array = found[is_first]
        return best


def _without_inner_labels(found: Array) -> Array:
    covered_to = np.maximum.accumulate(found["start"] + found["size"])
    kept: Array = found[(found["size"] > 0) | (covered_to <= found["start"])]
    return kept


def _initials(strings: bytes, offsets: Array) -> Array:
    return np.frombuffer(strings, np.uint8).take(offsets.astype(np.intp), mode="clip")


def _shown(strings: bytes, offset: int) -> str:
    return demangle(decode_name(string_at(strings, offset)))
