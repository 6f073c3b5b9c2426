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
    return [*lines, "", *(format_sensors(result["sensors"]) or [_NO_SENSOR])]
