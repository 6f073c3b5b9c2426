"""Long names made to fit, and the width of text on a terminal."""

from __future__ import annotations

import re

_CUT = "..."
_FIRST_MARK = "\u0300"  # every character before it takes one column
_OPERATOR = r"\boperator\s*(?:\(\)|<=>|<<=?(?!\w)|>>=?|<=|>=|->\*?|[<>])"
_TOKENS = re.compile(rf"{_OPERATOR}|\(anonymous namespace\)|->|::|\w+|.", re.DOTALL)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_CLOSERS = {"(": ")", "<": ">", "{": "}", "[": "]"}
_UNNAMED = ("{", "operator()", "$_")  # a lambda or closure means little without its function


def shorten(name: str, width: int) -> str:
    """Gives up parameters, then template arguments, then leading namespaces, and only then
    letters: each only if what went before was not enough."""
    if text_width(name) <= width:
        return name
    parts = _split(_RUST_HASH.sub("", name))
    for brackets in ("", "(", "(<"):
        scopes = [_without(part, brackets) for part in parts]
        if text_width(short := "::".join(scopes)) <= width:
            return short
    named = [n for n, scope in enumerate(scopes) if not scope.startswith(_UNNAMED)]
    first = named[-1] if named else 0
    room = width - len(_CUT) - sum(text_width(scope) + 2 for scope in scopes[first:])
    while first > 0 and (room := room - text_width(scopes[first - 1]) - 2) >= 0:
        first -= 1
    kept = "::".join(scopes[first:])
    marked = f"{_CUT}::{kept}"
    return marked if first and text_width(marked) <= width else cut(kept, width)


def cut(text: str, width: int) -> str:
    """Shortens text from the middle, since both ends of a name distinguish it."""
    if text_width(text) <= width:
        return text
    room = max(width - len(_CUT), 0)
    head, tail = text[: room // 2], text[len(text) - (room + 1) // 2 :]
    while text_width(head + tail) > room:
        head, tail = head[:-1], tail[1:]
    return f"{head}{_CUT[:width]}{tail}"


def text_width(text: str) -> int:
    if text.isascii() or max(text) < _FIRST_MARK:
        return len(text)
    from wcwidth import wcswidth  # slow to import, and no part of a recorder

    return max(0, wcswidth(text))


def _split(name: str) -> list[list[str]]:
    """Splits a name into scopes, and each into pieces. An outermost pair of brackets is one
    piece."""
    scopes: list[list[str]] = [[]]
    expected: list[str] = []
    group: list[str] = []
    for token in _TOKENS.findall(name):
        group.append(token)
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif expected[-1:] == [token]:
            expected.pop()
        if expected:
            continue
        if token == "::":
            scopes.append([])
        else:
            scopes[-1].append("".join(group))
        group = []
    return [[name]] if expected else scopes


def _without(pieces: list[str], brackets: str) -> str:
    first, *rest = pieces or [""]
    # Rust's <Type as Trait>::method is best known by its type.
    if "<" in brackets and first.startswith("<") and first.endswith(">") and not rest:
        owner = first[1:-1].partition(" as ")[0].partition("<")[0].rpartition("::")[2]
        return f"<{owner or _CUT}>"
    kept = [first]
    for before, piece in zip(pieces, rest, strict=False):
        # Go's main.(*Type).method has no parameters, nor has a name with a remark after it.
        goes = piece[0] in brackets and piece[-1] in ")>" and len(piece) > 2 + len(_CUT)
        goes &= before not in ". " or (first.startswith("operator") and piece[0] == "<")
        kept.append(f"{piece[0]}{_CUT}{piece[-1]}" if goes else piece)
    return "".join(kept)
