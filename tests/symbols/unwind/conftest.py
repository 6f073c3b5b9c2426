"""Each build of programs/shapes.c is stepped once, when a test first asks for it."""

import platform
import subprocess
from functools import cache

import pytest

from tests.support import needs
from tests.symbols.unwind import emulated
from tests.symbols.unwind.stepping import Steps, build

_NOW = "-Wl,-z,now"  # lazy binding doubles the number of steps
_NO_TABLES = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
_COMPILERS = {"x86": "cc", "aarch64": "aarch64-linux-gnu-gcc", "arm": "arm-linux-gnueabihf-gcc"}
_BUILDS = {
    "x86": f"-O2 {_NOW}",
    "x86-lazy-lld-debug-frame": f"-O2 -g -fuse-ld=lld {_NO_TABLES}",
    "x86-static": "-O2 -static",
    "x86-frame-pointers": f"-O0 {_NOW}",
    "x86-no-tables": f"-O2 {_NO_TABLES} {_NOW}",
    "x86-32": "-O2 -m32 -DBARE -nostdlib -static -fno-pie",
    "aarch64-lazy-signed": "-O2 -mbranch-protection=pac-ret",
    "aarch64-no-tables": f"-O2 -fomit-frame-pointer {_NO_TABLES} {_NOW}",
    "arm-thumb-lazy-exidx": "-O2 -funwind-tables",
    "arm-thumb-no-tables": f"-O2 {_NOW}",
    "arm-thumb-stripped": f"-O2 -s {_NOW}",
    "arm-frame-pointers": f"-O0 -marm {_NOW}",
}


@pytest.fixture(scope="session")
def stepped(tmp_path_factory):
    @cache
    def stepper():
        if platform.machine() != "x86_64":
            needs.absent("an x86-64 CPU")
        return build("cc", "stepper.c", tmp_path_factory.mktemp("stepper") / "stepper")

    @cache
    def step(name):
        family, folder = name.split("-")[0], tmp_path_factory.mktemp("steps")
        native = family == "x86" and stepper()
        program = build(_COMPILERS[family], "shapes.c", folder / "shapes", *_BUILDS[name].split())
        if native:
            subprocess.run([native, folder, program], check=True, env={})
            return Steps(folder, "x86_64", name == "x86-32")
        emulated.step(program, folder)
        return Steps(folder, "aarch64", family == "arm")

    return step
