"""What the host must have installed."""

import functools
import importlib.util
import os
import shutil
import sys
from pathlib import Path

from .errors import BoardError

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# Each Debian package, and the programs or files that we use from it.
PACKAGES = {
    "qemu-system-arm": ("qemu-system-aarch64", "qemu-system-arm"),
    "mmdebstrap": ("mmdebstrap",),
    "debian-archive-keyring": (str(KEYRING),),
    "device-tree-compiler": ("dtc",),
    "e2fsprogs": ("mke2fs", "debugfs"),
    "util-linux": ("setpriv", "unshare"),
    "python3-pip": ("pip3",),
}


def missing_packages() -> list[str]:
    return [package for package, names in PACKAGES.items() if not all(map(_present, names))]


def require_packages() -> None:
    if missing := " ".join(missing_packages()):
        raise BoardError(
            f"this machine lacks the Debian packages {missing}.\n"
            f"  Install them with: sudo apt-get install {missing}"
        )


def program(name: str) -> str:
    path = _which(name)
    if path is None:
        raise BoardError(f"can't find {name}")
    return path


def pip() -> list[str]:
    return [sys.executable, "-m", "pip"] if _has_own_pip() else [program("pip3")]


def _present(name: str) -> bool:
    if os.path.isabs(name):
        return os.path.exists(name)
    return (name == "pip3" and _has_own_pip()) or _which(name) is not None


def _which(name: str) -> str | None:
    # Debian leaves sbin, where mke2fs lives, off an ordinary user's PATH.
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


@functools.cache
def _has_own_pip() -> bool:
    return importlib.util.find_spec("pip") is not None
