"""The engine that records with perf_event."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import trio

from gatorpy.errors import GatorpyError
from gatorpy.events.plan import Recording
from gatorpy.formats.ids import Pid
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import CallGraph, Scope
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine, announced_khz, read_machine
from gatorpy.linux.perf.perf_event import ANY, deepest_chain
from gatorpy.linux.priority import wake_first
from gatorpy.record.access import settle_access
from gatorpy.record.binaries.kallsyms import Kallsyms
from gatorpy.record.descriptions import describe_workload, write_header
from gatorpy.record.loop import TO_RUN, require_descriptors
from gatorpy.record.notices import Notices
from gatorpy.record.options import MODEL, Cut, RecordOptions
from gatorpy.record.outcome import Outcome, Progress
from gatorpy.record.perf.choices import Choices
from gatorpy.record.perf.copy_sizes import CopySizes
from gatorpy.record.perf.cpus import Cpus
from gatorpy.record.perf.drain import Drain
from gatorpy.record.perf.hotplug import Hotplug
from gatorpy.record.perf.opening import with_instruction_length
from gatorpy.record.perf.stack_copies import StackCopies
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.recorder import Recorder
from gatorpy.record.sensors.recording import energy_model
from gatorpy.record.sensors.source import open_source
from gatorpy.record.workload import Workload
from gatorpy.record.writer import Writer
from gatorpy.tracer.messages import Brake, Paused

_LEAST_EXITS = 8
_MUCH, _LITTLE = 0.1, 0.03  # of the samples, to speed up and to slow down again
_FAST_S, _SLOW_S = 0.2, 0.05  # between two decisions
_FIXED_WORDS = 19  # a sample's own fields, its chain's markers, and the switch records of a pause
_RETRY_S = 0.005


class Blocking:
    def __init__(self, drain: Drain, writer: Writer, notices: Notices) -> None:
        self.pauses = 0
        self.paused_ns = 0
        self._drain = drain
        self._writer = writer
        self._notices = notices

    async def relieve(self, paused: Paused) -> None:
        while not self._drain.take_all():  # noqa: ASYNC110 - the output is slow, so wait for it
            await trio.sleep(_RETRY_S)
        duration_ns = now_ns() - paused.time_ns
        self.pauses += 1
        self.paused_ns += duration_ns
        body = {"time_ns": paused.time_ns, "duration_ns": duration_ns, "tid": paused.tid}
        self._writer.put(Kind.PAUSE, body)
        if not paused.is_braked:
            self._notices.add(
                "no_brake",
                "some threads can't be paused, since there was no counter or descriptor left for"
                " them. Any samples that they lose are counted.",
            )


def plan_brake(recording: Recording, machine: Machine, ring_bytes: int) -> Brake:
    sampling = recording.sampling
    assert sampling
    depth = deepest_chain() * (sampling.call_graph is not CallGraph.NONE)
    registers = sampling.registers.bit_count() + sampling.user_registers.bit_count()
    words = _FIXED_WORDS + depth + registers + (len(sampling.members) and len(sampling.members) + 2)
    largest_sample = 8 * words + max(sampling.stack_sizes, default=0)
    attrs = {cpu: sampling.event.attr_on(machine, cpu) for cpu in machine.cpus}
    if not sampling.event.is_hardware:  # one will do, where no cluster has its own PMU for it
        attrs = {ANY: next(iter(attrs.values()))}
    usable = {cpu: with_instruction_length(attr) for cpu, attr in attrs.items() if attr}
    return Brake(usable, sampling.period, ring_bytes // 2 // largest_sample)


class PerfEngine:
    def __init__(
        self,
        options: RecordOptions,
        helper: socket.socket | None,
        kallsyms: Kallsyms,
        recorder: Recorder,
    ) -> None:
        """`helper` is the process that will run the command, if there is one."""
        self._recorder, writer, notices, table = (
            recorder,
            recorder.writer,
            recorder.notices,
            recorder.table,
        )
        self._machine = machine = read_machine()
        access = settle_access(options.target, machine, notices, "record")
        choices = Choices(options, machine, access, notices)
        self._probes = recorder.resources.enter_context(ExitStack())
        self._recording = recording = choices.settle(self._probes)
        write_header(writer, options.version, machine, recording, choices.precise)
        is_system, self._target = recording.scope is Scope.SYSTEM, access.target
        if options.sensor.spec == MODEL:
            writer.put(Kind.ENERGY_MODEL, energy_model(is_system and bool(recording.tracepoints)))
        source = open_source(options.sensor, notices, recorder.resources)
        recorder.prepare(self._target, source, is_system, recording.sees_kernel)
        recorder.snapshot.kallsyms = kallsyms
        recorder.snapshot.follow_execs()

        self._sizes = sizes = CopySizes(recording, is_blocking=options.block)
        sizes.on_change = self._resize_copies
        keeps_everyone = not is_system or options.call_graph is CallGraph.DWARF
        self._copies = copies = StackCopies(os.uname().machine, table, sizes, keeps_everyone)
        self._drain = Drain(writer, table, notices, copies, recorder.drain_s)
        self._drain.on_stacks = recorder.snapshot.python.note_samples
        self.events = Cpus(options, recording, machine, table, self._drain, sizes, writer, notices)
        self._hotplug = Hotplug(self.events, notices, not access.rights.system, recorder.laziness)
        self._block, self._blocking = options.block, Blocking(self._drain, writer, notices)
        self._planned_brake: Brake | None = None
        command = self._target.command
        self.workload = Workload(command, helper, notices) if command and helper else None

    async def attach(self, tasks: trio.Nursery) -> list[Pid]:
        recorder, workload, pids = self._recorder, self.workload, list(self._target.pids)
        recorder.resources.enter_context(self._drain.priority)
        wake_first()
        recorder.open_events.enter_context(self.events)
        recorder.open_events.enter_context(self._hotplug)
        await tasks.start(self._drain.run, recorder.snapshot.settled_ns)
        await tasks.start(self._hotplug.watch)  # opens each CPU that is online
        if workload:
            await workload.spawn()
            pids = [workload.pid]
        self.events.follow(pids, running=not workload)
        require_descriptors(TO_RUN)
        if pids:
            self._describe_workload(pids)
        if workload:
            self._planned_brake = self._brake(workload) if self._block else None
            await workload.reach_start()
        self.events.on_enable = self._note_starting_values
        self.events.on_coverage_gap = recorder.snapshot.refresh
        return pids

    async def begin(self, tasks: trio.Nursery) -> None:
        if self.workload:
            if self.workload.exact_start:
                self._drain.take_sideband()  # or its exec would come later, and undo the next line
                self._copies.place_first(self.workload.pid)
            await self.workload.resume(self._planned_brake)
        tasks.start_soon(_follow_brief_threads, self._recorder.table, self._drain, self._sizes)

    def read_counters(self) -> None:
        self.events.read()

    async def stop(self) -> float:
        self._hotplug.finish()
        self.events.finish()
        if not self._recording.calls:  # uprobes can be removed only after their events
            self._close_probes()
        if self.workload:
            self.workload.on_pause = None
            await self._recorder.control.end(self.workload)
        return 0.0

    def _close_probes(self) -> None:
        """The kernel waits out a grace period for each tracepoint, and packing can go on meanwhile.
        Python waits for the thread before it exits."""
        probes = self._probes.pop_all()
        try:
            threading.Thread(target=probes.close).start()
        except RuntimeError:  # there is no thread to be had
            probes.close()

    def conclude(self, outcome: Outcome) -> Outcome:
        return replace(
            outcome, ring_bytes=self.events.ring_bytes, has_small_rings=self.events.has_small_rings
        )

    def _brake(self, workload: Workload) -> Brake:
        if not workload.exact_start:
            raise GatorpyError(
                "can't pause the command without ptrace.", "Leave out --on-full block."
            )
        workload.on_pause = self._blocking.relieve
        return plan_brake(self.events.recording, self._machine, self.events.sample_ring_bytes)

    def _resize_copies(self) -> None:
        self.events.resize_copies()
        self._recorder.control.insist_soon()

    def _note_starting_values(self) -> None:
        self._recorder.snapshot.note_running_threads()
        # Later, so that a workload stopped at exec is not kept waiting while we count.
        trio.lowlevel.current_trio_token().run_sync_soon(self.events.describe_start)

    def cut(self, pass_on: Callable[[Cut], None]) -> None:
        start_ns = now_ns()
        self.events.read()
        khz = {cpu: announced_khz(cpu) for cpu in self._drain.rings if cpu in self._machine.cpus}
        pass_on(Cut(start_ns, now_ns(), khz))
        if self._recorder.control.counting:
            self._recorder.snapshot.note_running_threads()

    def _describe_workload(self, pids: list[Pid]) -> None:
        workload = self.workload
        describe_workload(self._recorder.writer, pids, workload, self._target.cgroups)
        if workload and workload.privileged and self._recording.scope is Scope.WORKLOAD:
            self._recorder.notices.add(
                "privileged",
                "the kernel takes its events off a program that gains privilege, so there may be no"
                " samples of it. Record the whole system, with sudo.",
            )

    def progress(self) -> Progress:
        drain = self._drain
        return Progress(
            self._recorder.control.counting,
            self.events.counted_s,
            dict(drain.samples) if self._recording.sampling else None,
            dict(drain.wakeups),
            drain.lost,
            len(self._recorder.table),
            self._recorder.serving.size_bytes,
            self._blocking.pauses,
            self._blocking.paused_ns / 1e9,
        )


async def _follow_brief_threads(table: ProcessTable, drain: Drain, sizes: CopySizes) -> None:
    """Samples a workload faster while its threads are too brief for the usual rate. Each new
    thread's inherited sampler begins a whole period, so on average half a period of every thread
    goes unsampled, and all of one that lives for less."""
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
