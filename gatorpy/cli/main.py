"""The entry point: picks the command, and turns every failure into one message and a status."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType

from gatorpy import __version__
from gatorpy.cli import COMMANDS, terminal, tuning
from gatorpy.cli.terminal import complain
from gatorpy.errors import GatorpyError, LaunchError, UsageError

_RECORDING = ("record", "stat", "list", "doctor")
_READ_THERE = (
    "Copy the capture to a machine with gatorpy installed, and read it there.",
    "Or from there, so that names come too: gatorpy record --remote USER@BOARD -- ./app",
)
_SUMMING_UP = ("report", "diff", "annotate", "export", "info", "pack")
FAILED, BAD_USAGE, FAILED_WITH_WORKLOAD = 1, 2, 125
_INTERRUPTED = 130


def run() -> None:
    sys.exit(main(sys.argv[1:]))


def main(argv: list[str], is_bundle: bool = False, fixed: dict[str, object] | None = None) -> int:
    """`fixed` has values that take the place of whatever was typed."""
    (tuning.before_imports if argv[:1] and argv[0] in _RECORDING else tuning.before_numpy)()
    tuning.for_a_quick_exit()
    failed = FAILED
    try:
        if not argv or argv[0] in ("-h", "--help", "help", "-V", "--version"):
            return _introduce(argv, is_bundle)
        command = _load(argv[0], is_bundle)
        parser = command.parser()
        parse = parser.parse_intermixed_args if argv[0] == "query" else parser.parse_args
        arguments = parse(argv[1:])
        vars(arguments).update(fixed or {}, typed=argv[1:])
        if getattr(arguments, "input", None):
            arguments.capture = arguments.input
        terminal.is_quiet = arguments.quiet
        failed = FAILED_WITH_WORKLOAD if getattr(arguments, "command", None) else FAILED
        for flag in ("pack", "remote") if is_bundle else ():
            if getattr(arguments, flag, None):
                raise UsageError(
                    f"--{flag} is not in the bundle, which only records.", *_READ_THERE
                )
        if arguments.verbose:
            import logging

            logging.basicConfig(level=logging.INFO, format="gatorpy: %(message)s")
        if argv[0] in _SUMMING_UP:
            _prepare_to_sum_up()
        elif argv[0] in ("top", "view", "dump"):
            tuning.for_endless_reading()
        status: int = command.run(arguments)
        if sys.stdout:
            sys.stdout.flush()
        return status
    except GatorpyError as error:
        complain(error.cause, *error.fixes)
        if isinstance(error, LaunchError):
            return error.status
        return BAD_USAGE if isinstance(error, UsageError) else failed
    except ModuleNotFoundError as error:
        _say_missing(argv[0], error.name or "")
        return failed
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        # Python would try again to flush what is left as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):  # as in `| head`
            return 0
        complain(f"{argv[0]} failed: {error}.")
        return failed


def _prepare_to_sum_up() -> None:
    from gatorpy.read.source import interruption

    interruption.end_streams_at_ctrl_c()
    tuning.for_reading()


def _introduce(argv: list[str], is_bundle: bool) -> int:
    if argv[:1] in (["-V"], ["--version"]):
        print(f"gatorpy {__version__}")
    elif argv[1:]:
        _load(argv[1], is_bundle).parser().print_help()
    else:
        names = [name for name in COMMANDS if name in _RECORDING or not is_bundle]
        lines = [f"  {name:<12}{COMMANDS[name]}" for name in names]
        text = "\n".join(("usage: gatorpy COMMAND [options]", "", *lines, ""))
        example = "Try: gatorpy record -- ./app; gatorpy report. Each command takes --help."
        example = "\n".join(_READ_THERE) if is_bundle else example
        print(text, example, sep="\n", file=sys.stdout if argv else sys.stderr)
    return 0 if argv else BAD_USAGE


def _load(name: str, is_bundle: bool) -> ModuleType:
    if name not in COMMANDS:
        from difflib import get_close_matches

        near = [f"Did you mean {match}?" for match in get_close_matches(name.lower(), COMMANDS, 1)]
        raise UsageError(f"unknown command {name!r}.", *near, f"There are: {', '.join(COMMANDS)}.")
    if is_bundle and name not in _RECORDING:
        raise GatorpyError(f"{name} is not in the bundle, which only records.", *_READ_THERE)
    may_be_remote = name == "record" and os.name == "posix"
    if name in _RECORDING and sys.platform != "linux" and not may_be_remote:
        raise GatorpyError(f"{name} needs Linux.", "Captures made there can be read here.")
    return importlib.import_module(f"gatorpy.cli.{name}")


def _say_missing(command: str, module: str) -> None:
    package = module.partition(".")[0]
    elsewhere = [] if command in _RECORDING else ["Or copy the capture to a machine that has it."]
    complain(
        f"{command} needs {package}, which is not installed.",
        f"Try: pip install {package}",
        *elsewhere,
    )
