"""Samples a workload faster while its threads are too brief to be sampled at the usual rate.

Each new thread's inherited sampler begins a whole period, so on average half a period of every
thread goes unsampled, and all of one that lives for less. That matters in a shell script or a
build. A recording of the whole system has no such loss.
"""

from __future__ import annotations

import trio

from gatorpy.record.copy_sizes import CopySizes
from gatorpy.record.drain import Drain
from gatorpy.record.process_table import ProcessTable

_LEAST_EXITS = 8
_MUCH, _LITTLE = 0.1, 0.03  # of the samples, to speed up and to slow down again
_FAST_S, _SLOW_S = 0.2, 0.05  # between two decisions


async def follow_brief_threads(table: ProcessTable, drain: Drain, sizes: CopySizes) -> None:
    while sizes.speedup > 1:
        exits, samples = table.exits, drain.samples.total()
        if sizes.is_fast:
            await trio.sleep(_FAST_S)
        while not sizes.is_fast and table.exits < exits + _LEAST_EXITS:
            await table.await_exit()
        drain.take_all()
        taken = (drain.samples.total() - samples) / (sizes.speedup if sizes.is_fast else 1)
        missed = (table.exits - exits) / 2
        sizes.set_fast(missed > (_LITTLE if sizes.is_fast else _MUCH) * (missed + taken))
        if not sizes.is_fast:
            await trio.sleep(_SLOW_S)
