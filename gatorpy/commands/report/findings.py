"""What an overview's figures plainly show, in sentences, the weightiest kind first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from gatorpy.commands.report.count_fields import blur_note
from gatorpy.formats.stream.roles import Scope
from gatorpy.model.metrics import METRICS, PERCENT
from gatorpy.model.rows import Finding, Report, Row
from gatorpy.model.steal import Stolen
from gatorpy.read.metadata import CLOCKS, Metadata
from gatorpy.text.cpu_list import name_cpus
from gatorpy.text.words import format_size

_MUCH = 0.3  # of the wall time, or of the samples
_NOTABLE = 0.1
_SLIGHT = 0.02
_BRIEF_S = 0.01
_LONG_ENOUGH_S = 0.05  # to judge a frequency by
_SWAPPED_BYTES = 4 << 20
_LONGEST_NAME = 40
_MOST_EXPLAINED = 3
_POOR_IPC, _GOOD_IPC = 0.5, 1.5
# By code: what is said of a function, and the least value of each metric that shows it.
_LIMITS: dict[str, tuple[str, dict[str, float]]] = {
    "memory_bound": ("is bound by memory", {"l2_cache_mpki": 10, "ll_cache_read_mpki": 5}),
    "tlb_bound": ("is slowed by TLB misses", {"dtlb_mpki": 5}),
    "branch_bound": ("is slowed by its branches", {"branch_mpki": 10, "bad_speculation": 25}),
    "backend_bound": (
        "stalls in the back end",
        {"backend_bound": 50, "backend_stalled_cycles": 50},
    ),
    "frontend_bound": (
        "is short of instructions",
        {"l1i_cache_mpki": 20, "frontend_bound": 30, "frontend_stalled_cycles": 30},
    ),
}
_CAP = "a cap on the frequency of "


def findings(report: Report, meta: Metadata) -> list[Finding]:
    """`report` has an overview. Each finding has a `code` and a `text`."""
    kinds: dict[str, Callable[[Report], Iterator[str]]] = {
        "oom_kill": _oom_kills,
        "swapping": _swapping,
        "quota": _quota,
        "stolen": _stolen,
        "device_saturated": _saturated,
        "blocked": lambda report: _blocked(report, meta),
        "waited_for_cpu": lambda report: _waited(report, meta),
        "throttled": _throttled,
        "slow_clock": _slow_clock,
        "little_cores": _little_cores,
        **{code: partial(_limited, code) for code in _LIMITS},
        "low_ipc": _low_ipc,
        "kernel": _kernel,
        "idle_samples": _idle_samples,
        "held": _held,
        "unsampled": lambda report: _unsampled(report, meta),
        "blurred": _blurred,
    }
    return [{"code": code, "text": text} for code, find in kinds.items() for text in find(report)]


def lived(report: Report) -> tuple[float, float]:
    """The time that the wall time's shares are of, and the part of it that is unknown. The
    recorder's moments before a command starts and after it ends are none of the command's."""
    overview, duration_s = report["overview"], report["duration_s"] or 0
    length_s = overview["life_s"] or duration_s
    unknown_s = (overview["wall_time"] or {}).get("unknown_s") or 0
    return length_s, max(0, unknown_s - (duration_s - length_s))


def _oom_kills(report: Report) -> Iterator[str]:
    victims = report["overview"]["memory"]["oom_kills"]
    for victim in sorted(victims, key=lambda one: not one["in_workload"])[:_MOST_EXPLAINED]:
        if victim["name"]:
            whose = "" if victim["in_workload"] or not report["workload"] else ", another process"
            yield f"The OOM killer ended {_name(victim['name'])} ({victim['pid']}){whose}."
        elif victim["in_workload"]:
            yield "The OOM killer ended a process, just as the command died of SIGKILL."
        else:
            yield "The OOM killer ended a process. Record as root to see which."


def _swapping(report: Report) -> Iterator[str]:
    memory = report["overview"]["memory"]
    sizes = [memory["swapped_in_bytes"] or 0, memory["swapped_out_bytes"] or 0]
    if sum(sizes) >= _SWAPPED_BYTES:
        said = "The machine was swapping: {} in and {} out".format(*map(format_size, sizes))
        pct = memory["pressure_pct"].get("memory", 0)
        yield (
            f"{said}. Some task waited for memory {pct:.0f}% of the time."
            if pct >= 1
            else f"{said}."
        )


def _quota(report: Report) -> Iterator[str]:
    held_s, (length_s, _) = (report["overview"]["wall_time"] or {}).get("quota_s"), lived(report)
    if held_s and held_s >= max(_SLIGHT * length_s, _BRIEF_S):
        yield f"Its cgroup's CPU quota held it for {brief_time(held_s)}. See --by cgroup."


def _stolen(report: Report) -> Iterator[str]:
    overview = report["overview"]
    threads, machine = overview["threads"], overview["machine"] or {}
    whose, cpu_s = ("its", threads["cpu_s"]) if threads else ("the", machine.get("busy_s"))
    if (stolen := Stolen(overview["stolen_s"] or 0, cpu_s or 0)).is_notable:
        yield (
            f"The hypervisor stole about {brief_time(stolen.stolen_s)} of {whose} CPU time"
            f" ({stolen.share:.0%})."
        )


def _saturated(report: Report) -> Iterator[str]:
    length_s, _ = lived(report)
    times_s = {
        d["name"]: d["blocked_while_saturated_s"] or 0 for d in report["overview"]["devices"]
    }
    least_s = max(_NOTABLE * length_s, _BRIEF_S)
    if names := [name for name, time_s in times_s.items() if length_s and time_s >= least_s]:
        name = max(names, key=times_s.__getitem__)
        yield f"It was blocked for {brief_time(times_s[name])} while {_name(name)} was saturated."


def _blocked(report: Report, meta: Metadata) -> Iterator[str]:
    overview, (length_s, _) = report["overview"], lived(report)
    blocked_s = (overview["wall_time"] or {}).get("blocked_s")
    if not (blocked_s and length_s and blocked_s >= max(_MUCH * length_s, _BRIEF_S)):
        return
    said = f"It was blocked for {_at_least(report)}{blocked_s / length_s:.0%} of the time"
    if not (places := overview["blocked_in"]):
        how = "See --off-cpu" if meta.has_wait_stacks else "To see where, record with --off-cpu"
        yield f"{said}. {how}."
        return
    # With several threads, the longest wait can be that of one that had nothing to do.
    longest = [one for one in places[:2] if one["blocked_s"] >= _MUCH * places[0]["blocked_s"]]
    listed = " and ".join(f"{_name(p['function'])} ({brief_time(p['blocked_s'])})" for p in longest)
    is_alone = overview["threads"] and overview["threads"]["count"] == 1
    whose = ", mostly" if is_alone else ". Its threads slept longest"
    if sum(one["blocked_s"] for one in longest) < blocked_s / 2:
        whose = whose.replace("mostly", "longest")
    yield f"{said}{whose} in {listed}. See --off-cpu."


def _waited(report: Report, meta: Metadata) -> Iterator[str]:
    overview, (length_s, _) = report["overview"], lived(report)
    if not (threads := overview["threads"]):
        return
    waited_s = threads["runnable_s"] or (overview["wall_time"] or {}).get("runnable_s")
    if not waited_s or waited_s < max(_NOTABLE * max(length_s, threads["cpu_s"] or 0), _BRIEF_S):
        return
    who = "It" if threads["count"] == 1 else "Its threads"
    said = f"{who} waited {_at_least(report)}{brief_time(waited_s)} for a CPU"
    rivals = [
        one for one in overview["waited_behind"] or () if one["runnable_s"] >= _NOTABLE * waited_s
    ]
    listed = [f"{_rival(one['name'])} ({brief_time(one['runnable_s'])})" for one in rivals[:2]]
    if listed:
        yield f"{said}, behind {' and '.join(listed)}."
    elif meta.scope is Scope.WORKLOAD:
        yield f"{said}. To see who had it, record the whole system."
    else:
        yield f"{said}."


def _at_least(report: Report) -> str:
    length_s, unknown_s = lived(report)
    return "at least " if unknown_s > _SLIGHT * length_s else ""


def _rival(name: str | None) -> str:
    if name is None:
        return "each other"
    return "a CPU that was idle" if name == "[idle]" else _name(name)


def _throttled(report: Report) -> Iterator[str]:
    causes = (report["throttled"] or {}).get("sensors_s", {})
    for cause, time_s in sorted(causes.items(), key=lambda item: -item[1]):
        if cause.startswith(_CAP):
            cpus = _name(cause.removeprefix(_CAP))
            yield f"{cpus} {_was(cpus)} capped for {brief_time(time_s)}."
        else:
            yield f"The machine was throttled for {brief_time(time_s)}, by {_name(cause)}."


def _slow_clock(report: Report) -> Iterator[str]:
    for cluster in report["overview"]["clusters"]:
        true, announced = cluster["true_khz"], cluster["announced_khz"]
        is_judged = (cluster["cpu_s"] or 0) >= _LONG_ENOUGH_S
        if is_judged and true and announced and true < (1 - _NOTABLE) * announced:
            yield (
                f"{name_cpus(cluster['cpus'])} ran at {true / 1e3:,.0f} MHz by the count of cycles,"
                f" below the {announced / 1e3:,.0f} MHz announced."
            )


def _little_cores(report: Report) -> Iterator[str]:
    overview = report["overview"]
    little = [cluster for cluster in overview["clusters"] if cluster["size"] == "little"]
    pct = sum(cluster["time_pct"] or 0 for cluster in little)
    is_sampled = any(cluster["cpu_s"] is None for cluster in little)
    least = sum(cluster["self_low_pct"] or 0 for cluster in little) if is_sampled else pct
    if overview["subject"] == "tasks" and min(pct, least) >= 100 * _MUCH:
        yield f"{pct:.0f}% of its CPU time was on little cores."


def _hot(report: Report) -> list[Row]:
    """Returns the functions whose metrics are worth a sentence."""
    rows = report["rows"][:_MOST_EXPLAINED]
    return [row for row in rows if (row["self_pct"] or 0) >= 100 * _NOTABLE and row["metrics"]]


def _limit_of(row: Row) -> tuple[str, str] | None:
    """Returns the first kind of limit that a function's metrics show, and the metric."""
    if row["blurred"] or (row["ipc"] or 0) >= _GOOD_IPC:
        return None
    signs = ((code, *sign) for code, (_, some) in _LIMITS.items() for sign in some.items())
    return next(
        ((c, name) for c, name, least in signs if row["metrics"].get(name, 0) >= least), None
    )


def _limited(code: str, report: Report) -> Iterator[str]:
    for row in _hot(report):
        if (limit := _limit_of(row)) and limit[0] == code:
            metric, value = METRICS[limit[1]], row["metrics"][limit[1]]
            figure = f"{value:.0f} {metric.about} per thousand instructions"
            if metric.unit == PERCENT:
                figure = f"{value:.0f}% of {metric.about}"
            ipc = f"IPC {row['ipc']:.1f}, " if row["ipc"] else ""
            yield f"{_name(row['function'])} {_LIMITS[code][0]}: {ipc}{figure}."


def _low_ipc(report: Report) -> Iterator[str]:
    for row in _hot(report)[:1]:
        if list(row["metrics"]) == ["ipc"] and not row["blurred"] and (row["ipc"] or 0) < _POOR_IPC:
            said = f"{_name(row['function'])} has an IPC of only {row['ipc']:.2f}."
            yield f"{said} To see why, record with -M topdown or -M cache."


def _blurred(report: Report) -> Iterator[str]:
    yield from filter(None, [blur_note(report["rows"][:_MOST_EXPLAINED])])


def _kernel(report: Report) -> Iterator[str]:
    overview = report["overview"]
    if (overview["kernel_low_pct"] or 0) >= 100 * _MUCH:
        weight = _name(report["weight"] or "")
        what = "CPU time was" if weight.startswith(CLOCKS) else f"{weight} were"
        whose = "its" if overview["subject"] == "tasks" else "the"
        yield f"{overview['kernel_pct']:.0f}% of {whose} {what} in the kernel. See --kernel."


def _idle_samples(report: Report) -> Iterator[str]:
    if (pct := report["overview"]["idle_samples_pct"] or 0) >= 100 * _NOTABLE:
        yield f"{pct:.0f}% of this profile is of CPUs that were idle."


def _held(report: Report) -> Iterator[str]:
    held_s, length_s = report["overview"]["quality"]["held_s"], report["duration_s"]
    if held_s and length_s and held_s >= _NOTABLE * length_s:
        yield f"The recorder held its threads for {held_s:.2f} s in all, which slowed it."


def _unsampled(report: Report, meta: Metadata) -> Iterator[str]:
    if (pct := report["unsampled_pct"] or 0) < 100 * _NOTABLE or report["weight"] == "energy":
        return
    cause = "brief threads, lost records or a throttled sampler"
    if meta.is_ptrace:
        cause = "the ends of brief threads, or code between calls that come microseconds apart"
    elif "no_kernel" in meta.notice_codes and (report["weight"] or "").startswith(CLOCKS):
        cause = "time in the kernel, which only root may sample here, or brief threads"
    yield f"{pct:.0f}% is [unsampled]: {cause}."


def brief_time(time_s: float) -> str:
    if 0 < time_s < 0.0995:
        return f"{time_s * 1e3:.2g} ms" if time_s >= 1e-4 else "<0.1 ms"
    return f"{time_s:,.{2 if 0 < time_s < 100 else 0}f} s"


def _was(cpus: str) -> str:
    return "were" if cpus.startswith("CPUs") else "was"


def _name(name: str) -> str:
    """A name's end says most."""
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
