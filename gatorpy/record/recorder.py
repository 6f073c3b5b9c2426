"""Runs one recording: a trio task for each source of the stream, and an engine that samples."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import Protocol

import trio

from gatorpy.formats.ids import Pid
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Scope
from gatorpy.linux import own_process
from gatorpy.record.binaries.snapshot import Snapshot
from gatorpy.record.control import Control, Signals, Switchable, sync_clocks
from gatorpy.record.destination import Destination
from gatorpy.record.ending import end_capture, finish_writing
from gatorpy.record.loop import TO_START, require_descriptors, run_loop
from gatorpy.record.marks import Marks
from gatorpy.record.notices import Notices
from gatorpy.record.options import Cut, Cutter, PtraceOptions, Reason, RecordOptions, Target
from gatorpy.record.outcome import Console, Kept, Outcome, Progress, show_progress
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.runtimes import node
from gatorpy.record.sensors.recording import Sensing
from gatorpy.record.sensors.source import PowerSource
from gatorpy.record.sensors.usage import UsagePoller
from gatorpy.record.workload import Workload
from gatorpy.record.writer import Writer

_LONGEST_HOLD_S = 2.0  # for a crowded machine, a hung file system or a stalled reader
_LONGEST_LOOK_S = 0.02
_ALWAYS_ON_S, _LAZY_PASS_S = 60, 0.8  # a kill must cost less than a second
_LAZINESS = 5


class Serving:
    def __init__(
        self, options: RecordOptions | PtraceOptions, console: Console, resources: ExitStack
    ) -> None:
        self._server = self._flight = self._rotator = None
        output = os.devnull if options.rotation else options.output
        self.destination = destination = Destination(output)
        if options.rotation:
            from gatorpy.record.rotation.rotator import Rotator

            self.writer = Writer(destination, options.codec, None)
            self._rotator = Rotator(options.rotation, self.writer, console, resources)
        elif options.flight:
            from gatorpy.record.flight.recorder import FlightRecorder

            self.writer = writer = Writer(Destination(os.devnull), options.codec, None)
            self._flight = FlightRecorder(options.flight, destination, writer, console, resources)
        else:
            self.writer = Writer(destination, options.codec, options.max_bytes)
        if options.live and options.live.address:
            from gatorpy.record.live.server import LiveServer

            self._server = LiveServer(options.live, self.writer, resources)
            console.announce(*self._server.announcement())

    @property
    def size_bytes(self) -> int:
        return self._flight.size_bytes if self._flight else self.writer.bytes_written

    @property
    def kept(self) -> Kept | None:
        return self._flight.kept if self._flight else None

    async def run(self, cutter: Cutter, snapshot: Snapshot) -> None:
        async with trio.open_nursery() as tasks:
            if self._flight:
                tasks.start_soon(self._flight.run, cutter, snapshot.files.keep_now)
            if self._rotator:
                tasks.start_soon(self._rotator.run, cutter)
            if self._server:
                await self._server.run(cutter)

    async def finish(self, interrupts: Signals) -> None:
        if self._flight:
            await finish_writing(interrupts, self._flight.finish)
        if self._server:
            await self._server.finish()
        if self._flight:
            self._flight.check()


class Engine(Protocol):
    """A way to take samples. Its constructor writes the header, and then calls `Recorder.prepare`.
    The methods are in the order in which a recording calls them."""

    @property
    def events(self) -> Switchable: ...

    @property
    def workload(self) -> Workload | None: ...

    async def attach(self, tasks: trio.Nursery) -> list[Pid]:
        """Opens the events, and holds the command at its exec. Returns the workload's roots."""

    async def begin(self, tasks: trio.Nursery) -> None:
        """Lets the workload run, now that counting is on."""

    def read_counters(self) -> None: ...

    def cut(self, pass_on: Callable[[Cut], None]) -> None:
        """Makes a moment at which a live reader's capture, or a dump, can begin."""

    def progress(self) -> Progress: ...

    async def stop(self) -> float:
        """Ends the sampling and the command. Returns the CPU time that any helper has used."""

    def conclude(self, outcome: Outcome) -> Outcome: ...


def record(
    options: RecordOptions | PtraceOptions,
    make_engine: Callable[[Recorder], Engine],
    console: Console,
) -> Outcome:
    with ExitStack() as resources:
        return run_loop(lambda: Recorder(options, console, resources).run(make_engine))


class Recorder:
    control: Control

    def __init__(
        self, options: RecordOptions | PtraceOptions, console: Console, resources: ExitStack
    ) -> None:
        own_process.name_thread("gatorpy")
        own_process.raise_soft_limits()
        require_descriptors(TO_START)
        self.resources, self.serving = resources, Serving(options, console, resources)
        self.writer, self.table = self.serving.writer, ProcessTable()
        self.notices = Notices(console.notice)
        self._call_graph = options.call_graph
        self.pass_s = options.live.pass_s if options.live else None
        # On an idle machine, most of a recording's cost is that of waking up.
        is_always_on = options.rotation and options.rotation.interval_s >= _ALWAYS_ON_S
        is_lazy = bool(is_always_on and not self.pass_s)
        # On one CPU each pass stops the workload, and nothing waits for a plain file's.
        is_plain = self.serving.destination.is_file and not (options.flight or options.max_bytes)
        is_spared = is_plain and own_process.has_one_cpu()
        self.drain_s = self.pass_s or (_LAZY_PASS_S if is_lazy or is_spared else None)
        self.laziness = _LAZINESS if is_lazy else 1  # how many times less often the rest is polled
        self._console, self._is_flight = console, bool(options.flight)

    def prepare(
        self, target: Target, source: PowerSource | None, is_system: bool, sees_kernel: bool
    ) -> None:
        """The header must come first, and depends on choices that give rise to notices."""
        writer, notices = self.writer, self.notices
        notices.also_report(lambda notice: writer.put(Kind.NOTICE, asdict(notice)))
        self._target, self._is_system = target, is_system
        is_alone = target.scope is Scope.WORKLOAD
        self._sensing = Sensing(source, is_system, is_alone, writer, self.resources, self.laziness)
        self._marks = Marks(target.command, writer, notices)
        self.snapshot = Snapshot(
            writer, self.table, notices, sees_kernel, target.cgroups, self.pass_s
        )
        shared = writer, self.table, self.snapshot.cgroups, notices
        self._usage = UsagePoller(*shared, self._sensing.describe_quota, is_system, self.laziness)
        self.snapshot.files.is_sparing_disk = self._is_flight
        is_one_file = self.serving.destination.is_file and not self._is_flight
        self.snapshot.binary_cache.is_endless = not is_one_file
        python, jit, listeners = (
            self.snapshot.python,
            self.snapshot.jit,
            self.snapshot.files.on_workload_file,
        )
        jit.poll_s *= self.laziness
        if self._call_graph.copies_whole_stacks:  # Python frames are found by unwinding
            python.is_wanted = lambda: self.control.counting
            listeners.append(python.note_file)
        if target.asks_jvms:
            listeners.append(jit.note_jvm)
        if target.command and target.command.as_node:
            notices.add("node", node.NOTICE)
            listeners.append(partial(jit.note_node, os.stat(target.command.as_node[0]).st_ino))

    async def run(self, make_engine: Callable[[Recorder], Engine]) -> Outcome:
        with ExitStack() as self.open_events:
            engine, signals = make_engine(self), Signals()
            events = self._sensing.around(engine.events)
            self.control = Control(self._target, events, signals, self.notices)
            async with trio.open_nursery() as tasks:
                await tasks.start(signals.watch)
                await self._start(engine, tasks)
                reason = await self.control.wait(engine.workload)
                self._usage.note_end()
                outcome = await self._finish(engine, signals, reason, await engine.stop())
                tasks.cancel_scope.cancel()
        return engine.conclude(outcome)

    async def _start(self, engine: Engine, tasks: trio.Nursery) -> None:
        control = self.control
        self._marks.start()
        tasks.start_soon(sync_clocks, self.writer, engine.read_counters, self.laziness)
        roots = await engine.attach(tasks)
        # A command that is held at its exec can wait, and then has the machine to itself.
        if is_held := bool(engine.workload and engine.workload.exact_start):
            self._start_writing(roots, tasks)
            with trio.move_on_after(_LONGEST_HOLD_S):
                await self.snapshot.taken.wait()
                await self.writer.drained()
        self._usage.begin(roots[0] if is_held else None)
        await self._sensing.begin()
        control.begin()
        tasks.start_soon(self._sensing.run, self.pass_s)
        tasks.start_soon(self._usage.run)
        if is_held and own_process.has_one_cpu():  # or the look at /proc would stop the command
            with trio.move_on_after(_LONGEST_LOOK_S):
                await self.snapshot.caught_up()
        await engine.begin(tasks)
        if not is_held:
            self._start_writing(roots, tasks)
        tasks.start_soon(self.serving.run, engine.cut, self.snapshot)
        tasks.start_soon(show_progress, self._console, control, engine.progress)

    def _start_writing(self, roots: list[Pid], tasks: trio.Nursery) -> None:
        """Only now is the file touched, so a run that fails to start destroys nothing. The
        side-band events are open, so no process falls between them and /proc."""
        stop = self.control.stop
        tasks.start_soon(
            self.writer.run, partial(stop, Reason.MAX_SIZE), partial(stop, Reason.FAILURE)
        )
        tasks.start_soon(self.snapshot.run, None if self._is_system else roots)

    async def _finish(
        self, engine: Engine, signals: Signals, reason: Reason, helper_cpu_s: float
    ) -> Outcome:
        await self._marks.finish()
        exited, lost = engine.workload.exit if engine.workload else None, engine.progress().lost
        await self._usage.finish(exited)
        await self._sensing.finish(self.notices)
        cpu_s = await end_capture(
            self.writer, self.snapshot, signals, reason, exited, lost, helper_cpu_s
        )
        await self.serving.finish(signals)
        kept, files = self.serving.kept, self.serving.destination.written
        return Outcome(
            engine.progress(), reason, signals.signal, exited, cpu_s, kept, files, self._is_system
        )
