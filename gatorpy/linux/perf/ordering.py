"""Acquire loads and release stores on memory shared with the kernel.

An ARM core may read ring data before the head that announces it, and may publish the tail before
it has finished reading; either yields torn records. x86 keeps those orders by itself. Python has
no fences, so elsewhere we borrow libatomic's, or the full barrier that `membarrier` implies.
"""

from __future__ import annotations

import ctypes
from functools import cache

from gatorpy.errors import GatorpyError
from gatorpy.linux.syscalls import abi, syscall

_ACQUIRE, _RELEASE = 2, 3
_GLOBAL_EXPEDITED = 2


class Plain:
    name = "plain access (x86)"

    def load_acquire(self, address: int) -> int:
        return ctypes.c_uint64.from_address(address).value

    def store_release(self, address: int, value: int) -> None:
        ctypes.c_uint64.from_address(address).value = value


class Libatomic(Plain):
    name = "libatomic"

    def __init__(self) -> None:
        library = ctypes.PyDLL("libatomic.so.1")  # keeps the GIL: the calls are a few instructions
        self._load, self._store = library["__atomic_load_8"], library["__atomic_store_8"]
        self._load.argtypes = [ctypes.c_void_p, ctypes.c_int]
        self._load.restype = ctypes.c_uint64
        self._store.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int]
        self._store.restype = None

    def load_acquire(self, address: int) -> int:
        return int(self._load(address, _ACQUIRE))

    def store_release(self, address: int, value: int) -> None:
        self._store(address, value, _RELEASE)


class Membarrier(Plain):
    name = "membarrier"

    def __init__(self) -> None:
        self._fence()

    def load_acquire(self, address: int) -> int:
        value = super().load_acquire(address)
        self._fence()
        return value

    def store_release(self, address: int, value: int) -> None:
        self._fence()
        super().store_release(address, value)

    def _fence(self) -> None:
        syscall("membarrier", _GLOBAL_EXPEDITED, 0, 0)


@cache
def memory_order() -> Plain:
    if abi() in ("x86_64", "i386"):
        return Plain()
    for method in (Libatomic, Membarrier):
        try:
            return method()
        except OSError:
            continue
    raise GatorpyError(
        "can't read the kernel's rings safely: there is neither libatomic nor membarrier.",
        "Install libatomic: sudo apt install libatomic1",
    )
