"""What a capture says about its sensors, apart from their readings."""

from __future__ import annotations

from dataclasses import field

from gatorpy.formats.stream.framing import Body
from gatorpy.frozen import frozen, mutable
from gatorpy.read.values import amount, cpu_number, number, optional


@frozen
class SensorInfo:
    name: str
    quantity: str
    unit: str | None
    rate_hz: float | None
    is_total: bool
    normal: float | None  # its value when nothing is throttled


@mutable
class SensorMetadata:
    """Each `read_…` method takes the body of that kind of frame, and raises if it is malformed."""

    all: dict[int, SensorInfo] = field(default_factory=dict)
    total: SensorInfo | None = None
    model: dict[int, list[tuple[int, float]]] = field(default_factory=dict)  # kHz and W, by CPU

    def read_sensor(self, body: Body) -> None:
        self.all[number(body["id"])] = sensor = SensorInfo(
            str(body["name"]),
            str(body["quantity"]),
            optional(str, body.get("unit")),
            optional(amount, body.get("rate_hz")),
            bool(body.get("is_total")),
            optional(amount, body.get("normal")),
        )
        if sensor.is_total and sensor.quantity in ("power", "energy"):
            self.total = self.total or sensor

    def read_energy_model(self, body: Body) -> None:
        for domain in body["domains"]:
            if states := sorted((number(khz), amount(watts)) for khz, watts in domain["states"]):
                self.model |= dict.fromkeys(map(cpu_number, domain["cpus"]), states)
