"""A tracepoint's `format` file. Offsets differ between kernels, so none is assumed."""

from __future__ import annotations

import re

from gatorpy.frozen import frozen

IN_INTERRUPT = 0x18  # of a payload's common_flags: in a hard one, or in a softirq
_ID = re.compile(r"^ID:\s*(\d+)", re.MULTILINE)
_FIELD = re.compile(
    r"^[ \t]*field:([^;\n]*);\s*offset:(\d{1,5});\s*size:(\d{1,5});(?:\s*signed:(\d);)?",
    re.MULTILINE,
)
_STATE = re.compile(r'\{ ?(0x[0-9a-f]{1,8}|[1-9][0-9]{0,8}), ?"([A-Za-z])" ?\}')
_INTEGER_SIZES = (1, 2, 4, 8)


@frozen
class Field:
    declaration: str
    offset: int
    size: int
    signed: bool

    @property
    def is_integer(self) -> bool:
        return self.size in _INTEGER_SIZES and "[" not in self.declaration

    def decode(self, payload: bytes) -> int | str:
        """An integer, a string's text, or any other array's bytes in hexadecimal."""
        value = payload[self.offset : self.offset + self.size]
        if self.is_integer:
            return int.from_bytes(value, "little", signed=self.signed)
        if self.declaration.startswith(("__data_loc", "__rel_loc")):
            length, start = divmod(int.from_bytes(value, "little"), 1 << 16)
            if self.declaration.startswith("__rel_loc"):
                start += self.offset + self.size
            value = payload[start : start + length]
        if re.search(r"\bchar\b", self.declaration) and "unsigned" not in self.declaration:
            return value.partition(b"\0")[0].decode(errors="backslashreplace")
        return value.hex()


@frozen
class Tracepoint:
    name: str  # as in `sched:sched_switch`
    id: int
    text: str
    fields: dict[str, Field]

    def task_states(self) -> dict[int, str]:
        """The letter of each bit of `prev_state`, by the table that it is printed with."""
        table = self.text.partition("print fmt:")[2]
        return {int(bit, 0): letter for bit, letter in _STATE.findall(table)}


def parse(name: str, text: str) -> Tracepoint:
    number = _ID.search(text)
    if not number:
        raise ValueError(f"the format of {name} has no ID")
    fields = {}
    for declaration, offset, size, signed in _FIELD.findall(text):
        words = re.findall(r"\w+", re.sub(r"\[[^\]\[]*\]", " ", declaration))
        if words:
            fields[words[-1]] = Field(declaration, int(offset), int(size), signed == "1")
    return Tracepoint(name, int(number[1]), text, fields)
