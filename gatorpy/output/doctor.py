"""`gatorpy doctor` as text."""

from __future__ import annotations

from typing import Any

from gatorpy.formats.text import printable
from gatorpy.output.clusters import format_clusters
from gatorpy.output.sensor_list import format_sensors

_NO_SENSOR = "No sensor of power or energy. For a bench meter, use --sensor file:PATH:UNIT."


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
    return lines + (_self_test(result["self_test"]) if result["self_test"] else [])


def _self_test(results: list[dict[str, Any]]) -> list[str]:
    lines = ["", "A workload with known answers:"]
    for one in results:
        mark, found = {True: "ok", False: "NO", None: "--"}[one["agrees"]], one["cause"]
        found = found or f"{one['measured']:,.0f}, where {one['expected']:,.0f} was expected"
        lines.append(printable(f"{mark}  CPU {one['cpu']}, {one['name']}: {found}."))
    if any(one["agrees"] is False for one in results):
        return [*lines, "Don't rely on what disagrees. If the machine was busy, try again."]
    return [*lines, "All that could be measured agrees."]
