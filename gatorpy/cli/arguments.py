"""The parser that every command uses, and the values that people type."""

from __future__ import annotations

import argparse
import re
from contextlib import suppress
from typing import Any, NoReturn

from gatorpy.errors import UsageError
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.text.cpu_list import parse_cpu_list

DEFAULT_CAPTURE = "capture.gpy"
_QUANTITY = re.compile(r"\s*(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d{1,2})?\s*([^\d\s]*)\s*")
_SECONDS = {"": 1.0, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "msec": 1e-3}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
_SECONDS |= dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0)
_SECONDS |= dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0)
_BYTES = {"": 1.0, "b": 1.0} | {
    prefix + suffix: 1024.0**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix in ("", "b", "ib")
}
_COUNTS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
_HERTZ = {"": 1.0, "hz": 1.0, "k": 1e3, "khz": 1e3}
_WATTS = {"": 1.0, "w": 1.0, "watt": 1.0, "watts": 1.0, "mw": 1e-3, "uw": 1e-6, "µw": 1e-6}
_PERCENT = re.compile(
    r"\s*\+?(\d{1,6}(?:\.\d*|,\d\d?)?|\.\d+)\s*(%|pct|percent)?\s*", re.IGNORECASE
)
_LARGEST = 2**62


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        # No abbreviations: each would break when a later flag began the same way.
        super().__init__(f"gatorpy {command}", usage, description, allow_abbrev=False)
        self.add_argument("-v", "--verbose", action="store_true", help="log each step")
        self.add_argument("-q", "--quiet", action="store_true", help="say nothing but errors")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """perf's other flags are added only when needed, which spares every start their cost."""
        with suppress(UsageError):
            return super().parse_args(args, namespace)
        from gatorpy.cli.perf_flags import add_flags

        add_flags(self, self.prog.split()[-1])
        return super().parse_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        hints = []
        if typed := re.match(r"unrecognized arguments: (--[\w-]+)", message):
            from gatorpy.cli.flag_guesses import meant

            listed = (one for one in self._actions if one.help != argparse.SUPPRESS)
            flags = [flag for action in listed for flag in action.option_strings]
            if near := meant(typed[1], flags):
                hints = [f"Did you mean {' or '.join(near)}?"]
        raise UsageError(f"{message}.", *hints, f"See: {self.prog} --help")

    def add_capture(self) -> None:
        help_text = (
            f"a file, - for standard input, unix:PATH or tcp:HOST:PORT (default: {DEFAULT_CAPTURE})"
        )
        self.add_argument(
            "capture", nargs="?", default=DEFAULT_CAPTURE, metavar="CAPTURE", help=help_text
        )
        self.add_argument("-i", "--input", metavar="CAPTURE", help="the capture, as perf takes it")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON value")

    def add_forms(self) -> None:
        """Adds the output formats of a command that prints rows."""
        self.add_argument("--wide", action="store_true", help="don't shorten names")
        form = self.add_mutually_exclusive_group().add_argument
        form("--json", action="store_true", help="print one JSON value, with every row")
        form("--csv", action="store_true", help="print every row as CSV")


def word(text: str) -> str:
    return text.strip().lower()


def duration_s(text: str) -> float:
    return _quantity(text, _SECONDS, "a time, such as 2, 500ms or 1m")


def positive_duration_s(text: str) -> float:
    return _quantity(text, _SECONDS, "a time above zero, such as 2, 500ms or 1m", least=1e-9)


def time_range(text: str) -> tuple[float, float | None]:
    """Seconds. An end that is left out is open, and `1-3ms` has one unit for both."""
    parts = re.split(r"\.\.|(?<![\d.]e)[-\u2013,:]", word(text))
    if len(parts) != 2 or not "".join(parts).strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not a range, such as 1.5-3, 500ms-2s or 10-")
    first, last = (part.strip() for part in parts)
    if first[-1:].isdigit() and (match := _QUANTITY.fullmatch(last)):
        first += match[3]
    start_s, end_s = duration_s(first or "0"), duration_s(last) if last else None
    if end_s is not None and end_s <= start_s:
        raise argparse.ArgumentTypeError(f"{text!r} does not end after it starts")
    return start_s, end_s


def names(text: str) -> list[str]:
    """A comma inside a name can be written as ?."""
    if found := [name.strip() for name in text.split(",") if name.strip()]:
        return found
    raise argparse.ArgumentTypeError("give at least one name")


def size_bytes(text: str) -> int:
    return int(_quantity(text, _BYTES, "a size, such as 512K or 4M", least=1))


def positive_count(text: str) -> int:
    return _whole(text, _COUNTS, "a whole number above zero, such as 100 or 10k", least=1)


def count(text: str) -> int:
    return _whole(text, _COUNTS, "a whole number", least=0)


def rate_hz(text: str) -> float:
    value = _quantity(text, _HERTZ, "a number of samples a second, such as 997")
    return round(value) if abs(value - round(value)) <= 1e-9 * value else value


def watts(text: str) -> float:
    return _quantity(text, _WATTS, "a power, such as 1.5, 1.5W or 300mW")


def percent(text: str) -> float:
    if not (found := _PERCENT.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, such as 5 or 2.5%")
    return float(found[1].replace(",", "."))


def share(text: str) -> float:
    if (value := percent(text)) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage up to 100")
    return value


def priority(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= 99):
        raise argparse.ArgumentTypeError(f"{text!r} is not a real-time priority, from 1 to 99")
    return int(text)


def call_graph(text: str) -> tuple[CallGraph, int | None]:
    """The method, and the bytes of stack to copy if they are given."""
    name, has_size, size = (part.strip() for part in word(text).partition(","))
    if name not in [method.value for method in CallGraph] or (has_size and name != "dwarf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, fp, dwarf, dwarf,SIZE or none")
    stack_bytes = size_bytes(size) if has_size else None
    if stack_bytes and not 64 <= stack_bytes <= 64 << 10:
        raise argparse.ArgumentTypeError(f"the copy of the stack can be 64 to 64K, not {size}")
    # A record's size has 16 bits, and the kernel wants whole words.
    return CallGraph(name), stack_bytes and min(-(-stack_bytes // 8) * 8, 0xFFF8)


def cpus(text: str) -> frozenset[int]:
    try:
        parsed = parse_cpu_list(text)
    except ValueError as failure:
        raise argparse.ArgumentTypeError(str(failure)) from None
    if not parsed:
        raise argparse.ArgumentTypeError("name at least one CPU, as in 0,2-3")
    return parsed


def pids(text: str) -> list[int]:
    words = text.replace(",", " ").split()  # as `pidof` and `pgrep` print them, too
    if not words or not all(re.fullmatch(r"0*[1-9]\d{0,8}", pid, re.ASCII) for pid in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of process ids, such as 412,415")
    return [int(pid) for pid in words]


def _quantity(text: str, units: dict[str, float], expected: str, least: float = 0) -> float:
    plain = text.lower()
    if re.fullmatch(r"\s*[1-9]\d{0,2}(,\d{3})+\s*", plain) and units is not _SECONDS:
        plain = plain.replace(",", "")
    match = _QUANTITY.fullmatch(plain)
    if match and match[3] in units:
        value = float(match[1].replace("_", "") + (match[2] or "")) * units[match[3]]
        if least <= value < _LARGEST:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")


def _whole(text: str, units: dict[str, float], expected: str, least: int) -> int:
    value = _quantity(text, units, expected, least)
    if abs(value - round(value)) > 1e-6:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    return round(value)


def add_metrics(group: argparse._ActionsContainer, verb: str) -> None:
    help_text = f"{verb}: topdown, cache, branch, tlb, or names from `gatorpy list metric`"
    group.add_argument(
        "-M",
        "--metrics",
        action="append",
        type=_metrics,
        default=[],
        metavar="LIST",
        help=help_text,
    )


def _metrics(typed: str) -> str:
    from gatorpy.model.metrics import named_metrics

    named_metrics([typed])
    return typed
