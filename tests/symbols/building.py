"""Small binaries, and binutils' word for what is in them."""

import os
import re
import subprocess

import numpy as np

from gatorpy.symbols.binaries import Binary, BinarySymbols, Places
from tests.support import needs

BARE = ("-nostdlib", "-e", "main")  # links several times as fast
SOURCE = """
static int hidden(int x) { return x * 3; }
int first(int x) { return hidden(x) + 1; }
int second(int x) { return first(x) - 7; }
int main(void) { return second(1); }
"""
FUNCTIONS = ("hidden", "first", "second", "main")


def output(program, *arguments):
    return subprocess.check_output([needs.program(program), *arguments], text=True)


def build(path, *flags, compiler="cc", source=SOURCE):
    if "-fuse-ld=lld" in flags:  # a cross compiler looks for it only in its own folders
        (folder := path.with_name(f"{path.name}-linker")).mkdir()
        (folder / "ld.lld").symlink_to(needs.program("ld.lld"))
        flags = (*flags, f"-B{folder}")
    language = "c++" if compiler == "g++" else "c"
    command = [needs.program(compiler), "-x", language, "-", "-x", "none", "-Wl,--build-id"]
    subprocess.run([*command, *flags, "-o", path], input=source, text=True, check=True)
    return path


def build_id(path):
    found = re.search(r"Build ID: (\w+)", output("readelf", "-n", path))
    return found and bytes.fromhex(found[1])


def extents(path):
    """Each function's first and last byte."""
    lines = (line.split() for line in output("nm", "-S", "--defined-only", path).splitlines())
    sized = {words[3]: (int(words[0], 16), int(words[1], 16)) for words in lines if len(words) == 4}
    is_arm = path.read_bytes()[18] == 40
    return {name: (at & ~is_arm, (at & ~is_arm) + size - 1) for name, (at, size) in sized.items()}


def offsets(path, addresses):
    """Where in the file each address is."""
    rows = re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", output("readelf", "-lW", path))
    loads = [[int(field, 16) for field in row] for row in rows]
    found = [
        address - start + offset
        for address in addresses
        for offset, start, size in loads
        if start <= address < start + size
    ]
    assert len(found) == len(addresses)
    return np.array(found, np.uint64)


def as_recorded(path):
    status = path.stat()
    return Binary(os.fsencode(path), build_id(path), status.st_size, status.st_mtime_ns)


def symbols_of(binary, *folders, sysroot=None):
    return BinarySymbols(binary, Places(sysroot and str(sysroot), tuple(map(str, folders))))


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def add_mini_debug_info(full, stripped, compress=None):
    """As Fedora does: only the functions that .dynsym lacks."""
    mini = stripped.with_suffix(".xz")
    output("objcopy", "--only-keep-debug", full, mini)
    exports = output("nm", "-D", "--defined-only", "--format=just-symbols", full).split()
    output("objcopy", "--strip-debug", *(f"-N{name}" for name in exports), mini)
    packed = subprocess.check_output([needs.program("xz"), "-c", mini])
    mini.write_bytes(compress(packed) if compress else packed)
    output("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={mini}", full, stripped)
    mini.unlink()
