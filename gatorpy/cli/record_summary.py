"""What `gatorpy record` says when it has finished."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from typing import TYPE_CHECKING

from gatorpy.cli import arguments, finishing, targets, terminal
from gatorpy.formats.text import count_of, format_size
from gatorpy.record.options import DEFAULT_RING_BYTES, LARGEST_RING_BYTES, Reason

if TYPE_CHECKING:
    from gatorpy.record.outcome import Outcome, Progress
    from gatorpy.tracer.sampling.messages import Pace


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
    if "shown_output" not in given:  # the other end of --remote says it
        details += finishing.contents(given, outcome.is_system, is_packed)
    if given.output != "-" and os.path.isfile(given.output):
        path = "" if given.output == arguments.DEFAULT_CAPTURE else f" {shlex.quote(given.output)}"
        by = " --by thread" if progress.samples is None else ""
        details.append(f"Next: gatorpy report{by}{path}")
    where = "standard output" if given.output == "-" else given.output
    where = getattr(given, "shown_output", None) or where
    size_bytes = os.path.getsize(given.output) if is_packed else progress.size_bytes
    kept = f"{format_size(size_bytes)} in {where}"
    if outcome.kept:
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
