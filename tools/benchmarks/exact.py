"""What a start costs on an ARM board, by the emulated one that counts instructions exactly."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from .bench import Bench
from .figures import Figure

_BOARD = Path(__file__).resolve().parents[1] / "board", "--flavour", "exact", "--", "sh", "-c"
_COMMANDS = {"record -o -": 400, "stat": 300}  # each with its target


def starts(bench: Bench) -> Iterator[Figure]:
    """user-space instructions around `true`, on the emulated board"""
    for command, most in _COMMANDS.items():
        inner = f"gatorpy {command} -- true >/dev/null 2>&1"
        count = f"gatorpy stat --json -o - -e instructions:u -- sh -c '{inner}'"
        [counted] = json.loads(bench.run(*_BOARD, f"{inner} && {count}"))["counts"]
        yield Figure(command, "M", [counted["value"] / 1e6], at_most=most, digits=0)
