"""A batch's counts of events, each at the sample that it goes to."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, Schema, joined
from gatorpy.read.batches import Batch
from gatorpy.read.metadata import Metadata
from gatorpy.read.tracepoints.switches import NOT_COUNTED

_COLUMNS = ["time_ns", "cpu", "tid", "label", "stack", "event"]


class Counted(Schema):
    time_ns: Array
    cpu: Array
    tid: Array
    label: Array
    stack: Array
    event: Array
    counts: Array  # a column for each of `meta.sample_counters`, which can be NOT_COUNTED


def counted_samples(meta: Metadata, batch: Batch) -> Counted:
    """An event that has samples of its own counts its period at each."""
    found = Counted(**batch.samples[_COLUMNS], counts=batch.sample_counts)
    if not len(own := batch.event_samples()[0]):
        return found
    names = meta.sample_counters
    is_its = np.array([[one.name == name for name in names] for one in batch.block.descriptions])
    counts = np.where(is_its[own.event], own.weight[:, np.newaxis], NOT_COUNTED)
    both = joined([found, Counted(**own[_COLUMNS], counts=counts.astype(np.int64))])
    return both[np.argsort(both.time_ns, kind="stable")]
