"""Which binary and which function of one build are those of another."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict

from gatorpy.read.reader import Reader

# What compilers add to a copy or a part of a function, and what changes with every build.
_SUFFIX = re.compile(
    r"(?:\.(?:isra|part|constprop|cold|llvm|lto_priv|localalias|specialized|__uniq|__part)"
    r"(?:\.\d+)*|\.\d+| \[clone [^\]]*\]|::h[0-9a-f]{16}| #\d+)$"
)
_TIER = re.compile(r"^(JS|LazyCompile|Function):[*~^+]'?")  # how far V8 has optimised it
_FOLDER = re.compile(r"(?<=[ :])/\S*/")  # of a JIT's script
_VERSION = re.compile(r"(?<=\.so)[.\d]+$|[-_.]?\d+(\.\d+)+(?=\.so|$)|-[0-9a-f]{8,16}(?=\.so|$)")
_LONGEST_SUFFIXES = 200
_LEAST_IN_COMMON = 0.5
Functions = dict[str, float]  # the weight of each in a binary


def plain_function(name: str, binary: str) -> str:
    if binary == "[jit]":
        return _FOLDER.sub("", _TIER.sub(r"\1:", name))
    # Go numbers its closures in the same way, as in main.f.func1.2, and they are no copies.
    while (found := _SUFFIX.search(name, max(1, len(name) - _LONGEST_SUFFIXES))) and not (
        found[0][1:].isdigit() and "." in name[: found.start()]
    ):
        name = name[: found.start()]
    return name


def is_unnamed(function: str, binary: str) -> bool:
    return function == binary == "[kernel]" or function.startswith(
        f"{posixpath.basename(binary)}+0x"
    )


def is_kernel(binary: str) -> bool:
    """Whether a binary is the kernel or one of its modules, which are in brackets too."""
    return binary.startswith("[") and binary not in ("[jit]", "[anon]", "[vdso]")


def pair_binaries(
    before: dict[str, Functions], after: dict[str, Functions], programs: tuple[str, str]
) -> dict[str, str]:
    """The path after for each one before, given their functions' weights. They pair by path, then
    by name without its version, then by their functions, and last as the workloads' `programs`."""
    pairs = {path: path for path in before if path in after}

    def left() -> tuple[list[str], list[str]]:
        taken = set(pairs.values())
        return [p for p in before if p not in pairs], [p for p in after if p not in taken]

    for spelling in (posixpath.basename, _stem):
        old, new = left()
        named = defaultdict(list)
        for path in new:
            named[spelling(path)].append(path)
        for path in old:
            if alike := named[spelling(path)]:
                best = max(alike, key=lambda other: _in_common(before[path], after[other]))
                alike.remove(best)
                pairs[path] = best
    old, new = ([path for path in paths if path.startswith("/")] for paths in left())
    holders = defaultdict(list)
    for path in new:
        for function in after[path].keys() - {"main", "_start"}:
            holders[function].append(path)
    for path in sorted(old, key=lambda path: -sum(before[path].values())):
        others = {other for function in before[path] for other in holders[function]}
        scores = [(_in_common(before[path], after[p]), p) for p in others - set(pairs.values())]
        if scores and max(scores)[0] >= _LEAST_IN_COMMON:
            pairs[path] = max(scores)[1]
    old, new = (
        [path for path in paths if posixpath.basename(path) == program]
        for paths, program in zip(left(), programs, strict=True)
    )
    return pairs | dict(zip(old, new, strict=False))


def program_of(reader: Reader) -> str:
    workload = reader.meta.workload
    return posixpath.basename(workload.argv[0]) if workload and workload.argv else ""


def builds_of(reader: Reader) -> dict[str, set[object]]:
    """Returns, by path, the identities of the builds that ran from there."""
    found: dict[str, set[object]] = defaultdict(set)
    for binary in reader.tasks.binaries.all:
        stamp = None if binary.size is None else (binary.size, binary.mtime_ns)
        if identity := binary.build_id or binary.image or stamp:
            found[binary.name].add(identity)
    return found


def _stem(path: str) -> str:
    return _VERSION.sub("", _VERSION.sub("", posixpath.basename(path)))


def _in_common(one: Functions, other: Functions) -> float:
    """The part of its weight that is in shared functions, for whichever has less there."""
    shared = one.keys() & other.keys()
    return min(
        sum(side[name] for name in shared) / (sum(side.values()) or 1) for side in (one, other)
    )
