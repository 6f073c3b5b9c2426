"""`gatorpy list`."""

from __future__ import annotations

import os
from argparse import Namespace

from gatorpy.cli import arguments, terminal
from gatorpy.errors import GatorpyError
from gatorpy.linux.machine import read_machine
from gatorpy.record.doctor.listing import Listing, list_sensors
from gatorpy.record.doctor.text import format_event_list


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "list", "Show this machine's events, where they open, its metrics and its sensors."
    )
    help_text = "part of a name, a kind such as metric, or a PMU; wildcards work too"
    parser.add_argument("pattern", nargs="?", default="", metavar="PATTERN", help=help_text)
    help_text = "describe the machine whose proc/ and sys/ are in DIR; nothing is tried"
    parser.add_argument("--sysroot", metavar="DIR", help=help_text)
    parser.add_json()
    return parser


def run(given: Namespace) -> int:
    root = os.path.expanduser(given.sysroot or "")
    machine = read_machine(root)
    if not machine.cpus:
        fix = "It needs proc/cpuinfo, or sys/devices/system/cpu."
        raise GatorpyError(f"{given.sysroot} describes no CPU.", fix)
    listing = Listing(machine, given.pattern, is_here=not root)
    events, warnings = listing.events()
    metrics, sensors = listing.metrics(), [] if root else list_sensors(given.pattern)
    if not (events or sensors or metrics) and given.pattern:
        warnings.append(f"no event that opens here, and no sensor, matches {given.pattern!r}.")
    result = {
        "cpus": machine.cpu_values(),
        "events": events,
        "metrics": metrics,
        "sensors": sensors,
        "warnings": warnings,
    }
    terminal.show([terminal.json_text(result)] if given.json else format_event_list(result))
    terminal.warn(warnings)
    return 0
