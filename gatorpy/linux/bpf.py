"""Where each loaded BPF program's code lies. kallsyms gives only its start."""

from __future__ import annotations

import ctypes
import os
import struct
from contextlib import suppress

from gatorpy.linux.syscalls import syscall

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
