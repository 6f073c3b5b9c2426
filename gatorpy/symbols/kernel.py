"""The kernel's function names, from the kallsyms that a capture holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from gatorpy.arrays.table import Array, among, distinct, rows_at
from gatorpy.symbols.table import demangle, find_ranges
from gatorpy.text.words import decode_name

KERNEL = "[kernel]"
# A module's symbols can include ARM's marks for code and data, and the assembler's own labels.
_LINE = re.compile(rb"^([0-9a-f]{1,16}) (\w) (?!\$|\.L)(\S+)(?:\t(\S+))?", re.MULTILINE)
_MOST_DIGITS = 16
_NO_DIGIT, _NOT_DIGITS = 0x10, np.uint64(0x1010_1010_1010_1010)
_DIGITS = bytes(b"0123456789abcdef".find(byte) % (_NO_DIGIT + 1) for byte in range(256))
_END_OF_CODE = (b"_etext", b"_einittext", b"__exittext_end")
# Code that the kernel generates lies among more of its kind that has no symbol, as seccomp filters.
_GENERATED = (b"[bpf]", b"[__builtin__")
_START_OF_CODE = (b"_text", b"_stext", b"_sinittext")
# kallsyms gives no sizes. A symbol runs to the next, but no function is longer than this.
_LONGEST_FUNCTION = np.uint64(128 << 10)


class KernelSymbols:
    """A profile meets few of them, so only the addresses are read ahead."""

    def __init__(
        self,
        kallsyms: bytes,
        modules: dict[str, tuple[int, int]],
        gaps: Iterable[int] = (),
        extents: Mapping[int, int] | None = None,
    ) -> None:
        """`gaps` are the places in `kallsyms` where lines may be missing. `extents` has the
        sizes of generated code, by address."""
        self._extents = extents or {}
        places, ends, addresses = _addresses(kallsyms)
        # A symbol would run on over the missing ones. A module's come in no order of address.
        self._doubted: set[bytes] = set()  # addresses, and modules
        for after in np.searchsorted(places, list(gaps)).tolist():
            around = (_LINE.match(kallsyms, at) for at in places[max(after - 1, 0) : after + 1])
            for index, line in enumerate(filter(None, around)):
                if line[4] or not index:
                    self._doubted.add(line[4] or line[1])
        order = np.argsort(addresses, kind="stable")
        order = order[addresses[order] > 0]
        self._kallsyms, self._places, self._starts = kallsyms, places[order], addresses[order]
        self._ends = ends[order]
        self._lines: dict[int, tuple[bytes, ...]] = {}
        self._modules = modules

    def names(self, addresses: Array) -> list[tuple[str, str]]:
        """The function and binary of each address."""
        found = find_ranges(self._starts, self._starts + _LONGEST_FUNCTION, addresses)
        return list(map(self._name, found.tolist(), addresses.tolist()))

    def lines_for(self, words: Array) -> bytes:
        """Returns the part of kallsyms that names whichever of these are addresses."""
        if not len(self._starts):
            return b""
        words = distinct(words[words >= self._starts[0]])
        addresses = np.append(words, words - np.uint64(1))  # a caller is named by its call
        found = find_ranges(self._starts, self._starts + _LONGEST_FUNCTION, addresses)
        is_kept = among(self._starts, self._starts[found[found >= 0]])
        lines = {self._line_at(index)[2:] for index in np.flatnonzero(is_kept).tolist()}
        alike = np.flatnonzero(among(self._ending_keys, self._ending_keys[is_kept])).tolist()
        is_kept[[index for index in alike if self._line_at(index)[2:] in lines]] = True
        matches = (_LINE.match(self._kallsyms, at) for at in np.sort(self._places[is_kept]))
        return b"".join(match[0] + b"\n" for match in matches if match)

    def _line(self, last: int) -> tuple[bytes, ...]:
        """The best of those that share an address, given the last of them."""
        if last not in self._lines:
            first = int(self._starts.searchsorted(self._starts[last]))
            lines = map(self._line_at, range(first, last + 1))
            self._lines[last] = min(lines, key=lambda line: (_is_border(line[2]), line[1] != b"T"))
        return self._lines[last]

    def _name(self, index: int, address: int) -> tuple[str, str]:
        if index < 0 or self._line(index)[2] in _END_OF_CODE:
            return KERNEL, KERNEL
        at, _, name, module = self._line(index)
        if (module or at) in self._doubted:
            return KERNEL, KERNEL
        binary = decode_name(module) or KERNEL
        start, size = self._modules.get(binary.strip("[]"), (0, 0))
        if module and start and not start <= address < start + size:
            return KERNEL, KERNEL
        if module.startswith(_GENERATED) and address - int(at, 16) >= self._extents.get(
            int(at, 16), 0
        ):
            return KERNEL, KERNEL
        return demangle(decode_name(name)) + self._number(index), binary

    def _number(self, index: int) -> str:
        """Tells static functions of one name apart, in order of address."""
        at, kind, name, module = self._line(index)
        if kind != b"t" or name == module:  # the second stands for a module with no symbols
            return ""
        keys = self._ending_keys
        first = int(self._starts.searchsorted(self._starts[index]))
        own = next(n for n in range(first, index + 1) if self._line_at(n)[2] == name)
        alike = (self._line_at(other) for other in np.flatnonzero(keys == keys[own]).tolist())
        starts = [line[0] for line in alike if line[2:] == (name, module)]
        return f" #{starts.index(at) + 1}" if len(set(starts)) > 1 else ""

    def _line_at(self, index: int) -> tuple[bytes, ...]:
        match = _LINE.match(self._kallsyms, self._places[index])
        return match.groups(b"") if match else (b"",) * 4

    @cached_property
    def _ending_keys(self) -> Array:
        """Returns a key for each line, shared by lines with the same name and module."""
        text, ends = np.frombuffer(self._kallsyms, np.uint8), self._ends
        names = self._places + len(self._line_at(0)[0]) + 3
        keys: Array = (ends - self._places).astype(np.int32)
        for step in range(1, 5):
            keys = keys * 131 + text.take(names + (ends - names) * step // 5, mode="clip")
        return keys


def _addresses(kallsyms: bytes) -> tuple[Array, Array, Array]:
    """Returns the start and end of each line that `_LINE` matches, and its address."""
    text = np.frombuffer(kallsyms + b"\n" * (_MOST_DIGITS + 6), np.uint8)
    places = np.append(0, np.flatnonzero(text[: len(kallsyms)] == ord("\n")) + 1)
    firsts = rows_at(text, places, _MOST_DIGITS).tobytes().translate(_DIGITS)
    digits = np.frombuffer(firsts, np.uint8).reshape(-1, _MOST_DIGITS)
    widths = np.full(len(places), _MOST_DIGITS)
    halves = digits.view(np.uint64)
    short = np.flatnonzero((halves[:, 0] | halves[:, 1]) & _NOT_DIGITS)
    widths[short] = (digits[short] == _NO_DIGIT).argmax(axis=1)
    pairs = digits.view("<u2").ravel() & 0x0F0F
    addresses = (pairs << 4 | pairs >> 8).astype(np.uint8).view(">u8").astype(np.uint64)
    addresses >>= (4 * (_MOST_DIGITS - widths)).astype(np.uint64)
    ends = places + widths

    def has(distance: int, pattern: bytes) -> Array:
        fits = np.zeros(256, bool)
        fits[list(b"".join(re.findall(pattern, bytes(range(256)))))] = True
        return np.asarray(fits.take(text.take(ends + distance)))

    is_symbol = (ends > places) & has(0, b" ") & has(1, rb"\w") & has(2, b" ") & has(3, rb"[^\s$]")
    is_symbol &= ~(has(3, rb"\.") & has(4, b"L"))
    line_ends = np.append(places[1:] - 1, len(kallsyms))
    return places[is_symbol], line_ends[is_symbol], addresses[is_symbol]


def _is_border(name: bytes) -> bool:
    """A linker's label for a section, which shares its address with a real function."""
    return name in _START_OF_CODE or name.endswith((b"_text_start", b"_text_end", b"_etext"))
