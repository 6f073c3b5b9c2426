"""Finds the files of the very build that ran: the binary, its copies and its debug files."""

from __future__ import annotations

import os
import posixpath
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum

from gatorpy import cache
from gatorpy.formats.elf import read_debug_link
from gatorpy.frozen import frozen
from gatorpy.symbols.elf import Elf
from gatorpy.symbols.files import Damaged, File, Image, NotRegular, read
from gatorpy.symbols.places import Places, comparable, inside
from gatorpy.text.words import decode_name

_DEBUG_FOLDER = "/usr/lib/debug"
_LONGEST_PATH = 4096
# What is left of a time in a copy: through NTFS, through tools that keep microseconds, and through
# scp, tar or a small inode. FAT's two seconds, in local time, prove too little.
_TIME_GRAINS_NS = (1, 100, 1000, 10**9)


@frozen
class Binary:
    """Identifies a file as it was when it ran. With no `size`, the recorder could not see it."""

    path: bytes
    build_id: bytes | None = None
    size: int | None = None
    mtime_ns: int | None = None
    image: bytes | None = None  # the whole file, where the capture holds it
    pid: int | None = None  # only of anonymous memory, which that process's JIT map names

    @property
    def name(self) -> str:
        return decode_name(self.path).removesuffix(" (deleted)")


class Miss(IntEnum):
    """Why a file was of no use. The greater says more."""

    ABSENT = 0
    NOT_REGULAR = 1
    UNREADABLE = 2
    OTHER_BUILD = 3
    OTHER_TIME = 4
    DAMAGED = 5


class Search:
    """Goes only as far as it is asked to, the cheapest places first."""

    def __init__(
        self,
        binary: Binary,
        places: Places,
        trusts_names: bool = False,
        may_fetch: Callable[[], bool] = lambda: True,
    ) -> None:
        """With `trusts_names`, a file that the user gives is accepted even if nothing identifies
        it."""
        self.is_unverified = False
        self._trusts_names, self._may_fetch = trusts_names, may_fetch
        self.miss = Miss.ABSENT
        self.build_id = binary.build_id
        self._binary = binary
        self._places = places
        self.path = _as_path(binary.path.removesuffix(b" (deleted)"))
        self.roots = [root for root in (places.sysroot, os.name == "posix" and "/") if root]
        self._found: list[Elf] = []
        self._seen: set[tuple[int, ...]] = set()
        self._rest = self._search()

    def __iter__(self) -> Iterator[Elf]:
        index = 0
        while True:
            if index == len(self._found):
                if (found := next(self._rest, None)) is None:
                    return
                self._found.append(found)
            yield self._found[index]
            index += 1

    def _search(self) -> Iterator[Elf]:
        binary = self._binary
        if binary.image:
            try:
                image = Elf(Image(binary.image))
            except Damaged:
                self.miss = Miss.DAMAGED
                return
            self.build_id = image.build_id
            yield image
        if not self.build_id and binary.size is None:
            if not (
                self._trusts_names and (given := next(self._those(self._given(), _is_any), None))
            ):
                return
            self.is_unverified, self.build_id = True, given.build_id
            yield given
        # GNU ld leaves symbols out of the build ID, so a rebuild that only renames a function keeps
        # it. Any file but the very one that ran therefore waits behind the cache's copy.
        yield from self._those(self._recorded_paths(), self._is_same_file)
        if binary.size is None:  # from a perf.data, whose build ours may never have kept
            yield from self._those(self._paths_by_build_id(), self._is_same_build)
            yield from self._those(self._recorded_paths(), self._is_same_build)
        for build_id in _unpadded(self.build_id) if self.build_id else [b""]:
            kept = cache.kept_files(binary.path, build_id or None, binary.size, binary.mtime_ns)
            is_right = self._is_same_build if build_id else _is_any
            yield from self._those(kept, is_right, look=_kept_file)
        yield from self._those(self._recorded_paths(), self._is_same_build, noting=tuple(Miss))
        yield from self._those(self._paths_by_build_id(), self._is_same_build)
        for tree in self._places.trees:
            # One that is not ELF says nothing: libtool leaves a script of the same name.
            paths = tree.named(posixpath.basename(self.path))
            noting = (Miss.OTHER_BUILD, Miss.OTHER_TIME)
            yield from self._those(paths, self._is_same_build, noting=noting)
        for elf in list(self._found):
            yield from self._linked_from(elf)
        for tree in self._places.trees:
            yield from self._those(tree.renamed(self.build_id), self._is_same_build)
        yield from self._from_servers()

    def _given(self) -> Iterator[str]:
        if self.path.startswith("/"):
            tops = filter(None, (self._places.sysroot, *self._places.symbols))
            yield from (inside(top, self.path) for top in tops)
            for tree in self._places.trees:
                yield from tree.named(posixpath.basename(self.path))

    def _from_servers(self) -> Iterator[Elf]:
        servers, name = self._places.debuginfod, posixpath.basename(self._binary.name)
        if not (self.build_id and servers.is_set and self._may_fetch()) or self._binary.image:
            return
        build_id = _unpadded(self.build_id)[-1:]
        lacks = {
            "debuginfo": not any(elf.section(".debug_info") for elf in self._found),
            "executable": all(elf.is_debug_file for elf in self._found),
        }
        for what in filter(lacks.get, lacks) if build_id else ():
            paths = servers.paths(build_id[0], what, name)
            yield from self._those(paths, self._is_same_build, look=_kept_file)

    def _recorded_paths(self) -> Iterator[str]:
        if self.path.startswith("/"):
            for root in (*self.roots, *self._places.symbols):
                yield inside(root, self.path)

    def _paths_by_build_id(self) -> Iterator[str]:
        for build_id in _unpadded(self.build_id or b""):
            entry = f".build-id/{build_id[:1].hex()}/{build_id[1:].hex()}"
            for root in self.roots:
                yield inside(root, f"{_DEBUG_FOLDER}/{entry}.debug")
            # perf's cache has a folder for each build, and once had a file.
            for top in (os.path.expanduser("~/.debug"), *self._places.symbols):
                for ending in ("/elf", "/vdso", "/debug", ".debug", ""):
                    if os.path.isfile(path := os.path.join(top, entry + ending)):
                        yield path

    def _linked_from(self, elf: Elf) -> Iterator[Elf]:
        try:
            link = read_debug_link(lambda size, offset: read(elf.source, offset, size))
        except (OSError, Damaged):
            return
        if not link:
            return
        name, checksum = _as_path(link[0]), link[1]
        folder = posixpath.dirname(self.path)
        nearby = (folder, f"{folder}/.debug", _DEBUG_FOLDER + folder)
        paths = [inside(root, f"{near}/{name}") for root in self.roots for near in nearby]
        paths += [path for tree in self._places.trees for path in tree.named(name)]
        paths += filter(os.path.isfile, self._places.symbols)

        def is_linked(file: File, debug: Elf) -> bool:
            if self.build_id and debug.build_id:
                return self._is_same_build(file, debug)
            return _checksum(file) == checksum

        yield from self._those(paths, is_linked)

    def _those(
        self,
        paths: Iterable[str],
        is_right: Callable[[File, Elf], bool],
        *,
        noting: tuple[Miss, ...] = (),
        look: Callable[[str], File] = File.at,
    ) -> Iterator[Elf]:
        for path in paths:
            try:
                file = look(path)
                if (identity := (*file.inode, file.size)) in self._seen:
                    continue
                elf = Elf(file)
                if is_right(file, elf):
                    self._seen.add(identity)
                    yield elf
                    continue
                miss = self._why_not(file, elf)
            except (FileNotFoundError, NotADirectoryError):
                miss = Miss.ABSENT
            except NotRegular:
                miss = Miss.NOT_REGULAR
            except OSError:
                miss = Miss.UNREADABLE
            except Damaged:
                miss = Miss.DAMAGED
            if miss in noting:
                self.miss = max(self.miss, miss)

    def _is_same_file(self, file: File, elf: Elf) -> bool:
        return self._has_same_size_and_time(file) and self._is_same_build(file, elf)

    def _is_same_build(self, file: File, elf: Elf) -> bool:
        if self.build_id:
            return bool(elf.build_id and comparable(elf.build_id) == comparable(self.build_id))
        return self._has_same_size_and_time(file)

    def _has_same_size_and_time(self, file: File) -> bool:
        time_ns = self._binary.mtime_ns
        if file.size != self._binary.size or time_ns is None:
            return False
        return any(file.mtime_ns == time_ns - time_ns % grain for grain in _TIME_GRAINS_NS)

    def _why_not(self, file: File, elf: Elf) -> Miss:
        if elf.is_damaged:
            return Miss.DAMAGED
        has_same_size = not self.build_id and file.size == self._binary.size
        return Miss.OTHER_TIME if has_same_size else Miss.OTHER_BUILD


def _kept_file(path: str) -> File:
    return replace(File.at(path), mtime_ns=None)


def _is_any(file: File, elf: Elf) -> bool:
    return True


def _as_path(name: bytes) -> str:
    try:
        return os.fsdecode(name) if len(name) < _LONGEST_PATH else ""
    except ValueError:  # Windows has no such name
        return ""


def _unpadded(build_id: bytes) -> list[bytes]:
    """Returns each ID that this may stand for: perf pads those of 8 and 16 bytes."""
    shorter = [build_id[:size] for size in (16, 8) if build_id[size:] and not any(build_id[size:])]
    return [build_id, *shorter] if 2 <= len(build_id) <= 64 else []


def _checksum(file: File) -> int:
    checksum = 0
    with file.open() as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
