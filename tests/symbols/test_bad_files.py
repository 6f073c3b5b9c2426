"""A damaged ELF file costs its own names, and no more."""

import lzma
import random
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

from gatorpy.symbols.binaries import Binary
from tests.symbols.building import (
    add_mini_debug_info,
    as_recorded,
    build,
    extents,
    offsets,
    output,
    put,
    symbols_of,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
SMALL = ("-shared", "-nostdlib", "-fPIC", "-Wl,-z,noseparate-code,-z,norelro")
EXTREMES = (0, 1, 0x7F, 0xFFFF, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 16, 2**64 - 1)


def use(symbols, at):
    names = symbols.names(at)
    assert len(names) == len(symbols.addresses(at)) == len(at)
    for address in (int(at[len(at) // 2]), 2**64 - 1):
        symbols.read(address, 2**40)
        symbols.function_start(address)
    symbols.section(".eh_frame")
    return names


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice((1, 3, 20))):
        size = chance.choice((1, 2, 4, 8))
        at = chance.randrange(chance.choice((64, 400, len(data), len(data))) // size) * size
        value = chance.choice((*EXTREMES, chance.getrandbits(64), chance.randrange(len(data))))
        data[at : at + size] = value.to_bytes(8, "little")[:size]
    return bytes(data)


@pytest.mark.parametrize("compiler", ["cc", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"])
def test_no_damage_raises(tmp_path, compiler):
    path = build(tmp_path / "full", *SMALL, compiler=compiler)
    for tool, flag in (("strip", "-o"), ("objcopy", "--only-keep-debug")):
        tool = tool if compiler == "cc" else compiler.replace("gcc", tool)
        output(tool, path, flag, tmp_path / flag)
    chance = random.Random(compiler)
    for name in ("full", "-o", "--only-keep-debug"):
        data = (tmp_path / name).read_bytes()
        at = np.arange(0, len(data), 8, dtype=np.uint64)
        assert "first" in use(symbols_of(Binary(b"[vdso]", image=data)), at)
        for _ in range(60):
            use(symbols_of(Binary(b"[vdso]", image=mutated(data, chance))), at)


def test_a_file_cut_anywhere_gives_the_right_names_or_says_why_not(tmp_path):
    path = build(tmp_path / "app", *SMALL)
    binary, data = as_recorded(path), path.read_bytes()
    at = offsets(path, extents(path)["hidden"])
    for size in range(0, len(data), 61):
        symbols = symbols_of(binary, put(path, data[:size]))
        assert use(symbols, at) == [None, None] and "damaged" in symbols.problem


def with_compressed_table(path):
    """Makes .symtab claim to be 50 MiB of zeros, compressed."""
    data = bytearray(path.read_bytes())
    index = int(re.search(r"(\d+)\] .symtab", output("readelf", "-SW", path))[1])
    header = struct.unpack_from("<Q", data, 40)[0] + 64 * index
    zeros = zlib.compressobj(1, strategy=zlib.Z_RLE)
    bomb = b"".join(zeros.compress(bytes(1 << 20)) for _ in range(50)) + zeros.flush()
    bomb = struct.pack("<IIQQ", 1, 0, 50 << 20, 8) + bomb
    struct.pack_into("<QQQQ", data, header + 8, 0x800, 0, len(data), len(bomb))
    path.write_bytes(data + bomb)


@pytest.mark.parametrize("kind", ["xz", "zlib"])
def test_a_compression_bomb_is_not_expanded_and_the_exports_remain(tmp_path, kind):
    path = build(tmp_path / "app", *SMALL)
    at = offsets(path, [extents(path)[name][0] for name in ("hidden", "first")])
    binary = as_recorded(path)
    if kind == "xz":
        add_mini_debug_info(path, path, lambda _: lzma.compress(bytes(50 << 20), preset=0))
    else:
        with_compressed_table(path)
    symbols = symbols_of(binary)
    tracemalloc.start()
    try:
        assert symbols.names(at) == [None, "first"] and "damaged" in symbols.problem
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
