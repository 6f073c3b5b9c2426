"""A process's executable memory: which binary lies at each address."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

import numpy as np

from gatorpy.arrays.hashes import mix
from gatorpy.arrays.table import Array, distinct
from gatorpy.formats.kernel.sideband import ANONYMOUS, Mapping
from gatorpy.model.tasks import overlap, put_map
from gatorpy.read.metadata import Metadata
from gatorpy.symbols.binaries import Binary
from gatorpy.symbols.table import find_ranges

# The first binaries are none. They stand for the kernel, for what is not known of a stack, for a
# virtual machine's code, and for energy that is no function's.
_STAND_INS = (b"[kernel]", b"[unknown]", b"[cut]", b"[missing frames]", b"[unsampled]", b"[guest]")
_STAND_INS_FOR_ENERGY = (b"[idle]", b"[other processes]", b"[baseline]")
KERNEL, UNMAPPED, CUT, GAP, UNSAMPLED, GUEST, IDLE_TIME, OTHERS, BASELINE = range(9)
PYTHON, FIRST_BINARY = 9, 10  # the first has every Python frame, with its word for an offset
_WORD = 2**64
_GENERATIONS = 16
_EDITIONS = count(1)
_MOST_COPIED = 256  # a JIT can map tens of thousands of regions, one by one
# start, end, what to add to an address to get its offset in the binary, and the binary
Region = tuple[int, int, int, int]


class Binaries:
    """Every binary that was mapped, by number. A rebuilt one is another binary."""

    def __init__(self, meta: Metadata) -> None:
        self.all = [Binary(name) for name in (*_STAND_INS, *_STAND_INS_FOR_ENERGY, b"[python]")]
        self.parents: dict[int, int] = {}  # by pid: whose anonymous memory it began with
        self.of_workload: set[Binary] = set()
        self._numbers: dict[Binary, int] = {}
        self._meta = meta

    def mapped(self, space: Space, mapping: Mapping, is_workloads: bool) -> Space:
        """The space as it is after that mapping."""
        region = self._region(mapping)
        binary = self.all[region[3]]
        # A program that moves its code to huge pages puts an anonymous copy over it. A library's
        # place may instead have been given to a JIT, since nothing tells of its unloading.
        if binary.pid is not None and space.has_program_at(mapping.start, mapping.end):
            return space
        if is_workloads:
            self.of_workload.add(binary)
        changed = space.with_region(region)
        if not changed.program and binary.path.startswith(b"/"):  # exec maps that first
            changed.program = mapping.start, mapping.end, binary
        elif (
            changed.program and binary == changed.program[2] and mapping.start == changed.program[1]
        ):
            changed.program = changed.program[0], mapping.end, binary
        return changed

    def _region(self, mapping: Mapping) -> Region:
        binary, shift = self._file(mapping), mapping.offset - mapping.start
        if mapping.path == b"[vdso]":
            # `vdso` is the recorder's own, which a process of another word size lacks.
            is_wide, code = mapping.start >= 1 << 32, self._meta.code
            same = is_wide == (self._meta.host["word_bytes"] == 8)
            image = (code.vdso if same else b"" if is_wide else code.vdso_32) or None
            binary, shift = Binary(b"[vdso]", image=image), -mapping.start
        elif not mapping.is_file or (mapping.path.startswith(ANONYMOUS) and not binary.build_id):
            binary, shift = Binary(b"[anon]", pid=mapping.pid), 0  # where a JIT puts its code
        return mapping.start, mapping.end, shift % _WORD, self._number(binary)

    def forked(self, space: Space, pid: int) -> Space:
        """A child's copy. It can put code of its own into the anonymous memory that it inherits."""
        regions = space.flattened().regions
        for place, (start, end, shift, number) in enumerate(regions):
            if (parent := self.all[number].pid) is not None:
                self.parents[pid] = parent
                regions[place] = start, end, shift, self._number(Binary(b"[anon]", pid=pid))
        child = Space(regions)
        child.program = space.program
        return child

    def keep_only(self, spaces: Iterable[Space], others: Iterable[int]) -> dict[int, int]:
        """Keeps those that `spaces` map, and `others`. Gives the new number of each."""
        in_use = {one for space in spaces for one in (space, space.base) if one}
        mapped = {region[3] for space in in_use for region in space.regions}
        kept = sorted({*range(FIRST_BINARY), *mapped, *others})
        numbers = {old: new for new, old in enumerate(kept)}
        for space in in_use:
            space.regions = [(*region[:3], numbers[region[3]]) for region in space.regions]
        self.all[:] = [self.all[number] for number in kept]
        self._numbers = {one: n for n, one in enumerate(self.all) if n >= FIRST_BINARY}
        self.of_workload &= self._numbers.keys()
        return numbers

    def lineage(self, pid: int | None) -> list[int]:
        """The process, and the forebears whose JIT maps can name its anonymous memory."""
        found: list[int] = []
        while pid is not None and pid not in found and len(found) < _GENERATIONS:
            found.append(pid)
            pid = self.parents.get(pid)
        return found

    def _number(self, binary: Binary) -> int:
        if binary not in self._numbers:
            self._numbers[binary] = len(self.all)
            self.all.append(binary)
        return self._numbers[binary]

    def _file(self, mapping: Mapping) -> Binary:
        versions = self._meta.code.files.get((mapping.path, mapping.inode), [])
        begun = [binary for since_ns, binary in versions if since_ns <= mapping.time_ns]
        return begun[-1] if begun else versions[0][1] if versions else Binary(mapping.path)


class Space:
    """Earlier samples keep what they saw, so a change makes a new space. To spare copying a large
    one, it is changed in place where no address changes meaning, and else becomes the `base`."""

    def __init__(self, regions: list[Region] | None = None, base: Space | None = None) -> None:
        self.regions = regions or []  # sorted, and none overlapping
        self.base = base  # has no base itself, and holds wherever `regions` has nothing
        self.program: tuple[int, int, Binary] | None = None  # where the executable's code lies
        self._edition = next(_EDITIONS)

    @property
    def edition(self) -> tuple[int, int]:
        """Returns a key that is unique to this address space, and changes whenever its maps do."""
        return self._edition, self.base._edition if self.base else 0

    def has_program_at(self, start: int, end: int) -> bool:
        return bool(self.program and self.program[0] <= start and end <= self.program[1])

    def flattened(self) -> Space:
        """A copy with no base."""
        flat = Space((self.base or self).regions.copy())
        for region in self.regions if self.base else ():
            flat._put(region)
        return flat

    def with_region(self, region: Region) -> Space:
        if len(self.regions) <= _MOST_COPIED:
            space = Space(self.regions.copy(), self.base)
        elif self.base:
            space = self.flattened()
        elif all(
            known[2:] == region[2:] for known in self.regions[overlap(self.regions, *region[:2])]
        ):
            space = self
        else:
            space = Space(base=self)
        space._put(region)
        space.program = self.program
        return space

    def _put(self, region: Region) -> None:
        put_map(self.regions, region)
        self._edition = next(_EDITIONS)


def editions(spaces: list[Space]) -> Array:
    """A key for each, as it is now."""
    own, bases = np.array([space.edition for space in spaces], np.uint64).T
    return mix(own + mix(bases))


class Atlas:
    """Several spaces in one table, so that addresses in all of them are found in one step."""

    def __init__(self, spaces: list[Space], used: Array) -> None:
        """`used` has the indices of those that will be asked about."""
        listed = [(number, spaces[number]) for number in distinct(used).tolist()]
        bases: dict[Space, int] = {}
        self._bases = np.full(len(spaces), -1)
        for number, space in listed:
            if space.base:
                self._bases[number] = bases.setdefault(space.base, len(spaces) + len(bases))
        listed += [(number, base) for base, number in bases.items()]
        rows = [(number, *region) for number, space in listed for region in space.regions]
        table = np.array([*rows, (0, 0, 0, 0, UNMAPPED)], np.uint64)
        self._shifts, self._binaries = table[:, 3], table[:, 4].astype(np.int64)
        # A space's number and an address don't fit in a word, but with the address's rank they do.
        self._edges = distinct(table[:, 1:3].ravel())
        self._starts, self._ends = (self._keys(table[:-1, 0], table[:-1, n]) for n in (1, 2))

    def locate(self, spaces: Array, addresses: Array) -> tuple[Array, Array]:
        """The binary of each address, and its offset there."""
        found = find_ranges(self._starts, self._ends, self._keys(spaces, addresses))
        rest = np.flatnonzero(found < 0)
        rest = rest[self._bases[spaces[rest]] >= 0]
        keys = self._keys(self._bases[spaces[rest]], addresses[rest])
        found[rest] = find_ranges(self._starts, self._ends, keys)
        offsets = np.where(found >= 0, addresses + self._shifts[found], np.uint64(0))
        return self._binaries[found], offsets

    def _keys(self, spaces: Array, addresses: Array) -> Array:
        ranks = np.searchsorted(self._edges, addresses, side="right")
        return np.asarray((spaces.astype(np.int64) << 32) + ranks)
