"""`record --rotate`: its options, and the packing of its captures in a process of their own."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

from gatorpy.cli import arguments, reading, repeating, terminal
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.record.destination import check_writable, create_private, write_error
from gatorpy.record.options import RotationOptions

_SHORTEST_S, _LONGEST_S = 0.1, 86_400
_LEAST_KEPT_BYTES = 4096
_MOST_WAITING_BYTES = 1 << 30
_EXCLUDED = ("last", "max_size", "view", "remote", "pack")
_NICE = 5


def check(given: Namespace) -> None:
    if not given.rotate:
        if given.keep is not None:
            raise UsageError("--keep limits a folder of rotated captures.", "Add: --rotate 1m")
        return
    if not _SHORTEST_S <= given.rotate <= _LONGEST_S:
        raise UsageError("--rotate must be from 100ms to 24h.")
    if given.keep is not None and given.keep < _LEAST_KEPT_BYTES:
        raise UsageError("--keep is a size, not a number of files.", "Give a unit, as in 2G.")
    flags = [name for name in _EXCLUDED if getattr(given, name)] + ["repeat"] * (given.repeat > 1)
    if flags:
        raise UsageError(f"--rotate can't go with --{flags[0].replace('_', '-')}.")
    if given.output == "-":
        raise UsageError("--rotate writes files.", "Name a folder with -o.")
    given.output = given.output or repeating.DEFAULT_FOLDER
    repeating.make_folder(given.output, "--rotate")
    try:
        check_writable(os.path.join(given.output, arguments.DEFAULT_CAPTURE + ".none"))
    except OSError as failure:
        raise write_error(given.output, failure) from None


def rotation_options(given: Namespace) -> RotationOptions | None:
    if not given.rotate:
        return None
    folder, packer = os.path.abspath(given.output), []
    if not given.raw and can_pack():
        packer = [*repeating.own_command(given), "pack", "-o", folder]
        packer += ["--drafts", str(given.keep or 0), *["-q"] * given.quiet]
        packer += ["--compress", given.compress] if given.compress else []
    return RotationOptions(folder, given.rotate, given.keep, tuple(packer))


def can_pack() -> bool:
    return bool(find_spec("numpy") and find_spec("gatorpy.commands"))


def pack_drafts(given: Namespace) -> int:
    """Packs and publishes this machine's closed drafts, with any that an earlier run left."""
    import fcntl

    from gatorpy.linux.own_process import name_thread
    from gatorpy.record.rotation.folder import Folder

    name_thread("gatorpy-pack")
    os.nice(_NICE)
    folder = Folder(given.output, given.drafts or None)
    fcntl.flock(os.open(folder.path, os.O_RDONLY), fcntl.LOCK_EX)  # an earlier run's may be at work
    drafts = folder.closed_drafts()
    while sum(map(os.path.getsize, drafts[1:])) > max(given.drafts, _MOST_WAITING_BYTES):
        terminal.say("packing has fallen behind, so a capture is left raw. Record less.")
        folder.publish(drafts.pop(0))
    for draft in drafts:
        try:
            _pack(given, draft, packed := f"{draft}.packed", folder.write)
            folder.publish(draft, packed)
        except OSError as failure:
            if not folder.makes_room(failure) or draft == drafts[-1]:
                terminal.say(f"can't pack {draft} yet: {failure.strerror}.")
                break  # it can be read where it is, and is tried again
            # Or a disk that is full of drafts would never have room to pack one.
            terminal.say(f"deleted {draft}, the oldest, to pack the rest: {failure.strerror}.")
            os.unlink(draft)
        except Exception as error:  # whatever it is, the recording stands
            cause = error.cause if isinstance(error, GatorpyError) else f"{error!r}."
            terminal.say(f"a capture is left raw: {cause}")
            folder.publish(draft)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(packed)
    return 0


def _pack(given: Namespace, draft: str, path: str, write: Callable[[int, bytes], None]) -> None:
    from gatorpy.commands.pack.packer import Packer

    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(create_private(path), "wb", buffering=0) as file:
        reader = reading.open_reader(given, draft, quiet=True)
        for frame in Packer(reader, is_thorough=False).encoded(given.compress):
            write(file.fileno(), frame)
