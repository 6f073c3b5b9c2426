"""`gatorpy doctor` as text."""

from __future__ import annotations

from typing import Any

from gatorpy.text.columns import Column, format_table
from gatorpy.text.cpu_list import format_clusters, format_cpu_list
from gatorpy.text.words import count_of, printable

_NO_SENSOR = "No sensor of power or energy. For a bench meter, use --sensor file:PATH:UNIT."


def format_sensors(sensors: list[dict[str, Any]]) -> list[str]:
    columns = [Column("Sensor", is_text=True), Column("Now"), Column("", is_text=True)]
    rows = [
        [s["name"], "" if s["value"] is None else f"{s['value']:,.3f} {s['unit']}", _notes(s)]
        for s in sensors
    ]
    return format_table(columns, rows) if rows else []


def _notes(sensor: dict[str, Any]) -> str:
    notes = [
        sensor["default"] and "used by default",
        sensor["source"] == "estimated" and "an estimate, for record",
        sensor["rate_hz"] and f"up to {sensor['rate_hz']:.4g} Hz",
        sensor["problem"],
    ]
    return ", ".join(filter(None, notes))


def format_event_list(result: dict[str, Any]) -> list[str]:
    def where(event: dict[str, Any]) -> str:
        clusters = event["clusters"] or ()
        return format_cpu_list(cpu["cpu"] for cpu in result["cpus"] if cpu["cluster"] in clusters)

    def table(titles: str, rows: list[list[str]]) -> list[str]:
        columns = [Column(title, is_text=True) for title in titles.split(",")]
        return format_table(columns, rows) if rows else []

    events = [
        [e["name"], e["kind"], where(e), e["unit"] or "", e["description"] or ""]
        for e in result["events"]
    ]
    given: dict[str, dict[str, Any]] = {}
    lacking: dict[tuple[int, str], list[str]] = {}
    for one in result["metrics"]:
        if one["cause"]:
            lacking.setdefault((one["cluster"], one["cause"]), []).append(one["name"])
        else:
            given.setdefault(one["name"], one | {"clusters": []})["clusters"].append(one["cluster"])
    metrics = [
        [m["name"], m["group"] or "", where(m), m["unit"], m["description"]] for m in given.values()
    ]
    causes = [
        f"CPUs {where({'clusters': [cluster]})} lack {count_of(len(names), 'metric')}: {cause}."
        for (cluster, cause), names in lacking.items()
    ]
    parts = [
        format_clusters(result["cpus"]) if events or result["metrics"] else [],
        table("Event,Kind,CPUs,Unit,", events),
        table("Metric,Group,CPUs,Unit,", metrics) + causes,
        format_sensors(result["sensors"]),
    ]
    return [line for part in parts if part for line in ("", *part)][1:]


def format_doctor(result: dict[str, Any]) -> list[str]:
    lines = [printable(result["model"] or "Unknown model")]
    lines += [f"  {line}" for line in format_clusters(result["cpus"])]
    lines += [""] * bool(result["checks"])
    for check in result["checks"]:
        if check["ok"]:
            lines.append(printable(f"ok  {check['name']}"))
        else:
            lines.append(printable(f"NO  {check['name']}: {check['cause']}."))
            lines.append(printable(f"      {check['fix']}"))
    lines += ["", *(format_sensors(result["sensors"]) or [_NO_SENSOR])]
    lines += _devices(result["devices"]) + list(map(printable, result["settings"]))
    return lines + (_self_test(result["self_test"]) if result["self_test"] else [])


def _devices(devices: list[dict[str, Any]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for one in (one for one in devices if not one["problem"]):
        names.setdefault(one["quantity"].replace("_", " "), []).append(one["name"])
    rows = [[quantity, ", ".join(some)] for quantity, some in names.items()]
    rows += [
        [one["quantity"], f"{one['name']}: {one['problem']}"] for one in devices if one["problem"]
    ]
    columns = [Column("Also recorded", is_text=True), Column("", is_text=True)]
    return ["", *format_table(columns, rows)] if rows else []


def _self_test(results: list[dict[str, Any]]) -> list[str]:
    lines = ["", "A workload with known answers:"]
    for one in results:
        mark, found = {True: "ok", False: "NO", None: "--"}[one["agrees"]], one["cause"]
        found = found or f"{one['measured']:,.0f}, where {one['expected']:,.0f} was expected"
        lines.append(printable(f"{mark}  CPU {one['cpu']}, {one['name']}: {found}."))
    if any(one["agrees"] is False for one in results):
        return [*lines, "Don't rely on what disagrees. If the machine was busy, try again."]
    return [*lines, "All that could be measured agrees."]
