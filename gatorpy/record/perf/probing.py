"""Tries events on each cluster, since opening one is the only way to know that it works."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from gatorpy.events.event import Event
from gatorpy.events.metric_groups import PlannedMetric, find_events
from gatorpy.events.names import EventNames
from gatorpy.events.plan import Planned
from gatorpy.formats.kernel.perf_abi import TIMES, Attr, Flag, Sample
from gatorpy.formats.stream.roles import Role
from gatorpy.frozen import frozen
from gatorpy.linux import own_process
from gatorpy.linux.machine import Machine
from gatorpy.linux.perf.perf_event import ANY, SELF, PerfEvent
from gatorpy.linux.perf.ring import PAGE_BYTES, Ring
from gatorpy.model.metrics import Metric
from gatorpy.record.notices import Notices
from gatorpy.record.perf.opening import open_event, why_not

NO_PMU = "this machine has no PMU"
HELD = "another program holds the PMU's counters"
TOO_MANY = "there are more events than counters"
NO_INTERRUPTS = "the PMU counts but never interrupts"
_PROBE_PERIOD, _PROBE_PERIODS, _PROBE_NS = 200_000, 100, 100_000_000
_VERBS = {Role.SAMPLER: "sampling", Role.COUNTER: "counting"}
WHOLE_SHARE = 0.99  # of its time; enabling and disabling blur the last fraction


@frozen
class Prober:
    machine: Machine
    cpus: frozenset[int] | None = None

    def one_cpu_per_cluster(self) -> list[int]:
        usable = self.machine.online & (self.cpus or self.machine.online) or self.machine.online
        allowed = os.sched_getaffinity(0)
        ordered = sorted(usable, key=lambda cpu: (cpu in allowed, -cpu))
        return sorted({self.machine.cpus[cpu].cluster: cpu for cpu in ordered}.values())

    def refusal(self, event: Event, cpu: int, attr: Attr | None = None) -> str | None:
        """Why `event` does not open on `cpu`, as `attr` if that is given."""
        attr = attr or event.attr_on(self.machine, cpu)
        if attr is None:
            return "the PMU has no such event"
        try:
            pid = ANY if event.uncore else SELF
            open_event(replace(attr, flags=attr.flags | Flag.DISABLED), pid, cpu).close()
        except OSError as failure:
            return self.explain(failure, event, attr)
        return None

    def dead_pmus(self, cycles: Event | None) -> dict[int, str | None]:
        """Returns, for a CPU of each cluster, why its PMU does not count, if `cycles` shows
        that."""
        cpus = self.one_cpu_per_cluster()
        return {cpu: self.standstill(cycles, cpu) if cycles else None for cpu in cpus}

    def refusal_everywhere(self, event: Event, dead: dict[int, str | None]) -> str | None:
        """What only some clusters lack is found, and said, as their CPUs are opened."""
        if not event.is_hardware:
            return None
        reasons = [why or self.refusal(event, cpu) for cpu, why in dead.items()]
        return reasons[0] if all(reasons) else None

    def is_too_large(self, group: list[Event]) -> bool:
        """Whether some cluster has each of these, but not the counters for all of them at once.

        ARM's driver leaves a disabled leader out of that check, so the real group could be
        accepted, never run, and keep every other off the PMU. This one is opened enabled.
        """
        for cpu in self.one_cpu_per_cluster() if len(group) > 1 else ():
            usable = (event for event in group if not self.refusal(event, cpu))
            leader = None
            with ExitStack() as opened:
                try:
                    for attr in filter(None, (e.attr_on(self.machine, cpu) for e in usable)):
                        member = opened.enter_context(open_event(attr, SELF, cpu, leader))
                        leader = leader or member
                except OSError:
                    return True
        return False

    def fits(self, group: list[Event], cpu: int) -> bool:
        """Whether these get their counters together, beside any that other programs have pinned."""
        with own_process.running_on(cpu) as is_there, ExitStack() as opened:
            first, *rest = filter(None, (event.attr_on(self.machine, cpu) for event in group))
            first = replace(first, flags=first.flags | Flag.PINNED, read_format=TIMES)
            try:
                leader = opened.enter_context(open_event(first, SELF, cpu))
                for attr in rest:
                    opened.enter_context(open_event(attr, SELF, cpu, leader))
            except OSError:
                return False
            return not is_there or leader.read_count().running_ns > 0

    def metric_events(
        self,
        metrics: Iterable[Metric],
        names: EventNames,
        limited: Callable[[Event], Event | None],
    ) -> dict[int, list[PlannedMetric]]:
        """Returns each metric's events, for a CPU of each cluster. `limited` is `Access`'s."""
        found, cycles = {}, limited(names.one("cycles"))
        for cpu, dead in self.dead_pmus(cycles).items():

            def usable(event: Event, cpu: int = cpu) -> Event | None:
                allowed = limited(event)
                return None if not allowed or self.refusal(allowed, cpu) else allowed

            own = find_events(metrics, self.machine.cpus[cpu], names, usable)
            if cause := dead or (cycles and self.refusal(cycles, cpu)):
                own = [PlannedMetric(one.metric, one.cluster, cause=cause) for one in own]
            found[cpu] = own
        return found

    def explain(self, failure: OSError, event: Event | None, attr: Attr) -> str:
        no_pmu = not any(pmu.is_core for pmu in self.machine.pmus)
        if event and event.is_hardware and no_pmu and failure.errno == errno.ENOENT:
            return NO_PMU
        return why_not(failure, attr)

    def standstill(self, cycles: Event, cpu: int) -> str | None:
        """Why `cycles` opens on `cpu` and yet does not advance, as under some hypervisors."""
        attr = cycles.attr_on(self.machine, cpu)
        if attr is None:
            return None
        with own_process.running_on(cpu) as there:
            try:
                with open_event(replace(attr, read_format=TIMES), SELF, cpu) as event:
                    # Long enough to be scheduled, if it is multiplexed with other programs.
                    while not (count := event.read_count()).value and there:
                        if count.enabled_ns > 30_000_000:
                            break
            except OSError:
                return None
        if count.value or not there:
            return None
        if count.running_ns:
            return "the PMU opens but never counts"
        return HELD

    def silence(self, cycles: Event, cpu: int) -> str | None:
        """Why a PMU that counts takes no samples, as with a wrong interrupt in the device tree."""
        if not (attr := cycles.attr_on(self.machine, cpu)):
            return None
        attr = replace(attr, period=_PROBE_PERIOD, sample_type=Sample.IP, read_format=TIMES)
        with (
            own_process.running_on(cpu) as there,
            suppress(OSError),
            open_event(attr, SELF, cpu) as event,
            Ring(event.fd, PAGE_BYTES) as ring,
        ):
            while (
                there and ring.is_empty() and (count := event.read_count()).enabled_ns < _PROBE_NS
            ):
                if count.value > _PROBE_PERIODS * _PROBE_PERIOD and ring.is_empty():
                    return NO_INTERRUPTS
        return None


class Shortfalls:
    """Reports events that some CPUs lack, or that did not count all of the time."""

    def __init__(self, notices: Notices, prober: Prober) -> None:
        self._notices = notices
        self._prober = prober

    def refused(self, planned: Planned, cpu: int, failure: OSError) -> None:
        why = self._prober.explain(failure, planned.event, planned.attr)
        self._missing(_VERBS.get(planned.role, "recording"), planned.name, cpu, why)

    def lacking(self, event: Event, cpu: int) -> None:
        self._missing("recording", event.text, cpu, "the PMU there has no such event")

    def crowded_out(self, planned: Planned, cpu: int, by_us: bool) -> None:
        self._missing("counting", planned.name, cpu, TOO_MANY if by_us else HELD)

    def rate_lowered(self, cpu: int) -> None:
        text = "the kernel has lowered its perf_event_max_sample_rate, and with it that of {cpus}."
        self._notices.add_for_cpu("rate_lowered", text, cpu)

    def check_counter(self, planned: Planned, event: PerfEvent, cpu: int) -> None:
        """A sampler that finds no counter stops without a word, and its times stop with it."""
        if event.lacks_counter():
            self._notices.add_for_cpu(
                "no_counter",
                f"{planned.name} was refused a counter on {{cpus}}, so what ran there from then on"
                f" has no samples of it: {HELD}. Stop that, or use --sample cpu-clock.",
                cpu,
            )

    def check_share(self, planned: Planned, running_ns: int, enabled_ns: int) -> bool:
        """Whether a hardware event had a counter throughout. Says so if it did not."""
        if not planned.is_hardware or running_ns >= WHOLE_SHARE * enabled_ns:
            return True
        effect = "the rest has no samples" if planned.role is Role.SAMPLER else "it has no counts"
        self._notices.add(
            "multiplexed",
            f"{planned.name} had a counter for only {running_ns / enabled_ns:.0%} of the time, so"
            f" {effect}: other events or another program held the PMU's counters.",
        )
        return False

    def _missing(self, verb: str, name: str, cpu: int, why: str) -> None:
        self._notices.add_for_cpu("no_event", f"not {verb} {name} on {{cpus}}: {why}.", cpu)
