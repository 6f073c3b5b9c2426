"""From what was typed after `--sensor` to the sensors that it means."""

from __future__ import annotations

import os
import re

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.linux.sensors import battery, hwmon, iio, pi, rapl
from gatorpy.linux.sensors.sensor import ENERGY, POWER, Meter, Rail, Sensor

ENTRY_POINTS = "gatorpy.sensors"
_FINDERS = {"hwmon": hwmon.find_rails, "iio": iio.find_rails, "battery": battery.find_rails}
# The labels that boards give to the rail that feeds all the others.
_WHOLE = {"vdd_in", "pom_5v_in", "vin", "dc_in", "pin", "total", "total power"}
_CPU_RAIL = re.compile(r"cpu|(?<![a-z])(arm|core|apu)(?![a-z])", re.IGNORECASE)
_SEE_LIST = "`gatorpy list sensor` shows those that are here."


def machine_root() -> str:
    return os.environ.get("GATORPY_SENSOR_ROOT", "")


def find_rails(root: str) -> list[Rail]:
    return [rail for find in _FINDERS.values() for rail in find(root)]


def choose_automatically(root: str) -> Meter | None:
    """Raises if there are sensors, but none that this user may read."""
    found = [rail for rail in find_rails(root) if rail.is_automatic]
    rails = [rail for rail in found if _is_readable(rail)]
    if not any(map(_is_whole, rails)):
        try:
            if meter := pi.find_meter(root) or rapl.find_meter(root):
                return meter
        except GatorpyError:
            if not rails:
                raise
    if not found:
        return None
    # A battery is the whole, but too slow to tell functions apart.
    return _meter([r for r in rails if not _is_battery(r)] or rails or found, is_named=False)


def choose(spec: str, root: str) -> Meter:
    """Finds the meter for a `--sensor` name other than auto, none, model and cmd."""
    typed, _, argument = spec.partition(":")
    kind = typed.strip().lower()
    if kind == "file":
        from gatorpy.linux.sensors.bench import file_sensor

        sensor = file_sensor(argument)
        return Meter(sensor.name, (sensor,))
    if kind == "pi":
        return _pi(argument.strip().lower(), root)
    if kind == "rapl":
        return _rapl(argument.strip().lower(), root)
    if kind in _FINDERS:
        rails = _FINDERS[kind](root)
        if chosen := [rail for rail in rails if _answers_to(rail, argument)]:
            return _meter(chosen, is_named=True, beside=rails)
        raise _missing(spec, [rail.sensor for rail in rails])
    rails = find_rails(root)
    if chosen := [rail for rail in rails if spec.strip() and _answers_to(rail, spec)]:
        return _meter(chosen, is_named=True, beside=rails)
    return _from_package(kind, argument, spec)


def _answers_to(rail: Rail, typed: str) -> bool:
    chips, labels = filter(None, rail.chip), list(filter(None, rail.labels))
    endings = ["", *(f"{mark}{label}" for mark in "/:" for label in labels)]
    names = ["", *labels, *(chip + ending for chip in chips for ending in endings)]
    return typed.strip().lower() in map(str.lower, names)


def _is_readable(rail: Rail) -> bool:
    return all(os.access(path, os.R_OK) for path in rail.paths)


def _is_whole(rail: Rail) -> bool:
    return any(label.lower() in _WHOLE for label in rail.labels)


def _feeds_the_cpus(rail: Rail) -> bool:
    return any(_CPU_RAIL.search(label) for label in rail.labels)


def _is_battery(rail: Rail) -> bool:
    return rail.sensor.name.startswith("battery:")


def _meter(rails: list[Rail], is_named: bool, beside: list[Rail] | None = None) -> Meter:
    """Makes one rail the total, since nothing says which rails contain which."""
    total = next(filter(_is_whole, rails), next(filter(_feeds_the_cpus, rails), rails[0]))
    name = total.sensor.name
    if not _is_readable(total):
        raise GatorpyError(f"this user may not read the sensor {name}.", "Run with sudo.")
    rivals = [rail for rail in rails if rail is not total]
    siblings = [rail for rail in beside or () if rail.chip == total.chip and rail not in rails]
    others = tuple(rail.sensor for rail in rivals + siblings if _is_readable(rail))
    remark = None
    if rivals and not _is_whole(total):
        remark = (
            f"energy is that of {name} alone, one of {len(rails)} sensors, which may not be"
            f" the whole machine. Choose another as in --sensor {rivals[0].sensor.name}."
        )
    elif not (is_named or _is_whole(total) or _is_battery(total)):
        remark = f"energy is that of {name}, which may not be the whole machine."
    return Meter(name, (total.sensor,), others, remark)


def _rapl(domain: str, root: str) -> Meter:
    meter = rapl.find_meter(root)
    if meter and not domain:
        return meter
    sensors = [*meter.parts, *meter.others] if meter else []
    # One kind of domain is disjoint from package to package.
    parts = tuple(s for s in sensors if f"/{s.name[5:]}".endswith(f"/{domain}"))
    if not parts:
        raise _missing(f"rapl:{domain}".rstrip(":"), sensors)
    name = parts[0].name if len(parts) == 1 else f"rapl:{domain}"
    return Meter(name, parts, tuple(sensor for sensor in sensors if sensor not in parts))


def _pi(rail: str, root: str) -> Meter:
    meter = pi.find_meter(root)
    if meter and not rail:
        return meter
    sensors = list(meter.parts) if meter else []
    if not (parts := tuple(one for one in sensors if one.name.lower() == f"pi:{rail}")):
        raise _missing(f"pi:{rail}".rstrip(":"), sensors)
    return Meter(parts[0].name, parts)


def _missing(spec: str, near: list[Sensor]) -> GatorpyError:
    names = ", ".join(sensor.name for sensor in near)
    cause = f"this machine has no sensor {spec} that gives power or energy."
    return GatorpyError(cause, f"It has: {names}." if names else _SEE_LIST)


def _from_package(kind: str, argument: str, spec: str) -> Meter:
    from importlib.metadata import entry_points  # slow, so only for a name that is not ours

    offered = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINTS)}
    if kind not in offered:
        forms = (
            "auto none model hwmon:NAME iio:NAME battery pi rapl file:PATH:UNIT cmd:COMMAND:UNIT"
        )
        raise UsageError(
            f"--sensor {spec!r} is neither a source nor the label of a rail here.",
            f"The sources are: {', '.join([*forms.split(), *offered])}.",
            _SEE_LIST,
        )
    try:
        sensor = offered[kind].load()(argument)
    except GatorpyError:
        raise
    except Exception as failure:  # another package's code
        raise GatorpyError(f"can't open the sensor {spec}: {failure}.") from None
    if not isinstance(sensor, Sensor) or sensor.quantity not in (POWER, ENERGY):
        cause = f"{offered[kind].value} did not return a Sensor of power or energy."
        raise GatorpyError(cause, "Tell the authors of its package.")
    return Meter(sensor.name, (sensor,))
