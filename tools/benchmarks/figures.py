"""A measured value with its target, and how it is shown."""

from __future__ import annotations

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    values: list[float]  # one for each run
    at_least: float | None = None
    under: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def is_met(self) -> bool:
        is_enough = self.at_least is None or self.median >= self.at_least
        return is_enough and (self.under is None or self.median < self.under)

    def line(self) -> str:
        spread = f"({min(self.values):,.1f} to {max(self.values):,.1f})"
        bounds = (("at least", self.at_least), ("under", self.under))
        target = ", ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
        verdict = target and f"{target}: {'met' if self.is_met else 'MISSED'}"
        text = f"  {self.name:<34}{self.median:>9,.1f} {self.unit:<4}{spread:<22}{verdict}"
        return text.rstrip()
