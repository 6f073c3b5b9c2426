"""System calls that Python does not wrap, numbered for the interpreter's own ABI."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from gatorpy.errors import GatorpyError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_ELF_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv", 258: "loongarch"}
_EVERYWHERE = {"fsopen": 430, "fsconfig": 431, "fsmount": 432, "pidfd_getfd": 438}
_CALLS = (
    "perf_event_open",
    "membarrier",
    "ptrace",
    "prctl",
    "process_vm_readv",
    "sched_setattr",
    "bpf",
)
_GENERIC = (241, 283, 117, 167, 270, 274, 280)
_NUMBERS = {
    "i386": (336, 375, 26, 172, 347, 351, 357),
    "arm": (364, 389, 26, 172, 376, 380, 386),
    "x86_64": (298, 324, 101, 157, 310, 314, 321),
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


def syscall(name: str, *arguments: int | bytes | ctypes.Array[Any] | None) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return _checked(_libc.syscall(_number(name), *words))


def prepared(name: str, arguments: int) -> Callable[..., int]:
    """Returns a faster wrapper that takes integers only, for calls made while a thread is held."""
    function = ctypes.PyDLL(None, use_errno=True).syscall
    function.restype = ctypes.c_long
    function.argtypes = [ctypes.c_long] * (arguments + 1)
    number = _number(name).value
    return lambda *words: _checked(function(number, *words))


def reuse_memory(block_bytes: int, kept_bytes: int) -> None:
    """Has glibc keep one heap for all threads, with freed blocks up to that size, and that much
    of them. A buffer then serves the next drain or batch, and its pages need no new faults."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, block_bytes)
        _libc.mallopt(_M_TRIM_THRESHOLD, kept_bytes)


def release_free_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def current_cpu() -> int:
    return int(_libc.sched_getcpu())


@cache
def _number(name: str) -> ctypes.c_long:
    return ctypes.c_long(_EVERYWHERE.get(name) or _NUMBERS.get(abi(), _GENERIC)[_CALLS.index(name)])


def _checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
