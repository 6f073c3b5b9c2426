"""The workload's command line, and how it is to be run."""

from __future__ import annotations

import os
import pwd
from enum import Enum
from typing import TYPE_CHECKING

from gatorpy.errors import GatorpyError, LaunchError, UsageError
from gatorpy.frozen import frozen

if TYPE_CHECKING:
    from gatorpy.linux.mark_pipe import MarkPipe

NOT_FOUND = 127
NOT_RUNNABLE = 126


class Output(Enum):
    INHERITED = "inherited"
    TO_STDERR = "stderr"  # standard output carries our own results
    DISCARDED = "discarded"


@frozen
class Command:
    argv: tuple[str, ...]
    path: str
    user: pwd.struct_passwd | None = None
    cpus: frozenset[int] | None = None
    output: Output = Output.INHERITED
    marks: MarkPipe | None = None
    as_node: tuple[str, ...] = ()  # a path and arguments to run in place of those


def find_program(name: str) -> str:
    """Searches PATH as a shell does: the first match that can run, else the first that exists."""
    folders = [""] if "/" in name else [folder or "." for folder in os.get_exec_path()]
    paths = [os.path.join(folder, name) for folder in folders] if name else []
    files = [path for path in paths if os.path.isfile(path)]
    for path in files:
        if os.access(path, os.X_OK):
            return path
    if files:
        raise LaunchError(
            NOT_RUNNABLE, f"can't run {name}: permission denied.", f"Try: chmod +x {files[0]}"
        )
    if "/" in name:
        return name  # exec will say what is wrong with it
    hints = [f"For the one in this directory, write ./{name}"] if os.path.isfile(name) else []
    if " " in name:
        hints = [f"Leave out the quotes, or write: sh -c {name!r}"]
    raise LaunchError(NOT_FOUND, f"can't run {name}: command not found.", *hints)


def find_user(name: str) -> pwd.struct_passwd:
    try:
        user = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise UsageError(f"there is no user {name!r}.", "Give a login name or a uid.") from None
    if os.geteuid() not in (0, user.pw_uid):
        raise GatorpyError(f"only root can run the command as {name}.", "Run with sudo.")
    return user
