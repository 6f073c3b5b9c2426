"""The engine that records with ptrace: the helper process samples, and this writes the stream."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from dataclasses import asdict, replace

import trio

from gatorpy.errors import GatorpyError
from gatorpy.events.plan import Planned
from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.perf_abi import COMMON_FIELDS, Attr, EventType, Flag, Software
from gatorpy.formats.kernel.registers import unwinding_mask
from gatorpy.formats.stream import ticks
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import CallGraph, Role, Scope
from gatorpy.formats.stream.ticks import SAMPLER_ID, SIDEBAND_ID, THREAD_END_ID
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import read_machine
from gatorpy.record import descriptions
from gatorpy.record.access import with_process_ids
from gatorpy.record.loop import TO_RUN, require_descriptors
from gatorpy.record.options import MODEL, Cut, PtraceOptions
from gatorpy.record.outcome import Outcome, Progress
from gatorpy.record.ptrace.link import HelperLink, SampledCommand
from gatorpy.record.ptrace.preparing import make_plan
from gatorpy.record.recorder import Recorder
from gatorpy.record.sensors.source import open_source
from gatorpy.record.writer import Writer
from gatorpy.tracer.sampling.messages import Pace

_EVENT = "cpu-time"
_PATIENCE_S = 10  # for a helper that has been stopped
_NOTABLE_HOLD, _NOTABLE_HOLD_NS = 0.25, 100_000_000
_NOTABLE_MISSES = 0.1  # of the ticks that were due


class PtraceEngine:
    def __init__(self, options: PtraceOptions, helper: socket.socket, recorder: Recorder) -> None:
        if options.sensor.spec == MODEL:
            raise GatorpyError(
                "--sensor model needs each CPU's switches and frequency, which ptrace can't see.",
                "Record the whole system with the perf engine, and with sudo.",
            )
        self._options, self._recorder, notices = options, recorder, recorder.notices
        for code, text in options.remarks:
            notices.add(code, text)
        self._target = target = with_process_ids(options.target)
        self._plan = make_plan(options, notices)
        if recorder.pass_s:
            self._plan = replace(self._plan, flush_ns=int(recorder.pass_s * 1e9))
        if source := open_source(
            options.sensor, notices, recorder.resources, tick_hz=options.rate_hz
        ):
            # A reading is of one instant, so the samples that go with it must be too.
            options = replace(options, stop_all=True)
            self._plan = replace(self._plan, stop_all=True, bell_path=source.feed.bell_path)
        _describe(recorder.writer, options)
        recorder.prepare(target, source, is_system=False, sees_kernel=False)
        self.events = HelperLink(helper, recorder.writer, recorder.table, notices)
        self.events.on_stacks = recorder.snapshot.python.note_samples
        recorder.snapshot.python.tracers = 1
        self.workload = SampledCommand(target.command, helper, notices) if target.command else None

    async def attach(self, tasks: trio.Nursery) -> list[Pid]:
        command, pids = self.workload, list(self._target.pids)
        require_descriptors(TO_RUN)
        if command:
            await command.spawn()
            await command.reach_start()
            pids = [command.pid]
        else:
            await self.events.attach(self._target.pids, self._target.tids)
        for pid in pids:
            self._recorder.table.add_workload(pid)
        descriptions.describe_workload(self._recorder.writer, pids, command, self._target.cgroups)
        return pids

    async def begin(self, tasks: trio.Nursery) -> None:
        link, recorder = self.events, self._recorder
        link.begin(self._plan)
        tasks.start_soon(
            link.run, self.workload, recorder.snapshot.settled_ns, recorder.control.stop
        )

    def read_counters(self) -> None:
        """Does nothing: this engine has no counters."""

    def cut(self, pass_on: Callable[[Cut], None]) -> None:
        self.events.cut(pass_on)

    async def stop(self) -> float:
        link = self.events
        if self.workload and not link.is_closed.is_set():
            await self._recorder.control.end(self.workload)
        link.finish()
        with trio.move_on_after(_PATIENCE_S):
            await link.is_closed.wait()
        if not link.finished:
            self._recorder.notices.add(
                "helper_lost", "the last samples are missing, with the sampler."
            )
            return 0.0
        self._write_pace(link.finished.pace)
        return link.finished.cpu_s

    def conclude(self, outcome: Outcome) -> Outcome:
        if not ((finished := self.events.finished) or outcome.exit):
            raise GatorpyError("the helper process that samples was killed. The target runs on.")
        return replace(outcome, pace=finished.pace if finished else None)

    def _write_pace(self, pace: Pace) -> None:
        self._recorder.writer.put(Kind.PACE, {"time_ns": now_ns(), **asdict(pace)})
        due = pace.ticks + pace.missed_ticks
        if pace.missed_ticks > max(10, _NOTABLE_MISSES * due):
            self._recorder.notices.add(
                "missed_ticks",
                f"the sampler missed {pace.missed_ticks / due:.0%} of its ticks, so each sample"
                " stands for more time. Lower -F, or try --isolate.",
            )
        if pace.held_ns > max(_NOTABLE_HOLD_NS, _NOTABLE_HOLD * pace.run_ns):
            self._recorder.notices.add(
                "slowed",
                f"tracing held the workload for {pace.held_ns / pace.run_ns:.0%} of the run, since"
                f" it stops at each of {pace.calls:,} system calls. Shares leave that out, but CPU"
                " times are too high. perf_event, as under sudo, has no such cost.",
            )

    def progress(self) -> Progress:
        link = self.events
        return Progress(
            self._recorder.control.counting,
            link.counted_s,
            samples={0: link.samples} if self._options.rate_hz else None,
            wakeups={},
            lost=0,
            processes=len(self._recorder.table),
            size_bytes=self._recorder.serving.size_bytes,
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
        (SIDEBAND_ID, Planned("sideband", Role.SIDEBAND, sideband)),
        (SAMPLER_ID, Planned(_EVENT, Role.SAMPLER, sampler)),
        (THREAD_END_ID, Planned("thread-end", Role.THREAD_END, end)),
    ):
        descriptions.describe_event(writer, planned, None, [event_id])
