"""`gatorpy stat`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import TYPE_CHECKING, Any, TextIO

from gatorpy.cli import arguments, sensors, targets, terminal, tuning
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.formats.stream.roles import Scope
from gatorpy.record.destination import check_writable, give_to_invoking_user
from gatorpy.record.options import MODEL, Reason, Split, StatOptions
from gatorpy.record.stat import text as text

if TYPE_CHECKING:
    from gatorpy.record.notices import Notices
    from gatorpy.record.stat.runs import Run, StatInterval

_SHORTEST_INTERVAL_S = 0.01


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "stat",
        "Count events for a command, for running processes, or for the whole system.",
        "gatorpy stat [options] [-- COMMAND...]",
    )
    targets.add_target_options(parser)
    # fmt: off
    group = parser.add_argument_group("counts")
    add = group.add_argument
    add("-e", "--event", action="append", default=[], metavar="EVENTS",
        help="in perf's syntax; `gatorpy list` shows them")
    arguments.add_metrics(group, "count these")
    add("--topdown", dest="metrics", action="append_const", const="topdown", help="-M topdown")
    add("-I", "--interval", type=_interval_s, metavar="T",
        help="print the counts every T, as in 500ms or 2s")
    add("-r", "--repeat", type=arguments.positive_count, default=1, metavar="N",
        help="run N times, and show the mean and its spread")
    add("-d", "--detailed", action="count", default=0, help="add cache events; up to three times")
    add("-o", "--output", metavar="FILE", help="- for standard output (default: standard error)")
    add("--by", type=arguments.word, choices=["cgroup"], help="rows for each container or service")
    add = group.add_mutually_exclusive_group().add_argument
    add("--per-cpu", "-A", dest="split", action="store_const", const=Split.CPU, default=Split.NONE,
        help="a row for each CPU")
    add("--per-cluster", dest="split", action="store_const", const=Split.CLUSTER,
        help="a row for each cluster")
    add = group.add_mutually_exclusive_group().add_argument
    add("--csv", action="store_true", help="print CSV")
    add("-x", "--field-separator", metavar="SEP", help="print perf's columns, with SEP between")
    add("--json", action="store_true", help="print one JSON value")
    # fmt: on
    sensors.add_sensor_options(parser, has_model=False)
    return parser


def run(given: Namespace) -> int:
    if (given.by or given.cgroup) and (given.pid or given.tid or given.workload_only):
        raise UsageError(
            "cgroups are counted on whole CPUs.", "Leave out -p, -t and --workload-only."
        )
    given.all_cpus |= bool(given.by or given.cgroup)
    target = targets.make_target(given, default=Scope.WORKLOAD)
    if given.repeat > 1 and given.interval:
        raise UsageError("--repeat and -I can't be used together.", "Leave one out.")
    if given.repeat > 1 and not (target.command or target.duration_s):
        raise UsageError("--repeat needs a command or --duration.", "Add: -- COMMAND")
    events, detail = tuple(given.event), given.detailed
    rest = detail, bool(given.by), tuple(given.metrics)
    options = StatOptions(target, events, given.split, given.interval, given.repeat, *rest)
    sensor = sensors.sensor_options(given)
    if sensor.spec == MODEL:
        raise UsageError(
            "stat can't use --sensor model: it does not see at what frequency each CPU was busy.",
            "Use: gatorpy record --sensor model -- COMMAND; gatorpy report --by process",
        )
    with _Results(given) as results, targets.helper_for(target) as helper, ExitStack() as resources:
        from gatorpy.record.notices import Notices
        from gatorpy.record.sensors.source import open_source
        from gatorpy.record.stat.result import interval_value, stat_value
        from gatorpy.record.stat.runs import Stat

        notices = Notices(lambda notice: results.warn(notice.text))
        stat = Stat(options, notices)
        source = open_source(sensor, notices, resources)
        if target.enter_stops and target.duration_s is None:
            results.warn("counting until ENTER or Ctrl-C.")
        # On a thread, so that a reader that stalls can't hold up the run or its end.
        with ThreadPoolExecutor(1) as printer:

            def show(interval: StatInterval) -> None:
                printer.submit(results.interval, interval_value(interval, stat), stat.scope)

            tuning.for_recording()
            runs = stat.run(helper, show, source)
        _note_failures(runs, notices)
        result = stat_value(stat, options, runs)
        results.total(result | {"warnings": [notice.text for notice in notices.given]})
    return next(filter(None, (targets.exit_status(r.reason, r.exit) for r in reversed(runs))), 0)


def _interval_s(typed: str) -> float:
    seconds = arguments.positive_duration_s(typed)
    # perf takes milliseconds here, and every other time of ours is in seconds.
    if typed.strip().isdigit() and seconds >= 100:
        raise UsageError(
            f"-I {typed} is ambiguous.", f"Write {typed}ms, as perf means it, or {typed}s."
        )
    if seconds < _SHORTEST_INTERVAL_S:
        raise UsageError(f"-I {typed} is too short.", "The shortest interval is 10ms.")
    return seconds


def _note_failures(runs: list[Run], notices: Notices) -> None:
    failed = [run.exit for run in runs if run.reason is Reason.EXIT and run.exit]
    failed = [exited for exited in failed if exited.exit_code]
    if failed:
        often = f" in {len(failed)} of {len(runs)} runs" if len(runs) > 1 else ""
        notices.add("failed", f"the command failed{often}: it {targets.describe_exit(failed[-1])}.")


class _Results(AbstractContextManager["_Results"]):
    """A file is checked at once, but emptied only when there is something to put in it."""

    def __init__(self, given: Namespace) -> None:
        self._given = given
        self._file: TextIO | None = None
        self._failure: OSError | None = None
        self._header = [text.CSV_HEADER + ",cgroup" * bool(given.by or given.cgroup)] * given.csv
        try:
            if given.output not in (None, "-"):
                check_writable(given.output)
        except OSError as failure:
            raise self._error(failure) from None

    def __exit__(self, kind: object, *_: object) -> None:
        if self._file:
            with suppress(OSError):  # every write was flushed, so its failure is known
                self._file.close()
        if self._failure and not kind and not isinstance(self._failure, BrokenPipeError):
            raise self._error(self._failure)

    def warn(self, message: str) -> None:
        is_for_a_program = self._given.json or self._given.field_separator is not None
        if self._given.output or not is_for_a_program:  # else that has the stream to itself
            terminal.say(message)

    def interval(self, interval: dict[str, Any], scope: Scope) -> None:
        if (separator := self._given.field_separator) is not None:
            self._write(text.perf_rows(interval, separator))
        elif self._given.csv:
            self._write(text.csv_rows(interval))
        elif not self._given.json:
            self._write(text.format_interval(interval, scope is Scope.SYSTEM))

    def total(self, result: dict[str, Any]) -> None:
        usage = targets.format_usage(result["rusage"]) if result["rusage"] else []
        if self._given.json:
            self._write([terminal.json_text(result)])
        elif (separator := self._given.field_separator) is not None:
            self._write([] if result["intervals"] else text.perf_rows(result, separator))
        elif self._given.csv:
            self._write(text.csv_rows(result))
            terminal.tell(usage)
        else:
            self._write([*[""] * bool(result["intervals"]), *text.format_stat(result), *usage])

    def _write(self, lines: Iterable[str]) -> None:
        output, lines, self._header = self._given.output, [*self._header, *lines], []
        if not output:
            return terminal.tell(lines)
        try:
            if not self._file:
                self._file = _open(output)
            self._file.writelines(f"{line}\n" for line in lines)
            self._file.flush()
        except OSError as failure:  # the command must still be seen to its end
            self._failure = failure
        return None

    def _error(self, failure: OSError) -> GatorpyError:
        cause = f"can't write {self._given.output}: {failure.strerror}."
        return GatorpyError(cause, "Choose another place with -o.")


def _open(output: str) -> TextIO:
    is_new = output != "-" and not os.path.lexists(output)
    place = os.dup(sys.stdout.fileno()) if output == "-" else output
    file = open(place, "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    if is_new:
        give_to_invoking_user(file.fileno())
    return file
