"""Builds `annotate`'s JSON value: a function's samples by source line and by instruction."""

from __future__ import annotations

import importlib
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.weighing import Weighing
from gatorpy.commands.annotate.spots import Spots
from gatorpy.errors import CaptureError
from gatorpy.model.rows import AnnotatedRow, Json
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import FIRST_BINARY, KERNEL, PYTHON
from gatorpy.symbols.binaries import BinarySymbols
from gatorpy.symbols.source.text import SourceText, candidates, read_source
from gatorpy.symbols.table import SourceLine
from gatorpy.text.words import format_size

_NO_SKID = 2  # of perf's precise_ip
if TYPE_CHECKING:
    from gatorpy.symbols.disassembly import Instruction

_LARGEST_BYTES = 1 << 20
_NO_CAPSTONE = "capstone is not installed. In gatorpy's checkout: pip install '.[all]'"
_MAY_BE_DATA = (
    "{} has no mapping symbols, so constants in its code can show as instructions. Give an"
    " unstripped copy with --symbols DIR."
)
_AROUND = 2
_LONGEST_GAP = 500  # lines; a longer one is no part of the function
_MOST_PROBES = 4096
_LONGEST_LINE = 1000


class SourceFiles:
    """Reads each file once, and notes what is wrong with it."""

    def __init__(
        self, spots: Spots, folders: Sequence[str] = (), ran_ns: int | None = None
    ) -> None:
        """`ran_ns` is when the capture was made, by the wall clock."""
        self.warnings: list[str] = []
        self._folders, self._ran_ns = folders, ran_ns
        self._sysroot = spots.reader.lookup.places.sysroot
        self._built_ns = spots.reader.lookup.binary(spots.binary).mtime_ns
        self._texts: dict[str | None, SourceText] = {None: SourceText()}

    def text(self, file: str | None, last_line: int) -> SourceText:
        if file and file not in self._texts:
            self._texts[file] = text = read_source(candidates(file, self._folders, self._sysroot))
            if text.problem:
                self.warnings.append(f"no source for {file}: {text.problem}.")
            elif warning := text.staleness(self._ran_ns, self._built_ns):
                self.warnings.append(f"{warning}.")
        text = self._texts[file]
        if text.path and last_line > len(text.lines):
            self.warnings.append(
                f"{text.path} has no line {last_line}, so it is not what was built, and is left"
                " out. Give the right one with --source DIR."
            )
            self._texts[file] = SourceText()
        return self._texts[file]


def source_lines(spots: Spots, files: SourceFiles) -> list[Json]:
    """A block for the function, in which inlined code counts on the line that calls it, and then
    one for each function that is inlined there and has samples. Needs no disassembler."""
    shares = spots.shares([[one for one in chain if one.line] for chain in spots.sources])
    numbers: dict[tuple[str | None, str | None], set[int]] = defaultdict(set)
    for source in shares:
        numbers[source.function, source.file].add(source.line or 0)
    for source in _own_lines(spots):
        if (source.function, source.file) in numbers:
            numbers[source.function, source.file].add(source.line or 0)
    last: dict[str | None, int] = defaultdict(int)
    for (_, file), some in numbers.items():
        last[file] = max(last[file], *some)

    blocks: list[Json] = []
    for (function, file), some in numbers.items():
        text = files.text(file, last[file])
        lines: list[AnnotatedRow] = [
            {
                "line": number,
                "text": text.lines[number - 1][:_LONGEST_LINE] if text.path else None,
                **(shares.get(SourceLine(function, file, number)) or spots.share()),
            }
            for number in (_filled(some, len(text.lines)) if text.path else sorted(some))
        ]
        is_inlined = function != spots.function
        heading = {"function": function, "file": file, "found_at": text.path, "inlined": is_inlined}
        blocks.append(heading | {"lines": lines})
    return sorted(blocks, key=lambda b: (b["inlined"], -sum(one["samples"] for one in b["lines"])))


def _own_lines(spots: Spots) -> list[SourceLine]:
    """Returns every line that has code, so that the whole function is shown."""
    lookup = spots.reader.lookup
    if not (code := lookup.code(spots.binary)) or not any(spots.sources):
        return []
    extents = set(filter(None, code.extents(code.addresses(spots.offsets))))
    step = max(2, sum(end - start for start, end in extents) // _MOST_PROBES)
    probes = [at for start, end in extents for at in (*range(start, end, step), end - 1)]
    chains = map(spots.within, lookup.sources(spots.binary, code.offsets(np.array(probes, "u8"))))
    return [chain[0] for chain in chains if chain and chain[0].line]


def _filled(numbers: set[int], count: int) -> list[int]:
    ordered, filled = sorted(numbers), set[int]()
    for number, following in zip(ordered, [*ordered[1:], 0], strict=True):
        end = following if 0 < following - number <= _LONGEST_GAP else number + _AROUND
        filled.update(range(max(1, number - _AROUND), min(end, count) + 1))
    return sorted(filled)


def instructions(spots: Spots) -> tuple[list[AnnotatedRow], list[str]]:
    """Returns the rows and warnings. Without code, there is a row for each sampled address."""
    if spots.binary == PYTHON:
        return [], []
    code = spots.reader.lookup.code(spots.binary)
    linked = code.addresses(spots.offsets) if code else 0 * spots.offsets
    addresses: list[int] = (linked if linked.all() else spots.offsets).tolist()
    problem = _why_no_code(spots, code)
    listing: list[Instruction] = []
    warnings = []
    if code and not problem and linked.all():
        listing, problem, may_be_data = _disassemble(spots, code, addresses)
        warnings += [_MAY_BE_DATA.format(spots.title)] * may_be_data
    if problem:
        warnings.append(f"no instructions for {spots.title}: {problem}.")

    starts = [one.address for one in listing]

    def start_of(address: int) -> int:
        place = bisect_right(starts, address) - 1
        return (
            starts[place]
            if place >= 0 and address < starts[place] + listing[place].size
            else address
        )

    keys = list(map(start_of, addresses))
    shares = spots.shares([[key] for key in keys])
    rows = {key: _row(key, chain) for key, chain in zip(keys, spots.sources, strict=True)}
    if code and listing:
        chains = spots.reader.lookup.sources(spots.binary, code.offsets(np.array(starts, "u8")))
        targets = _target_names(code, [one.target for one in listing if one.target is not None])
        for one, chain in zip(listing, map(spots.within, chains), strict=True):
            if chain or not spots.is_inlined or one.address in rows:
                rows[one.address] = _row(one.address, chain) | {
                    "size": one.size,
                    "text": one.text,
                    "target": one.target,
                    "target_name": targets.get(one.target or 0),
                }
    return [rows[key] | (shares.get(key) or spots.share()) for key in sorted(rows)], warnings


def _row(address: int, chain: tuple[SourceLine, ...]) -> AnnotatedRow:
    own = chain[0] if chain else SourceLine(None, None, None)
    return {
        "address": address,
        "size": None,
        "text": None,
        "target": None,
        "target_name": None,
        "file": own.file,
        "line": own.line,
        "inlined": [source._asdict() for source in chain[1:]],
    }


def _why_no_code(spots: Spots, code: BinarySymbols | None) -> str | None:
    if spots.binary == KERNEL:
        return "a capture has the kernel's names, but not its code"
    if not code:
        is_jit = spots.binary >= FIRST_BINARY
        return "a JIT's code is not kept in a capture" if is_jit else "it is not code"
    if not code.is_found:
        return code.code_problem
    try:
        importlib.import_module("capstone")
    except ImportError:
        return _NO_CAPSTONE
    return None


def _disassemble(
    spots: Spots, code: BinarySymbols, addresses: list[int]
) -> tuple[list[Instruction], str | None, bool]:
    from gatorpy.symbols.disassembly import Disassembler

    disassembler = Disassembler(code)
    if not disassembler.is_supported:
        return [], "gatorpy can't decode its architecture", False
    covering = code.extents(np.array(addresses, "u8"))
    extents = sorted(set(filter(None, covering)))
    if sum(end - start for start, end in extents) > _LARGEST_BYTES:
        return [], f"the function is over {format_size(_LARGEST_BYTES)}", False
    executed = np.array(addresses, "u8")[spots.is_leaf].tolist()
    found = [one for extent in extents for one in disassembler.between(*extent, executed)]
    for address, extent, is_leaf in zip(addresses, covering, spots.is_leaf, strict=True):
        if is_leaf and not extent and (alone := disassembler.at(address)):
            found.append(alone)
    if problem := code.code_problem:  # it was replaced under us, so some may be another build's
        return [], problem, False
    return sorted(set(found), key=lambda one: one.address), None, disassembler.may_mistake_data


def _target_names(code: BinarySymbols, targets: list[int]) -> dict[int, str]:
    addresses = np.array(sorted(set(targets)), "u8")
    named = zip(
        addresses.tolist(),
        code.names(code.offsets(addresses)),
        code.extents(addresses),
        strict=True,
    )
    return {
        address: f"{name}+{address - extent[0]:#x}" if extent and address > extent[0] else name
        for address, name, extent in named
        if name
    }


def make_annotation(
    reader: Reader, query: Query, function: str, folders: Iterable[str | os.PathLike[str]] = ()
) -> Json:
    checked = list(map(_checked_folder, folders))
    weighing = Weighing(reader, query)
    profile = weighing.finish()
    ran_ns = reader.first_clock.realtime_ns if reader.first_clock else None
    try:
        spots = Spots(reader, profile, function)
    except CaptureError as error:  # it may be among the code that has no names
        lacks = [text for text in weighing.warnings() if text.startswith(("no names", "--"))]
        others = ["If it is outside the workload, use --system."] * profile.workload_only
        hints = [*lacks, *others] if error.cause.startswith(("no samples", "there are no")) else []
        raise CaptureError(error.cause, *error.fixes, *hints) from None
    files = SourceFiles(spots, checked, ran_ns or _written_ns(reader))
    source = source_lines(spots, files)
    listing, code_warnings = instructions(spots)
    if not source and reader.lookup.code(spots.binary):
        problem = reader.lookup.lines_problem(spots.binary)
        code_warnings.insert(0, f"no lines for {spots.title}: {problem}.")
    is_precise = ((reader.meta.sampling or {}).get("precise") or 0) >= _NO_SKID
    # What other binaries lack says nothing of this function.
    warnings = [
        text
        for text in weighing.warnings()
        if not text.startswith("no names") or text.startswith(f"no names for {spots.title} (")
    ]
    return {
        "function": spots.function,
        "binary": spots.title,
        "inlined": spots.is_inlined,
        "filters": reader.selection.filters.typed(),
        "weight": weighing.name,
        "precise": is_precise or query.time is Time.BLOCKED,
        **spots.summary,
        "source": source,
        "instructions": listing,
        "warnings": warnings + spots.warnings + files.warnings + code_warnings,
    }


def _checked_folder(given: str | os.PathLike[str]) -> str:
    for path in (os.fspath(given), os.path.expanduser(os.fspath(given).strip())):
        if os.path.isdir(path):
            return os.path.abspath(path)
    raise CaptureError(f"--source: there is no folder {os.fspath(given)}.", "Check its name.")


def _written_ns(reader: Reader) -> int | None:
    """Returns the file's time, for a capture that has no reading of the wall clock."""
    with suppress(OSError, ValueError):
        if not reader.source.is_stream:
            return os.stat(reader.source.name).st_mtime_ns
    return None
