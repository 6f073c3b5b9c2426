"""One recording by the ptrace engine: the helper process samples, and this writes the stream."""

from __future__ import annotations

import os
import socket
from contextlib import ExitStack
from dataclasses import asdict, replace

import trio

from gatorpy.errors import GatorpyError
from gatorpy.events.plan import Planned
from gatorpy.formats import tick_records, ticks
from gatorpy.formats.perf_abi import COMMON_FIELDS, Attr, EventType, Flag, Software
from gatorpy.formats.registers import unwinding_mask
from gatorpy.formats.roles import CallGraph, Role, Scope
from gatorpy.formats.stream import Kind
from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import read_machine
from gatorpy.record import descriptions
from gatorpy.record.access import with_process_ids
from gatorpy.record.clock_sync import sync_clocks
from gatorpy.record.control import Control, Interrupts
from gatorpy.record.descriptors import TO_RUN, TO_START, require_descriptors
from gatorpy.record.ending import end_capture
from gatorpy.record.loop import run_loop
from gatorpy.record.marks import Marks
from gatorpy.record.notices import Notices
from gatorpy.record.options import PtraceOptions, Reason
from gatorpy.record.outcome import Console, Outcome, Progress, show_progress
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.ptrace.link import Link, SampledCommand
from gatorpy.record.ptrace.preparing import make_plan
from gatorpy.record.sensing.options import MODEL
from gatorpy.record.sensing.recording import Sensing
from gatorpy.record.sensing.source import open_source
from gatorpy.record.serving import Serving
from gatorpy.record.snapshot import Snapshot
from gatorpy.record.writer import Writer
from gatorpy.tracer.sampling.messages import Pace

_EVENT = "cpu-time"
_PATIENCE_S = 10  # for a helper that has been stopped
_NOTABLE_HOLD, _NOTABLE_HOLD_NS = 0.25, 100_000_000
_NOTABLE_MISSES = 0.1  # of the ticks that were due


def record(options: PtraceOptions, helper: socket.socket, console: Console) -> Outcome:
    if options.sensor.spec == MODEL:
        raise GatorpyError(
            "--sensor model needs every CPU's switches and frequencies, which ptrace can't see.",
            "Record the whole system with the perf engine, and with sudo.",
        )
    with ExitStack() as resources:
        return run_loop(lambda: _Recorder(options, helper, console, resources).run())


class _Recorder:
    def __init__(
        self, options: PtraceOptions, helper: socket.socket, console: Console, resources: ExitStack
    ) -> None:
        own_process.name_thread("gatorpy")
        own_process.raise_soft_limits()
        require_descriptors(TO_START)
        self._options, self._console = options, console
        self._serving = Serving(options, console, resources)
        self._writer = writer = self._serving.writer
        self._notices = notices = Notices(console.notice)
        for code, text in options.remarks:
            notices.add(code, text)
        self._target = target = with_process_ids(options.target)
        self._plan = make_plan(options, notices)
        self._pass_s = pass_s = options.live.pass_s if options.live else None
        if pass_s:
            self._plan = replace(self._plan, flush_ns=int(pass_s * 1e9))
        if source := open_source(options.sensor, notices, resources, tick_hz=options.rate_hz):
            # A reading is of one instant, so the samples that go with it must be too.
            options = replace(options, stop_all=True)
            self._plan = replace(self._plan, stop_all=True, bell_path=source.feed.bell_path)
        _describe(writer, options)
        notices.also_tell(lambda notice: writer.put(Kind.NOTICE, asdict(notice)))
        self._sensing = sensing = Sensing(source, False, writer, resources)

        self._table = ProcessTable()
        self._marks = Marks(target.command, writer, notices)
        self._snapshot = Snapshot(writer, self._table, notices, kernel=False, pass_s=pass_s)
        self._snapshot.files.is_sparing_disk = bool(options.flight)
        self._link = Link(helper, writer, self._table, notices)
        self._interrupts = Interrupts()
        self._control = Control(target, sensing.around(self._link), self._interrupts, notices)
        self._command = SampledCommand(target.command, helper, notices) if target.command else None

    async def run(self) -> Outcome:
        link, control, command = self._link, self._control, self._command
        async with trio.open_nursery() as tasks:
            await tasks.start(self._interrupts.watch)
            tasks.start_soon(sync_clocks, self._writer, lambda: None)
            roots = await self._start()
            # Only now is the file touched, so a run that fails to start destroys nothing.
            tasks.start_soon(
                self._writer.run,
                lambda: control.stop(Reason.MAX_SIZE),
                lambda: control.stop(Reason.FAILURE),
            )
            tasks.start_soon(self._snapshot.run, roots)
            tasks.start_soon(link.run, command, self._snapshot.settled_ns, control.stop)
            tasks.start_soon(self._sensing.run, self._pass_s)
            tasks.start_soon(self._serving.run, link.cut, self._snapshot)
            tasks.start_soon(show_progress, self._console, control, self._progress)

            reason = await control.wait(command)
            if command and not link.is_closed.is_set():
                await control.end(command)
            link.finish()
            with trio.move_on_after(_PATIENCE_S):
                await link.is_closed.wait()
            outcome = await self._finish(reason)
            tasks.cancel_scope.cancel()
        return outcome

    async def _start(self) -> list[int]:
        command, pids = self._command, list(self._target.pids)
        self._marks.start()
        require_descriptors(TO_RUN)
        if command:
            await command.spawn()
            await command.reach_start()
            pids = [command.pid]
        else:
            await self._link.attach(self._target.pids, self._target.tids)
        for pid in pids:
            self._table.add_workload(pid)
        descriptions.describe_workload(self._writer, pids, command)
        await self._sensing.begin()
        self._control.begin()
        self._link.begin(self._plan)
        return pids

    async def _finish(self, reason: Reason) -> Outcome:
        await self._marks.finish()
        finished, interrupts = self._link.finished, self._interrupts
        exited = self._command.exit if self._command else None
        await self._sensing.finish(self._notices)
        if finished:
            self._write_pace(finished.pace)
        else:
            self._notices.add("helper_lost", "the last samples are missing, with the sampler.")
        helper_cpu_s = finished.cpu_s if finished else 0.0
        cpu_s = await end_capture(
            self._writer, self._snapshot, interrupts, reason, exited, helper_cpu_s=helper_cpu_s
        )
        await self._serving.finish(interrupts)
        if not (finished or exited):
            raise GatorpyError("the helper process that samples was killed. The target runs on.")
        pace, kept = finished.pace if finished else None, self._serving.kept
        files = self._serving.destination.written
        return Outcome(
            self._progress(), reason, interrupts.signal, exited, 0, cpu_s, kept, files, pace
        )

    def _write_pace(self, pace: Pace) -> None:
        self._writer.put(Kind.PACE, {"time_ns": now_ns(), **asdict(pace)})
        due = pace.ticks + pace.missed_ticks
        if pace.missed_ticks > max(10, _NOTABLE_MISSES * due):
            self._notices.add(
                "missed_ticks",
                f"the sampler missed {pace.missed_ticks / due:.0%} of its ticks, so each sample"
                " stands for more time. Lower -F, or try --isolate.",
            )
        if pace.held_ns > max(_NOTABLE_HOLD_NS, _NOTABLE_HOLD * pace.run_ns):
            self._notices.add(
                "slowed",
                f"tracing held the workload for {pace.held_ns / pace.run_ns:.0%} of the run, since"
                f" it stops at each of {pace.calls:,} system calls. Shares leave that out, but CPU"
                " times are too high. perf_event, as under sudo, has no such cost.",
            )

    def _progress(self) -> Progress:
        link = self._link
        return Progress(
            self._control.counting,
            link.counted_s,
            samples={0: link.samples} if self._options.rate_hz else None,
            wakeups={},
            lost=0,
            processes=len(self._table),
            size_bytes=self._serving.size_bytes,
            pauses=0,
            paused_s=0.0,
            is_exact=True,
        )


def _describe(writer: Writer, options: PtraceOptions) -> None:
    machine = read_machine()
    sampling = {
        "event": _EVENT,
        "rate_hz": options.rate_hz,
        "period": None,
        "call_chains": options.call_graph is not CallGraph.NONE,
        "call_graph": options.call_graph.value,
        "precise": 0,
        "scan_stack": options.scan_stack,
        "max_frames": options.max_frames,
        "stop_all": options.stop_all,
    }
    header = descriptions.describe_host(options.version, machine)
    header |= {"engine": "ptrace", "scope": Scope.WORKLOAD.value, "recorded_cpus": None}
    header |= {"asked": [], "counters": [], "uncore": []}
    writer.put(Kind.HEADER, header | {"sampling": sampling if options.rate_hz else None})
    for cpu in machine.cpus:
        descriptions.describe_cpu(writer, machine, cpu, starting=False)

    dummy, clock = (EventType.SOFTWARE, Software.DUMMY), (EventType.SOFTWARE, Software.TASK_CLOCK)
    sideband = Attr(*dummy, sample_type=COMMON_FIELDS, flags=Flag.SAMPLE_ID_ALL)
    registers = unwinding_mask(os.uname().machine)
    sampler = Attr(*clock, sample_type=ticks.SAMPLE_FIELDS, regs_user=registers)
    end = Attr(*clock, sample_type=ticks.END_FIELDS)
    for event_id, planned in (
        (tick_records.SIDEBAND_ID, Planned("sideband", Role.SIDEBAND, sideband)),
        (tick_records.SAMPLER_ID, Planned(_EVENT, Role.SAMPLER, sampler)),
        (tick_records.THREAD_END_ID, Planned("thread-end", Role.THREAD_END, end)),
    ):
        descriptions.describe_event(writer, planned, None, [event_id])
