"""Finds a function by what a user types for it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

from gatorpy.errors import CaptureError

Function = tuple[str, str]  # its name and binary
_LISTED = 8
_COMPARED = 5000  # for near misses, each of which is slow to rule out
_LONGEST_COMPARED = 200
_BRACKETS = re.compile(r"(operator(?:\(\)|[-<>=]+)|->|[<>()])")
_ENDINGS = re.compile(r"(::h[0-9a-f]{16}|\.(isra|part|constprop|cold|llvm|lto_priv)\b[.\w]*)$")


def find_function(typed: str, functions: Iterable[Function]) -> Function:
    """The first rule that matches any function must match only one. `NAME@BINARY` picks among
    binaries. Give `functions` hottest first, which is how an error lists them."""
    known = list(dict.fromkeys(functions))
    wanted = typed.strip().removesuffix("(inlined)").removesuffix("(recursive)").strip()
    if not wanted:
        raise CaptureError("the function's name is empty.", "See them with: gatorpy report")
    name, _, binary = wanted.rpartition("@")
    in_binary = [function for function in known if _is_binary(binary, function[1])]
    matches = [function for function in known if function[0] == wanted]
    if not matches:  # `name@plt` has an @ of its own
        matches = _matches(name, in_binary) if name and in_binary else _matches(wanted, known)
    if len(matches) == 1:
        return matches[0]
    if matches:
        more = [f"... and {len(matches) - _LISTED:,} more"] * (len(matches) > _LISTED)
        cause = f"{wanted} could be any of {len(matches):,} functions. Name one of them:"
        raise CaptureError(cause, *(_spelt(one, matches) for one in matches[:_LISTED]), *more)
    raise CaptureError(
        f"no samples have a function named {wanted}.",
        *(f"Did you mean {near}?" for near in _near(name or wanted, known)),
        "See them all with: gatorpy report --by function --limit 0",
    )


def _matches(wanted: str, functions: list[Function]) -> list[Function]:
    found = ([one for one in functions if rule(one[0])] for rule in _rules(wanted))
    return next(filter(None, found), [])


def _rules(wanted: str) -> Iterator[Callable[[str], bool]]:
    folded, bare = _folded(wanted), bare_name(wanted)
    yield lambda name: name == wanted
    yield lambda name: _folded(name) == folded
    if bare:
        yield lambda name: bare_name(name) == bare
        yield lambda name: bare_name(name).endswith((f"::{bare}", f".{bare}"))
    yield lambda name: folded in _folded(name)
    # What a table shows of a long name, copied from it.
    if "..." in folded:
        yield lambda name: _has_in_order(_folded(name), folded.split("..."))


def _has_in_order(text: str, pieces: list[str]) -> bool:
    at = 0
    for piece in pieces:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return True


def _folded(name: str) -> str:
    return name.casefold().replace(" ", "")


def bare_name(name: str) -> str:
    """Strips parameters, template arguments, and the suffixes of a compiler's clones."""
    depth, kept = 0, []
    for piece in _BRACKETS.split(_folded(name)):
        depth += piece in ("<", "(")
        kept += [piece] * (depth == 0)
        depth -= depth > 0 and piece in (">", ")")
    text = "".join(kept)
    return _ENDINGS.sub("", text.removesuffix("const") if name.endswith(") const") else text)


def _is_binary(typed: str, path: str) -> bool:
    typed, path = typed.strip().casefold(), path.casefold()
    return typed in (path, posixpath.basename(path), path.strip("[]"))


def _spelt(function: Function, among: list[Function]) -> str:
    """Returns the text that a user must type to pick this function among the others."""
    name, binary = function
    files = [posixpath.basename(other) for same, other in among if same == name]
    if len(files) == 1:
        return name
    file = posixpath.basename(binary)
    return f"{name}@{file if files.count(file) == 1 else binary}"


def _near(wanted: str, functions: list[Function]) -> list[str]:
    from difflib import get_close_matches

    by_ending = {_ending(name): name for name, _ in reversed(functions[:_COMPARED])}
    return [by_ending[one] for one in get_close_matches(_ending(wanted), by_ending, 3, 0.7)]


def _ending(name: str) -> str:
    return bare_name(name).rpartition("::")[2][:_LONGEST_COMPARED]
