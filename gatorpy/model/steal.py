"""Steal time: when a virtual CPU had work, and the hypervisor ran something else."""

from __future__ import annotations

from typing import NamedTuple

_NOTABLE_SHARE = 0.05
_NOTABLE_S = 0.05  # the kernel gives it in hundredths of a second


class Stolen(NamedTuple):
    stolen_s: float
    wanted_s: float  # used or stolen

    def since(self, earlier: Stolen) -> Stolen:
        return Stolen(self.stolen_s - earlier.stolen_s, self.wanted_s - earlier.wanted_s)

    @property
    def share(self) -> float:
        return self.stolen_s / self.wanted_s if 0 < self.stolen_s <= self.wanted_s else 0.0

    @property
    def is_notable(self) -> bool:
        return self.share >= _NOTABLE_SHARE and self.stolen_s >= _NOTABLE_S
