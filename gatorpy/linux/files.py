"""Small files of /proc and /sys, any of which may be missing or forbidden."""

from __future__ import annotations

import os
from functools import partial

from gatorpy.text.cpu_list import parse_cpu_list

_READ_BYTES = 64 << 10


def read_bytes(path: str) -> bytes:
    """A file object would make twice the system calls, and each hands the GIL to another thread."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(partial(os.read, fd, _READ_BYTES), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def read_text(path: str) -> str:
    return read_bytes(path).decode(errors="replace").strip("\0 \t\r\n")


def read_int(path: str, base: int = 10) -> int | None:
    return parse_int(read_text(path), base)


def parse_int(text: str | bytes, base: int = 10) -> int | None:
    """Parses a number, or returns None if the kernel could not have written it."""
    try:
        number = int(text, base)
    except ValueError:
        return None
    return number if -(1 << 63) <= number < 1 << 64 else None


def read_cpus(path: str) -> frozenset[int]:
    try:
        return parse_cpu_list(read_text(path))
    except ValueError:
        return frozenset()


def list_directory(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def kernel_setting(name: str) -> int | None:
    return read_int(f"/proc/sys/kernel/{name}")
