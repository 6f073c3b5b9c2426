"""Callgrind's text format: the weight of each line of each function, and of each call."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from gatorpy.analysis.profile.call_paths import Site, call_paths, calls, numbered, sums
from gatorpy.analysis.weighing import Weighing
from gatorpy.commands.export import captions
from gatorpy.text.words import printable


class _Function(NamedTuple):
    binary: str
    file: str
    name: str


# Readers take a function's total from the calls into it, so every stack must begin with one.
_ROOT = _Function("[all]", "[all]", "[all]")


class _Names:
    """Compresses names: each is written once, with a number that stands for it afterwards."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        if name in self._numbers:
            return f"({self._numbers[name]})"
        self._numbers[name] = len(self._numbers) + 1
        return f"({self._numbers[name]}) {printable(name)}"


def write(weighing: Weighing, out: BinaryIO) -> None:
    body = list(_body(weighing))
    out.writelines(f"{line}\n".encode() for line in (*_header(weighing), *body))


def _header(weighing: Weighing) -> list[str]:
    name, unit = captions.weight_name(weighing), captions.whole_unit(weighing)
    event = re.sub(r"[^A-Za-z0-9]", "", name.title()).lstrip("0123456789") or "Weight"
    return [
        "# callgrind format",
        "version: 1",
        "creator: gatorpy",
        f"cmd: {captions.subject(weighing)}",
        f"desc: Profile: {captions.title(weighing)}",
        "desc: Calls: the number of a call is that of the samples in it, not of times it was made",
        *(f"desc: Warning: {warning}" for warning in captions.warnings(weighing)),
        "positions: line",
        f"event: {event} : {name} ({unit})",
        f"events: {event}",
    ]


def _body(weighing: Weighing) -> Iterator[str]:
    reader = weighing.reader
    stacks = weighing.finish().stacks(len(reader.stacks))
    weights = captions.whole_weights(weighing, stacks.weight)
    sites, paths = call_paths(reader, stacks.stack, weighing.query.inline, lines=True)
    lines, numbers = numbered((_function(site), site.line or 0) for site in sites)
    paths = paths.renumbered(numbers)
    functions, of_lines = numbered(function for function, _ in lines)

    entries: dict[_Function, list[tuple[int, int, _Function | None, int]]] = defaultdict(list)
    own = sums(paths.leaves, weights, len(lines)).tolist()
    for (function, line), weight in zip(lines, own, strict=True):
        entries[function] += [(line, weight, None, 0)] * bool(weight)
    made = calls(paths, of_lines, stacks.samples, weights)
    for site, called, samples, weight in zip(*(made[name].tolist() for name in made), strict=True):
        function, line = lines[site] if site >= 0 else (_ROOT, 0)
        entries[function].append((line, weight, functions[called], samples))

    binary, file, name = _Names(), _Names(), _Names()
    yield f"summary: {weights.sum()}"
    for function, some in entries.items():
        yield f"\nob={binary(function.binary)}\nfl={file(function.file)}\nfn={name(function.name)}"
        for line, weight, callee, samples in sorted(some, key=lambda entry: entry[0]):
            if callee:
                if callee.binary != function.binary:
                    yield f"cob={binary(callee.binary)}"
                if callee.file != function.file:
                    yield f"cfi={file(callee.file)}"
                yield f"cfn={name(callee.name)}\ncalls={max(samples, 1)} 0"
            yield f"{line} {weight}"


def _function(site: Site) -> _Function:
    # callgrind_annotate tells functions apart by file, not by binary.
    no_file = f"[{posixpath.basename(site.binary).strip('[]')}]"
    return _Function(site.binary, site.file or no_file, site.function)
