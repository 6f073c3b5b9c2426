"""Copies of the vDSO. A kernel has one for each word size, which all such processes share."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from contextlib import suppress

from gatorpy.formats.kernel.sideband import Mapping
from gatorpy.linux.processes import read_maps
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.syscalls import abi

# By the recorder's ABI: the ELF machine, flags and code of a 32-bit program, with a gap for a size.
# It finds AT_SYSINFO_EHDR in its auxiliary vector, writes that much from there, and exits.
_PRINTERS = {
    "x86_64": (
        3,
        0,
        "83c410 58 59 83f821 7404 85c0 75f5 bb01000000 ba{} b804000000 cd80 b801000000 cd80",
    ),
    "aarch64": (
        40,
        0x0500_0000,
        "10d08de2 0300bde8 210050e3 00005013 fbffff1a"
        " 0100a0e3 0c209fe5 0470a0e3 000000ef 0170a0e3 000000ef {}",
    ),
}
_HEADER, _SEGMENT = struct.Struct("<16sHHIIIIIHHH6x"), struct.Struct("<8I")
_MAGIC, _BASE, _MOST_BYTES = b"\x7fELF\1\1\1", 1 << 20, 1 << 16
_EXECUTABLE, _PT_LOAD, _PT_GNU_STACK, _READ_RUN, _READ_WRITE = 2, 1, 0x6474E551, 5, 6


def read_own() -> bytes:
    for mapping in read_maps(int(os.readlink("/proc/self")), 0):
        if mapping.path == b"[vdso]":
            return ctypes.string_at(mapping.start, mapping.end - mapping.start)
    return b""


def is_foreign(mapping: Mapping) -> bool:
    """A 32-bit program's, where this process is a 64-bit one."""
    return mapping.path == b"[vdso]" and mapping.start < 1 << 32 < sys.maxsize


def read_foreign(mapping: Mapping) -> bytes:
    """From the process that mapped it, or if that is gone, from a program of our own."""
    size = min(mapping.end - mapping.start, _MOST_BYTES)
    with suppress(OSError):
        image = RemoteMemory().read(mapping.pid, mapping.start, size)
        if len(image) == size and image.startswith(_MAGIC) and b"linux-" in image:
            return image
    return _printed(size)


def _printed(size: int) -> bytes:
    """Empty if no program can be run from a memfd."""
    import subprocess

    if abi() in _PRINTERS:
        with suppress(OSError), open(os.memfd_create("gatorpy-vdso"), "wb", buffering=0) as file:
            file.write(_printer(size))
            return subprocess.run(
                [f"/proc/self/fd/{file.fileno()}"],
                env={},  # with one argument, that fixes where the vector is
                stdout=subprocess.PIPE,
                pass_fds=[file.fileno()],
                start_new_session=True,
                check=False,
            ).stdout
    return b""


def _printer(size: int) -> bytes:
    machine, flags, digits = _PRINTERS[abi()]
    code = bytes.fromhex(digits.format(size.to_bytes(4, "little").hex()))
    start = _HEADER.size + 2 * _SEGMENT.size
    end = start + len(code)
    places = _BASE + start, _HEADER.size, 0  # of the entry point, the segments and the sections
    sizes = _HEADER.size, _SEGMENT.size, 2
    return (
        _HEADER.pack(_MAGIC, _EXECUTABLE, machine, 1, *places, flags, *sizes)
        + _SEGMENT.pack(_PT_LOAD, 0, _BASE, _BASE, end, end, _READ_RUN, 1 << 16)
        + _SEGMENT.pack(_PT_GNU_STACK, 0, 0, 0, 0, 0, _READ_WRITE, 0)
        + code
    )
