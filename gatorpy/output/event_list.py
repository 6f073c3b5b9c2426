"""`gatorpy list` as text."""

from __future__ import annotations

from typing import Any

from gatorpy.formats.cpu_list import format_cpu_list
from gatorpy.output.clusters import format_clusters
from gatorpy.output.columns import Column, format_table
from gatorpy.output.sensor_list import format_sensors


def format_event_list(result: dict[str, Any]) -> list[str]:
    def where(event: dict[str, Any]) -> str:
        clusters = event["clusters"] or ()
        return format_cpu_list(cpu["cpu"] for cpu in result["cpus"] if cpu["cluster"] in clusters)

    columns = [Column(title, is_text=True) for title in ("Event", "Kind", "CPUs", "Unit")]
    rows = [[e["name"], e["kind"], where(e), e["unit"] or ""] for e in result["events"]]
    events = [*format_clusters(result["cpus"]), "", *format_table(columns, rows)] if rows else []
    sensors = format_sensors(result["sensors"])
    return [*events, *[""] * bool(events and sensors), *sensors]
