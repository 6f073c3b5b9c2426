"""The text of a source file that DWARF names, which by now may have moved, or be anything."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from gatorpy.frozen import frozen
from gatorpy.symbols.files import Changed, Damaged, File, NotRegular
from gatorpy.symbols.places import inside
from gatorpy.text.words import decode_name, format_size

LARGEST_BYTES = 16 << 20
_MOST_PARTS = 64
_LINE_END = re.compile(r"\r\n?|\n")  # as compilers count them: a form feed is none
_FAT_STEP_NS = 2_000_000_000  # it rounds a file's time up to a multiple of this
_ABSENT = "it is not on this machine; give its folder with --source DIR"


@frozen
class SourceText:
    path: str | None = None  # where it was found
    lines: Sequence[str] = ()
    mtime_ns: int | None = None
    problem: str | None = None

    def staleness(self, ran_ns: int | None, built_ns: int | None) -> str | None:
        """Warns of a file that changed after the capture was made, or the binary was built."""
        changed_ns = self.mtime_ns or 0
        changed_ns -= 0 if changed_ns % _FAT_STEP_NS else _FAT_STEP_NS
        for time_ns, event in ((ran_ns, "the capture"), (built_ns, "the binary")):
            if time_ns and changed_ns > time_ns:
                return f"{self.path} is newer than {event}, so its lines may not be those that ran"
        return None


def read_source(paths: Iterable[str], problem: str = _ABSENT) -> SourceText:
    """Reads the first of the paths that can be read. `problem` is for when none exists."""
    for path in paths:
        try:
            file = File.at(path)
            if file.size > LARGEST_BYTES:
                return SourceText(problem=f"{path} is over {format_size(LARGEST_BYTES)}")
            with file.open(least_bytes=1) as stream:
                data = stream.read(file.size)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            continue
        except NotRegular:
            problem = f"{path} is not a regular file"
        except Damaged:
            problem = f"{path} is empty"
        except Changed:
            problem = f"{path} changed while it was being read; try again"
        except OSError as error:
            problem = f"{path} can't be read ({error.strerror})"
        else:
            if b"\0" in data:
                return SourceText(problem=f"{path} is not text")
            lines = _LINE_END.split(decode_name(data).removeprefix("\ufeff"))
            return SourceText(path, lines if lines[-1] else lines[:-1], file.mtime_ns)
    return SourceText(problem=problem)


def candidates(name: str, folders: Sequence[str], sysroot: str | None) -> Iterator[str]:
    """Yields paths to try: ever shorter endings of the name in the folders, and then the name."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
    parts = [part for part in parts if not os.path.splitdrive(part)[0]][-_MOST_PARTS:]
    for first in range(len(parts)):
        for folder in folders:
            yield os.path.join(folder, *parts[first:])
    if sysroot and "\0" not in name:
        yield inside(sysroot, name)
    if not name.startswith(("//", "\\")):  # on Windows, that would be another machine
        yield name
