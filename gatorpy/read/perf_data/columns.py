"""The event, time, CPU and task of many records at once, wherever their layouts put them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.formats.kernel.perf_abi import Record, Sample
from gatorpy.frozen import frozen
from gatorpy.read.perf_data.metadata import PerfMetadata
from gatorpy.read.perf_data.walk import RecordRun, Tool
from gatorpy.read.records import low_half, record_words
from gatorpy.text.cpu_list import MAX_CPU

NO_CPU = -1
NO_TIME = -1
NO_TASK = 2**64 - 1  # a pid and a tid of -1
_TIMES_END_NS = 2**62
_OFF_CPU_NS = -(2**32)  # perf record --off-cpu dates its sums of waits from here, to sort them last
# perf notes the first and last samples' times. Any far outside them has had its time damaged.
_SPAN_SLACK_NS = 60 * 10**9


@frozen
class Columns:
    words: Array
    start: Array
    type: Array
    event: Array  # an index of `PerfMetadata.events`
    time_ns: Array  # or NO_TIME; 0 in what perf made up from /proc
    cpu: Array  # or NO_CPU
    task: Array  # the pid and tid, as one word
    is_sound: Array

    def record_bytes(self, row: int) -> bytes:
        start = int(self.start[row])
        return self.words[start : start + (int(self.words[start]) >> 51)].tobytes()


class Layouts:
    """The sample layouts of the events that are known so far, of which there must be one."""

    def __init__(self, metadata: PerfMetadata) -> None:
        self.events = events = metadata.events.copy()
        self._span_ns = metadata.sample_times_ns
        self._ids = np.array(sorted(metadata.ids.items()) or [(0, 0)], np.uint64).T.copy()
        self._places = {
            field: np.array(
                [(e.place_in_sample(field) or 0, -(e.place_in_trailer(field) or 0)) for e in events]
            )
            for field in (Sample.IDENTIFIER, Sample.ID, Sample.TID, Sample.TIME, Sample.CPU)
        }
        # perf gives all events the id in the same place, or else nobody could find it.
        self._id_field = Sample.IDENTIFIER if events[0].has(Sample.IDENTIFIER) else Sample.ID

    def columns(self, runs: Sequence[RecordRun]) -> Columns:
        words = np.frombuffer(b"".join(run.data for run in runs), np.uint64)
        counts, sizes = [len(run.starts) for run in runs], np.array([len(r.data) for r in runs])
        starts = np.concatenate([run.starts for run in runs])
        starts = (starts + np.repeat(np.cumsum(sizes) - sizes, counts)) // 8
        headers = words.take(starts)
        types, lengths = low_half(headers), record_words(headers)
        is_sample = types == Record.SAMPLE
        is_sound: Array = np.ones(len(starts), bool)
        events: Array = np.zeros(len(starts), np.int64)
        layouts = (~is_sample).astype(np.int64)
        anchors = starts + layouts * lengths  # a trailer's fields are counted from its end

        def take(field: Sample, otherwise: int) -> Array:
            places = self._places[field].take(layouts)
            is_sound[np.abs(places) >= lengths] = False
            found = words.take(anchors + places, mode="clip")
            found[(places == 0) | ~is_sound] = otherwise % 2**64
            return np.asarray(found)

        if len(self.events) > 1:
            ids = take(self._id_field, 0)
            at = np.searchsorted(self._ids[0], ids).clip(max=self._ids.shape[1] - 1)
            is_known = (self._ids[0, at] == ids) & (ids != 0)
            # What perf makes up has no id, and the first event's layout.
            events = np.where(is_known, self._ids[1, at].astype(np.int64), 0)
            is_sound &= is_known | ~is_sample
            layouts += 2 * events
        times = take(Sample.TIME, NO_TIME).view(np.int64)
        times[is_sample & (times >= _OFF_CPU_NS) & (times < 0)] = NO_TIME
        cpus = low_half(take(Sample.CPU, NO_CPU))
        tasks = take(Sample.TID, NO_TASK)
        is_sound &= (times >= NO_TIME) & (times < _TIMES_END_NS)
        is_sound &= (cpus >= NO_CPU) & (cpus <= MAX_CPU)
        if self._span_ns:
            first_ns, last_ns = (min(time_ns, _TIMES_END_NS) for time_ns in self._span_ns)
            is_outside = (times < first_ns - _SPAN_SLACK_NS) | (times > last_ns + _SPAN_SLACK_NS)
            is_sound &= ~(is_outside & is_sample & (times > 0))
        times = np.where(is_sound, times, NO_TIME)
        is_sound |= types == Tool.FINISHED_ROUND
        return Columns(words, starts, types, events, times, cpus, tasks, is_sound)
