"""The targets that read a program: its ELF file and its unwind tables."""

import struct
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from gatorpy.formats.elf import (
    ElfFunctions,
    read_build_id,
    read_code_shift,
    read_debug_link,
    read_exports,
)
from gatorpy.formats.function_exits import find_exits
from gatorpy.symbols.binaries import Binary
from gatorpy.symbols.go_table import read_go_table
from gatorpy.symbols.unwind import expressions
from gatorpy.symbols.unwind.cursor import DamagedTable
from gatorpy.symbols.unwind.finder import go_rule
from gatorpy.symbols.unwind.machines import AARCH64, ARM, X86_64
from gatorpy.symbols.unwind.walk import Method, Threads, Unwinder
from tests.symbols.building import build, symbols_of
from tests.symbols.unwind.stepping import Made

_MOST_FRAMES = 8
_STACK = 0x7000
# The kernel's name, whether the task is a 32-bit one, and the bits of the pc and of all registers.
_MACHINES = [
    ("x86_64", False, 8, 24),
    ("aarch64", False, 32, 33),
    ("arm", True, 15, 16),
    ("riscv64", False, 0, 32),
    ("i386", True, 8, 9),
]
_TABLES = ("eh_frame", "debug_frame", "ARM.exidx", "eh_frame_hdr", "text")
_TABLE_AT = 0x2000


def entry(body):
    return struct.pack("<I", len(body)) + body


def eh_frame(rules, return_register=30):
    """One function, of 64 bytes at `Made.BASE`."""
    common = entry(b"\0\0\0\0\x01zR\0\x01\x78" + bytes([return_register]) + b"\x01\x03")
    return common + entry(struct.pack("<IIIB", len(common) + 4, Made.BASE, 64, 0) + rules)


def debug_frame(rules, return_register=30):
    common = entry(b"\xff\xff\xff\xff\x01\0\x01\x78" + bytes([return_register]))
    return common + entry(struct.pack("<IQQ", 0, Made.BASE, 64) + rules)


def exidx(instructions):
    return struct.pack("<I", Made.BASE - _TABLE_AT & 0x7FFF_FFFF) + instructions[::-1] + b"\x80"


_RULES = bytes.fromhex("0c1f00 44 0e10 9d02 9e01 0a 44 0f028f10 101e028f08 161d0138 44 0b de 071e")
_INDEX = b"\x01\x03\x03\x3b" + struct.pack("<IIii", _TABLE_AT, 1, Made.BASE - _TABLE_AT, 17)


def table_seeds():
    tables = [eh_frame(_RULES), debug_frame(_RULES), exidx(b"\x01\x84\x08"), _INDEX]
    tables.append(bytes.fromhex("fd7bbfa9 fd030091 00000094 fd7bc1a8 c0035fd6"))
    seeds = [bytes([2 if n == 2 else 1, n]) + table for n, table in enumerate(tables)]
    seeds.append(b"\0\0" + eh_frame(bytes.fromhex("0c0708 9001 41 0e10 8602 43 0d06"), 16))
    seeds.append(b"\0\4" + bytes.fromhex("55 4889e5 4883ec10 e800000000 c9 c3"))
    return [*seeds, b"\2\4" + bytes.fromhex("80b5 00af 82b0 00f000f8 02b0 80bd")]


def unwind(data):
    """A machine, which table, and its bytes. With no table, the code is read for its frames."""
    machine, is_32_bit, pc, count = _MACHINES[data[0] % len(_MACHINES)]
    sections = {_TABLES[data[1] % len(_TABLES)]: (_TABLE_AT, data[2:])}
    if "eh_frame_hdr" in sections:
        sections["eh_frame"] = _TABLE_AT, eh_frame(_RULES)
    code = Made(sections.pop("text", (0, b""))[1].ljust(64, b"\0"), **sections)
    places = Made.BASE + np.arange(0, 16, 2 if is_32_bit else 4, dtype=np.uint64)
    registers = np.full((len(places), count), _STACK, np.uint64)
    registers[:, pc] = places
    memory = np.array([_STACK + 16, Made.BASE + 12] * 8, "<u4" if is_32_bit else "<u8").view("u1")
    extent = np.zeros(len(places), int), np.full(len(places), len(memory))
    threads = Threads(machine, is_32_bit, (1 << count) - 1, registers, memory, *extent)

    def locate(_, addresses):
        offsets = addresses - np.uint64(Made.BASE)
        return np.where(offsets < 0x1000, 0, -1), offsets

    walks = Unwinder(lambda _: code).walk(threads, locate, Method.TABLES, True, _MOST_FRAMES)
    assert ((walks.lengths >= 1) & (walks.lengths <= _MOST_FRAMES)).all()


def evaluated(block, cfa=0):
    """Register n holds 100 n, and each address holds itself plus one. None if not known."""

    def register(number):
        return np.full(1, number % 64 * 100), np.full(1, 0 <= number < 64)

    def load(addresses):
        return addresses + 1, np.ones(1, bool)

    values, known = expressions.evaluate(
        expressions.parse(block, 8), 1, register, load, np.full(1, cfa)
    )
    return int(values[0]) if known[0] else None


def expression(data):
    try:
        value = evaluated(data)
    except DamagedTable:
        return
    assert value is None or -(2**63) <= value < 2**63


@cache
def go_seeds():
    """Of one function of 16 bytes, in one file, as Go 1.20 lays it out."""
    header = b"\xf1\xff\xff\xff\0\0\x01\x08" + struct.pack(
        "<8Q", 1, 1, Made.BASE, 72, 80, 84, 92, 108
    )
    tables = b"main.f\0\0" + bytes(4) + b"f.go\0\0\0\0" + b"\0\x02\x10\0\x10\x10\0".ljust(16, b"\0")
    function = struct.pack("<IIiIIIIIII4B", 0, 0, 0, 0, 1, 1, 4, 0, 0, 7, 0, 0, 0, 0)
    return [header + tables + struct.pack("<III", 0, 12, 16) + function]


def go_table(data):
    """Returns the lines of the first addresses."""
    code = Made(bytes(64), gopclntab=(_TABLE_AT, data), **{"go.buildinfo": (0, b"go")})
    table, found = read_go_table(code), []
    for address in range(Made.BASE, Made.BASE + 32, 4) if table else ():
        if function := table.function(address):
            assert function.start <= address < function.end
            for machine in (X86_64, AARCH64, ARM):
                go_rule(code, machine, table, function, address)
            found.append(table.lines(function, address))
    return found


def elf_seeds():
    flags = ("-shared", "-nostdlib", "-fPIC", "-Wl,-z,noseparate-code,-z,norelro")
    with tempfile.TemporaryDirectory() as folder:
        return [build(Path(folder, "a"), *flags, *more).read_bytes() for more in ((), ("-s",))]


def elf(data):
    def read(size, offset):
        return data[offset : offset + size]

    read_build_id(read), read_debug_link(read), read_exports(read, [b"main"]), read_code_shift(read)
    with suppress(ValueError):
        functions = ElfFunctions(read)
        for entry in functions.find(b"main") | {piece.start for _, piece in functions.symbols[:4]}:
            assert all(functions.offset(at) >= 0 for at in find_exits(functions, entry).addresses)
    symbols, at = symbols_of(Binary(b"[vdso]", image=data)), np.arange(0, 2048, 16, dtype=np.uint64)
    assert len(symbols.names(at)) == len(symbols.addresses(at)) == len(at)
    for address in (1024, 2**64 - 1):
        assert len(symbols.read(address, 2**40)) <= len(data)
        symbols.function_start(address)
    symbols.section(".eh_frame")
