"""Shares each cluster's counters among the sampler, the threads' counts and the samples' counts."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from gatorpy.events import generic
from gatorpy.events.event import Event
from gatorpy.events.metric_groups import NO_EVENTS, PlannedMetric
from gatorpy.events.plan import Recording, Sampling, sampler_attr
from gatorpy.formats.kernel.perf_abi import DUMMY, TIMES, Attr, EventType, Flag, ReadFormat, Sample
from gatorpy.linux import own_process
from gatorpy.linux.perf.perf_event import ANY, SELF
from gatorpy.model.metrics import meaning
from gatorpy.record.notices import Notices
from gatorpy.record.perf.opening import open_event
from gatorpy.record.perf.probing import HELD, TOO_MANY, Prober
from gatorpy.text.cpu_list import name_cpus

MOST_MEMBERS = 16  # each adds a word to every sample and switch
# ARMv7's driver gives `cycles` only its one cycle counter. This event takes a general one.
_ARMV7_CPU_CYCLES = 0x11


class Fitting:
    """Finds what fits by holding each event pinned, in order of importance."""

    def __init__(self, recording: Recording, prober: Prober, notices: Notices) -> None:
        self._recording, self._prober, self._notices = recording, prober, notices
        self._counters = list(recording.counters)
        self._crowded_out: set[tuple[str, int]] = set()
        self._cpus = prober.one_cpu_per_cluster()
        # A breakpoint would take another of the core's few registers for each of the samplers.
        readable = [e for e in recording.counters if not (e.uncore or e.is_breakpoint)]
        self._sampled = {meaning(recording.sampling.event.text)} if recording.sampling else set()
        self._readable = [e for e in readable if meaning(e.text) not in self._sampled]
        self._members = [event for event in self._readable if not event.is_hardware]

    def fit(self, metrics: dict[int, list[PlannedMetric]], are_counters_typed: bool) -> Recording:
        """`metrics` is by CPU. They come before counters that the user did not ask for."""
        recording, sampling, machine = (
            self._recording,
            self._recording.sampling,
            self._prober.machine,
        )
        sampled = [sampling.event] if sampling and sampling.event.is_hardware else []
        needs_counters = sampled or metrics or any(event.is_hardware for event in self._counters)
        for cpu in self._cpus if needs_counters else ():
            with own_process.running_on(cpu) as is_there, ExitStack() as held:
                if not is_there:
                    continue
                if sampling and sampled and (attr := sampling.event.attr_on(machine, cpu)):
                    _runs(sampler_attr(_plain(sampling), attr), cpu, held)
                may_yield = bool(metrics) and not are_counters_typed
                if not may_yield:
                    self._place_counters(cpu, sampled.copy(), held)
                if sampling:
                    self._place_members(cpu, metrics.get(cpu, []), held, are_counters_typed)
                if may_yield:
                    self._place_counters(cpu, None, held)
        clusters = {machine.cpus[cpu].cluster for cpu in self._cpus}
        full = frozenset(self._crowded_out)
        kept = tuple(
            e for e in self._counters if not all((e.text, one) in full for one in clusters)
        )
        sampling = sampling and replace(sampling, members=self._within_limit())
        return replace(recording, sampling=sampling, counters=kept, crowded_out=full)

    def _place_counters(self, cpu: int, placed: list[Event] | None, held: ExitStack) -> None:
        """Without `placed`, says nothing of those that don't fit."""
        for index, event in enumerate(self._counters):
            if found := self._place(event, cpu, held) if event.is_hardware else None:
                self._counters[index] = found
                placed = None if placed is None else [*placed, found]
            elif event.is_hardware and not self._prober.refusal(event, cpu):
                self._crowded_out.add((event.text, self._prober.machine.cpus[cpu].cluster))
                if placed is not None:
                    why = TOO_MANY if self._prober.is_too_large([*placed, event]) else HELD
                    text = f"not counting {event.text}{self._where(cpu)}: {why}."
                    self._notices.add("no_event", text)

    def _place_members(
        self, cpu: int, metrics: list[PlannedMetric], held: ExitStack, is_typed: bool
    ) -> None:
        """A metric gets all of its events, or none."""
        cluster, has = self._prober.machine.cpus[cpu].cluster, self._sampled.copy()
        wanted = [(one.metric.name, list(one.events.values())) for one in metrics if one.events]
        for event in self._readable:
            is_counted = (event.text, cluster) not in self._crowded_out
            if event.is_hardware and is_counted and not self._prober.refusal(event, cpu):
                wanted.append((event.text, [event]))
        left_out = []
        for name, events in wanted:
            with ExitStack() as trial:
                new = [event for event in events if meaning(event.text) not in has]
                found = list(filter(None, (self._place(event, cpu, trial) for event in new)))
                if len(found) == len(new):
                    held.enter_context(trial.pop_all())
                    has.update(meaning(event.text) for event in found)
                    self._members += [replace(event, cluster=cluster) for event in found]
                else:
                    left_out.append(name)
        where = self._where(cpu)
        if left_out and (metrics or is_typed):
            text = f"functions get no {', '.join(left_out)}{where}: {TOO_MANY}."
            self._notices.add("few_counters", text)
        if not any(one.events for one in metrics if one.metric.group or len(metrics) == 1):
            for cause in {one.cause or NO_EVENTS for one in metrics[-1:]}:
                self._notices.add("no_metric", f"-M gives nothing{where}: {cause}.")

    def _within_limit(self) -> tuple[Event, ...]:
        names = list(dict.fromkeys(event.text for event in self._members))
        if self._recording.sampling and len(names) > MOST_MEMBERS:
            text = f"functions get counts of only the first {MOST_MEMBERS} events."
            self._notices.add("few_counters", text)
        return tuple(event for event in self._members if event.text in names[:MOST_MEMBERS])

    def _where(self, cpu: int) -> str:
        machine = self._prober.machine
        cpus = name_cpus(one.number for one in machine.clusters[machine.cpus[cpu].cluster])
        return f" on {cpus}" if len(self._cpus) > 1 else ""

    def _place(self, event: Event, cpu: int, held: ExitStack) -> Event | None:
        """The event in a form that has got a counter."""
        machine = self._prober.machine
        attr, pmu = event.attr_on(machine, cpu), machine.core_pmu(cpu)
        if not attr:
            return None
        if _runs(attr, cpu, held):
            return event
        is_cycles = replace(attr, flags=Flag(0)) == generic.HARDWARE["cycles"]
        general = replace(attr, type=EventType.RAW, config=_ARMV7_CPU_CYCLES)
        if is_cycles and pmu and pmu.name.startswith("armv7") and _runs(general, cpu, held):
            return replace(event, attrs=event.attrs | {pmu.name: general})
        return None


def can_inherit_group_reads() -> bool:
    """Linux allows it from 6.12 on."""
    attr = replace(DUMMY, flags=DUMMY.flags | Flag.INHERIT, read_format=ReadFormat.GROUP)
    try:
        open_event(replace(attr, sample_type=Sample.TID | Sample.READ), SELF, ANY).close()
    except OSError:
        return False
    return True


def _plain(sampling: Sampling) -> Sampling:
    return Sampling(sampling.event, sampling.rate_hz, sampling.period, precise=sampling.precise)


def _runs(attr: Attr, cpu: int, held: ExitStack) -> bool:
    attr = replace(attr, flags=attr.flags & ~Flag.DISABLED | Flag.PINNED, read_format=TIMES)
    try:
        return held.enter_context(open_event(attr, SELF, cpu)).read_count().running_ns > 0
    except OSError:
        return False
