"""The events that come as frames of their own, a few each second, and not from the rings."""

from __future__ import annotations

from typing import Any, ClassVar

from gatorpy.formats.ids import Pid, Tid
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.frozen import frozen
from gatorpy.read.sensor_metadata import SensorInfo, SensorMetadata
from gatorpy.read.values import cpu_number, number, optional, sensor_value, task_id
from gatorpy.text.words import decode_name

# Beyond what reading the clocks one after another, or NTP's slewing, can explain.
_JUMP_NS = 50_000_000
_USED = ("rss_bytes", "peak_rss_bytes", "minor_faults", "major_faults")
_CLOCKS = ("monotonic_ns", "boottime_ns", "realtime_ns")


@frozen
class SideEvent:
    TYPE: ClassVar[str]
    time_ns: int

    def plain(self) -> dict[str, Any]:
        """The map that `dump` prints."""
        return {"type": self.TYPE, **vars(self)}


@frozen
class Counting(SideEvent):
    TYPE = "counting"
    on: bool


@frozen
class Hotplug(SideEvent):
    TYPE = "hotplug"
    cpu: int
    online: bool


@frozen
class FrequencyReading(SideEvent):
    TYPE = "frequency"
    cpu: int
    khz: int


@frozen
class CounterReading(SideEvent):
    TYPE = "counter"
    cpu: int
    state: str  # on, tick or off
    switches: int | None = None
    counts: dict[str, int] | None = None


@frozen
class Pause(SideEvent):
    TYPE = "pause"
    duration_ns: int
    tid: Tid


@frozen
class Mark(SideEvent):
    """The workload began a phase, or with no name, ended one."""

    TYPE = "mark"
    name: str | None


@frozen
class MissedSpan(SideEvent):
    TYPE = "missed"
    duration_ns: int
    cause: str


@frozen
class ClockReading(SideEvent):
    TYPE = "clock"
    monotonic_ns: int
    boottime_ns: int
    realtime_ns: int


@frozen
class Suspend(SideEvent):
    TYPE = "suspend"
    duration_ns: int


@frozen
class ClockStep(SideEvent):
    TYPE = "clock_step"
    step_ns: int


@frozen
class SensorReading(SideEvent):
    TYPE = "sensor"
    sensor: SensorInfo
    value: float | None

    def plain(self) -> dict[str, Any]:
        about = {key: getattr(self.sensor, key) for key in ("name", "quantity", "unit")}
        return {"type": self.TYPE, "time_ns": self.time_ns, **about, "value": self.value}


@frozen
class Usage(SideEvent):
    """What a process of the workload has used so far."""

    TYPE = "usage"
    pid: Pid
    rss_bytes: int
    peak_rss_bytes: int
    minor_faults: int
    major_faults: int
    gpu_bytes: int | None
    gpu_ns: dict[str, int] | None  # by engine
    is_final: bool


@frozen
class OomKill(SideEvent):
    TYPE = "oom_kill"
    pid: Pid | None
    name: str | None


class EventDecoder:
    def __init__(self, sensors: SensorMetadata) -> None:
        self._sensors = sensors
        self._clock: ClockReading | None = None

    def decode(self, kind: str, body: Body) -> list[SideEvent]:
        """Returns a frame's events, and raises if it is malformed."""

        def at() -> int:
            return number(body["time_ns"])

        match kind:
            case Kind.COUNTING:
                return [Counting(at(), bool(body["on"]))]
            case Kind.HOTPLUG:
                return [Hotplug(at(), cpu_number(body["cpu"]), bool(body["online"]))]
            case Kind.CPU if body.get("khz"):
                return [FrequencyReading(at(), cpu_number(body["cpu"]), number(body["khz"]))]
            case Kind.READING:
                cpu, state = cpu_number(body["cpu"]), str(body["state"])
                switches = optional(number, body.get("switches"))
                return [CounterReading(at(), cpu, state, switches, _counts(body.get("counts")))]
            case Kind.PAUSE:
                return [Pause(at(), number(body["duration_ns"]), task_id(body["tid"]))]
            case Kind.MARK:
                return [Mark(at(), optional(str, body["name"]))]
            case Kind.MISSED:
                return [MissedSpan(at(), number(body["duration_ns"]), str(body["cause"]))]
            case Kind.USAGE:
                rss, peak, minor, major = (number(body[name]) for name in _USED)
                gpu = optional(number, body.get("gpu_bytes")), _counts(body.get("gpu_ns"))
                pid, is_final = task_id(body["pid"]), bool(body.get("is_final"))
                return [Usage(at(), pid, rss, peak, minor, major, *gpu, is_final)]
            case Kind.OOM_KILL:
                name = optional(decode_name, body["name"])
                return [OomKill(at(), optional(task_id, body["pid"]), name)]
            case Kind.CLOCK:
                return self._clocks(ClockReading(at(), *(number(body[n], 2**62) for n in _CLOCKS)))
            case Kind.MEASURES:
                sensor = self._sensors.all[body["sensor"]]
                pairs = zip(body["times_ns"], body["values"], strict=True)
                return [SensorReading(number(ns), sensor, sensor_value(one)) for ns, one in pairs]
        return []

    def _clocks(self, now: ClockReading) -> list[SideEvent]:
        before, self._clock = self._clock or now, now
        awake, since_boot, real = (getattr(now, n) - getattr(before, n) for n in _CLOCKS)
        found: list[SideEvent] = [now]
        if since_boot - awake > _JUMP_NS:  # of the three, only the first stops in a suspend
            found.append(Suspend(now.time_ns, since_boot - awake))
        if abs(real - since_boot) > _JUMP_NS:
            found.append(ClockStep(now.time_ns, real - since_boot))
        return found


def _counts(counts: Body | None) -> dict[str, int] | None:
    return None if counts is None else {str(name): number(n) for name, n in counts.items()}
