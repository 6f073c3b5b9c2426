"""From what was asked for to what this machine and user can record, saying each difference."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import replace

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.events import generic
from gatorpy.events.event import BEST_PRECISE, Event
from gatorpy.events.names import EventNames
from gatorpy.events.plan import (
    LEAF_BYTES,
    Planned,
    Recording,
    Sampling,
    TimedCall,
    call_probes,
    sampler_attr,
    syscall_probes,
)
from gatorpy.formats.kernel.registers import chain_mask, kernel_family, unwinding_mask
from gatorpy.formats.kernel.tracepoint import Tracepoint
from gatorpy.formats.stream.roles import (
    CPU_FREQUENCY,
    DEVFREQ,
    SCHEDULER_TRACEPOINTS,
    SYSCALL_TRACEPOINTS,
    WAKING,
    CallGraph,
    Scope,
)
from gatorpy.linux.files import kernel_setting, list_directory
from gatorpy.linux.machine import Machine, has_cpufreq
from gatorpy.linux.own_process import in_pid_namespace
from gatorpy.linux.perf.rights import (
    SWITCH_TRACEPOINT,
    Refusal,
    hold_tracepoint,
    open_tracepoint_probe,
    tracefs_refusal,
)
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.model.metrics import named_metrics
from gatorpy.record.access import Access
from gatorpy.record.notices import Notices
from gatorpy.record.options import DEFAULT_RATE_HZ, HIGHEST_RATE_HZ, RecordOptions
from gatorpy.record.perf.fitting import Fitting, can_inherit_group_reads
from gatorpy.record.perf.probing import NO_PMU, Prober
from gatorpy.text.cpu_list import name_cpus

_SHORTEST_TIMER_NS = 10_000
_USUAL_LIMIT_HZ = 100_000
_DEFAULT_EVENTS = ("cycles,instructions",)
_IPI = "ipi:ipi_entry"  # which gives its reason as the address of a string
_HANDLERS = ("irq:irq_handler", "irq:softirq")
# x86's interrupts that bypass those, and ARM's IPIs. Not irq_work: perf may not sample its exit,
# since each sample can raise another.
_VECTORS = "local_timer reschedule call_function call_function_single x86_platform_ipi thermal_apic"
_OF_SOME_MACHINES = (*(f"irq_vectors:{name}" for name in _VECTORS.split()), "ipi:ipi")


def sleep_event(
    options: RecordOptions,
    access: Access,
    names: EventNames,
    tracefs: Tracefs,
    cpu: int,
    keep: ExitStack,
    notices: Notices,
) -> Event | None:
    """What fires as a thread leaves a CPU. Only the tracepoint can pass over preemptions."""
    if options.call_graph is CallGraph.NONE:
        raise UsageError("--off-cpu takes call chains.", "Leave out --call-graph none.")
    if options.target.cpus is not None:
        raise UsageError("--off-cpu must follow a thread to whichever CPU.", "Leave out -C.")
    if refusal := access.rights.kernel:
        notices.add(
            "no_off_cpu",
            f"--off-cpu has no stacks, since threads block inside the kernel: {refusal.cause}."
            f" {refusal.fix.rstrip('.')}. Or record with --engine ptrace.",
        )
        return None
    probe = open_tracepoint_probe(tracefs, cpu)
    if isinstance(probe, Refusal):
        return names.one("context-switches")
    keep.enter_context(probe)
    return names.one(SWITCH_TRACEPOINT)


def interrupt_tracepoints(
    scope: Scope, may_trace: bool, tracefs: Tracefs, notices: Notices
) -> dict[str, Tracepoint]:
    if not may_trace:
        lacks = "tracepoints" if scope is Scope.SYSTEM else "a recording of the whole system"
        notices.add("no_irq", f"--irq has no effect: interrupts are timed only with {lacks}.")
        return {}
    found: dict[str, Tracepoint] = {}
    for stem in (*_HANDLERS, *_OF_SOME_MACHINES):
        entry, leaving = tracefs.get(f"{stem}_entry"), tracefs.get(f"{stem}_exit")
        if entry and leaving:
            found |= {entry.name: entry, leaving.name: leaving}
        elif stem in _HANDLERS:
            notices.add("no_tracepoint", f"this kernel has no {stem}_entry or {stem}_exit.")
    return found


class Choices:
    def __init__(
        self, options: RecordOptions, machine: Machine, access: Access, notices: Notices
    ) -> None:
        self.precise = 0  # the level that the hardware truly gives
        self._options = options
        self._machine = machine
        self._access = access
        self._notices = notices
        self._prober = Prober(machine, options.target.cpus)

    def settle(self, until_the_end: ExitStack) -> Recording:
        """`until_the_end` must outlast the events."""
        options = self._options
        with Tracefs() as tracefs:
            self._names = EventNames(self._machine, tracefs, tracefs_refusal(tracefs))
            groups = self._names.groups(options.events or _DEFAULT_EVENTS)
            asked = list({event.text: event for group in groups for event in group}.values())
            sampled = self._names.one(options.sample) if options.sample else asked[0]
            tracepoints = self._scheduler_tracepoints(tracefs, until_the_end)
            calls, probes = self._probes(tracefs, until_the_end)
            # A slow call is often one that waited, and then its stack says for what.
            may_sleep = options.call_graph is not CallGraph.NONE and options.target.cpus is None
            has_sleeps = options.off_cpu or (calls and may_sleep)
            sleeps = self._sleeps(tracefs, until_the_end) if has_sleeps else None
            scope, interrupts = self._access.scope, {}
            if options.irq:
                may_trace = bool(tracepoints) and scope is Scope.SYSTEM
                interrupts = interrupt_tracepoints(scope, may_trace, tracefs, self._notices)
            strings = tracefs.strings() if _IPI in interrupts else {}
        events = [self._allowed(event) for event in asked]
        needs_pmu = any(event.is_hardware for event in (*events, sampled))
        dead = self._prober.dead_pmus(
            self._allowed(self._names.one("cycles")) if needs_pmu else None
        )
        refusals = {event.text: self._prober.refusal_everywhere(event, dead) for event in events}
        sampling, fallback = self._sampling(self._allowed(sampled), dead)
        self._announce({name: why for name, why in refusals.items() if why}, fallback)
        self._check_uncore(events)
        for event in (event for event in events if event.is_unlisted):
            text = f"the kernel does not list {event.text}, so 0 may mean that it is absent."
            self._notices.add("unlisted", text)
        traced = any(event.tracepoint and event != sampled for event in events)
        if options.block and (traced or sleeps or interrupts):
            text = (
                "--on-full block pauses only for samples, so other tracepoints can still be lost."
            )
            self._notices.add("partly_blocked", text)
        counters = tuple(event for event in events if not refusals[event.text])
        target, names = options.target, tuple(refusals)
        starts_late = bool(target.delay_s or target.paused)
        further = sleeps, interrupts, strings, starts_late
        wanted = Recording(scope, sampling, counters, target.cpus, tracepoints, names, *further)
        is_launched = bool(probes and target.command) and scope is Scope.SYSTEM
        wanted = replace(wanted, calls=calls, probes=probes, are_probes_inherited=is_launched)
        return self._with_members(wanted)

    def _probes(
        self, tracefs: Tracefs, keep: ExitStack
    ) -> tuple[tuple[TimedCall, ...], tuple[Planned, ...]]:
        options, probes = self._options, []
        if not (options.timed_calls or options.syscalls):
            return (), ()
        flag = "--time-calls" if options.timed_calls else "--syscalls"
        if options.target.cpus is not None:
            raise UsageError(f"{flag} must follow a thread to whichever CPU.", "Leave out -C.")
        probe = open_tracepoint_probe(tracefs, min(self._machine.online))
        if isinstance(probe, Refusal):
            raise GatorpyError(f"{flag} needs tracepoints: {probe.cause}.", probe.fix)
        keep.enter_context(probe)
        if options.syscalls:
            entry, leaving = map(tracefs.get, SYSCALL_TRACEPOINTS)
            if not (entry and leaving):
                raise GatorpyError(
                    "this kernel has no tracepoints for system calls.",
                    "Use a kernel built with CONFIG_FTRACE_SYSCALLS.",
                )
            registers = chain_mask(os.uname().machine)
            probes += syscall_probes(entry, leaving, registers & -registers)
        if not options.timed_calls:
            return (), tuple(probes)
        from gatorpy.record.perf.timed_calls import timed_calls

        calls = timed_calls(options.timed_calls, self._access.target, self._notices, keep)
        return calls, (*probes, *(one for call in calls for one in call_probes(call)))

    def _with_members(self, wanted: Recording) -> Recording:
        options, metrics = self._options, named_metrics(self._options.metrics)
        planned = (
            self._prober.metric_events(metrics, self._names, self._access.limited)
            if metrics
            else {}
        )
        recording = Fitting(wanted, self._prober, self._notices).fit(planned, bool(options.events))
        if not ((sampling := recording.sampling) and sampling.members):
            return recording
        is_inherited = recording.scope is Scope.WORKLOAD
        if options.samples_each or (is_inherited and not can_inherit_group_reads()):
            # Further samplers would fill the ring without pausing the command.
            members = () if options.block else sampling.members
            sampling = replace(sampling, members=members, samples_each=True)
        return replace(recording, sampling=sampling)

    def _allowed(self, event: Event) -> Event:
        if event.is_always_zero:
            raise UsageError(f"{event.text} can't happen: {event.name} are the kernel's doing.")
        limited = self._access.limited(event)
        refusal = self._access.rights.kernel or (event.uncore and self._access.rights.system)
        if refusal and (not limited or event.uncore):
            raise GatorpyError(f"can't record {event.text}: {refusal.cause}.", refusal.fix)
        return limited or event

    def _check_uncore(self, events: list[Event]) -> None:
        for event in events:
            if event.uncore and self._access.scope is not Scope.SYSTEM:
                raise UsageError(
                    f"{event.text} counts for the whole machine, not for one workload.",
                    "Record the whole system, with -a.",
                )

    def _scheduler_tracepoints(self, tracefs: Tracefs, keep: ExitStack) -> dict[str, Tracepoint]:
        if self._access.scope is not Scope.SYSTEM:
            return self._workloads_wakeups(tracefs, keep)
        probe = open_tracepoint_probe(tracefs, min(self._machine.online))
        if isinstance(probe, Refusal):
            self._notices.add(
                "no_tracepoints",
                "no tracepoints, so switches come from switch records, and there are no idle"
                f" states, frequency changes or wake-ups: {probe.cause}. {probe.fix}",
            )
            return {}
        keep.enter_context(probe)
        found = {name: tracefs.get(name) for name in SCHEDULER_TRACEPOINTS}
        if missing := [name for name, tracepoint in found.items() if not tracepoint]:
            self._notices.add("no_tracepoint", f"this kernel has no {' or '.join(missing)}.")
        # Each takes a grace period to close. An endless recording may yet see a driver loaded.
        if self._access.target.command and not has_cpufreq():
            del found[CPU_FREQUENCY]
        if list_directory("/sys/class/devfreq"):
            found[DEVFREQ] = tracefs.get(DEVFREQ)
        tracepoints = {name: tracepoint for name, tracepoint in found.items() if tracepoint}
        for number in {one.id for one in tracepoints.values()} - {probe.attr.config}:
            if not isinstance(held := hold_tracepoint(number, min(self._machine.online)), Refusal):
                keep.enter_context(held)
        return tracepoints

    def _workloads_wakeups(self, tracefs: Tracefs, keep: ExitStack) -> dict[str, Tracepoint]:
        """They say which other tasks woke the workload, so `--workload-only` has none."""
        target = self._access.target
        if target.scope or not target.pids or self._access.rights.system or in_pid_namespace():
            return {}
        probe = open_tracepoint_probe(tracefs, min(self._machine.online))
        if isinstance(probe, Refusal):
            return {}
        keep.enter_context(probe)
        return {WAKING: waking} if (waking := tracefs.get(WAKING)) else {}

    def _sleeps(self, tracefs: Tracefs, keep: ExitStack) -> Sampling | None:
        options, cpu = self._options, min(self._machine.online)
        event = sleep_event(options, self._access, self._names, tracefs, cpu, keep, self._notices)
        return self._with_stack(Sampling(event, 0, 1, options.call_graph)) if event else None

    def _sampling(
        self, event: Event, dead: dict[int, str | None]
    ) -> tuple[Sampling | None, tuple[str, str] | None]:
        """Returns the sampling plan, and any event that cpu-clock replaces, with the reason."""
        options = self._options
        if options.rate_hz == 0:
            return None, None
        period = options.period or (0 if options.rate_hz else event.default_period)
        if event.name in generic.CLOCKS and 0 < period < _SHORTEST_TIMER_NS:
            period = _SHORTEST_TIMER_NS
            self._notices.add(
                "period_raised", f"sampling every {period} ns, the kernel's shortest."
            )
        rate_hz = 0 if period else self._limited_rate()
        wanted = self._with_stack(
            Sampling(
                event, rate_hz, period, options.call_graph, options.registers, options.data_address
            )
        )
        # Every firing of a tracepoint is wanted, however fast they come.
        wanted = replace(wanted, may_miss=bool(period and not (options.period or event.tracepoint)))
        # A recording of the whole system does not miss brief threads.
        is_alone = self._access.scope is Scope.WORKLOAD and self._access.target.command
        if is_alone and period != 1 and not (options.rate_hz or options.period):
            wanted = replace(wanted, most_rate_hz=(_rate_limit() or 10 * rate_hz) // 2)
        if event.is_hardware:
            cycles = self._allowed(self._names.one("cycles"))
            dead = {cpu: why or self._prober.silence(cycles, cpu) for cpu, why in dead.items()}
        reasons = {cpu: self._sampler_refusal(wanted, cpu, why) for cpu, why in dead.items()}
        failed = {cpu: why for cpu, why in reasons.items() if why}
        # Left to us, every cluster is sampled on one event, so that their weights can be added.
        chosen = options.sample or options.events
        if not failed or (chosen and len(failed) < len(reasons)):
            working = [cpu for cpu in reasons if cpu not in failed]
            return self._with_precision(wanted, working), None
        cpu, why = next(iter(failed.items()))
        if len(failed) < len(reasons):
            cluster = self._machine.clusters[self._machine.cpus[cpu].cluster]
            why += f" on {name_cpus(member.number for member in cluster)}"
        if options.sample or not (event.is_hardware or event.uncore) or period:
            raise GatorpyError(
                f"can't sample on {event.text}: {why}.",
                "Choose another event with --sample; cpu-clock works everywhere.",
            )
        clock = self._allowed(self._names.one("cpu-clock")).excluding(event.exclusions)
        return replace(wanted, event=clock), (event.text, why)

    def _with_stack(self, sampling: Sampling) -> Sampling:
        machine, target, call_graph = os.uname().machine, self._access.target, sampling.call_graph
        mask = unwinding_mask(machine, leaf_only=call_graph is CallGraph.FP)
        if call_graph is CallGraph.DWARF:
            if not mask:
                raise GatorpyError(f"can't unwind on {machine}.", "Use --call-graph fp.")
            return replace(sampling, user_registers=mask, stack_sizes=(self._options.stack_bytes,))
        if sampling.registers and self._access.scope is Scope.SYSTEM:
            self._notices.add(
                "own_registers",
                "--regs keeps only a workload's registers, since they hold a process's data. For"
                " every process's, add --call-graph dwarf.",
            )
        if not (target.command or target.pids):
            mask = 0 if call_graph is CallGraph.NONE else chain_mask(machine)
            return replace(sampling, registers=0, user_registers=mask)
        # With fp, these fields would come before those of --regs, where readers expect none.
        if (
            not mask
            or call_graph is CallGraph.NONE
            or (call_graph is CallGraph.FP and sampling.registers)
        ):
            return sampling
        # For auto, `CopySizes` chooses once the size of the rings is known.
        return replace(sampling, user_registers=mask, stack_sizes=(LEAF_BYTES,))

    def _sampler_refusal(self, sampling: Sampling, cpu: int, dead: str | None) -> str | None:
        event = sampling.event
        if event.uncore:
            return "it belongs to no core, so it can't say what was running"
        if event.is_hardware and dead:
            return dead
        if event.name in generic.CLOCKS and not sampling.registers:
            return None  # always there, and the first event on a task costs an RCU grace period
        attr = event.attr_on(self._machine, cpu)
        return self._prober.refusal(event, cpu, attr and sampler_attr(sampling, attr))

    def _with_precision(self, sampling: Sampling, cpus: list[int]) -> Sampling:
        event = sampling.event
        if not event.precise:
            return sampling
        # x86 refuses a level that it lacks. Arm's cores accept any level, and ignore it.
        refuses = kernel_family(os.uname().machine) in ("x86_64", "i386")
        for level in range(3 if event.precise == BEST_PRECISE else event.precise, 0, -1):
            trial = replace(sampling, precise=level)
            pmus = [self._machine.core_pmu(cpu) for cpu in cpus]
            real = refuses or all(pmu and (pmu.max_precise or 0) >= level for pmu in pmus)
            opens = not any(self._sampler_refusal(trial, cpu, None) for cpu in cpus)
            if event.is_hardware and real and opens:
                sampling, self.precise = trial, level
                break
        if not self.precise:
            self._notices.add(
                "not_precise",
                f"{event.text} is sampled without precision: this hardware has none for it.",
            )
        elif self.precise < event.precise:
            self._notices.add(
                "less_precise",
                f"{event.text} is sampled at precise level {self.precise}, the hardware's best.",
            )
        return sampling

    def _limited_rate(self) -> int:
        rate_hz = self._options.rate_hz or DEFAULT_RATE_HZ
        limit = _rate_limit() or min(rate_hz, _USUAL_LIMIT_HZ)
        if limit < rate_hz != HIGHEST_RATE_HZ:
            self._notices.add(
                "rate_lowered",
                f"sampling at {limit} Hz, not {rate_hz}: that is the limit in"
                " kernel.perf_event_max_sample_rate.",
            )
        return min(rate_hz, limit)

    def _announce(self, refusals: dict[str, str], fallback: tuple[str, str] | None) -> None:
        """Prints one line for each cause of a refusal."""
        for why in dict.fromkeys([*refusals.values(), *(fallback[1:] if fallback else ())]):
            effects = []
            if fallback and fallback[1] == why:
                effects.append(f"sampling on cpu-clock instead of {fallback[0]}")
            if names := [name for name, cause in refusals.items() if cause == why]:
                effects.append(f"not counting {', '.join(names)}")
            # Unless the user chose the events, it is how this machine always records.
            standing = "no_pmu" if why == NO_PMU else "few_counters"
            code = "no_event" if self._options.events or self._options.sample else standing
            self._notices.add(code, f"{', and '.join(effects)}: {why}.")


def _rate_limit() -> int | None:
    return kernel_setting("perf_event_max_sample_rate")
