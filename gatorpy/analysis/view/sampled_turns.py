"""For a capture with no switches: who ran when, as far as its samples tell."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.facts import Facts
from gatorpy.analysis.samples import RUNNING
from gatorpy.analysis.scheduling.thread_states import State
from gatorpy.analysis.table import Table, joined
from gatorpy.analysis.weights import CLOCKS
from gatorpy.formats.records import Array

_LONGEST_NS = 100_000_000


def tick_states(batch: Batch) -> Table:
    """start_ns, end_ns, cpu, label and state. A tick tells how long a thread was in each state
    since the one before, but not in which order. The kernel counts a wait for a CPU only once it
    is over, so what is left of the time goes by the state that the tick saw."""
    columns = ["time_ns", "cpu", "label", "wall_ns", "cpu_ns", "runnable_ns", "state", "switches"]
    ticks = joined([batch.samples[columns], batch.thread_ends[columns]])
    ran_ns = np.minimum(ticks.cpu_ns, ticks.wall_ns)
    awake_ns = np.minimum(ran_ns + ticks.runnable_ns.clip(min=0), ticks.wall_ns)
    # One that has come to a CPU meanwhile may have slept, been held, or begun another wait.
    if_awake = np.where(ticks.switches > 0, State.UNKNOWN, State.RUNNABLE)
    parts: tuple[tuple[Array | State, Array, Array | int], ...] = (
        (np.where(ticks.state == RUNNING, if_awake, State.BLOCKED), ticks.wall_ns, awake_ns),
        (State.RUNNABLE, awake_ns, ran_ns),
        (State.RUNNING, ran_ns, 0),
    )
    return joined(
        [
            Table(
                start_ns=ticks.time_ns - from_ns,
                end_ns=ticks.time_ns - to_ns,
                **ticks[["cpu", "label"]],
                state=np.full(len(ticks), state),
            )
            for state, from_ns, to_ns in parts
        ]
    )


def sample_states(facts: Facts, batch: Batch) -> Table:
    """The same. A sample stands for the period before it."""
    samples = batch.samples
    return Table(
        start_ns=samples.time_ns - _periods_ns(facts, samples),
        end_ns=samples.time_ns,
        **samples[["cpu", "label"]],
        state=np.full(len(samples), State.RUNNING),
    )


def _periods_ns(facts: Facts, samples: Table) -> Array | int:
    events, rate_hz = facts.sampled_events, (facts.sampling or {}).get("rate_hz")
    if len(events) == 1 and events[0].startswith(CLOCKS):
        return np.asarray(samples.weight.clip(1, _LONGEST_NS))
    if rate_hz:
        return int(min(1e9 / rate_hz, _LONGEST_NS))
    order = np.argsort(samples.label, kind="stable")
    gaps_ns = np.diff(samples.time_ns[order])[np.diff(samples.label[order]) == 0]
    return int(np.median(gaps_ns).clip(1, _LONGEST_NS)) if len(gaps_ns) else 1
