"""Child processes that end when we do, even if we get SIGKILL."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import host
from .errors import BoardError

Command = Sequence[str | Path]

# A parent-death signal reaches one process. This shell passes it on to its whole group.
_GROUP_LEADER = 'trap "kill -KILL 0" TERM; "$@" & wait $!'


def tethered(command: Command, signal: str = "KILL") -> list[str]:
    """Wrap a command so that it gets `signal` when the thread that starts it ends."""
    # No signal comes if the parent died before setpriv asked for one.
    if_parent_lives = f'[ "$PPID" = {os.getpid()} ] && exec "$@"'
    setpriv = [host.program("setpriv"), "--pdeathsig", signal]
    return [*setpriv, "/bin/sh", "-c", if_parent_lives, "sh", *map(str, command)]


def run(command: Command, *, check: bool = True) -> None:
    """Run a build step, which may have children of its own. Its output is shown if it fails."""
    with subprocess.Popen(
        tethered(["/bin/sh", "-c", _GROUP_LEADER, "sh", *command], "TERM"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        try:
            output, _ = child.communicate()
        finally:
            child.terminate()
    if check and child.returncode != 0:
        raise BoardError(f"this failed: {shlex.join(map(str, command))}\n{tail(output)}")


def tail(output: bytes, lines: int = 30) -> str:
    """The end of a child's output, indented to follow an error message."""
    return "\n".join(f"  {line}" for line in output.decode(errors="replace").splitlines()[-lines:])
