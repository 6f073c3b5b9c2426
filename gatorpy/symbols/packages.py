"""The distribution's package that has a binary's debug symbols."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from functools import lru_cache

from gatorpy.symbols.elf import Elf, string_at
from gatorpy.symbols.files import Damaged, File, read
from gatorpy.symbols.places import inside

_NAME = re.compile(r"[\w][\w.+-]{0,100}")
_NOTE_HEADER_BYTES = 16
# Debian's name is PACKAGE-dbgsym, but for these.
_DEBIAN_EXCEPTIONS = re.compile(r"(libc6)|(?:lib)?(python3\.\d+)(?:-minimal|-stdlib)?")
_HINT = re.compile(r"[^._-]{1,5}")  # a file's or folder's name begins as its package's tends to


def debug_package(elf: Elf, path: str, roots: list[str]) -> str | None:
    """`path` is the one that it ran under, and `roots` are where that may be."""
    for root in roots:
        is_installed = isinstance(elf.source, File) and elf.source.path == inside(root, path)
        if is_installed and (name := _dpkg_owner(root, path)):
            special = _DEBIAN_EXCEPTIONS.fullmatch(name)
            return f"{special[1] or special[2]}-dbg" if special else f"{name}-dbgsym"
    # Fedora's linker notes the source package in each binary.
    with suppress(OSError, Damaged, ValueError, KeyError, TypeError, RecursionError):
        section = elf.section(".note.package")
        note = json.loads(string_at(elf.contents(section) if section else b"", _NOTE_HEADER_BYTES))
        if note["type"] == "rpm" and _NAME.fullmatch(note["name"]):
            return f"{note['name']}-debuginfo"
    return None


def _dpkg_owner(root: str, path: str) -> str | None:
    # A package can list /lib where that is a link to /usr/lib.
    lines = [b"\n%b\n" % os.fsencode(one) for one in (path, path.removeprefix("/usr"))]
    parts = (_HINT.match(part.removeprefix("lib")) for part in path.split("/")[3:])
    hints = sorted((part[0] for part in parts if part), key=len, reverse=True)
    packages = _dpkg_lists(root)
    likely = [package for hint in hints for package in packages if hint in package[0]]
    for name, place in dict.fromkeys(likely + packages):
        if lines[0] in (listed := _listed_files(place)) or lines[1] in listed:
            return name
    return None


@lru_cache(2)
def _dpkg_lists(root: str) -> list[tuple[str, str]]:
    """Returns each package's name, and the path of its list of files."""
    with suppress(OSError), os.scandir(inside(root, "/var/lib/dpkg/info")) as entries:
        named = ((_NAME.match(e.name[:-5]), e.path) for e in entries if e.name.endswith(".list"))
        return [(name[0], path) for name, path in named if name]
    return []


@lru_cache(8192)
def _listed_files(path: str) -> bytes:
    with suppress(OSError, Damaged):
        return read(file := File.at(path), 0, file.size)
    return b""
