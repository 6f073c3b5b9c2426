"""`gatorpy doctor`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from gatorpy.cli import arguments, terminal
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.linux.machine import Machine, read_machine
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.linux.sensors.devices import further_settings
from gatorpy.record.doctor.checks import survey_devices, survey_sensors
from gatorpy.record.doctor.text import format_doctor


def parser() -> arguments.Parser:
    parser = arguments.Parser("doctor", "Try each capability, and say how to get the missing ones.")
    parser.add_argument(
        "--sysroot", metavar="DIR", help="describe the machine whose proc/ and sys/ lie in DIR"
    )
    help_text = "record and count a workload with a known answer, on each cluster"
    parser.add_argument("--self-test", action="store_true", help=help_text)
    parser.add_json()
    return parser


def run(given: Namespace) -> int:
    if given.self_test and given.sysroot is not None:
        raise UsageError("--self-test tries this machine.", "Leave out --sysroot.")
    machine = read_machine(given.sysroot or "")
    root = given.sysroot or machine_root()
    sensors, devices = survey_sensors(root), survey_devices(root)
    if given.sysroot is not None and not (machine.cpus or sensors or devices):
        raise GatorpyError(
            f"{given.sysroot} lists no CPU, in proc/cpuinfo or in sys/devices/system/cpu.",
            "Copy the board's /proc/cpuinfo to proc/cpuinfo in that directory.",
        )
    checks = []
    if given.sysroot is None:  # only a running kernel can be tried
        from gatorpy.record.doctor.checks import run_checks

        checks = [asdict(check) for check in run_checks(machine)]
    result = {
        "model": machine.model,
        "cpus": machine.cpu_values(),
        "checks": checks,
        "sensors": sensors,
        "devices": devices,
        "settings": list(further_settings(root)),
        "self_test": (tried := _self_test(given, machine)),
    }
    terminal.show([terminal.json_text(result)] if given.json else format_doctor(result))
    return int(any(one["agrees"] is False for one in tried or ()))


def _self_test(given: Namespace, machine: Machine) -> list[dict[str, Any]] | None:
    if not given.self_test:
        return None
    from gatorpy.cli.repeating import own_command
    from gatorpy.cli.self_test import self_test

    return self_test(machine, own_command(given))
