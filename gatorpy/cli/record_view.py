"""`record --view`: a viewer in a process of its own, which follows the capture's file as it grows.

So the recorder imports none of the reading side, and nothing that the viewer does can hold it up.
"""

from __future__ import annotations

import os
import signal
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress

from gatorpy.cli import arguments, terminal
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.formats.stream import live
from gatorpy.record.options import DEFAULT_LIVE_S

OPTIONS = ("view", "no_browser", "port", "source")
_ENDING_S = 5


def add_view_options(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("the viewer").add_argument
    add("--view", action="store_true", help="show the capture in the browser as it is made")
    add("--no-browser", action="store_true", help="only print its URL")
    add("--port", type=arguments.count, help="its port (default: any that is free)")
    add("--source", action="append", metavar="DIR", help="where it may show sources from")


def is_asked(given: Namespace) -> bool:
    if "shown_output" in given:  # the board's end of --remote; the viewer is at the other
        return False
    for name in () if given.view else OPTIONS:
        if getattr(given, name) is not None and getattr(given, name) is not False:
            raise UsageError(f"--{name.replace('_', '-')} needs --view.")
    if given.view and getattr(given, "last", None):
        raise UsageError("--view follows the file, which --last writes only at the end.")
    if given.view and given.output is None:
        given.output = arguments.DEFAULT_CAPTURE
    return bool(given.view)


def with_viewer(given: Namespace, record: Callable[[Namespace], int]) -> int:
    import subprocess
    from importlib.util import find_spec

    from gatorpy.record.destination import Destination

    if not find_spec("gatorpy.viewer"):
        fix = "From a machine with gatorpy installed: gatorpy record --remote USER@BOARD --view"
        raise UsageError("--view is not in the bundle, which only records.", fix)
    if not Destination(given.output).is_file:
        raise UsageError(
            "--view needs the capture in a file.",
            "With no file: gatorpy record -o - | gatorpy view -",
        )
    given.live_rate = given.live_rate or DEFAULT_LIVE_S
    hidden = (live.TOKEN_VARIABLE, live.TOKEN_FILE_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    # In a session of its own, so that it outlives the Ctrl-C that ends the recording.
    pipe, old = subprocess.PIPE, _inode(given.output)
    viewer = subprocess.Popen(
        _command(given, old), 0, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
    )
    assert viewer.stdin and viewer.stdout
    try:
        with viewer.stdout:
            url = viewer.stdout.readline().decode().strip()
        if not url:
            raise GatorpyError("the viewer did not start, so nothing was recorded.")
        terminal.say(f"viewing at {url}")
        status = record(given)
        is_told_to_end = getattr(given, "ending_signal", None) not in (None, signal.SIGINT)
        if _inode(given.output) not in (0, old) and not is_told_to_end:
            with suppress(BrokenPipeError):
                viewer.stdin.write(b"\n")
                _linger(url, lambda: viewer.poll() is None)
        return status
    finally:
        viewer.stdin.close()  # which ends it
        with suppress(subprocess.TimeoutExpired):
            viewer.wait(_ENDING_S)
        viewer.kill()


def _command(given: Namespace, old_inode: int) -> list[str]:
    from gatorpy.cli.own_recorder import own_command

    words = [
        f"--follow={old_inode}",
        f"--port={given.port or 0}",
        *["--no-browser"] * given.no_browser,
    ]
    words += [f"--source={folder}" for folder in given.source or ()]
    return own_command("view", *words, "--", given.output)


def _inode(path: str) -> int:
    """0 for no file, and for an empty one, whose inode the capture may take over."""
    with suppress(OSError):
        found = os.stat(path)
        return found.st_ino if found.st_size else 0
    return 0


def _linger(url: str, is_alive: Callable[[], bool]) -> None:
    with suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        terminal.say(f"the viewer is still at {url}", "Ctrl-C ends it.")
        while is_alive():
            time.sleep(0.1)
