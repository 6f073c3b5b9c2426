"""One recording: a nursery with a task for each source of the stream."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.roles import CallGraph, Scope
from gatorpy.formats.stream import Kind
from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import announced_khz, read_machine
from gatorpy.record.access import settle_access
from gatorpy.record.blocking import Blocking, plan_brake
from gatorpy.record.brief_threads import follow_brief_threads
from gatorpy.record.choices import Choices
from gatorpy.record.clock_sync import sync_clocks
from gatorpy.record.control import Control, Interrupts
from gatorpy.record.copy_sizes import CopySizes
from gatorpy.record.cpus import Cpus
from gatorpy.record.descriptions import describe_workload, write_header
from gatorpy.record.descriptors import TO_RUN, TO_START, require_descriptors
from gatorpy.record.drain import Drain
from gatorpy.record.ending import end_capture
from gatorpy.record.hotplug import Hotplug
from gatorpy.record.loop import run_loop
from gatorpy.record.marks import Marks
from gatorpy.record.notices import Notices
from gatorpy.record.options import Reason, RecordOptions
from gatorpy.record.outcome import Console, Outcome, Progress, show_progress
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.sensing.options import MODEL
from gatorpy.record.sensing.recording import Sensing, energy_model
from gatorpy.record.sensing.source import open_source
from gatorpy.record.serving import Cut, Serving
from gatorpy.record.snapshot import Snapshot
from gatorpy.record.stack_copies import StackCopies
from gatorpy.record.workload import Workload
from gatorpy.tracer.messages import Brake

_DRAIN_NICE = -20
# The most that the snapshot can add to each of the drain's system calls.
_LEAST_GIL_TURN_S, _MOST_GIL_TURN_S = 0.0005, 0.005


def record(options: RecordOptions, helper: socket.socket | None, console: Console) -> Outcome:
    """`helper` is the process that will run the command, if there is one."""
    with ExitStack() as resources:
        return run_loop(lambda: _Recorder(options, helper, console, resources).run())


class _Recorder:
    def __init__(
        self,
        options: RecordOptions,
        helper: socket.socket | None,
        console: Console,
        resources: ExitStack,
    ) -> None:
        own_process.name_thread("gatorpy")
        own_process.raise_soft_limits()
        require_descriptors(TO_START)
        self._console, self._resources = console, resources
        self._serving = Serving(options, console, resources)
        self._writer = writer = self._serving.writer
        # The header must come first, and depends on choices that have things to say.
        self._notices = notices = Notices(console.notice)
        self._machine = machine = read_machine()
        access = settle_access(options.target, machine, notices, "record")
        choices = Choices(options, machine, access, notices)
        self._probes = resources.enter_context(ExitStack())
        self._recording = recording = choices.settle(self._probes)
        write_header(writer, options.version, machine, recording, choices.precise)
        notices.also_tell(lambda notice: writer.put(Kind.NOTICE, asdict(notice)))
        is_system = recording.scope is Scope.SYSTEM
        if options.sensor.spec == MODEL:
            writer.put(Kind.ENERGY_MODEL, energy_model(is_system and bool(recording.tracepoints)))
        source = open_source(options.sensor, notices, resources)
        self._sensing = sensing = Sensing(source, is_system, writer, resources)

        self._target = target = access.target
        self._table = ProcessTable()
        self._marks = Marks(target.command, writer, notices)
        self._pass_s = pass_s = options.live.pass_s if options.live else None
        self._sizes = sizes = CopySizes(recording, is_blocking=options.block)
        sizes.on_change = self._resize_copies
        keeps_everyone = not is_system or options.call_graph is CallGraph.DWARF
        copies = StackCopies(os.uname().machine, self._table, sizes, keeps_everyone)
        self._drain = Drain(writer, self._table, notices, copies, pass_s)
        self._snapshot = Snapshot(writer, self._table, notices, recording.sees_kernel, pass_s)
        self._snapshot.files.is_sparing_disk = bool(options.flight)
        self._cpus = Cpus(
            options, recording, machine, self._table, self._drain, sizes, writer, notices
        )
        self._hotplug = Hotplug(self._cpus, notices, with_pulses=not access.rights.system)
        self._block, self._blocking = options.block, Blocking(self._drain, writer, notices)
        self._interrupts = Interrupts()
        self._control = Control(target, sensing.around(self._cpus), self._interrupts, notices)
        self._workload = (
            Workload(target.command, helper, notices) if target.command and helper else None
        )

    async def run(self) -> Outcome:
        cpus, control, workload, writer = self._cpus, self._control, self._workload, self._writer
        self._resources.callback(own_process.set_thread_nice, own_process.thread_nice())
        own_process.set_thread_nice(_DRAIN_NICE)
        # A thread that waits for its turn wakes this often, which would swamp a slow machine.
        turn_s = time.process_time() / 1000
        sys.setswitchinterval(min(max(turn_s, _LEAST_GIL_TURN_S), _MOST_GIL_TURN_S))
        with cpus, self._hotplug:
            async with trio.open_nursery() as tasks:
                await tasks.start(self._interrupts.watch)
                await tasks.start(self._drain.run, self._snapshot.settled_ns)
                await tasks.start(self._hotplug.watch)  # opens each CPU that is online
                tasks.start_soon(sync_clocks, writer, cpus.read)
                roots = await self._start()
                # Only now is the file touched, so a run that fails to start destroys nothing.
                tasks.start_soon(
                    writer.run,
                    lambda: control.stop(Reason.MAX_SIZE),
                    lambda: control.stop(Reason.FAILURE),
                )
                # After the events are on, so that no process falls between the two.
                everything = self._recording.scope is Scope.SYSTEM
                tasks.start_soon(self._snapshot.run, None if everything else roots)
                tasks.start_soon(follow_brief_threads, self._table, self._drain, self._sizes)
                tasks.start_soon(self._sensing.run, self._pass_s)
                tasks.start_soon(self._serving.run, self._cut, self._snapshot)
                tasks.start_soon(show_progress, self._console, control, self._progress)

                reason = await control.wait(workload)
                self._hotplug.finish()
                cpus.finish()
                self._probes.close()  # a wait in the kernel, which the snapshot's work can overlap
                if workload:
                    workload.on_pause = None
                    await control.end(workload)
                outcome = await self._finish(reason)
                tasks.cancel_scope.cancel()
        return outcome

    async def _start(self) -> list[int]:
        workload, pids = self._workload, list(self._target.pids)
        self._marks.start()
        if workload:
            await workload.spawn()
            pids = [workload.pid]
        self._cpus.follow(pids, running=not workload)
        require_descriptors(TO_RUN)
        if pids:
            self._describe_workload(pids)
        brake = self._brake(workload) if workload and self._block else None
        if workload:
            await workload.reach_start()
        self._cpus.on_enable = self._note_starting_values
        self._cpus.on_blind_spell = self._snapshot.refresh
        await self._sensing.begin()
        self._control.begin()
        if workload:
            await workload.resume(brake)
        return pids

    def _brake(self, workload: Workload) -> Brake:
        if not workload.exact_start:
            raise GatorpyError(
                "can't pause the command without ptrace.", "Leave out --on-full block."
            )
        workload.on_pause = self._blocking.relieve
        return plan_brake(self._cpus.recording, self._machine, self._cpus.sample_ring_bytes)

    def _resize_copies(self) -> None:
        self._cpus.resize_copies()
        self._control.insist_soon()

    def _note_starting_values(self) -> None:
        self._snapshot.note_running_threads()
        # Later, so that a workload stopped at exec is not kept waiting while we count.
        trio.lowlevel.current_trio_token().run_sync_soon(self._cpus.describe_start)

    def _cut(self, pass_on: Callable[[Cut], None]) -> None:
        start_ns = now_ns()
        self._cpus.read()
        khz = {cpu: announced_khz(cpu) for cpu in self._drain.rings if cpu in self._machine.cpus}
        pass_on(Cut(start_ns, now_ns(), khz))
        if self._control.counting:
            self._snapshot.note_running_threads()

    def _describe_workload(self, pids: list[int]) -> None:
        workload = self._workload
        describe_workload(self._writer, pids, workload)
        if workload and workload.privileged and self._recording.scope is Scope.WORKLOAD:
            self._notices.add(
                "privileged",
                "the kernel takes its events off a program that gains privilege, so there may be no"
                " samples of it. Record the whole system, with sudo.",
            )

    async def _finish(self, reason: Reason) -> Outcome:
        await self._marks.finish()
        exited = self._workload.exit if self._workload else None
        interrupts, lost = self._interrupts, self._drain.lost
        await self._sensing.finish(self._notices)
        cpu_s = await end_capture(self._writer, self._snapshot, interrupts, reason, exited, lost)
        await self._serving.finish(interrupts)
        ring_bytes, kept = self._cpus.ring_bytes, self._serving.kept
        return Outcome(
            self._progress(),
            reason,
            interrupts.signal,
            exited,
            ring_bytes,
            cpu_s,
            kept,
            self._serving.destination.written,
            is_system=self._recording.scope is Scope.SYSTEM,
            has_small_rings=self._cpus.has_small_rings,
        )

    def _progress(self) -> Progress:
        drain = self._drain
        return Progress(
            self._control.counting,
            self._cpus.counted_s,
            dict(drain.samples) if self._recording.sampling else None,
            dict(drain.wakeups),
            drain.lost,
            len(self._table),
            self._serving.size_bytes,
            self._blocking.pauses,
            self._blocking.paused_ns / 1e9,
        )
