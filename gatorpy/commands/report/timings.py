"""The reports that are of measured times, and not of samples, as the JSON that they print."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.profile.weights import is_narrowed
from gatorpy.analysis.query import Query, Timing
from gatorpy.analysis.timeline.activity import Activities
from gatorpy.analysis.timeline.thread_events import sees_wakeups
from gatorpy.analysis.totals.critical_path import CriticalPath
from gatorpy.analysis.totals.phases import Phases, SystemCalls
from gatorpy.analysis.totals.single_waits import SingleWaits
from gatorpy.commands.info.facts import duration_s, workload_row
from gatorpy.commands.report.wait_rows import UNKNOWN, call_site_rows, path_rows, wait_rows
from gatorpy.errors import CaptureError
from gatorpy.formats.stream.roles import Role
from gatorpy.model.rows import Json
from gatorpy.read.reader import Reader

_NOTABLE_SHARE = 0.01
_Result = Callable[[list[str]], Json]  # it adds its own warnings to the list


def make_timings(reader: Reader, timing: Timing, query: Query) -> Json:
    filters, driver = reader.selection.filters, Driver(reader)
    if filters.cpus or filters.by_code:
        raise CaptureError(
            "these times belong to threads, not to a CPU or to code.",
            "Leave out -C, --binary, --user and --kernel.",
        )
    results: list[_Result] = []
    driver.on_start.append(lambda: results.append(_PLANS[timing](driver, query)))
    for _ in driver.batches():
        pass
    warnings, meta = reader.warnings(), reader.meta
    is_of_workload = is_narrowed(reader, query) and meta.workload and not filters.by_task
    return {
        "by": timing.value,
        "scope": "workload" if is_of_workload else meta.scope.value,
        "filters": filters.typed(),
        "workload": workload_row(reader),
        "start_ns": reader.counting.start_ns,
        "duration_s": duration_s(reader),
        **results[0](warnings),
        "conditions": meta.conditions,
        "warnings": warnings,
    }


def _phases(driver: Driver, query: Query) -> _Result:
    phases = driver.need(Phases)

    def result(warnings: list[str]) -> Json:
        rows, occurrences = phases.rows(), phases.occurrences
        if not occurrences.names:
            warnings.append("this capture has no phases. Record with --marks or --time-calls.")
        called = {one["name"] for one in phases.totals()}
        for name in (name for name in driver.reader.meta.calls if name not in called):
            warnings.append(f"no call of {name} was seen. One that is inlined can't be.")
        warnings += occurrences.warnings()
        return {"rows": rows}

    return result


def _system_calls(driver: Driver, query: Query) -> _Result:
    if not driver.reader.meta.has_role(Role.SYSCALL_RETURN):
        raise CaptureError("this capture has no system calls.", "Record with --syscalls.")
    calls = driver.need(SystemCalls, is_narrowed(driver.reader, query))
    return lambda _: {"rows": calls.rows()}


def _critical_path(driver: Driver, query: Query) -> _Result:
    reader, path = driver.reader, driver.need(CriticalPath, query.system, stacks=True)

    def result(warnings: list[str]) -> Json:
        warnings += _lacks(reader, path.activities)
        rows: Sequence[Any] = path_rows(reader, path)
        unknown_s = sum(
            row["path_s"] for row in rows if (row["name"], row["tid"]) == (UNKNOWN, None)
        )
        if unknown_s > _NOTABLE_SHARE * path.total_ns / 1e9:
            warnings.append(
                f"{unknown_s:.3f} s of the path is unknown: events were missed, or its threads had"
                " not begun or had ended. Choose another stretch with --time."
            )
        return {"path_s": path.total_ns / 1e9, "rows": rows}

    return result


def _waits(driver: Driver, query: Query) -> _Result:
    reader = driver.reader
    waits = driver.need(SingleWaits, is_narrowed(reader, query))

    def result(warnings: list[str]) -> Json:
        warnings += _lacks(reader, waits.activities)
        if not reader.meta.has_wait_stacks:
            warnings.append("these waits have no stacks or system calls. Record with --off-cpu.")
        rows = wait_rows(reader, waits, query.inline)
        return {"rows": rows, "call_sites": call_site_rows(reader, waits)}

    return result


def _lacks(reader: Reader, activities: Activities) -> list[str]:
    if cause := activities.why_not():
        raise CaptureError(f"what each thread waited for is not known: {cause}.")
    if sees_wakeups(reader.meta):
        return []
    ticks = " Times are known only to a tick." * reader.meta.is_ptrace
    return [
        "this capture has no wake-ups, so only a fork or an exit shows who waited for whom, and not"
        f" a lock, a pipe or a socket.{ticks} For those, record as root, without --workload-only."
    ]


_PLANS = {
    Timing.PHASE: _phases,
    Timing.SYSCALL: _system_calls,
    Timing.CRITICAL_PATH: _critical_path,
    Timing.WAITS: _waits,
}
