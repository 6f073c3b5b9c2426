"""The places at which samples were taken. Most of a function's have the same way to its caller."""

from __future__ import annotations

from array import array

import numpy as np

from gatorpy.analysis.code.chains import Chains
from gatorpy.analysis.code.hashes import mix
from gatorpy.analysis.code.spaces import KERNEL, Atlas, Space, editions
from gatorpy.analysis.code.stacks import Stacks
from gatorpy.analysis.table import Table
from gatorpy.formats.records import Array
from gatorpy.symbols.numbering import Numbering

_U = np.uint64


class Leaves:
    def __init__(self, chains: Chains, stacks: Stacks) -> None:
        self._chains, self._stacks = chains, stacks
        self._places = Numbering()
        self._frames, self._ways = array("q"), array("q")  # by place

    def __len__(self) -> int:
        return len(self._places)

    def of(self, samples: Table, wanted: Array, spaces: list[Space], atlas: Atlas) -> Table:
        """Each one's `frame`; and its `way`, as `Chains.ways` gives it, or else 0."""
        abis = np.minimum(samples.user_abi, 2) * (wanted & ~samples.in_kernel)
        shapes = (abis << 1 | samples.in_kernel).astype(_U)
        places, new = self._places.add(
            mix(mix(editions(spaces)[samples.space] + shapes) + samples.ip)
        )
        if len(new):
            binaries, offsets = atlas.locate(samples.space[new], samples.ip[new])
            self._ways.frombytes(self._chains.ways(abis[new], binaries, offsets).tobytes())
            in_kernel = samples.in_kernel[new]
            binaries[in_kernel], offsets[in_kernel] = KERNEL, samples.ip[new[in_kernel]]
            frames = self._stacks.intern_frames(binaries, offsets, np.zeros(len(new), bool))
            self._frames.frombytes(frames.tobytes())
        return Table(
            frame=np.frombuffer(self._frames, np.int64).take(places),
            way=np.frombuffer(self._ways, np.int64).take(places),
        )
