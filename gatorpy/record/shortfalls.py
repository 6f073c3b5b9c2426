"""The words for an event that could not be had on some CPUs, or not all of the time."""

from __future__ import annotations

from gatorpy.events.event import Event
from gatorpy.events.plan import Planned
from gatorpy.formats.roles import Role
from gatorpy.record.notices import Notices
from gatorpy.record.probing import HELD, TOO_MANY, Prober

_VERBS = {Role.SAMPLER: "sampling", Role.COUNTER: "counting"}
WHOLE_SHARE = 0.99  # of its time; enabling and disabling blur the last fraction


class Shortfalls:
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
