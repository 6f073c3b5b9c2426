"""Which engine takes the samples, and the options that only one of them has."""

from __future__ import annotations

import os
from argparse import Namespace

from gatorpy import __version__
from gatorpy.cli import arguments, sensors
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.formats.kernel.perf_abi import LARGEST_COPY, USUAL_COPY
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.record.options import DEFAULT_RATE_HZ, HIGHEST_RATE_HZ, PtraceOptions, Target

_PERF_ONLY = {
    "all_cpus": "-a",
    "cpu": "-C",
    "event": "-e",
    "metrics": "-M",
    "sample_each": "--sample-each",
    "sample": "--sample",
    "count": "-c",
    "regs": "--regs",
    "data_address": "-d",
    "irq": "--irq",
    "time_calls": "--time-calls",
    "syscalls": "--syscalls",
}
_RING_OPTIONS = {"ring_size": "-m", "watermark": "--watermark"}
_PTRACE_ONLY = {
    name.replace("-", "_"): f"--{name}"
    for name in ("interval", "randomize", "stop-all", "max-samples", "scan-stack", "max-frames")
} | {"isolate": "--isolate", "fifo": "--fifo", "rr": "--rr"}
_SLOWEST_HZ, _FASTEST_HZ = 1e-5, 100_000


def add_engine_options(parser: arguments.Parser) -> None:
    # fmt: off
    parser.add_argument(
        "--engine", type=arguments.word, choices=("auto", "perf", "ptrace"), default="auto",
        help="how samples are taken; auto is perf_event, or ptrace where that is refused")
    add = parser.add_argument_group("the ptrace engine, which each of these selects").add_argument
    add("--interval", type=arguments.positive_duration_s, metavar="T",
        help="the time between samples, in place of -F")
    add("--randomize", action="store_true",
        help="vary the time between samples, as is done when no rate is given")
    add("--stop-all", action="store_true", help="hold all threads at once for each sample")
    add("--max-samples", type=arguments.positive_count, metavar="N", help="stop after N samples")
    add("--scan-stack", action="store_true", help="guess callers where unwinding fails")
    add("--max-frames", type=arguments.positive_count, metavar="N", help="unwind at most N frames")
    add("--isolate", action="store_true", help="give the sampler a CPU of its own")
    add("--fifo", type=arguments.priority, metavar="PRIO",
        help="run sampler and workload under SCHED_FIFO")
    add("--rr", type=arguments.priority, metavar="PRIO", help="the same, under SCHED_RR")
    # fmt: on


def ptrace_options(given: Namespace, target: Target) -> PtraceOptions | None:
    """Returns the ptrace engine's options, or None if perf_event is to be used."""
    remarks = _choose(given, target)
    if remarks is None:
        if isinstance(given.freq, float):
            raise UsageError(
                f"-F {given.freq:g} is not a whole number, which perf_event needs.",
                "Round it, or add --engine ptrace.",
            )
        return None
    if given.fifo and given.rr:
        raise UsageError("--fifo and --rr contradict each other.", "Leave one out.")
    call_graph, stack_bytes = given.call_graph or (CallGraph.AUTO, None)
    usual_bytes = LARGEST_COPY if call_graph is CallGraph.AUTO else USUAL_COPY
    if call_graph is CallGraph.NONE and given.scan_stack:
        raise UsageError("--scan-stack needs the stacks that --call-graph none leaves out.")
    policy = os.SCHED_FIFO if given.fifo else os.SCHED_RR
    return PtraceOptions(
        target,
        given.output,
        __version__,
        remarks=remarks,
        rate_hz=_rate_hz(given),
        randomize=given.randomize or (given.freq is None and given.interval is None),
        stop_all=given.stop_all,
        max_samples=given.max_samples,
        call_graph=call_graph,
        stack_bytes=stack_bytes or usual_bytes,
        scan_stack=given.scan_stack,
        max_frames=given.max_frames,
        isolate=given.isolate,
        real_time=(policy, given.fifo or given.rr) if given.fifo or given.rr else None,
        codec=given.compress,
        max_bytes=given.max_size,
        sensor=sensors.sensor_options(given),
    )


def _choose(given: Namespace, target: Target) -> tuple[tuple[str, str], ...] | None:
    """What to say about using ptrace, or None for perf_event."""
    ours, has_workload = _typed(given, _PTRACE_ONLY), bool(target.command or target.pids)
    if given.engine == "perf":
        if ours:
            raise UsageError(f"{ours} is for the ptrace engine.", "Leave out it or --engine perf.")
        return None
    if given.engine == "ptrace" or ours:
        asker = "--engine ptrace" if given.engine == "ptrace" else ours
        if theirs := _typed(given, _PERF_ONLY | _RING_OPTIONS):
            raise UsageError(f"{theirs} needs perf_event, so it can't go with {asker}.")
        if not has_workload:
            raise UsageError(f"{asker} needs a command or -p.", "Add: -- COMMAND")
        return () if asker != ours else (("engine", f"using the ptrace engine, for {ours}."),)
    # Only here, since --remote works where there is no Linux.
    from gatorpy.linux.machine import online_cpus
    from gatorpy.linux.perf import rights

    refusal = rights.probe_rights(min(online_cpus())).own_tasks if has_workload else None
    if not refusal:
        return None
    cause = f"can't use perf_event: {refusal.cause}."
    if theirs := _typed(given, _PERF_ONLY):
        raise GatorpyError(cause, refusal.fix, f"Or leave out {theirs}, to sample with ptrace.")
    if second := rights.probe_ptrace():
        raise GatorpyError(cause, refusal.fix, f"Nor ptrace: {second.cause}. {second.fix}")
    text = (
        "using the ptrace engine, which sees only the workload, in user space:"
        f" {refusal.cause}. {refusal.fix}"
    )
    unused = _typed(given, _RING_OPTIONS)
    return (("engine", text + (f" It has no rings, so {unused} is unused." if unused else "")),)


def _typed(given: Namespace, flags: dict[str, str]) -> str | None:
    return next((flag for name, flag in flags.items() if getattr(given, name)), None)


def _rate_hz(given: Namespace) -> float:
    if given.interval and given.freq is not None:
        raise UsageError("-F and --interval both set how often to sample.", "Leave one out.")
    rate_hz: float = DEFAULT_RATE_HZ if given.freq is None else given.freq
    rate_hz = _FASTEST_HZ if rate_hz == HIGHEST_RATE_HZ else rate_hz
    rate_hz = round(1 / given.interval, 12) if given.interval else rate_hz
    if (rate_hz or given.interval) and not _SLOWEST_HZ <= rate_hz <= _FASTEST_HZ:
        raise UsageError("ptrace can sample from once a day to 100,000 times a second.")
    if not rate_hz and given.max_samples:
        raise UsageError("-F 0 takes no samples, so --max-samples would never be reached.")
    return int(rate_hz) if rate_hz == int(rate_hz) else rate_hz
