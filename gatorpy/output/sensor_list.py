"""The sensors of `list` and `doctor`, as text."""

from __future__ import annotations

from typing import Any

from gatorpy.output.columns import Column, format_table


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
