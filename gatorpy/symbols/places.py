"""The folders that the user names, and the paths in them where a file may be."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from gatorpy.errors import CaptureError
from gatorpy.frozen import frozen
from gatorpy.symbols.debuginfod import Debuginfod
from gatorpy.symbols.elf import Elf
from gatorpy.symbols.files import Damaged, File

StrPath = str | os.PathLike[str]
MOST_ENTRIES = 200_000
_MOST_LINKS = 40
_ID_BYTES = 20  # perf pads or cuts every build ID to this
_DEBUG_SUFFIXES = ("", ".debug", ".dbg", ".sym", ".unstripped")
# Most of a build tree, and never worth opening.
_NOT_BINARY = re.compile(r"\.([acdho]|cc|cmake|cmd|[ch]pp|dwo|html|js|json|pyc?|rlib|rmeta|rs)$")


@frozen
class Places:
    """--sysroot, and each --symbols. Share one among binaries: it lists each folder only once."""

    sysroot: str | None = None
    symbols: tuple[str, ...] = ()

    @cached_property
    def trees(self) -> list[Tree]:
        return [Tree(top) for top in self.symbols]

    @cached_property
    def debuginfod(self) -> Debuginfod:
        return Debuginfod()


def checked_places(sysroot: StrPath | None, symbols: StrPath | Iterable[StrPath]) -> Places:
    """A folder that is mistyped would otherwise pass for one that lacks the binaries."""

    def checked(given: StrPath, flag: str, exists: Callable[[str], bool]) -> str:
        # A shell leaves the ~ in --flag=~/folder.
        for path in (os.fspath(given), os.path.expanduser(os.fspath(given).strip())):
            if exists(path):
                return os.path.abspath(path)
        raise CaptureError(f"{flag}: there is no folder {os.fspath(given)}.", "Check its name.")

    several = [symbols] if isinstance(symbols, str | os.PathLike) else symbols
    return Places(
        None if sysroot is None else checked(sysroot, "--sysroot", os.path.isdir),
        tuple(checked(path, "--symbols", os.path.exists) for path in several),
    )


class Tree:
    """A folder laid out in any way, or one file."""

    def __init__(self, top: str) -> None:
        self.top = top
        self.is_cut = False  # it has more than MOST_ENTRIES

    def named(self, name: str) -> list[str]:
        return [path for suffix in _DEBUG_SUFFIXES for path in self._by_name.get(name + suffix, ())]

    def renamed(self, build_id: bytes | None) -> list[str]:
        """Returns the files that may be that build, under any name."""
        if not os.path.isdir(self.top):
            return [self.top]
        return self._by_build_id.get(comparable(build_id), []) if build_id else []

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._walk() if os.path.isdir(self.top) else [self.top]:
            found.setdefault(os.path.basename(path), []).append(path)
        return found

    @cached_property
    def _by_build_id(self) -> dict[bytes, list[str]]:
        found: dict[bytes, list[str]] = {}
        for name, paths in self._by_name.items():
            for path in () if _NOT_BINARY.search(name) else paths:
                with suppress(OSError, Damaged):
                    if build_id := Elf(File.at(path)).build_id:
                        found.setdefault(comparable(build_id), []).append(path)
        return found

    def _walk(self) -> Iterator[str]:
        """The shallowest first, so that the limit costs the deepest."""
        folders, linked, left = deque([self.top]), deque[str](), MOST_ENTRIES
        seen = set()
        while folders or linked:
            folder = (folders or linked).popleft()
            with suppress(OSError):
                status = os.stat(folder)
                if (status.st_dev, status.st_ino) in seen:
                    continue
                seen.add((status.st_dev, status.st_ino))
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if (left := left - 1) < 0:
                            self.is_cut = True
                            return
                        if not os.path.isdir(entry) if entry.is_symlink() else not entry.is_dir():
                            yield entry.path
                        elif not entry.is_symlink():
                            folders.append(entry.path)
                        elif folder == self.top:  # as Bazel and Nix leave their results
                            linked.append(entry.path)


def comparable(build_id: bytes) -> bytes:
    return build_id[:_ID_BYTES].ljust(_ID_BYTES, b"\0")


def inside(root: str, path: str) -> str:
    """Resolves `path` inside `root`, so that no link or `..` leads out of it."""
    done: list[str] = []
    ahead, links = path.split("/")[::-1], 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            del done[-1:]
        elif part not in ("", "."):
            if os.path.basename(part) != part:  # a drive or a backslash, on Windows
                return ""
            try:
                target = os.readlink(os.path.join(root, *done, part))
            except (FileNotFoundError, ValueError):
                return ""
            except OSError:
                done.append(part)
                continue
            if (links := links + 1) > _MOST_LINKS:
                return ""
            if target.startswith("/"):
                done.clear()
            ahead += target.replace(os.sep, "/").split("/")[::-1]
    return os.path.join(root, *done)
