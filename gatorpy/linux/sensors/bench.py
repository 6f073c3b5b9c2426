"""A bench meter's units and readings, as people type them and meters print them."""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.linux.sensors.sensor import ENERGY, POWER, Sensor

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e-3, "milli": 1e-3}
_PREFIXES |= dict.fromkeys(("u", "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}", "micro"), 1e-6)
_BASES = dict.fromkeys(("w", "watt", "watts"), (POWER, 1.0)) | {"wh": (ENERGY, 3600.0)}
_BASES |= dict.fromkeys(("j", "joule", "joules"), (ENERGY, 1.0))
_READING = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)")
_OVERLOAD = 1e30  # SCPI instruments print 9.9E37
_TAIL_BYTES = 4096
_RETRIES_S = (0.0002, 0.001, 0.003)


class MeterColumn:
    """Selects one column of a meter's line: counted from 1, from -1, or found by its heading."""

    def __init__(self, typed: str) -> None:
        self._heading = typed.strip().lower()
        number = int(typed) if re.fullmatch(r"\s*-?[1-9]\d{0,3}\s*", typed) else None
        self.index = number and number - (number > 0)

    def select(self, line: str) -> str:
        separator = next((mark for mark in ";\t," if mark in line), None)
        cells = [cell.strip(' "') for cell in line.split(separator)]
        if self.index is None and self._heading in map(str.lower, cells):
            self.index = [cell.lower() for cell in cells].index(self._heading)
        if self.index is None:
            raise ValueError(f"no column is headed {self._heading!r}")
        if not -len(cells) <= self.index < len(cells):
            raise ValueError(f"{line[:40]!r} has too few columns")
        # Where a comma separates nothing, it is a decimal point.
        return cells[self.index] if separator == "," else cells[self.index].replace(",", ".")


class Unit(NamedTuple):
    quantity: str
    scale: float
    column: MeterColumn | None = None


_UNITS = {
    prefix + base: Unit(quantity, factor * scale)
    for prefix, factor in _PREFIXES.items()
    for base, (quantity, scale) in _BASES.items()
}


def split_unit(kind: str, text: str) -> tuple[str, Unit]:
    """The path or command, which may hold colons; and the unit after those, with any column."""
    subject, _, typed = text.rpartition(":")
    unit = _unit(typed.strip())
    if unit and subject.strip():
        return subject, unit
    before, _, inner = subject.rpartition(":")
    if (unit := _unit(inner.strip())) and before.strip() and typed.strip():
        return before, unit._replace(column=MeterColumn(typed))
    form = f"{kind}:{'PATH' if kind == 'file' else 'COMMAND'}:UNIT[:COLUMN]"
    fix = f"Write {form}, where UNIT is W, mW, uW, J, mJ or uJ."
    if subject.strip() and typed.strip().lower() in _UNITS:
        raise UsageError(f"--sensor: the M of {typed.strip()} means mega, and m means milli.", fix)
    raise UsageError(f"--sensor {kind}:{text} is not of the form {form}.", fix)


def parse_reading(line: bytes, unit: Unit) -> float:
    """Converts a reading to `unit`. A meter that changes range may print another unit."""
    text = line.decode(errors="replace").strip("\ufeff\0 \t\r\n")
    text = unit.column.select(text) if unit.column else text
    match = _READING.fullmatch(text)
    printed = match and (_unit(match[2]) if match[2] else unit)
    if not (match and printed and abs(float(match[1])) < _OVERLOAD):
        has_columns = not unit.column and len(re.findall(r"\d[,;\t ]+[-+\d]", text)) > 0
        hint = "; for one of several columns, add :COLUMN after the unit" if has_columns else ""
        raise ValueError(f"{text[:40]!r} is not a reading{hint}")
    if printed.quantity != unit.quantity:
        raise ValueError(f"{text[:40]!r} is not {unit.quantity}")
    return float(match[1]) * (printed.scale / unit.scale)


def file_sensor(text: str) -> Sensor:
    typed, unit = split_unit("file", text)
    path = os.path.expanduser(typed)  # a shell leaves a ~ after `file:` alone
    try:
        is_folder = stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as failure:
        cause = f"can't read the sensor {path}: {failure.strerror}."
        raise GatorpyError(cause, "It must exist before the run starts.") from None
    if is_folder:
        raise GatorpyError(f"the sensor {path} is a directory.", "Name the file with the reading.")
    if not os.access(path, os.R_OK):
        raise GatorpyError(f"can't read the sensor {path}: Permission denied.", "Run with sudo.")
    return Sensor(f"file:{typed}", unit.quantity, partial(_read_file, path, unit), unit.scale)


def _unit(text: str) -> Unit | None:
    return None if text in ("MW", "MJ", "MWh") else _UNITS.get(text.lower())


def _read_file(path: str, unit: Unit) -> float:
    """Reads the last whole line. The file is opened each time, since its writer may replace it."""
    for pause_s in _RETRIES_S:
        if (text := _tail(path, unit)).strip():
            break
        time.sleep(pause_s)  # a writer has emptied it, and is about to fill it
    else:
        text = _tail(path, unit)
    if not (lines := list(filter(bytes.strip, text.splitlines()))):
        raise ValueError("the file is empty")
    if lines[1:] and not text.endswith((b"\n", b"\r")):
        with suppress(ValueError):  # unless that is a heading, a logger is halfway through a line
            return parse_reading(lines[-2], unit)
    return parse_reading(lines[-1], unit)


def _tail(path: str, unit: Unit) -> bytes:
    fd = os.open(path, os.O_RDONLY | os.O_NOCTTY)
    try:
        text = os.read(fd, _TAIL_BYTES)
        for line in text.splitlines() if unit.column and unit.column.index is None else ():
            with suppress(ValueError):  # it looks for its heading
                parse_reading(line, unit)
        if len(text) == _TAIL_BYTES and (size := os.fstat(fd).st_size) > _TAIL_BYTES:
            text = os.pread(fd, _TAIL_BYTES, size - _TAIL_BYTES)
        return text
    finally:
        os.close(fd)
