"""The options that choose a sensor, which `record` and `stat` share."""

from __future__ import annotations

import argparse

from gatorpy.cli import arguments
from gatorpy.errors import UsageError
from gatorpy.record.options import AUTO, DEFAULT_SENSOR_HZ, MODEL, NONE, SensorOptions

_SLOWEST_HZ, _FASTEST_HZ = 0.01, 1000


def add_sensor_options(parser: arguments.Parser, *, has_model: bool = True) -> None:
    add = parser.add_argument_group("energy").add_argument
    model = " model," if has_model else ""
    # fmt: off
    add("--sensor", default=AUTO, metavar="SPEC",
        help=f"auto (the default), none,{model} a name from `gatorpy list sensor`, file:PATH:UNIT"
        " or cmd:COMMAND:UNIT, where UNIT is W, mW, uW, J, mJ or uJ")
    add("--sensor-rate", type=arguments.rate_hz, metavar="HZ",
        help=f"readings a second (default: {DEFAULT_SENSOR_HZ}), or the sensor's own if lower")
    # fmt: on


def sensor_options(given: argparse.Namespace) -> SensorOptions:
    if given.sensor_rate is not None and not _SLOWEST_HZ <= given.sensor_rate <= _FASTEST_HZ:
        raise UsageError(
            f"--sensor-rate must be from {_SLOWEST_HZ} to {_FASTEST_HZ}.",
            "To read no sensor, use --sensor none.",
        )
    word = arguments.word(given.sensor)
    spec = word if word in (AUTO, NONE, MODEL) else given.sensor.strip()
    return SensorOptions(spec, given.sensor_rate)
