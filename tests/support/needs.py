"""Skips that name what is missing. In CI all are failures, except those through `absent`."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NoReturn

import pytest

EXCUSED = "absent here: "
PYTHONS = ("distribution", "3.10", "3.12", "3.13", "3.14")
_PACKAGES = {
    "cc": "gcc",
    "perf": "linux-perf",
    "ld.lld": "lld",
    "go": "golang-go",
    "java": "default-jdk-headless",
    "javac": "default-jdk-headless",
    "musl-gcc": "musl-tools",
    "callgrind_annotate": "valgrind",
    "ssh": "openssh-client",
    "x86_64-linux-gnu-gcc": "gcc-x86-64-linux-gnu",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu",
    "arm-linux-gnueabihf-gcc": "gcc-arm-linux-gnueabihf",
    "unshare": "util-linux",
    "prlimit": "util-linux",
}


def absent(what: str) -> NoReturn:
    """For hardware and data that no installation could provide."""
    pytest.skip(EXCUSED + what)


def test_data() -> Path:
    folder = os.environ.get("GATORPY_TEST_DATA")
    return Path(folder) if folder else absent("GATORPY_TEST_DATA is not set")


def program(name: str) -> str:
    path = shutil.which(name)
    return path or pytest.skip(f"needs {name}, from the package {_PACKAGES.get(name, name)}")


def caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def python(version: str) -> str:
    """The distribution's own, or the one from conda-forge that tools/test installs."""
    if version == "distribution":
        return program("/usr/bin/python3")
    path = caches() / f"gatorpy/pythons/{version}/bin/python"
    return str(path) if path.exists() else absent(f"Python {version}, which needs micromamba")


def root() -> None:
    if os.geteuid() != 0:
        pytest.skip("needs root")


def paranoid_level() -> int:
    setting = Path("/proc/sys/kernel/perf_event_paranoid")
    return int(setting.read_text()) if setting.exists() else pytest.skip("needs perf_event")


def perf_event(as_root: bool) -> None:
    if paranoid_level() > 2 and not as_root:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less")


def namespace(kind: str) -> None:
    if not _succeeds(program("unshare"), f"--{kind}", "--fork", "true"):
        pytest.skip(f"needs the right to make a {kind} namespace (CAP_SYS_ADMIN)")


def perf() -> str:
    # Ubuntu's perf is a wrapper, which fails without the running kernel's own package.
    if not _succeeds(program("perf"), "--version"):
        pytest.skip("needs a perf for this kernel, from the package linux-tools-$(uname -r)")
    return "perf"


@cache
def _succeeds(*argv: str) -> bool:
    return subprocess.run(argv, capture_output=True).returncode == 0
