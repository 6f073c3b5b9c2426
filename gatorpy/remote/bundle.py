"""The recorder and its libraries as one zipapp, from the source files that are installed here.

The same versions give the same bytes on any machine. Nothing is compressed, since deflate's output
depends on which zlib a Python has.
"""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from gatorpy.errors import GatorpyError

# Each distribution's modules. trio needs the last two on Python 3.10, whatever builds the bundle.
_LIBRARIES = {
    "msgpack": ("msgpack",),
    "pyudev": ("pyudev",),
    "trio": ("trio",),
    "attrs": ("attr", "attrs"),
    "idna": ("idna",),
    "outcome": ("outcome",),
    "sniffio": ("sniffio",),
    "sortedcontainers": ("sortedcontainers",),
    "exceptiongroup": ("exceptiongroup",),
    "typing_extensions": ("typing_extensions",),
}
_READING = "api|arrays|read|symbols|analysis|commands|viewer"
_LEFT_OUT = re.compile(rf"gatorpy/({_READING})\b|.*/_(tests|tools)/")
_LICENCE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_LEAST_MINOR = 10
_FIRST_LINE = b"#!/usr/bin/env python3\n"
_UNIX, _MODE = 3, 0o100644


def build() -> bytes:
    launcher = own_source("cli/launcher").replace("LEAST = (3, 10)", f"LEAST = {least_python()}")
    entries = {"__main__.py": launcher.encode(), **dict(_sources("gatorpy"))}
    for name, modules in _LIBRARIES.items():
        entries.update(_licences(_distribution(name), name))
        for module in modules:
            entries.update(_sources(module))
    output = io.BytesIO()
    output.write(_FIRST_LINE)
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in sorted(entries.items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = _UNIX, _MODE << 16
            archive.writestr(entry, content.replace(b"\r\n", b"\n"))  # as git leaves it on Windows
    return output.getvalue()


def least_python() -> tuple[int, int]:
    """A newer Python here may have been given libraries that have left 3.10 behind."""
    needs = " ".join(
        line
        for name in _LIBRARIES
        for line in _distribution(name).metadata.get_all("Requires-Python") or ()
    )
    return 3, max([_LEAST_MINOR, *map(int, re.findall(r">= *3\.(\d+)", needs))])


def own_source(module: str) -> str:
    return (Path(__file__).parents[1] / f"{module}.py").read_text(encoding="utf-8")


def _distribution(name: str) -> metadata.Distribution:
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise _missing(name) from None


def _sources(module: str) -> Iterator[tuple[str, bytes]]:
    spec = find_spec(module)  # which does not import it, as a Mac could not pyudev
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise _missing(module)
    origin = Path(spec.origin)
    if not spec.submodule_search_locations:
        yield origin.name, origin.read_bytes()
        return
    for path in origin.parent.rglob("*.py"):
        name = f"{module}/{path.relative_to(origin.parent).as_posix()}"
        if path.stem.isidentifier() and not _LEFT_OUT.match(name):
            yield name, path.read_bytes()


def _licences(distribution: metadata.Distribution, name: str) -> Iterator[tuple[str, bytes]]:
    folder = f"licences/{name}-{distribution.version}"
    texts = [
        (f"{folder}/{file.name}", path.read_bytes())
        for file in distribution.files or ()
        if file.parts[0].endswith("-info") and _LICENCE.match(file.name)
        if (path := Path(str(file.locate()))).is_file()
    ]
    # A system's own packages keep the texts elsewhere, but their metadata names the licence.
    about = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    yield from texts or [(f"{folder}/METADATA", about.encode())]


def _missing(name: str) -> GatorpyError:
    return GatorpyError(
        f"the bundle needs {name}, which is not installed here.", f"Try: pip install {name}"
    )
