"""`gatorpy doctor`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from gatorpy.cli import arguments, terminal
from gatorpy.errors import GatorpyError
from gatorpy.linux.machine import read_machine
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.output.doctor import format_doctor
from gatorpy.record.sensing.survey import survey_sensors


def parser() -> arguments.Parser:
    parser = arguments.Parser("doctor", "Try each capability, and say how to get the missing ones.")
    parser.add_argument(
        "--sysroot", metavar="DIR", help="describe the machine whose proc/ and sys/ lie in DIR"
    )
    parser.add_json()
    return parser


def run(given: Namespace) -> int:
    machine = read_machine(given.sysroot or "")
    sensors = survey_sensors(given.sysroot or machine_root())
    if given.sysroot is not None and not (machine.cpus or sensors):
        raise GatorpyError(
            f"{given.sysroot} lists no CPU, in proc/cpuinfo or in sys/devices/system/cpu.",
            "Copy the board's /proc/cpuinfo to proc/cpuinfo in that directory.",
        )
    checks = []
    if given.sysroot is None:  # only a running kernel can be tried
        from gatorpy.record.checks import run_checks

        checks = [asdict(check) for check in run_checks(machine)]
    result = {
        "model": machine.model,
        "cpus": machine.cpu_values(),
        "checks": checks,
        "sensors": sensors,
    }
    terminal.show([terminal.json_text(result)] if given.json else format_doctor(result))
    return 0
