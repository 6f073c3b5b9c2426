"""Starts Node with the options that make it name its compiled code. It can't be asked later."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gatorpy.linux.executables import gains_privilege
from gatorpy.tracer.command import Command

NOTICE = "node was given --perf-basic-prof, to name its compiled code. --no-jit turns that off."
_NAMES = ("node", "nodejs")
_SHEBANG = re.compile(rb"#![ \t]*(?:\S*/env[ \t]+(node|nodejs)|(\S*/(?:node|nodejs)))[ \t]*\n")
# V8 would also write a log into the working folder. `+` makes that an unlinked temporary file.
_OPTIONS = ("--perf-basic-prof", "--logfile=+", "--no-logfile-per-isolate", "--require")
_CONFLICT = re.compile(r"--(no[-_])?(perf[-_]|prof|log|.*permission|.*snapshot|.*policy)")
_OLDEST = 16
# Programs pass execArgv on to workers, which refuse V8's options, and some print it.
_PRELOAD = f"""\
if (process.execArgv[0] === "{_OPTIONS[0]}") process.execArgv.splice(0, {len(_OPTIONS) + 1});
delete require.cache[__filename];
"""


@contextmanager
def with_names(command: Command) -> Iterator[Command]:
    """Yields the command as it is unless it is Node, or a script that Node runs."""
    found = _node_argv(command)
    own = (*command.argv[1:], *os.environ.get("NODE_OPTIONS", "").split())
    if not found or any(map(_CONFLICT.match, own)) or not _is_new_enough(found[0], command):
        yield command
        return
    path, name, *rest = found
    with tempfile.NamedTemporaryFile("w", prefix="gatorpy-", suffix=".cjs", dir="/tmp") as preload:
        print(_PRELOAD, file=preload, flush=True)
        os.chmod(preload.name, 0o644)  # for --user
        yield replace(command, as_node=(path, name, *_OPTIONS, preload.name, *rest))


def has_options(argv: list[bytes]) -> bool:
    """Whether a Node has our options, as one that `node --test` starts can."""
    return os.fsencode(_OPTIONS[1]) in argv


def as_typed(argv: list[bytes]) -> list[bytes]:
    """Takes our options, and the file that they load, out of a command line."""
    ours = list(map(os.fsencode, _OPTIONS))
    return argv[:1] + argv[len(ours) + 2 :] if argv[1 : len(ours) + 1] == ours else argv


def _node_argv(command: Command) -> tuple[str, ...] | None:
    """Returns Node's path, and the arguments that it would get."""
    if gains_privilege(os.fsencode(command.path)) or not os.access("/tmp", os.W_OK):
        return None
    if os.path.basename(command.path) in _NAMES and _start(command.path).startswith(b"\x7fELF"):
        return command.path, *command.argv
    if script := _SHEBANG.match(_start(command.path)):
        name = os.fsdecode(script[1] or script[2])
        if (path := shutil.which(name)) and _start(path).startswith(b"\x7fELF"):
            return path, name, command.path, *command.argv[1:]
    return None


def _start(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                return file.read(256)
    return b""


def _is_new_enough(path: str, command: Command) -> bool:
    user = command.user
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            env={},
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            extra_groups=[] if user and not os.geteuid() else None,
        ).stdout
        return bool((version := re.match(rb"v(\d+)\.", said)) and int(version[1]) >= _OLDEST)
    return False
