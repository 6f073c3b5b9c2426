"""Results to standard output, and messages to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress

from gatorpy.text.words import printable

is_quiet = False  # by -q


def say(message: str, *details: str) -> None:
    if not is_quiet:
        complain(message, *details)


def complain(message: str, *details: str) -> None:
    """Prints an error, even with -q."""
    tell([f"gatorpy: {printable(message)}", *(f"  {printable(detail)}" for detail in details)])


def tell(lines: Iterable[str]) -> None:
    # A terminal that has hung up must not cost a recording its ending.
    with suppress(OSError):
        if sys.stderr:
            sys.stderr.write("".join(f"{line}\n" for line in lines))
            sys.stderr.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def show(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def json_text(value: object) -> str:
    import json

    return json.dumps(value, indent=2)
