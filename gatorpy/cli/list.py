"""`gatorpy list`."""

from __future__ import annotations

from argparse import Namespace

from gatorpy.cli import arguments, terminal
from gatorpy.linux.machine import read_machine
from gatorpy.record.doctor.listing import list_events, list_sensors
from gatorpy.record.doctor.text import format_event_list


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "list", "Show this machine's events, where they open, and its sensors."
    )
    help_text = "part of a name, a kind or a PMU; wildcards work too"
    parser.add_argument("pattern", nargs="?", default="", metavar="PATTERN", help=help_text)
    parser.add_json()
    return parser


def run(given: Namespace) -> int:
    machine = read_machine()
    events, warnings = list_events(machine, given.pattern)
    sensors = list_sensors(given.pattern)
    if not (events or sensors) and given.pattern:
        warnings.append(f"no event that opens here, and no sensor, matches {given.pattern!r}.")
    result = {
        "cpus": machine.cpu_values(),
        "events": events,
        "sensors": sensors,
        "warnings": warnings,
    }
    terminal.show([terminal.json_text(result)] if given.json else format_event_list(result))
    terminal.warn(warnings)
    return 0
