"""The frames that say which code a perf.data's addresses are in: files, the kernel, the vDSO."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gatorpy.formats.kernel.sideband import ANONYMOUS
from gatorpy.formats.stream.framing import Kind
from gatorpy.read.perf_data.descriptions import Draft, notice
from gatorpy.read.perf_data.kernel import VDSO_PATH, Kernel, find_vdso
from gatorpy.read.perf_data.maps import Map, MappedFile
from gatorpy.read.perf_data.metadata import PerfMetadata
from gatorpy.read.perf_data.origin import Origin
from gatorpy.symbols.binaries import Binary
from gatorpy.text.words import count_of


def replaced_paths(files: Iterable[MappedFile]) -> set[bytes]:
    """Returns the paths that led to one file and later to another, as after a rebuild."""
    inodes, generations = defaultdict(set), defaultdict(set)
    for file in files:
        inodes[file.path, file.device].add(file.inode)
        generations[file.path, file.device].add(file.generation)
    # A map that perf took from /proc has no generation.
    return {key[0] for key in inodes if max(len(s[key] - {0}) for s in (inodes, generations)) > 1}


class PerfBinaries:
    def __init__(self, metadata: PerfMetadata, origin: Origin, replaced: set[bytes]) -> None:
        """perf takes build IDs by path as it ends, so they can't be trusted for `replaced`."""
        self.kernel = Kernel(metadata.kernel_build_ids)
        self._metadata = metadata
        self._origin = origin
        self._replaced = replaced
        self._numbers: dict[MappedFile, int] = {}
        self._unidentified: set[bytes] = set()
        self._jit_pids: set[int] = set()
        self._drafts: list[Draft] = []
        self._has_vdso = self._has_kernel = False

    def take_drafts(self) -> list[Draft]:
        drafts, self._drafts = self._drafts, []
        return drafts

    def number(self, mapped: Map, time_ns: int | None) -> int:
        """What stands for the file's inode, which a record may lack, or share with another's."""
        file = mapped.file
        if file.path == VDSO_PATH and not self._has_vdso:
            self._has_vdso = True
            build_id = file.build_id or self._listed_build_id(VDSO_PATH)
            if image := find_vdso(build_id, self._origin.is_this_boot(time_ns)):
                self._drafts.append((Kind.VDSO, {"codec": "none", "data": image}))
        elif file.path.startswith(ANONYMOUS) and mapped.pid not in self._jit_pids:
            self._jit_pids.add(mapped.pid)
            if lines := self._origin.jit_map(mapped.pid, time_ns):
                body = {"time_ns": 0, "pid": mapped.pid, "codec": "none", "data": lines}
                self._drafts.append((Kind.JIT, body))
        if not file.is_file:
            return 0
        if file not in self._numbers:
            self._numbers[file] = number = len(self._numbers) + 1
            binary = self._identify(file, time_ns)
            body = {key: getattr(binary, key) for key in ("path", "build_id", "size", "mtime_ns")}
            self._drafts.append((Kind.FILE, {"time_ns": 0, "inode": number} | body))
        return self._numbers[file]

    def need_kernel(self, time_ns: int | None) -> None:
        if self._has_kernel:
            return
        self._has_kernel = True
        symbols = self.kernel.core_symbols(self._origin.is_this_boot(time_ns))
        for lines in filter(None, (symbols, b"".join(self.kernel.module_symbols()))):
            self._drafts.append((Kind.KALLSYMS, {"codec": "none", "data": lines}))
        if modules := self.kernel.modules():
            self._drafts.append((Kind.MODULES, {"modules": modules}))
        if not symbols:
            self._drafts.append(notice("kallsyms", f"no names for the kernel: {self._why()}."))

    def notices(self) -> Iterator[Draft]:
        if self._unidentified and not self._metadata.build_ids:
            yield notice(
                "no_build_ids",
                f"this perf.data has no build ID for {len(self._unidentified):,} of the mapped"
                " files, so they have no names but from --sysroot or --symbols. Record with"
                " perf record --buildid-mmap, or to a file with neither -B nor -z.",
            )
        elif doubtful := self._unidentified & self._replaced:
            yield notice(
                "replaced_files",
                f"no names for some builds of {count_of(len(doubtful), 'file')}, replaced while"
                " perf recorded. Record with perf record --buildid-mmap.",
            )

    def _identify(self, file: MappedFile, time_ns: int | None) -> Binary:
        listed = self._listed_build_id(file.path)
        if listed and self._origin.is_successor(listed, file, time_ns):
            self._replaced.add(file.path)
        elif build_id := file.build_id or listed:
            return Binary(file.path, build_id)
        if binary := self._origin.identify(file, time_ns):
            return binary
        self._unidentified.add(file.path)
        return Binary(file.path)

    def _listed_build_id(self, path: bytes) -> bytes | None:
        # Containers can each have their own file at one path, and the list does not say whose.
        listed = self._metadata.build_ids.get(path, set())
        return next(iter(listed)) if len(listed) == 1 and path not in self._replaced else None

    def _why(self) -> str:
        if not self.kernel.is_located:
            return (
                "this perf.data does not say where it lay. Record as root, or after:"
                " sudo sysctl kernel.kptr_restrict=0"
            )
        return (
            "its symbols are not in ~/.debug, and can't be had from the running kernel. Unpack"
            " there what perf archive makes on the machine that recorded, or run gatorpy pack on"
            " that machine as root"
        )
