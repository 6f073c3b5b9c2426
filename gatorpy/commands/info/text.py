"""`gatorpy info` as text."""

from __future__ import annotations

from collections import Counter
from typing import Any

from gatorpy.text.cpu_list import format_clusters
from gatorpy.text.words import count_of, format_command, printable

_EVENTS = {
    "switches": "switches",
    "wakeups": "wake-ups",
    "idle_events": "idle changes",
    "frequency_events": "frequency changes",
}
_EXTRAS = {"off_cpu": "the stack of each wait", "irq": "interrupts"}


def format_info(info: dict[str, Any]) -> list[str]:
    host, workload, cpu_s = info["host"], info["workload"], info["recorder_cpu_s"]
    system = f"Linux {host['kernel'] or '?'} on {host['machine'] or '?'}"
    paused_s = info["paused_s"]
    state = "complete" if info["complete"] else "incomplete"
    state += ", packed" if info["packed"] else ""
    origin = f"format {info['format_version']}, {state}, {info['engine']} engine"
    events = [f"{info[key]:,} {name}" for key, name in _EVENTS.items() if info[key] is not None]
    fields = [
        ("Capture", f"perf.data, {state}" if info["engine"] == "perf.data" else origin),
        ("Machine", ", ".join(filter(None, (host["hostname"], host["model"], system)))),
        *(("", line) for line in format_clusters(info["cpus"])),
        ("Scope", "the whole system" if info["scope"] == "system" else "the workload alone"),
        ("Workload", workload and _workload(workload)),
        ("Duration", "" if info["duration_s"] is None else f"{info['duration_s']:.3f} s"),
        ("Samples", _samples(info["samples_by_event"], info["sampling"])),
        ("Stacks", info["sampling"] and info["sampling"]["call_graph"]),
        ("Holds", info["holds_stack_bytes"] and "bytes of stacks, which gatorpy pack drops"),
        ("Also", ", ".join(what for key, what in _EXTRAS.items() if info[key])),
        ("Pace", info["pace"] and _pace(info["pace"])),
        (
            "Python",
            info["python"] and "{reads:,} stacks read, {torn:,} torn".format(**info["python"]),
        ),
        ("Counters", ", ".join(info["counters"]) or "none"),
        ("Sensors", _sensors(info)),
        ("Marks", ", ".join(f"{m['name']} ({m['duration_s']:.3f} s)" for m in info["marks"])),
        ("Events", ", ".join(events)),
        ("Lost", count_of(info["lost"], "record")),
        ("Paused", info["pauses"] and f"{count_of(info['pauses'], 'time')}, {paused_s:.3f} s"),
        ("Recorder", cpu_s and f"{cpu_s:.2f} s of CPU"),
        *(("Note", note) for note in info["notes"]),
    ]
    return [f"{name:<10}{printable(value)}" for name, value in fields if value]


def _workload(workload: dict[str, Any]) -> str:
    code = workload["exit_code"]
    ending = "" if code is None else f", exit status {code}"
    return f"{format_command(workload['argv'])} (pid {workload['pid']}{ending})"


def _samples(counts: dict[str, int], sampling: dict[str, Any] | None) -> str:
    if not sampling:
        return "none asked for"
    if counts.keys() - {sampling["event"]}:
        return ", ".join(f"{count:,} of {event}" for event, count in counts.items())
    count = sum(counts.values())
    rate_hz, period = sampling["rate_hz"], sampling["period"] or 0
    pace = f"at {rate_hz:g} Hz" if rate_hz else f"with a period of {period:,}"
    precise = f", precise level {sampling['precise']}" if sampling["precise"] else ""
    return f"{count:,} of {sampling['event']} {pace}{precise}"


def _pace(pace: dict[str, Any]) -> str:
    parts = [
        pace["reached_hz"] is not None and f"{pace['reached_hz']:.1f} Hz reached",
        pace["missed_ticks"] is not None and f"{count_of(pace['missed_ticks'], 'tick')} missed",
        pace["held_ns"] is not None and f"threads held for {pace['held_ns'] / 1e9:.3f} s in all",
    ]
    return ", ".join(part for part in parts if part)


def _sensors(info: dict[str, Any]) -> str:
    totals = [f"energy from {sensor['name']}" for sensor in info["sensors"] if sensor["is_total"]]
    totals += ["energy estimated by the kernel's model"] * info["energy_model"]
    others = Counter(s["quantity"].replace("_", " ") for s in info["sensors"] if not s["is_total"])
    return ", ".join([*totals, *(f"{count} of {quantity}" for quantity, count in others.items())])
