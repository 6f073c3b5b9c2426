"""What `gatorpy record` does to a file once the recording has ended: packs it in place."""

from __future__ import annotations

import os
import shlex
import signal
from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec

from gatorpy.cli import pack, reading, terminal, tuning
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.record.destination import Destination, Written


def check(given: Namespace) -> None:
    """Checks the packing options before the run, so that no recording is wasted."""
    if given.pack and given.raw:
        raise UsageError("--pack and --raw contradict each other.", "Leave one out.")
    if given.pack and not Destination(given.output).is_file:
        raise UsageError(
            "--pack rewrites a file, and this output is none.",
            "Use a pipe instead: gatorpy record -o - … | gatorpy pack - -o -",
        )
    if given.pack and not find_spec("numpy"):
        raise GatorpyError(
            "--pack needs numpy, which is not installed.",
            "Leave it out, and pack on another machine with --sysroot or --symbols.",
        )


def finish(given: Namespace, files: list[Written]) -> set[str]:
    """Returns the paths of those that are now packed. The others stay whole, and can be read."""
    packed: set[str] = set()
    if given.raw or not files:
        return packed
    tuning.before_numpy()
    tuning.for_reading()
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # there is no counting left to toggle
    for file in files:
        try:
            # Another recorder can have taken the name, and a dump can have been moved.
            if file.is_in_place():
                _pack(given, file.path)
                packed.add(file.path)
        except KeyboardInterrupt:
            terminal.say(f"interrupted, so {file.path} is left raw. It can be read as it is.")
            break
        except ModuleNotFoundError as error:
            lacking = "more than the bundle" if "gatorpy" in str(error.name) else error.name
            terminal.say(f"the capture is left raw, since unwinding its stacks needs {lacking}.")
            break
        except Exception as error:  # whatever it is, the recording and its exit status stand
            cause = error.cause if isinstance(error, GatorpyError) else f"{error!r}."
            if given.pack:
                raise GatorpyError(cause, f"{file.path} is whole, but not packed.") from None
            terminal.say(f"{file.path} is left raw, and can be read as it is: {cause}")
    return packed


def contents(given: Namespace, is_system: bool, is_packed: bool) -> list[str]:
    """What the capture has of any process's memory or registers, if that is anything."""
    call_graph = given.call_graph[0] if given.call_graph else CallGraph.AUTO
    if given.freq == 0 and not (given.off_cpu or given.time_calls):
        return []
    is_of_all = is_system and call_graph is CallGraph.DWARF
    if is_packed:
        held = "registers of every process, but no" if given.regs else "no process's"
        return [f"It holds {held} stack bytes: the copies are dropped."] if is_of_all else []
    if not (is_of_all or ((given.command or given.pid) and call_graph is not CallGraph.NONE)):
        return []
    whose = "every process's stack, other users' too" if is_of_all else "the workload's stacks"
    if not os.path.isfile(given.output):
        return [f"It holds bytes of {whose}."] if is_of_all else []
    path = shlex.quote(given.output)
    return [f"It holds bytes of {whose}. To drop them: gatorpy pack {path} -o {path}"]


def _pack(given: Namespace, path: str) -> None:
    from gatorpy.commands.pack.packer import Packer

    reader = reading.open_reader(Namespace(sysroot=None, symbols=[]), path, doing="unwinding")
    packer = Packer(reader, is_thorough=bool(given.pack))
    warnings: Callable[[], list[str]] = list
    if given.pack:
        from gatorpy.commands.pack.shortfalls import watch

        warnings = watch(packer, reader)
    pack.write(packer, Destination(path), given.compress, keep_old=False)
    terminal.warn(warnings())
