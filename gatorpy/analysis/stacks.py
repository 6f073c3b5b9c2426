"""Call chains, interned: each distinct stack of (binary, offset) frames gets one small id."""

from __future__ import annotations

from array import array

import numpy as np

from gatorpy.analysis.spaces import KERNEL, UNMAPPED, Space
from gatorpy.analysis.table import Table, groups
from gatorpy.formats.perf_abi import Context
from gatorpy.formats.records import Array, ragged

_U = np.uint64


class Stacks:
    """Stack n is `frames[starts[n]:starts[n + 1]]`, leaf first."""

    def __init__(self, thumb: bool) -> None:
        self.frame_binaries = array("q")
        self.frame_offsets = array("Q")
        self.frames = array("q")
        self.starts = array("q", [0])
        self._frame_ids: dict[int, int] = {}
        self._stack_ids: dict[int, int] = {}
        self._return_mask = ~_U(thumb)  # a Thumb return address has its low bit set

    def __len__(self) -> int:
        return len(self.starts) - 1

    def intern(self, words: Array, samples: Table, spaces: list[Space]) -> Array:
        """`samples` has ip, in_kernel, space, chain_start and chain_length."""
        if not len(samples):
            return np.zeros(0, np.int64)
        # Most samples repeat another's very addresses, so only the distinct ones are looked into.
        chains = words[ragged(samples.chain_start, samples.chain_length)]
        keys = _hash_runs(chains, samples.chain_length) + _mix(samples.ip + _mix(samples.space))
        _, firsts, repeats = np.unique(keys, return_index=True, return_inverse=True)
        samples = Table(**{name: samples[name][firsts] for name in samples})
        owners, addresses, in_kernel = self._addresses(words, samples)

        binaries, offsets = np.full(len(owners), KERNEL), addresses.copy()
        user = np.flatnonzero(~in_kernel)
        for space, indices in groups(samples.space[owners[user]]):
            found = user[indices]
            binaries[found], offsets[found] = spaces[space].locate(addresses[found])

        # Code without frame pointers leads the kernel's walk into data. From the first return
        # address that points at no code, the rest of a chain is noise.
        begins = np.searchsorted(owners, np.arange(len(samples)))
        astray = binaries == UNMAPPED
        astray[begins] = False
        strays = np.cumsum(astray)
        keep = strays == strays[begins][owners]
        frames = self._intern_frames(binaries[keep], offsets[keep])
        return self._intern_stacks(frames, np.bincount(owners[keep]))[repeats]

    def _addresses(self, words: Array, samples: Table) -> tuple[Array, Array, Array]:
        """Every frame, leaf first: its sample, its address, and whether that is the kernel's."""
        entries = words[ragged(samples.chain_start, samples.chain_length)]
        owners = np.repeat(np.arange(len(samples)), samples.chain_length)
        is_marker = entries >= _U(Context.MAX)
        places = np.arange(len(entries))
        marker_at = np.maximum.accumulate(np.where(is_marker, places, 0))
        in_kernel = entries[marker_at] == _U(Context.KERNEL)
        # The first address of a context is where it was interrupted. The others are where calls
        # return to, which can be past the end of the function that made the call.
        interrupted = places == marker_at + 1
        addresses = np.where(interrupted, entries, (entries & self._return_mask) - _U(1))
        # The sample's own address stands for the chain's first, and is the precise one.
        chain_begins = np.cumsum(samples.chain_length) - samples.chain_length
        repeats_ip = (places == chain_begins[owners] + 1) & (in_kernel == samples.in_kernel[owners])
        keep = ~is_marker & ~repeats_ip
        owners = np.concatenate((np.arange(len(samples)), owners[keep]))
        order = np.argsort(owners, kind="stable")
        addresses = np.concatenate((samples.ip, addresses[keep]))
        in_kernel = np.concatenate((samples.in_kernel, in_kernel[keep]))
        return owners[order], addresses[order], in_kernel[order]

    def _intern_frames(self, binaries: Array, offsets: Array) -> Array:
        ids, new = _intern(self._frame_ids, _mix(offsets + _mix(binaries)))
        self.frame_binaries.frombytes(binaries[new].astype(np.int64).tobytes())
        self.frame_offsets.frombytes(offsets[new].tobytes())
        return ids

    def _intern_stacks(self, frames: Array, lengths: Array) -> Array:
        ids, new = _intern(self._stack_ids, _hash_runs(frames.astype(_U), lengths))
        begins = np.cumsum(lengths) - lengths
        self.starts.frombytes((len(self.frames) + np.cumsum(lengths[new])).astype("q").tobytes())
        self.frames.frombytes(frames[ragged(begins[new], lengths[new])].tobytes())
        return ids


def _intern(known: dict[int, int], keys: Array) -> tuple[Array, Array]:
    """An id for each key, and where each new key first stands, in the order of their ids."""
    distinct, firsts, repeats = np.unique(keys, return_index=True, return_inverse=True)
    count = len(known)
    ids = np.array([known.setdefault(key, len(known)) for key in distinct.tolist()], np.int64)
    return ids[repeats], firsts[ids >= count]


def _mix(values: Array) -> Array:
    """Spreads each bit over all 64. Among a million stacks, two collide once in 37 million runs."""
    mixed = (values.astype(_U) + _U(1)) * _U(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> _U(32)) * _U(0xD6E8FEB86659FD93)
    return np.asarray(mixed ^ mixed >> _U(29))


def _hash_runs(values: Array, lengths: Array) -> Array:
    ends = np.cumsum(lengths)
    depths = np.arange(len(values)) - np.repeat(ends - lengths, lengths)
    salts = _mix(np.arange(int(lengths.max(initial=0))))
    sums = np.concatenate((np.zeros(1, _U), np.cumsum(_mix(values + salts[depths]))))
    return np.asarray(sums[ends] - sums[ends - lengths])
