"""Nothing that a release offered may go: flags, their choices, arguments, columns and JSON fields.

`fixtures/released.json` only grows. At a release, add what is new: python -m tests.test_released
"""

import importlib
import inspect
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

import gatorpy
from gatorpy.cli import COMMANDS

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "released.json"
EVERY_BY = ("function", "binary", "line", "thread", "process", "cpu", "cluster")
TABLES = ("samples", "switches", "wakeups", "idle", "frequency")


def flags(command):
    for action in importlib.import_module(f"gatorpy.cli.{command}").parser()._actions:
        for flag in action.option_strings:
            yield from (flag, *(f"{flag}={choice}" for choice in action.choices or ()))


def members(thing):
    """With the arguments of each, and the place of those that can be given without a name."""
    for name, member in vars(thing).items():
        if not name.startswith("_"):
            yield name
            yield from (f"{name}({one})" for one in arguments(member) if inspect.isfunction(member))


def arguments(function):
    found = inspect.signature(function).parameters.values() if callable(function) else ()
    for place, one in enumerate(found):
        yield f"{place}:{one.name}" if one.kind is one.POSITIONAL_OR_KEYWORD else one.name


def fields(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            if re.fullmatch(r"[a-z_]+", key):
                yield f"{path}{key}"
                if key not in ("counts", "syscalls"):  # whose keys come from the capture
                    yield from fields(item, f"{path}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, path)


def offered():
    found = defaultdict(set, {f"gatorpy {name}": set(flags(name)) for name in COMMANDS})
    found["open()"], found["Sensor()"] = (
        set(arguments(gatorpy.open)),
        set(arguments(gatorpy.Sensor)),
    )
    for name in ("big-little", "packed", "ptrace", "scheduling"):
        capture = gatorpy.open(FIXTURES / "format-1" / f"{name}.gpy")
        found["a capture"].update(members(type(capture)))
        found["info"].update(fields(capture.info()))
        found["diff"].update(fields(capture.diff(capture, fail_above_pct=5)))
        found["tree"].update(fields(capture.call_tree()))
        for by in EVERY_BY:
            report = capture.report(by)
            found[f"rows by {by}"].update(fields(report.pop("rows")))
            found["report"].update(fields(report))
        for event in capture.events():
            found[f"the event {event['type']}"].update(fields(event))
        for table in TABLES:
            found[table].update(dict(getattr(capture, table)))
    return found


@pytest.mark.slow
def test_all_that_was_released_is_still_there():
    now, released = offered(), json.loads(RELEASED.read_text())
    gone = {what: set(names.split()) - now[what] for what, names in released.items()}
    assert {what: names for what, names in gone.items() if names} == {}


if __name__ == "__main__":
    every = offered()
    for what, names in json.loads(RELEASED.read_text()).items():
        every[what].update(names.split())
    lines = {what: " ".join(sorted(names)) for what, names in sorted(every.items())}
    RELEASED.write_text(json.dumps(lines, indent=1) + "\n")
