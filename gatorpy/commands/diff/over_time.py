"""What the course of each row's share through the two captures says of its noise."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.frozen import frozen

_WINDOWS = 5
_WINDOW_SAMPLES = 10
_SIGMAS = 3
_WAVES = 10
_CAUTION = 1.75  # an estimate from 20 waves is too low by more than this once in 15 times
_LEAST_SCATTER = 0.25


@frozen
class Course:
    unsteadiness: Array  # how far the share's logarithm strays, beyond sampling
    scatter: Array  # the variance of sampling, as a part of what independent samples would have

    @classmethod
    def unknown(cls, count: int) -> Course:
        return cls(np.zeros(count), np.ones(count))


def course(before: Array, after: Array) -> Course:
    """Measures how steady each row is, from samples by slice and row. It ignores a row that runs in
    only a part of a capture, since that variation is the program's own."""
    if min(len(before), len(after)) <= _WAVES:
        return Course.unknown(before.shape[1])
    logs, expected, is_spread = [], 0.0, np.ones(before.shape[1], bool)
    for slices in (before, after):
        # The windows are tapered, so that a loop of ten rounds leaves no mark on them.
        away = np.abs(_middles(slices) * (_WINDOWS + 1) - np.arange(1, _WINDOWS + 1)[:, None])
        counts = np.cos(away.clip(max=1) * np.pi / 2) ** 2 @ slices
        is_spread &= counts.min(axis=0) >= np.maximum(_WINDOW_SAMPLES, counts.max(axis=0) / 2)
        shares = counts.clip(min=1) / counts.sum(axis=1, keepdims=True)
        logs.append(np.log(shares))
        expected += (0.75 * (1 - shares) / counts.clip(min=1)).mean(axis=0)  # 0.75 for the taper
    # What both captures do alike is the program's. Twice what is expected allows for chance.
    excess = np.var(logs[1] - logs[0], axis=0, ddof=1) - 2 * expected
    # Five windows tell little of one row, so each is taken to be no steadier than all together.
    excess, weights = excess * is_spread, (before.sum(axis=0) + after.sum(axis=0)) * is_spread
    excess = excess.clip(min=max(0, (excess * weights).sum() / max(weights.sum(), 1)))
    scatter = (_CAUTION * (_scatter(before) + _scatter(after)) / 2).clip(_LEAST_SCATTER, 1)
    return Course(_SIGMAS * np.sqrt(excess) * is_spread, np.where(is_spread, scatter, 1))


def _middles(slices: Array) -> Array:
    sizes = slices.sum(axis=1)
    return np.asarray((np.cumsum(sizes) - sizes / 2) / sizes.sum())


def _scatter(slices: Array) -> Array:
    """A steady beat samples a loop more evenly than chance would. The slowest waves in a share
    have the variance of its mean, whatever it does from one sample to the next."""
    sizes = slices.sum(axis=1)
    shares = slices.sum(axis=0) / sizes.sum()
    waves = np.cos(np.pi * np.arange(1, _WAVES + 1)[:, None] * _middles(slices))
    powers = (waves @ (slices - sizes[:, None] * shares)) ** 2 / (waves**2 @ sizes)[:, None]
    binomial = shares * (1 - shares)
    return np.where(binomial > 0, powers.mean(axis=0) / binomial.clip(min=1e-12), 1)
