"""`gatorpy completion`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from importlib import import_module

import shtab

from gatorpy.cli import COMMANDS, arguments, terminal

_FILES = dict.fromkeys(("CAPTURE", "FILE", "FILE.svg", "BEFORE", "AFTER", "COMMAND"), shtab.FILE)
_PATHS = {**_FILES, "DIR": shtab.DIRECTORY}  # by metavar


def parser() -> arguments.Parser:
    parser = arguments.Parser("completion", "Print a script that completes commands and options.")
    parser.add_argument("shell", type=arguments.word, choices=shtab.SUPPORTED_SHELLS)
    return parser


def run(given: Namespace) -> int:
    whole = ArgumentParser("gatorpy")
    commands = whole.add_subparsers()
    for name, summary in COMMANDS.items():
        own = import_module(f"gatorpy.cli.{name}").parser()
        for action in own._actions:
            if action.metavar in _PATHS:
                action.complete = _PATHS[action.metavar]
        commands.add_parser(name, parents=[own], add_help=False, help=summary)
    terminal.show([shtab.complete(whole, given.shell)])
    return 0
