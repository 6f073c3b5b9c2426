"""System calls that Python does not wrap, numbered for the interpreter's own ABI."""

from __future__ import annotations

import ctypes
import os
import struct
from functools import cache

from gatorpy.errors import GatorpyError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_ELF_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv", 258: "loongarch"}
_EVERYWHERE = {"fsopen": 430, "fsconfig": 431, "fsmount": 432}
_GENERIC = {"perf_event_open": 241, "membarrier": 283, "ptrace": 117, "prctl": 167}
_NUMBERS = {
    "i386": {"perf_event_open": 336, "membarrier": 375, "ptrace": 26, "prctl": 172},
    "arm": {"perf_event_open": 364, "membarrier": 389, "ptrace": 26, "prctl": 172},
    "x86_64": {"perf_event_open": 298, "membarrier": 324, "ptrace": 101, "prctl": 157},
}


@cache
def abi() -> str:
    """`uname` names the kernel, which is wrong for a 32-bit Python on a 64-bit one."""
    with open("/proc/self/exe", "rb") as executable:
        header = executable.read(20)
    machine: int = struct.unpack_from("<H", header, 18)[0]
    if header[5] != 1 or machine not in _ELF_MACHINES:
        raise GatorpyError(
            f"can't record on {os.uname().machine}.",
            "Recording needs a little-endian ARM, x86, RISC-V or LoongArch machine.",
        )
    return _ELF_MACHINES[machine]


def syscall(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    number = _EVERYWHERE.get(name) or _NUMBERS.get(abi(), _GENERIC)[name]
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = _libc.syscall(ctypes.c_long(number), *words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
