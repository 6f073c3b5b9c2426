"""Folders of captures, and the hidden drafts that `record --rotate` writes in them."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from gatorpy.errors import CaptureError

_DRAFT = re.compile(r"\.(.+\.gpy)\.part")
_NAME = re.compile(r"(?i)[^.].*\.gpy|perf\.data")


def draft_path(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.part")


def final_path(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, found[1]) if (found := _DRAFT.fullmatch(name)) else path


def is_closed_draft(path: str) -> bool:
    """A recorder locks the draft that it is writing, so any other is finished or abandoned."""
    if final_path(path) == path or os.name != "posix":
        return False
    import fcntl

    with suppress(OSError), open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def is_folder(path: str) -> bool:
    """perf's --threads writes a folder that is one recording."""
    return os.path.isdir(path) and not os.path.isfile(os.path.join(path, "data"))


def files_in(folder: str) -> list[str]:
    """At any depth, but not in hidden folders."""
    found = []
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(top, name) for name in names]
    return sorted(found, key=final_path)


def captures_in(folder: str) -> list[str]:
    files = files_in(folder)
    whole = {path for path in files if _NAME.fullmatch(os.path.basename(path))}
    found = [p for p in files if p in whole or (final_path(p) not in whole and is_closed_draft(p))]
    if not found:
        fix = "Their names end in .gpy." if os.access(folder, os.R_OK) else "It can't be read."
        raise CaptureError(f"{folder} has no captures.", fix)
    return found


def present_path(path: str) -> str:
    """A draft can have been finished since it was listed."""
    return path if os.path.exists(path) else final_path(path)
