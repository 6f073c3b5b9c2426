"""Names and sizes as text that is safe to show."""

from __future__ import annotations


def decode_name(name: bytes) -> str:
    """Thread names and paths are arbitrary bytes. Those that are not UTF-8 become `\\xNN`."""
    return name.decode(errors="backslashreplace")


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on: line ends, escape sequences, direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_command(argv: list[str]) -> str:
    import shlex  # it imports `re`, which --help does without

    return printable(shlex.join(argv))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.{int(size < 100 and size % 1 > 0)}f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
