"""`gatorpy record`."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gatorpy import __version__
from gatorpy.cli import (
    arguments,
    engines,
    finishing,
    flight,
    live,
    record_view,
    remote,
    repeating,
    rotation,
    sensors,
    targets,
    terminal,
    tuning,
)
from gatorpy.cli.status_line import StatusLine
from gatorpy.errors import UsageError
from gatorpy.formats.kernel.registers import register_mask
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.record.options import (
    DEFAULT_RATE_HZ,
    DEFAULT_RING_BYTES,
    DEFAULT_STACK_BYTES,
    HIGHEST_RATE_HZ,
    LARGEST_RING_BYTES,
    LiveOptions,
    Reason,
    RecordOptions,
    Target,
)
from gatorpy.text.words import count_of, format_size

if TYPE_CHECKING:
    from gatorpy.record.notices import Notice
    from gatorpy.record.outcome import Outcome, Progress
    from gatorpy.tracer.sampling.messages import Pace

_SMALLEST_RING = 4096


def tally(progress: Progress) -> str:
    samples = "no sampling"
    if progress.samples is not None:
        samples = count_of(sum(progress.samples.values()), "sample")
    if progress.is_exact:  # and nothing can be lost
        return samples
    return f"{'≈' * (progress.samples is not None)}{samples}, {progress.lost:,} lost"


def summarise(outcome: Outcome, given: Namespace, is_packed: bool) -> None:
    progress, exited = outcome.progress, outcome.exit
    if outcome.reason is Reason.MAX_SIZE:
        terminal.say(f"stopped at --max-size {format_size(given.max_size)}.")
    elif outcome.reason is Reason.MAX_SAMPLES:
        terminal.say(f"stopped at --max-samples {given.max_samples:,}.")
    elif exited and exited.exit_code and outcome.reason is Reason.EXIT:
        terminal.say(f"the command {targets.describe_exit(exited)}.")
    if exited and given.rusage:
        terminal.tell(["gatorpy: the command used:", *targets.format_usage(vars(exited.usage))])
    details = []
    asked = given.watermark or given.count or given.sample or given.verbose
    if outcome.pace:
        details = _describe_pace(outcome.pace)
    elif progress.samples is not None and asked:
        details = [
            f"CPU {cpu}: ≈{count_of(progress.samples.get(cpu, 0), 'sample')},"
            f" {count_of(progress.wakeups.get(cpu, 0), 'wake-up')} at the watermark"
            for cpu in sorted({*progress.samples, *progress.wakeups})
        ]
    if progress.pauses:
        pauses = count_of(progress.pauses, "pause")
        details.append(f"The command was held for {progress.paused_s:.2f} s, in {pauses}.")
    if progress.lost:
        larger_mib = min(max(outcome.ring_bytes * 4, DEFAULT_RING_BYTES), LARGEST_RING_BYTES) >> 20
        limited = outcome.has_small_rings
        how = "raise ulimit -l, or use sudo, and add" if limited else "make them larger:"
        details.append(f"The rings were full. To lose less, {how} -m {larger_mib}M")
    if given.rotate:
        is_packed = not given.raw and rotation.can_pack()
    if "shown_output" not in given:  # the other end of --remote says it
        details += finishing.contents(given, outcome.is_system, is_packed)
    if given.output != "-" and (given.rotate or os.path.isfile(given.output)):
        path = "" if given.output == arguments.DEFAULT_CAPTURE else f" {shlex.quote(given.output)}"
        by = " --by thread" if progress.samples is None else ""
        details.append(f"Next: gatorpy report{by}{path}")
    where = "standard output" if given.output == "-" else given.output
    where = getattr(given, "shown_output", None) or where
    size_bytes = os.path.getsize(given.output) if is_packed else progress.size_bytes
    kept = f"{format_size(size_bytes)} in {where}"
    if given.rotate:
        kept = f"a capture for each {given.rotate:g} s in {where}"
    elif outcome.kept:
        kept = f"and kept the last {outcome.kept.duration_s:.2f} s, {kept}"
    elif given.listen and where == os.devnull:
        kept = "kept in no file"
        details.append("To keep the capture as well, add -o FILE.")
    terminal.say(
        f"recorded {progress.counted_s:.2f} s: {tally(progress)}, {kept}."
        f" The recorder used {outcome.recorder_cpu_s:.2f} s of CPU.",
        *details,
    )


def _describe_pace(pace: Pace) -> list[str]:
    lines = []
    if pace.asked_hz and pace.reached_hz is not None:
        lines.append(
            f"Rate: {_hertz(pace.asked_hz)} asked, {_hertz(pace.reached_hz)} reached;"
            f" {count_of(pace.ticks, 'tick')} taken, {pace.missed_ticks:,} missed."
        )
    causes = [f"at {count_of(pace.calls, 'system call')}"] if pace.calls else []
    if pace.held_per_sample_ns is not None:
        causes.insert(0, f"{pace.held_per_sample_ns / 1e3:,.0f} µs per sample that stopped it")
    held = "The target was never held while it ran"
    if causes:
        held = f"The target was held {' and '.join(causes)}, {pace.held_ns / 1e6:,.1f} ms in all"
    lines.append(f"{held}; its run time without that is {pace.run_without_holds_ns / 1e9:.3f} s.")
    signals = ", ".join(f"{count:,} {name}" for name, count in sorted(pace.signals.items()))
    return [*lines, f"Signals passed on: {signals}."] if signals else lines


def _hertz(rate_hz: float) -> str:
    return f"{rate_hz:,.0f} Hz" if rate_hz >= 100 else f"{rate_hz:.3g} Hz"


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "record",
        "Record the whole system while a command runs, or until stopped; or running processes.",
        "gatorpy record [options] [-- COMMAND...]",
    )
    targets.add_target_options(parser)
    # fmt: off
    add = (events := parser.add_argument_group("events")).add_argument
    add("-e", "--event", action="append", default=[], metavar="EVENTS",
        help="count these, and sample on the first (default: cycles,instructions)")
    arguments.add_metrics(events, "give each function these")
    add("--sample-each", action="store_true",
        help="sample each counted event itself, so that no function's counts blur with another's")
    add("--sample", metavar="EVENT", help="sample on this event instead")
    add("-F", "--freq", type=_rate_hz, metavar="HZ",
        help=f"samples a second (default: {DEFAULT_RATE_HZ}); 0 for none, or max")
    add("-c", "--count", type=arguments.positive_count, metavar="PERIOD",
        help="take a sample every PERIOD events instead")
    add("--call-graph", type=arguments.call_graph, metavar="auto|fp|dwarf[,SIZE]|none",
        help="auto (the default) unwinds the workload's stacks; fp follows frame pointers;"
        " dwarf copies SIZE (8K) of every process's stack")
    add("-g", dest="call_graph", action="store_const", const=(CallGraph.FP, None),
        help="--call-graph fp")
    add("--regs", nargs="?", const="all", metavar="LIST", help="keep registers with each sample")
    add("-d", "--data-address", action="store_true", help="keep the address that was touched")
    add("--off-cpu", action="store_true", help="keep the stack of each thread as it blocks")
    add("--irq", action="store_true", help="time each interrupt and softirq")
    add("--time-calls", action="append", default=[], metavar="FUNCTION[@BINARY]",
        help="make each call of this function a phase; can be repeated")
    add("--syscalls", action="store_true", help="time each system call")
    add("--marks", action="store_true",
        help="let the command name its phases, on the descriptor in GATORPY_MARK_FD")
    add("--no-jit", action="store_true", help="don't ask Node or Java to name their compiled code")

    add = parser.add_argument_group("the capture").add_argument
    add("-o", "--output", metavar="FILE",
        help=f"- for standard output (default: {arguments.DEFAULT_CAPTURE})")
    add("--repeat", type=arguments.positive_count, default=1, metavar="N",
        help="record N runs into the folder that -o names, for diff")
    add("--raw", action="store_true",
        help="don't pack the capture, so that it keeps its stack copies")
    add("--pack", action="store_true",
        help="fail unless it can be packed, with lines for every process")
    add("--last", type=arguments.positive_duration_s, metavar="T",
        help="keep only the last T, in memory; write it at the end, and on each SIGUSR2")
    add("--rotate", type=arguments.positive_duration_s, metavar="T",
        help="write a whole capture for each T, into the folder that -o names")
    add("--keep", type=arguments.size_bytes, metavar="SIZE",
        help="with --rotate, delete the oldest captures to stay within this size")
    add("--max-size", type=arguments.size_bytes, metavar="SIZE",
        help="stop at this size; with --last, the memory to use (default: 64M)")
    add("--compress", type=arguments.word, choices=("zstd", "zlib", "none"),
        help="default: zstd where it is installed")
    add("-m", "--ring-size", type=arguments.size_bytes, metavar="SIZE",
        help="the size of each CPU's ring buffer (default: 4M)")
    add("--watermark", type=arguments.size_bytes, metavar="SIZE",
        help="drain a ring when it holds this much")
    add("--on-full", type=arguments.word, choices=("drop", "block"), default="drop",
        help="when a ring fills: count the loss (the default), or pause the command")
    # fmt: on
    live.add_live_options(parser)
    record_view.add_view_options(parser)
    sensors.add_sensor_options(parser)
    engines.add_engine_options(parser)
    remote.add_remote_options(parser)
    return parser


def run(given: Namespace) -> int:
    _check(given)
    rotation.check(given)
    flight.check(given)
    if given.repeat > 1:
        return repeating.run(given)
    is_viewed = record_view.is_asked(given)
    live.settle_output(given)
    return record_view.with_viewer(given, _record) if is_viewed else _record(given)


def _record(given: Namespace) -> int:
    finishing.check(given)
    if remote.is_asked(given):
        remote.check(given)
        from gatorpy.cli import remote_run

        return remote_run.record(given)
    registers = _registers(given.regs)
    given.workload_only |= given.on_full == "block"
    target = targets.make_target(given, default=None)
    if target.cgroups:
        target = targets.with_members(target)
        given.pid = list(target.pids)
    with ExitStack() as resources:
        target = replace(target, asks_jvms=not given.no_jit)
        if target.command and not given.no_jit and given.freq != 0:
            from gatorpy.record.runtimes.node import with_names

            target = replace(target, command=resources.enter_context(with_names(target.command)))
        outcome = _record_here(given, target, registers)
    given.ending_signal = outcome.signal
    packed: set[str] = set()
    try:
        packed = finishing.finish(given, outcome.files)
    finally:
        summarise(outcome, given, given.output in packed)
    return targets.exit_status(outcome.reason, outcome.exit)


def _record_here(given: Namespace, target: Target, registers: int) -> Outcome:
    following = live.live_options(given)
    if options := engines.ptrace_options(given, target):
        with targets.helper_for(target, for_pids=True) as helper, StatusLine() as status:
            from gatorpy.record.ptrace.engine import PtraceEngine
            from gatorpy.record.recorder import record

            assert helper
            options = replace(options, live=following, flight=flight.flight_options(given))
            options = replace(options, rotation=rotation.rotation_options(given))
            tuning.for_recording()
            return record(options, partial(PtraceEngine, options, helper), _Console(status))
    return _record_with_perf(given, target, registers, following)


def _record_with_perf(
    given: Namespace, target: Target, registers: int, following: LiveOptions | None
) -> Outcome:
    call_graph, stack_bytes = given.call_graph or (CallGraph.AUTO, None)
    options = RecordOptions(
        target,
        given.output,
        __version__,
        events=tuple(given.event),
        metrics=tuple(given.metrics),
        samples_each=given.sample_each,
        sample=given.sample,
        rate_hz=given.freq,
        period=given.count,
        call_graph=call_graph,
        stack_bytes=stack_bytes or DEFAULT_STACK_BYTES,
        registers=registers,
        data_address=given.data_address,
        off_cpu=given.off_cpu,
        irq=given.irq,
        timed_calls=tuple(name for one in given.time_calls for name in arguments.names(one)),
        syscalls=given.syscalls,
        ring_bytes=given.ring_size,
        watermark_bytes=given.watermark,
        block=given.on_full == "block",
        codec=given.compress,
        max_bytes=given.max_size,
        sensor=sensors.sensor_options(given),
        live=following,
        rotation=rotation.rotation_options(given),
    )
    with targets.helper_for(options.target) as helper, StatusLine() as status:
        from gatorpy.record.binaries.kallsyms import Kallsyms

        tuning.before_recording_threads()
        # After the fork, and beside the imports that follow.
        (kallsyms := Kallsyms()).read_ahead(options.codec)
        from gatorpy.record.perf.engine import PerfEngine
        from gatorpy.record.recorder import record

        options = replace(options, flight=flight.flight_options(given))
        tuning.for_recording()
        return record(options, partial(PerfEngine, options, helper, kallsyms), _Console(status))


class _Console:
    def __init__(self, status: StatusLine) -> None:
        self.shows_progress = status.enabled
        self._status = status

    def notice(self, notice: Notice) -> None:
        terminal.say(notice.text)

    def announce(self, *lines: str) -> None:
        terminal.say(*lines)

    def progress(self, progress: Progress) -> None:
        state = "recording" if progress.counting else "waiting"
        size = format_size(progress.size_bytes)
        processes = f"{progress.processes:,} process{'es' * (progress.processes != 1)}"
        self._status.show(
            f"gatorpy: {state} {progress.counted_s:.1f} s, {tally(progress)}, {size}, {processes}"
        )


def _check(given: Namespace) -> None:
    if given.freq is not None and given.count:
        raise UsageError("-F and -c both set how often to sample.", "Leave one out.")
    if given.freq == 0 and (given.sample or given.regs or given.data_address or given.metrics):
        raise UsageError("-F 0 takes no samples, so they can't be chosen or added to.")
    if given.on_full == "block" and not given.count:
        raise UsageError("--on-full block needs -c.", "Give the period, as in: -c 100000")
    if given.on_full == "block" and (given.all_cpus or not given.command):
        raise UsageError("--on-full block pauses a command, so it needs one, and can't go with -a.")
    if given.ring_size and not _SMALLEST_RING <= given.ring_size <= LARGEST_RING_BYTES:
        raise UsageError(
            f"-m must be from 4K to 1G, not {format_size(given.ring_size)}.",
            "It is a size with a unit, such as 512K or 4M, and not a number of pages.",
        )


def _rate_hz(typed: str) -> float:
    return HIGHEST_RATE_HZ if arguments.word(typed) == "max" else arguments.rate_hz(typed)


def _registers(typed: str | None) -> int:
    try:
        return 0 if typed is None else register_mask(os.uname().machine, typed)
    except ValueError as failure:
        raise UsageError(
            f"--regs: {failure}.", "If that is the command, put -- before it."
        ) from None
