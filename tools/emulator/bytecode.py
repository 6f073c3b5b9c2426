"""Byte-code for the guest, compiled on the host, where it takes a small part of the time."""

import subprocess
import sys
from pathlib import Path

from . import cache, children, debian
from .flavours import PYTHON_VERSION, SUITE


def compile_tree(root: Path, directory: str) -> None:
    """Compile `directory`, a path relative to `root`, which will be the guest's `/`."""
    # The sources never change after this, so the guest need not check them. A file that doesn't
    # compile is left for the guest to complain of, if it is ever imported.
    options = ["-q", "-f", "--invalidation-mode=unchecked-hash", "-s", str(root), "-p", "/"]
    children.run([*compiler(), "-I", "-m", "compileall", *options, root / directory], check=False)


def compiler() -> list[str]:
    """A command that runs the guest's version of Python on the host."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if (sys.implementation.name, version) == ("cpython", PYTHON_VERSION):
        return [sys.executable]

    # Debian's build for the host, run by its own loader so that the host's libc doesn't matter.
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    tree = cache.part(
        f"python-{architecture}",
        lambda output, _: debian.unpack(SUITE, architecture, [f"python{PYTHON_VERSION}"], output),
        inputs=(SUITE, PYTHON_VERSION),
        recipe=["debian"],
    )
    loader = next(tree.glob("lib/*-linux-*/ld-linux*"))
    libraries = f"{loader.parent}:{tree / 'usr/lib' / loader.parent.name}"
    return [str(loader), "--library-path", libraries, f"{tree}/usr/bin/python{PYTHON_VERSION}"]
