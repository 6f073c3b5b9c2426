"""The kernel's symbols and vDSO for a perf.data, which holds neither: from perf's cache, or from
the running kernel if it is the same build."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from gatorpy.formats.elf import find_note, read_build_id
from gatorpy.formats.stream.limits import MAX_DATA_BYTES
from gatorpy.read.perf_data.maps import Map
from gatorpy.symbols.files import Damaged, File, read
from gatorpy.symbols.places import comparable

KERNEL_PATH = b"[kernel.kallsyms]"
VDSO_PATH = b"[vdso]"
_NOT_CORE_CODE = re.compile(rb"\n(?![0-9a-f]{1,16} [tTwW] (?!__pfx_|\$)\S+\n).*")
_MODULE_CODE = re.compile(rb"^([0-9a-f]{1,16}) [tTwW] (?!__pfx_|\$)\S+\t(\S+)\n", re.MULTILINE)
_STAND_IN_BYTES = 64 << 10  # less than the reach of a symbol in kallsyms
_LARGEST_MODULE = 32 << 20  # an old perf stretches each module's map to the next, or to the end
_MOST_MODULES = 4096


class Kernel:
    """`build_ids` is by path, and may grow until the symbols are asked for."""

    def __init__(self, build_ids: dict[bytes, bytes]) -> None:
        self._build_ids = build_ids
        self._core: Map | None = None
        self._modules: dict[bytes, Map] = {}

    def add(self, mapped: Map) -> None:
        path = mapped.file.path
        if path.startswith(KERNEL_PATH):
            self._core = mapped
        elif (name := _module_name(path)) and len(self._modules) < _MOST_MODULES:
            self._modules[name] = mapped

    @property
    def is_located(self) -> bool:
        """perf writes zeros where the kernel hides its addresses."""
        return bool(self._core and self._core.offset and self._core.file.path != KERNEL_PATH)

    def core_symbols(self, is_this_boot: bool) -> bytes:
        """Lines of kallsyms, moved to where the kernel lay during the recording."""
        if not (self._core and self.is_located):
            return b""
        if build_id := self._core_build_id():
            cached = self._moved(_cached(build_id, "kallsyms"))
            is_running = _same(build_id, _noted_build_id("/sys/kernel/notes"))
            return cached or (self._moved(self._running) if is_running else b"")
        if is_this_boot and self._shift(self._running) == 0:
            return self._moved(self._running)
        return b""

    def modules(self) -> list[tuple[str, int, int]]:
        return [
            (name[1:-1].decode(), mapped.start, min(mapped.length, _LARGEST_MODULE))
            for name, mapped in self._modules.items()
        ]

    def module_symbols(self) -> Iterator[bytes]:
        """A module's own symbols if the same build is still loaded there, else just its name.
        Those in perf's cache are of whichever boot first recorded with that kernel."""
        loaded: dict[bytes, list[re.Match[bytes]]]
        loaded = {name: [] for name in self._modules if self._is_loaded(name)}
        for line in _MODULE_CODE.finditer(self._running if loaded else b""):
            loaded.get(line[2], []).append(line)
        for name, mapped in self._modules.items():
            lines = loaded.get(name, [])
            if lines and min(int(line[1], 16) for line in lines) == mapped.start:
                yield b"".join(line[0] for line in lines)
            else:
                end = min(mapped.start + min(mapped.length, _LARGEST_MODULE), 2**64)
                starts = range(mapped.start, end, _STAND_IN_BYTES)
                yield b"".join(b"%x t %s\t%s\n" % (start, name, name) for start in starts)

    @cached_property
    def _running(self) -> bytes:
        return _own_file("/proc/kallsyms")

    def _core_build_id(self) -> bytes | None:
        known = [
            build_id
            for path, build_id in self._build_ids.items()
            if path == KERNEL_PATH or posixpath.basename(path).startswith(b"vmlinux")
        ]
        return (self._core and self._core.file.build_id) or next(iter(known), None)

    def _is_loaded(self, name: bytes) -> bool:
        file = self._modules[name].file
        notes = f"/sys/module/{name[1:-1].decode()}/notes/.note.gnu.build-id"
        build_id = file.build_id or self._build_ids.get(file.path)
        return bool(build_id and _same(build_id, _noted_build_id(notes)))

    def _shift(self, kallsyms: bytes) -> int | None:
        """Returns the KASLR offset, from the symbol that the kernel's map names and locates."""
        if not self._core:
            return None
        symbol = re.escape(self._core.file.path.removeprefix(KERNEL_PATH))
        line = re.search(rb"^([0-9a-f]{1,16}) \w " + symbol + rb"$", kallsyms, re.MULTILINE)
        address = int(line[1], 16) if line else 0
        return self._core.offset - address if address else None

    def _moved(self, kallsyms: bytes) -> bytes:
        if (shift := self._shift(kallsyms)) is None:
            return b""
        code = (_NOT_CORE_CODE.sub(b"", b"\n" + kallsyms) + b"\n")[1:]
        if not shift:
            return code
        lines = (line.partition(b" ") for line in code.splitlines(keepends=True))
        return b"".join(b"%x %s" % ((int(at, 16) + shift) % 2**64, rest) for at, _, rest in lines)


def find_vdso(build_id: bytes | None, is_this_boot: bool) -> bytes:
    if not build_id:
        return _own_vdso() if is_this_boot else b""
    for image in (_cached(build_id, "vdso"), _own_vdso()):
        if _same(build_id, _image_build_id(image)):
            return image
    return b""


def _module_name(path: bytes) -> bytes | None:
    """Returns a module's name as in kallsyms. perf gives the module's file if it found one."""
    found = re.fullmatch(rb"\[([\w-]{1,64})\]|.*/([\w-]{1,64})\.ko(?:\.\w+)?", path)
    return b"[%s]" % (found[1] or found[2]).replace(b"-", b"_") if found else None


def _same(build_id: bytes, other: bytes | None) -> bool:
    return bool(other and comparable(build_id) == comparable(other))


def _image_build_id(image: bytes) -> bytes | None:
    return read_build_id(lambda size, offset: image[offset : offset + size])


def _noted_build_id(path: str) -> bytes | None:
    return find_note(_own_file(path), "<", 4)


def _cached(build_id: bytes, name: str) -> bytes:
    entry = os.path.expanduser(f"~/.debug/.build-id/{build_id[:1].hex()}/{build_id[1:].hex()}")
    for path in (os.path.join(entry, name), entry):  # an old perf has a file for each build
        with suppress(OSError, Damaged):
            if (file := File.at(path)).size < MAX_DATA_BYTES // 2:
                return read(file, 0, file.size)
    return b""


def _own_file(path: str) -> bytes:
    if sys.platform == "linux":
        with suppress(OSError), open(path, "rb") as file:
            return file.read()
    return b""


def _own_vdso() -> bytes:
    place = re.search(rb"^(\w+)-(\w+) .* \[vdso\]$", _own_file("/proc/self/maps"), re.MULTILINE)
    if place:
        start, end = int(place[1], 16), int(place[2], 16)
        with suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
            memory.seek(start)
            return memory.read(end - start)
    return b""
