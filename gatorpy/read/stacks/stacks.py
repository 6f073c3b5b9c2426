"""Call chains, interned: each distinct stack of (binary, offset) frames gets one small id."""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable

import numpy as np

from gatorpy.arrays.hashes import hash_runs, mix
from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array, Table, distinct, ragged
from gatorpy.formats.kernel.perf_abi import Context
from gatorpy.formats.stream.python_frames import FRAME_BITS, IN_CHAIN
from gatorpy.formats.stream.roles import ChainMark
from gatorpy.read.filters import ShownFrames
from gatorpy.read.spaces import CUT, GAP, KERNEL, PYTHON, UNMAPPED, Atlas, Binaries
from gatorpy.symbols.unwind.walk import strip_authentication

_U = np.uint64
_ONLY_INTERPRETER = re.compile(rb"/(lib)?(platform-)?python[\d.a-z]*( \(deleted\))?$")


class Stacks:
    """A stack is a leaf on a trunk, which is the run of its callers. Many share each trunk."""

    def __init__(self, family: str, binaries: Binaries) -> None:
        self.shown, self._binaries = ShownFrames.MIXED, binaries
        self._signs_returns = family == "aarch64"
        self._return_mask = ~_U(family in ("arm", "aarch64"))  # in Thumb code, the low bit is set
        self._empty()

    def _empty(self) -> None:
        self.frame_binaries = array("q")
        self.frame_offsets = array("Q")
        self.frame_guessed = array("B")
        # Trunk n is `frames[starts[n]:starts[n + 1]]`, of which the first is room for a leaf.
        self.frames = array("q")
        self._starts = array("q", [0])
        self._frame_ids, self._trunk_ids = Numbering(), Numbering()
        self._stack_ids = Numbering()  # of a trunk and a leaf, in the halves of a key

    def __len__(self) -> int:
        return len(self._stack_ids)

    def frames_of(self, stacks: Array) -> tuple[Array, Array]:
        """Returns the stacks' frames, leaf first, and how many each has."""
        starts, trunks = np.frombuffer(self._starts, np.int64), self.trunks_of(stacks)
        lengths = starts[trunks + 1] - starts[trunks]
        frames = np.frombuffer(self.frames, np.int64).take(ragged(starts[trunks], lengths))
        frames[np.cumsum(lengths) - lengths] = self.leaves_of(stacks)
        return frames, lengths

    def leaves_of(self, stacks: Array) -> Array:
        return np.asarray(self._stack_ids.keys.view(np.int64)[stacks] & 0xFFFFFFFF)

    def trunks_of(self, stacks: Array) -> Array:
        return np.asarray(self._stack_ids.keys.view(np.int64)[stacks] >> 32)

    def alike(self, stacks: Array, kinds: Array) -> tuple[Array, Array]:
        """Groups those that have one trunk, and leaves of one kind. Gives the group of each, and
        the place of each group's first."""
        return Numbering().add(self.trunks_of(stacks) << 32 | kinds)

    def binaries_of(self, frames: Array) -> Array:
        return np.asarray(np.frombuffer(self.frame_binaries, np.int64).take(frames))

    def places_of(self, frames: Array) -> Table:
        return Table(
            binary=self.binaries_of(frames),
            offset=np.frombuffer(self.frame_offsets, _U)[frames],
            guessed=np.frombuffer(self.frame_guessed, bool)[frames],
        )

    def stand_in(self, binary: int) -> int:
        """The stack whose one frame is that stand-in."""
        frames = self.intern_frames(np.array([binary]), np.zeros(1, _U), np.zeros(1, bool))
        return int(self._intern_stacks(frames, np.ones(1, np.int64))[0])

    def with_leaves(self, stacks: Array, leaves: Array) -> Array:
        """The stacks that have these in place of their own."""
        return self._stack_ids.add(self.trunks_of(stacks) << 32 | leaves)[0]

    def with_frames(self, stacks: Array, replace: Callable[[Array, Array], Array]) -> Array:
        """Returns the stacks with other frames. `replace` is given all of theirs, with the place of
        each one's stack."""
        frames, lengths = self.frames_of(stacks)
        return self._intern_stacks(replace(frames, np.arange(len(stacks)).repeat(lengths)), lengths)

    def keep_only(self, stacks: Array) -> Array:
        """Forgets all the others, and gives the new ids of these."""
        frames, lengths = self.frames_of(stacks)
        places = self.places_of(frames)
        self._empty()
        frames = self.intern_frames(places.binary, places.offset, places.guessed)
        return self._intern_stacks(frames, lengths)

    def renumber_binaries(self, numbers: dict[int, int]) -> None:
        """Stacks and frames keep their ids."""
        self.frame_binaries = array("q", (numbers[binary] for binary in self.frame_binaries))
        places = self.places_of(np.arange(len(self.frame_binaries)))
        self._frame_ids = Numbering()
        self._frame_ids.extend(_frame_keys(places.binary, places.offset, places.guessed))

    def intern(self, words: Array, samples: Table, atlas: Atlas) -> Array:
        """`samples` has ip, in_kernel, space, chain_start and chain_length."""
        found = self._addresses(words, samples)

        binaries, offsets = np.full(len(found), KERNEL), found.address.copy()
        user = np.flatnonzero(~found.in_kernel)
        spaces = samples.space[found.owner[user]]
        binaries[user], offsets[user] = atlas.locate(spaces, found.address[user])
        for mark, binary in ((ChainMark.CUT, CUT), (ChainMark.GAP, GAP)):
            marked = found.address == _U(mark)
            binaries[marked], offsets[marked], found.guessed[marked] = binary, 0, False
        is_python = _is_python(found.address) & ~found.in_kernel
        binaries[is_python] = PYTHON
        offsets[is_python] = found.address[is_python] & _U((1 << FRAME_BITS) - 1)

        # Code without frame pointers leads the kernel's walk into data. From the first return
        # address that points at no code, the rest of a chain is noise.
        begins = np.searchsorted(found.owner, np.arange(len(samples)))
        astray = binaries == UNMAPPED
        astray[begins] = False
        strays = np.cumsum(astray)
        keep = (strays == strays[begins][found.owner]) | (binaries == CUT)
        if is_python.any():
            keep[keep] = self._are_shown(binaries[keep], found.owner[keep])
        frames = self.intern_frames(binaries[keep], offsets[keep], found.guessed[keep])
        return self._intern_stacks(frames, np.bincount(found.owner[keep]))

    def _are_shown(self, binaries: Array, owners: Array) -> Array:
        """Chooses between Python's frames and the interpreter's. Each run of Python's comes just
        after the native frame that it belongs to."""
        is_python = binaries == PYTHON
        if self.shown in (ShownFrames.NATIVE, ShownFrames.ALL):
            return np.asarray(~is_python | (self.shown is ShownFrames.ALL))
        is_python[np.diff(owners, prepend=-1) != 0] = False  # a leaf stays, whatever a file says
        outermost = np.full(owners[-1] + 1, -1)
        outermost[owners[is_python]] = np.flatnonzero(is_python)
        if self.shown is ShownFrames.PYTHON:
            return np.asarray(is_python | (outermost[owners] < 0))
        is_folded = np.append(is_python[1:], False) & ~is_python
        is_called = np.arange(len(owners)) < outermost[owners]
        for binary in distinct(binaries[is_folded]).tolist():
            # A program that has the interpreter linked into it keeps its other functions.
            if _ONLY_INTERPRETER.search(self._binaries.all[binary].path):
                is_folded |= is_called & (binaries == binary)
        return np.asarray(~is_folded)

    def _addresses(self, words: Array, samples: Table) -> Table:
        """Every frame, leaf first: its sample (`owner`), `address`, `in_kernel` and `guessed`."""
        entries = words[ragged(samples.chain_start, samples.chain_length)]
        owners = np.repeat(np.arange(len(samples)), samples.chain_length)
        places = np.arange(len(entries))
        begins = (np.cumsum(samples.chain_length) - samples.chain_length)[owners]
        is_hole = (entries == _U(ChainMark.CUT)) | (entries == _U(ChainMark.GAP))
        begins_guesses = entries == _U(ChainMark.GUESSES)
        is_context = (entries >= _U(Context.MAX)) & ~is_hole & ~begins_guesses
        context_at = np.maximum.accumulate(np.where(is_context, places, 0))
        in_kernel = entries[context_at] == _U(Context.KERNEL)
        guessed = np.maximum.accumulate(np.where(begins_guesses, places, -1)) >= begins
        # The first address of a context is where it was interrupted. The others are where calls
        # return to, which can be past the end of the function that made the call.
        returns = entries & self._return_mask
        if self._signs_returns:
            returns = np.where(in_kernel, returns, strip_authentication(returns))
        is_python = _is_python(entries) & ~in_kernel
        addresses = np.where(
            (places == context_at + 1) | is_hole | is_python, entries, returns - _U(1)
        )
        # The sample's own address stands for the chain's first, and is the precise one.
        repeats_ip = (places == begins + 1) & (in_kernel == samples.in_kernel[owners]) & ~is_hole
        keep = ~is_context & ~begins_guesses & ~repeats_ip
        found = Table(
            owner=np.concatenate((np.arange(len(samples)), owners[keep])),
            address=np.concatenate((samples.ip, addresses[keep])),
            in_kernel=np.concatenate((samples.in_kernel, in_kernel[keep])),
            guessed=np.concatenate((np.zeros(len(samples), bool), guessed[keep])),
        )
        return found[np.argsort(found.owner, kind="stable")]

    def intern_frames(self, binaries: Array, offsets: Array, guessed: Array) -> Array:
        ids, new = self._frame_ids.add(_frame_keys(binaries, offsets, guessed))
        self.frame_binaries.frombytes(binaries[new].astype(np.int64).tobytes())
        self.frame_offsets.frombytes(offsets[new].tobytes())
        self.frame_guessed.frombytes(guessed[new].tobytes())
        return ids

    def _intern_stacks(self, frames: Array, lengths: Array) -> Array:
        begins = np.cumsum(lengths) - lengths
        trunks, new = self._trunk_ids.add(hash_runs(mix(frames), begins + 1, lengths - 1))
        self._starts.frombytes((len(self.frames) + np.cumsum(lengths[new])).astype("q").tobytes())
        self.frames.frombytes(frames[ragged(begins[new], lengths[new])].view(np.uint8).data)
        return self._stack_ids.add(trunks << 32 | frames[begins])[0]


def _is_python(words: Array) -> Array:
    return np.asarray(words >> _U(FRAME_BITS) == IN_CHAIN)


def _frame_keys(binaries: Array, offsets: Array, guessed: Array) -> Array:
    return mix(offsets + mix(2 * binaries + guessed))
