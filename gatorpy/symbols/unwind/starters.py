"""Knows a C library's start-up code by its instructions, where it has no table and no name."""

from __future__ import annotations

import re

from gatorpy.symbols.unwind.code import Code, read_before
from gatorpy.symbols.unwind.machines import AARCH64, ARM, X86_64, Machine

_AROUND = 16  # bytes on each side of a return address


def _at_return(before: bytes, after: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(?s).{%d}(?<=%b)(?:%b)" % (_AROUND, before, after))


# How clone calls a new thread's function: glibc's on ARM, and musl's, which then makes an exit.
_CLONES = {
    X86_64: [_at_return(rb"\x41\xff\xd1", rb"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05")],
    AARCH64: [_at_return(rb"\x3f\xd6", rb"\xa8\x0b\x80\xd2\x01\0\0\xd4")],
    ARM: [
        _at_return(rb"\x01\x98\x5d\xf8\x08\xcb\xe0\x47|\x08\xc0\x9d\xe4\x3c\xff\x2f\xe1", b""),
        _at_return(rb".", rb"\x01\x70\xa0\xe3\0\0\0\xef|\x01\x27\0\xdf|\x4f\xf0\x01\x07\0\xdf"),
    ],
}
# A call through a pointer, whose result goes straight to exit or pthread_exit; or, in glibc's
# start_thread, through the thread's descriptor, where the result is then stored.
_STARTERS = {
    X86_64: [
        _at_return(rb"\xff[\x10-\x13\xd0-\xd7]", rb"(?:\x89\xc7|\x48\x89\xc7|\x48\x63\xf8)\xe8"),
        _at_return(rb"\xff[\x90-\x97].[\x04-\x06]\0\0", rb".{0,3}\x64\x48\x89.\x25|[\xe9\xeb]"),
    ],
    AARCH64: [_at_return(rb"\x3f\xd6", rb"(?:\0\x7c\x40\x93)?...[\x94-\x97]")],
}


def is_in_clone(code: Code, machine: Machine, return_address: int) -> bool:
    return _matches(code, _CLONES.get(machine, []), return_address)


def looks_like_starter(code: Code, machine: Machine, return_address: int) -> bool:
    """Whether it could be the call of `main`, or of a thread's function. Other code can look the
    same, so this only says why a stack that ends here does."""
    return _matches(code, _STARTERS.get(machine, []), return_address)


def _matches(code: Code, patterns: list[re.Pattern[bytes]], address: int) -> bool:
    around = read_before(code, address, _AROUND) + code.read(address, _AROUND) if patterns else b""
    return any(pattern.match(around) for pattern in patterns)
