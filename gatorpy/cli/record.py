"""`gatorpy record`."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import replace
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
    sensors,
    targets,
    terminal,
)
from gatorpy.cli.record_summary import summarise, tally
from gatorpy.cli.status_line import StatusLine
from gatorpy.errors import UsageError
from gatorpy.formats.registers import register_mask
from gatorpy.formats.roles import CallGraph
from gatorpy.formats.text import format_size
from gatorpy.record.lean_start import import_trio
from gatorpy.record.options import (
    DEFAULT_RATE_HZ,
    DEFAULT_STACK_BYTES,
    HIGHEST_RATE_HZ,
    LARGEST_RING_BYTES,
    LiveOptions,
    RecordOptions,
    Target,
)

if TYPE_CHECKING:
    from gatorpy.record.notices import Notice
    from gatorpy.record.outcome import Outcome, Progress

_SMALLEST_RING = 4096


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "record",
        "Record the whole system while a command runs, or until stopped; or running processes.",
        "gatorpy record [options] [-- COMMAND...]",
    )
    targets.add_target_options(parser)
    # fmt: off
    add = parser.add_argument_group("events").add_argument
    add("-e", "--event", action="append", default=[], metavar="EVENTS",
        help="count these, and sample on the first (default: cycles,instructions)")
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
    add("--marks", action="store_true",
        help="let the command name its phases, on the descriptor in GATORPY_MARK_FD")

    add = parser.add_argument_group("the capture").add_argument
    add("-o", "--output", metavar="FILE",
        help=f"- for standard output (default: {arguments.DEFAULT_CAPTURE})")
    add("--repeat", type=arguments.positive_count, default=1, metavar="N",
        help="record N runs into the folder that -o names, for diff")
    add("--raw", action="store_true",
        help="leave the capture as it was recorded, with its copies of stacks")
    add("--pack", action="store_true",
        help="fail unless it can be packed, with lines for every process")
    add("--last", type=arguments.positive_duration_s, metavar="T",
        help="keep only the last T, in memory; write it at the end, and on each SIGUSR2")
    add("--max-size", type=arguments.size_bytes, metavar="SIZE",
        help="stop at this size; with --last, the memory to use (default: 64M)")
    add("--compress", type=arguments.word, choices=("zstd", "zlib", "none"),
        help="default: zstd where it is installed")
    add("-m", "--ring-size", type=arguments.size_bytes, metavar="SIZE",
        help="of each CPU's ring (default: 4M)")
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
    flight.check(given)
    if given.repeat > 1:
        return repeating.run(given)
    is_viewed = record_view.is_asked(given)
    live.settle_output(given)
    return record_view.with_viewer(given, _record) if is_viewed else _record(given)


def _record(given: Namespace) -> int:
    finishing.check(given)
    if remote.is_asked(given):
        return remote.run(given)
    registers = _registers(given.regs)
    given.workload_only |= given.on_full == "block"
    target = targets.make_target(given, default=None)
    following = live.live_options(given)
    if options := engines.ptrace_options(given, target):
        with targets.helper_for(target, for_pids=True) as helper, StatusLine() as status:
            import_trio()
            from gatorpy.record.ptrace.recorder import record

            assert helper
            options = replace(options, live=following, flight=flight.flight_options(given))
            outcome = record(options, helper, _Console(status))
    else:
        outcome = _record_with_perf(given, target, registers, following)
    given.ending_signal = outcome.signal
    packed: set[str] = set()
    try:
        packed = finishing.finish(given, outcome.files)
    finally:
        summarise(outcome, given, given.output in packed)
    return targets.exit_status(outcome.reason, outcome.exit)


def _record_with_perf(
    given: Namespace, target: Target, registers: int, following: LiveOptions | None
) -> Outcome:
    call_graph, stack_bytes = given.call_graph or (CallGraph.AUTO, None)
    options = RecordOptions(
        target,
        given.output,
        __version__,
        events=tuple(given.event),
        sample=given.sample,
        rate_hz=given.freq,
        period=given.count,
        call_graph=call_graph,
        stack_bytes=stack_bytes or DEFAULT_STACK_BYTES,
        registers=registers,
        data_address=given.data_address,
        off_cpu=given.off_cpu,
        irq=given.irq,
        ring_bytes=given.ring_size,
        watermark_bytes=given.watermark,
        block=given.on_full == "block",
        codec=given.compress,
        max_bytes=given.max_size,
        sensor=sensors.sensor_options(given),
        live=following,
    )
    with targets.helper_for(options.target) as helper, StatusLine() as status:
        import_trio()
        from gatorpy.record.recorder import record

        return record(
            replace(options, flight=flight.flight_options(given)), helper, _Console(status)
        )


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
    if given.freq == 0 and (given.sample or given.regs or given.data_address):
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
