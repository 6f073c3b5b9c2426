"""What names the kernel's own code: kallsyms, modules and BPF programs."""

from __future__ import annotations

import ctypes
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from gatorpy.linux.files import read_text
from gatorpy.linux.syscalls import syscall

_PIECE_BYTES, _READ_BYTES = 256 << 10, 2 << 10
# After an address of known width. To take these out is quicker than to pick out all the rest.
_NOT_CODE = rb"\n(?s:.{%d}) (?:[^tTwW]|. (?:__pfx_|\$)).*"
_MODULE = r"(?m)^(\S+) ([0-9]{1,19}) \S+ \S+ \S+ 0x([0-9a-f]{1,16})\b"
_NEXT_ID, _FD_BY_ID, _INFO_BY_FD = 11, 13, 15
_MOST_FUNCTIONS = 256  # of a program, by the kernel's own limit
_MOST_PROGRAMS = 1 << 14
# In bpf_prog_info: how many addresses and lengths there is room for, and where they are to go.
_FUNCTIONS_AT, _FUNCTIONS = 104, struct.Struct("=IIQQ")


def program_extents() -> list[tuple[int, int]]:
    """The address and size of each function. Empty without CAP_SYS_ADMIN."""
    extents: list[tuple[int, int]] = []
    program = 0
    with suppress(OSError):
        for _ in range(_MOST_PROGRAMS):
            request = ctypes.create_string_buffer(struct.pack("=III", program, 0, 0), 12)
            syscall("bpf", _NEXT_ID, request, len(request))
            program = struct.unpack_from("=4xI", request)[0]
            with suppress(FileNotFoundError):  # it has just been unloaded
                extents += _functions(program)
    return extents


def _functions(program: int) -> list[tuple[int, int]]:
    addresses, sizes = (ctypes.c_uint64 * _MOST_FUNCTIONS)(), (ctypes.c_uint32 * _MOST_FUNCTIONS)()
    info = ctypes.create_string_buffer(_FUNCTIONS_AT + _FUNCTIONS.size)
    places = ctypes.addressof(addresses), ctypes.addressof(sizes)
    _FUNCTIONS.pack_into(info, _FUNCTIONS_AT, _MOST_FUNCTIONS, _MOST_FUNCTIONS, *places)
    fd = syscall("bpf", _FD_BY_ID, struct.pack("=III", program, 0, 0), 12)
    try:
        request = struct.pack("=IIQ", fd, len(info), ctypes.addressof(info))
        syscall("bpf", _INFO_BY_FD, ctypes.create_string_buffer(request, 16), 16)
    finally:
        os.close(fd)
    return [(address, size) for address, size in zip(addresses, sizes, strict=True) if address]


def kallsyms_visible() -> bool:
    """Whether kallsyms shows addresses. If they are hidden, the file is full of zeros."""
    try:
        with open("/proc/kallsyms", "rb") as file:
            # Per-CPU offsets come first on x86, and the first of those is truly zero.
            return any(line.split()[0].strip(b"0") for line in file.readlines(4096))
    except OSError:
        return False


def read_kallsyms() -> Iterator[bytes]:
    """The lines for code, in pieces small enough that no step holds the GIL for long."""
    # A read gives at most a page, and then waits for the GIL. One `readv` makes many, if each asks
    # for so little that it is never short.
    room = memoryview(bytearray(_PIECE_BYTES))
    parts = [room[at : at + _READ_BYTES] for at in range(0, _PIECE_BYTES, _READ_BYTES)]
    rest = b""
    with open("/proc/kallsyms", "rb", buffering=0) as file:
        while size := os.readv(file.fileno(), parts):
            lines, newline, rest = (rest + room[:size]).rpartition(b"\n")
            yield code_symbols(lines + newline)


def code_symbols(lines: bytes) -> bytes:
    return re.sub(_NOT_CODE % max(0, lines.find(b" ")), b"", b"\n" + lines)[1:]


def read_modules() -> list[tuple[str, int, int]]:
    return parse_modules(read_text("/proc/modules"))


def parse_modules(text: str) -> list[tuple[str, int, int]]:
    """Returns each module's name, address and size."""
    return [(name, int(at, 16), int(size)) for name, size, at in re.findall(_MODULE, text)]
