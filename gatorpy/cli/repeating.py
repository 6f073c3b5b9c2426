"""`record --repeat`: a folder with a capture of each run, for `diff`."""

from __future__ import annotations

import os
import re
import shlex
import signal
import sys
from argparse import Namespace

from gatorpy.cli import terminal
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.record.destination import give_to_invoking_user

DEFAULT_FOLDER = "captures"
_RUN = re.compile(r"run-(\d+)\.gpy")


def own_command(given: Namespace) -> list[str]:
    """The words that start gatorpy as it was started, up to its subcommand."""
    return sys.orig_argv[: len(sys.orig_argv) - len(given.typed) - 1]


def run(given: Namespace) -> int:
    """Records each run with a new recorder, so that all of them start from the same state."""
    folder = given.output or DEFAULT_FOLDER
    if folder == "-" or given.listen or given.view or given.last:
        raise UsageError("--repeat writes files.", "Leave out -o -, --listen, --view and --last.")
    if not (given.command or given.duration):
        raise UsageError("--repeat needs a command or --duration.", "Add: -- COMMAND")
    make_folder(folder, "--repeat")
    options = given.typed[: len(given.typed) - len(given.command)]
    status, is_stopped = 0, False
    for number in range(1, given.repeat + 1):
        path = os.path.join(folder, f"run-{number}.gpy")
        words = ["--repeat", "1", "--quiet", "-o", path]
        words = [*own_command(given), "record", *options, *words, *given.command]
        returned, is_stopped = _record(words)
        status = returned or status
        if is_stopped or not os.path.exists(path):
            return status
        if number == 1:
            _set_aside_earlier_runs(folder)
        if not given.quiet:
            terminal.say(f"run {number} of {given.repeat} returned {returned}.")
    if not given.quiet:
        next_step = f"Next: gatorpy diff {shlex.quote(folder)} OTHER_FOLDER"
        terminal.say(f"recorded {given.repeat} runs in {folder}.", next_step)
    return status


def make_folder(folder: str, flag: str) -> None:
    if os.path.isdir(folder):
        return
    try:
        os.makedirs(folder)
        give_to_invoking_user(folder)
    except OSError as failure:
        cause = f"can't make the folder {folder}: {failure.strerror}."
        raise GatorpyError(cause, f"With {flag}, -o names a folder. Choose another.") from None


def _set_aside_earlier_runs(folder: str) -> None:
    """Renames earlier runs, or `diff` would take them for runs of this build."""
    for found in filter(None, map(_RUN.fullmatch, os.listdir(folder))):
        if int(found[1]) > 1:
            os.replace(os.path.join(folder, found[0]), os.path.join(folder, f"{found[0]}.old"))


def _record(words: list[str]) -> tuple[int, bool]:
    """Records one run. Returns its status, and whether to stop repeating."""
    import subprocess

    received = []
    with subprocess.Popen(words, close_fds=False) as recorder:

        def pass_on(number: int, _: object) -> None:
            received.append(number)
            recorder.send_signal(number)  # it takes a second one within a second for the same

        endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        numbers = [number for number in endings if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, pass_on) for number in numbers}
        status = recorder.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status, bool(received) or status in (125, 126, 127)
