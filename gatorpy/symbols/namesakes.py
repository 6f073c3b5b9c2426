"""Tells apart a binary's functions that would be shown by one name.

It goes by the whole symbol table, and not by which functions were sampled, so that a function has
the same name in every capture of that build.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import NamedTuple

from gatorpy.formats.text import decode_name
from gatorpy.symbols.demangle import demangle

_RUST_HASH = re.compile(rb"17h([0-9a-f]{16})E")
_MOST_NAMESAKES = 1000  # on each side, in the order of their mangled names


class Symbol(NamedTuple):
    mangled: bytes
    start: int
    file: bytes  # the source of a local function, if the table says
    unit: int  # the same for the local functions of one object file, and 0 for the others


class Namesakes:
    def __init__(self, symbols: list[Symbol]) -> None:
        self._symbols = sorted(symbols)
        self._names: dict[bytes, str] = {}
        self._shown: dict[Symbol, str] = {}

    def name(self, symbol: Symbol) -> str:
        """Overloads get their parameters, static functions their file, and any others a number."""
        if symbol not in self._shown:
            group = sorted({symbol, *self._group(symbol)}, key=lambda one: one.start)
            names = self._distinct_names(group) if group[1:] else [self._plain(symbol)]
            self._shown |= dict(zip(group, names, strict=True))
        return self._shown[symbol]

    def _plain(self, symbol: Symbol) -> str:
        if symbol.mangled not in self._names:
            self._names[symbol.mangled] = demangle(decode_name(symbol.mangled))
        return self._names[symbol.mangled]

    def _group(self, symbol: Symbol) -> list[Symbol]:
        """A name comes first in its mangled form, so namesakes are neighbours; but for a mark of
        const or static, which comes before it."""
        mangled, name, found = symbol.mangled, self._plain(symbol), []
        forms = {mangled}
        for prefix, mark in ((b"_ZN", b"K"), (b"_Z", b"L")):
            if mangled.startswith(prefix):
                rest = mangled[len(prefix) :].removeprefix(mark)
                forms |= {prefix + rest, prefix + mark + rest}
        for form in forms:
            at = bisect_left(self._symbols, (form,))
            for step in (1, -1):
                for index in range(at - (step < 0), at + step * _MOST_NAMESAKES, step):
                    if not 0 <= index < len(self._symbols):
                        break
                    if self._plain(other := self._symbols[index]) != name:
                        break
                    found.append(other)
        return found

    def _distinct_names(self, group: list[Symbol]) -> list[str]:
        """A compiler's copies and parts of a function, and a constructor's forms, keep one name."""
        stems = [
            one.mangled.partition(b".")[0] if one.mangled[:2] == b"_Z" else one.mangled
            for one in group
        ]
        signatures = [demangle(decode_name(stem), with_parameters=True) for stem in stems]
        if len(set(signatures)) == 1:
            signatures = [self._plain(group[0])] * len(group)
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
