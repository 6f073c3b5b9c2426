"""The report's figures for memory and devices."""

from __future__ import annotations

from gatorpy.analysis.timeline.sensors import shown_unit
from gatorpy.analysis.totals.resources import DEVICES, Resources, Saturation, Used
from gatorpy.formats.ids import Pid
from gatorpy.model.rows import DeviceUse, MemoryUse, Row, Victim
from gatorpy.read.events import OomKill
from gatorpy.read.reader import Reader

_KILLED = 128 + 9
_NEAR_NS = 2_500_000_000  # a kill is noticed within this of the exit


def usage_fields(used: Used | None) -> Row:
    """A GPU's engines work side by side, so its time is that of the busiest."""
    return {
        "peak_rss_bytes": (used.peak_rss_bytes or None) if used else None,
        "peak_is_final": used.is_final if used else None,
        "minor_faults": used.minor_faults if used else None,
        "major_faults": used.major_faults if used else None,
        "gpu_s": max(used.gpu_ns.values()) / 1e9 if used and used.gpu_ns else None,
        "gpu_peak_bytes": used.gpu_peak_bytes if used else None,
    }


def memory_use(reader: Reader, resources: Resources, processes: set[Pid]) -> MemoryUse:
    """`processes` has the pids that the report is about."""
    used = {process: one for process, one in resources.used.items() if process.pid in processes}
    largest = max(used, key=lambda process: used[process].peak_rss_bytes, default=None)
    peak, swapped = usage_fields(used[largest] if largest else None), resources.totals("swap")
    stalls = {s: area for s, area in resources.areas.items() if s.quantity == "stall"}
    minor, major = _faults_at_exit(reader)
    minor = max(minor, sum(one.minor_faults for one in used.values()))
    major = max(major, sum(one.major_faults for one in used.values()))
    return {
        "largest": largest.name if largest else None,
        "peak_rss_bytes": peak["peak_rss_bytes"],
        "peak_is_final": peak["peak_is_final"],
        "minor_faults": minor if used else None,
        "major_faults": major if used else None,
        "swapped_in_bytes": round(swapped["swapped in"]) if swapped else None,
        "swapped_out_bytes": round(swapped["swapped out"]) if swapped else None,
        "pressure_pct": {
            sensor.name.removesuffix(" pressure"): round(area / resources.known_s[sensor], 2)
            for sensor, area in stalls.items()
            if resources.known_s[sensor]
        },
        "oom_kills": [_victim(reader, kill) for kill in resources.oom_kills],
    }


def _faults_at_exit(reader: Reader) -> tuple[int, int]:
    """Readings miss a brief process, and the end of any other. The command's exit has them all,
    but says nothing of when or whose they were."""
    meta, windows = reader.meta, reader.windows
    if not (meta.trailer and meta.workload and meta.workload.exact_start):
        return 0, 0
    if reader.selection.filters or meta.starts_late or len(windows) != 1:
        return 0, 0
    pids, [(_, end_ns)] = meta.workload.pids, windows.spans(reader.end_ns)
    exits_ns = [one.process.exit_ns for one, _ in reader.tasks.labels if one.process.pid in pids]
    return meta.trailer.faults if any(at and at <= end_ns for at in exits_ns) else (0, 0)


def _victim(reader: Reader, kill: OomKill) -> Victim:
    """Without the kernel's log, a command that died of SIGKILL just then is the likely one."""
    ours = {one.process.pid for one, _ in reader.tasks.labels if one.process.in_workload}
    trailer, is_ours = reader.meta.trailer, kill.pid in ours if kill.pid else None
    is_killed = trailer and (trailer.reason, trailer.exit_code) == ("exit", _KILLED)
    if is_ours is None and is_killed and reader.end_ns - kill.time_ns < _NEAR_NS:
        is_ours = True
    return {"pid": kill.pid, "name": kill.name, "in_workload": is_ours}


def device_use(resources: Resources, saturation: Saturation | None) -> list[DeviceUse]:
    rows: list[DeviceUse] = [
        {
            "name": sensor.name,
            "mean": round(area / resources.known_s[sensor], 2),
            "unit": shown_unit(sensor),
            "blocked_while_saturated_s": saturation.blocked_s(sensor)
            if saturation and sensor.quantity in DEVICES
            else None,
        }
        for sensor, area in resources.areas.items()
        if sensor.quantity in (*DEVICES, "bandwidth") and resources.known_s[sensor]
    ]
    return sorted(rows, key=lambda row: (row["unit"], -row["mean"]))
