"""Finds the file behind a map, and uses it only if it is the very build that ran."""

from __future__ import annotations

import io
import os
import stat
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from gatorpy.formats.build_id import read_build_id
from gatorpy.formats.records import Array
from gatorpy.formats.text import decode_name
from gatorpy.symbols.elf import Elf, ElfSymbols

_DEBUG_FOLDER = "/usr/lib/debug/.build-id"


@dataclass(frozen=True)
class Binary:
    """As it was when it ran. With no `size`, the recorder could not look at the file."""

    path: bytes
    build_id: bytes | None = None
    size: int | None = None
    mtime_ns: int | None = None
    image: bytes | None = None  # the whole file, where the capture holds it

    @property
    def name(self) -> str:
        return decode_name(self.path).removesuffix(" (deleted)")


class BinarySymbols:
    """`problem` says why there are no names, where that is not the binary's own doing."""

    def __init__(self, binary: Binary) -> None:
        self.problem: str | None = None
        self._elf: Elf | None = None
        self._symbols: ElfSymbols | None = None
        try:
            with ExitStack() as files:
                self._load(binary, files)
        except _Unusable as reason:
            self.problem = str(reason)
        except Exception:  # pyelftools lets all kinds through, and none may cost more than names
            self.problem = "it is damaged, or is not an ELF file"

    def names(self, offsets: Array) -> list[str | None]:
        if not (self._elf and self._symbols):
            return [None] * len(offsets)
        return self._symbols.names(self._elf.addresses(offsets))

    def _load(self, binary: Binary, files: ExitStack) -> None:
        if binary.image:
            file: IO[bytes] = io.BytesIO(binary.image)
        elif not binary.path.startswith(b"/"):
            return
        elif binary.size is None:
            raise _Unusable("it was gone or had changed before the recorder could identify it")
        else:
            file = files.enter_context(_open_same_build(binary.path, binary))
        self._elf = Elf(file)
        self._symbols = self._elf.symbols()
        if binary.build_id and not (self._symbols and self._symbols.is_full):
            name = binary.build_id.hex()
            path = os.fsencode(f"{_DEBUG_FOLDER}/{name[:2]}/{name[2:]}.debug")
            try:
                debug = Elf(files.enter_context(_open_same_build(path, binary)))
            except _Unusable:
                return
            self._symbols = debug.symbols() or self._symbols


class _Unusable(Exception):
    pass


def _open_same_build(path: bytes, binary: Binary) -> IO[bytes]:
    try:
        status = os.stat(path)
        # Opening a pipe can block, and opening a device can do anything.
        if not stat.S_ISREG(status.st_mode):
            raise _Unusable("it is no longer a regular file")
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        raise _Unusable("it is not on this machine") from None
    except (OSError, ValueError):
        raise _Unusable("it can't be read") from None

    def read(size: int, offset: int) -> bytes:
        file.seek(min(offset, status.st_size))
        return file.read(size)

    if binary.build_id:
        same = read_build_id(read) == binary.build_id
    else:
        same = (status.st_size, status.st_mtime_ns) == (binary.size, binary.mtime_ns)
    if not same:
        file.close()
        raise _Unusable("the file here is another build than the one that ran")
    return file
