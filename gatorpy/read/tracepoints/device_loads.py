"""The load that each devfreq governor finds on its device, as readings of a sensor."""

from __future__ import annotations

from gatorpy.formats.stream.roles import Role
from gatorpy.read.events import SensorReading
from gatorpy.read.ordering import Block
from gatorpy.read.sensor_metadata import SensorInfo, SensorMetadata

_FIELDS = ("dev_name", "busy_time", "total_time")
_MOST_DEVICES = 64


def device_loads(block: Block, sensors: SensorMetadata) -> list[SensorReading]:
    """Adds each device to `sensors`, under a negative id, unless sysfs gives its load too."""
    readings, data = [], block.words.view("u1")
    for description, records, fields in block.samples(Role.DEVICE_LOAD):
        known = description.tracepoint.fields if description.tracepoint else {}
        if not known.keys() >= set(_FIELDS):
            continue
        columns = records.time_ns.tolist(), fields.raw_start.tolist(), fields.raw_length.tolist()
        for time_ns, start, size in zip(*columns, strict=True):
            payload = data[start : start + size].tobytes()
            name, busy, total = (known[field].decode(payload) for field in _FIELDS)
            is_sound = isinstance(busy, int) and isinstance(total, int) and 0 <= busy <= total
            if is_sound and total and (sensor := _sensor(sensors, str(name))):
                readings.append(SensorReading(time_ns, sensor, 100 * int(busy) / int(total)))
    return readings


def _sensor(sensors: SensorMetadata, name: str) -> SensorInfo | None:
    for number, sensor in sensors.all.items():
        if (sensor.name, sensor.quantity) == (name, "load"):
            return sensor if number < 0 else None
    if (number := min([0, *sensors.all]) - 1) < -_MOST_DEVICES:
        return None
    sensors.all[number] = SensorInfo(name, "load", "%", None, False, None)
    return sensors.all[number]
