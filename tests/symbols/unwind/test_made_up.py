"""Cases that no program here can run, and bad input."""

import random
import struct
from dataclasses import replace

import numpy as np
import pytest

from gatorpy.symbols.unwind.walk import Ending, Method, Threads, Unwinder
from tests.symbols.unwind.stepping import Made, untrue

SP = 0x7000


def walk(code, machine, registers, words, method=Method.TABLES, is_32_bit=False, **options):
    """One thread, whose code is mapped at its own addresses."""

    def locate(_, addresses):
        offsets = addresses - np.uint64(Made.BASE)
        return np.where(offsets < 0x1000, 0, -1), offsets

    memory = np.array(words, "<u4" if is_32_bit else "<u8").view(np.uint8)
    values = np.array([[value for _, value in sorted(registers.items())]], np.uint64)
    mask, extent = sum(1 << bit for bit in registers), (np.array([0]), np.array([len(memory)]))
    threads = Threads(machine, is_32_bit, mask, values, memory, *extent)
    walks = Unwinder(lambda _: code).walk(threads, locate, method, **options)
    return walks.addresses.tolist(), Ending(walks.endings[0])


def debug_frame(return_register, first_rules, *functions):
    def entry(body):
        return struct.pack("<I", len(body)) + body

    common = entry(b"\xff\xff\xff\xff\x01\x00\x01\x78" + bytes([return_register]) + first_rules)
    entries = (entry(struct.pack("<IQQ", 0, start, 16) + rules) for start, rules in functions)
    return 0, common + b"".join(entries)


def test_risc_v_has_its_pc_in_bit_0_and_returns_through_x1():
    table = debug_frame(
        1,
        b"\x0c\x02\x00",  # the CFA is sp
        (0x1010, b""),
        (0x1020, b"\x0e\x10\x81\x01"),  # 16 bytes, with ra at the top
        (0x1030, b"\x07\x01"),  # ra is undefined
    )
    code = Made(bytes.fromhex("ef000000") * 16, debug_frame=table)  # all `jal ra`
    registers = {0: 0x1014, 1: 0x1028, 2: SP, 8: 0}
    assert walk(code, "riscv64", registers, [0, 0x1034]) == ([0x1014, 0x1028, 0x1034], Ending.ROOT)


def test_a_chain_of_records_ends_at_a_null_frame_pointer():
    words = [SP + 16, 0x1100, 0, 0x1200]
    found = walk(None, "x86_64", {6: SP, 7: SP, 8: 0x1050}, words)
    assert found == ([0x1050, 0x1100, 0x1200], Ending.ROOT)


def test_a_register_that_happens_to_be_zero_proves_no_root():
    assert walk(None, "x86_64", {6: 0, 7: SP, 8: 0x1050}, [0, 0]) == ([0x1050], Ending.CUT)


@pytest.mark.parametrize(
    ("machine", "fp", "sp", "pc"), [("x86_64", 6, 7, 8), ("aarch64", 29, 31, 32)]
)
def test_a_chain_that_loops_is_cut(machine, fp, sp, pc):
    found = walk(None, machine, {fp: SP, sp: SP, pc: 0x1050}, [SP, 0x1100])
    assert found == ([0x1050, 0x1100], Ending.CUT)


def test_an_address_that_follows_no_call_is_not_a_caller():
    code = Made(b"\xc3" + b"\x90" * 31 + b"\xe8\0\0\0\1\xf4")  # ret; nops; call; hlt
    assert walk(code, "x86_64", {7: SP, 8: 0x1000}, [0x1010])[0] == [0x1000]
    assert walk(code, "x86_64", {7: SP, 8: 0x1000}, [0x1025])[0] == [0x1000, 0x1025]


def test_a_function_that_shows_no_frame_is_not_walked_by_frame_pointer():
    code = Made(b"\xeb\xfe" + b"\x90" * 30 + b"\xe8\0\0\0\1\xf4")  # an endless loop; a call
    found = walk(code, "x86_64", {6: SP + 16, 7: SP, 8: 0x1000}, [0, 0, 0, 0x1025])
    assert found == ([0x1000], Ending.CUT)


def test_an_unknown_machine_gives_cut_stacks():
    assert walk(None, "s390x", {0: 1, 1: 2}, []) == ([0], Ending.CUT)


class Damaged:
    """A binary in which some bytes of the tables, or of the code, are wrong."""

    is_found = True

    def __init__(self, code, chance, section):
        self._code, self._chance, self._section = code, chance, section
        self.addresses, self.function_start = code.addresses, code.function_start

    def _spoil(self, data):
        data = bytearray(data)
        for _ in range(self._chance.choice((1, 3, 30)) if data else 0):
            data[self._chance.randrange(len(data))] = self._chance.choice(b"\0\1\x0f\x7f\x80\xff")
            data[self._chance.randrange(len(data))] = self._chance.randrange(256)
        return bytes(data[: self._chance.choice((None, None, len(data) // 2))])

    def section(self, name):
        found = self._code.section(name)
        return (found[0], self._spoil(found[1])) if found and name == self._section else found

    def read(self, address, size):
        data = self._code.read(address, size)
        return self._spoil(data) if self._section is None else data


def sparse(threads, stride):
    picked = {n: getattr(threads, n)[::stride] for n in ("registers", "stack_start", "stack_bytes")}
    return replace(threads, **picked)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "section"),
    [
        ("x86", ".eh_frame"),
        ("x86", ".eh_frame_hdr"),
        ("x86-lazy-lld-debug-frame", ".debug_frame"),
        ("arm-thumb-lazy-exidx", ".ARM.exidx"),
        ("x86-no-tables", None),
        ("aarch64-no-tables", None),
        ("arm-thumb-stripped", None),
    ],
)
def test_damage_never_raises_or_hangs(stepped, name, section, rounds=12):
    steps = stepped(name)
    own = {n for n, path in enumerate(steps.paths) if path.endswith("/shapes")}
    threads, said = sparse(steps.threads, 61), set()
    for seed in range(rounds):
        codes = [
            Damaged(code, random.Random(seed), section) if "/shapes" in path else code
            for path, code in zip(steps.paths, steps.codes, strict=True)
        ]
        unwinder = Unwinder(codes.__getitem__)
        walks = unwinder.walk(threads, steps.locate, list(Method)[seed % 3], scan=seed % 2)
        assert walks.lengths.min() >= 1
        said |= set(unwinder.damaged)
    assert said <= own
    assert said or section in (None, ".eh_frame_hdr")


def test_a_damaged_entry_is_reported_and_its_function_still_unwinds(stepped):
    steps = stepped("x86")
    address, data = steps.codes[0].section(".eh_frame")
    spoiled = bytearray(data)
    at = 0
    while length := struct.unpack_from("<I", data, at)[0]:
        if length > 40:
            spoiled[at + 17] = 0x3F  # in place of its first instruction
        at += 4 + length
    code = Damaged(steps.codes[0], None, "")
    code.section = {".eh_frame": (address, bytes(spoiled))}.get
    results = steps.walk(codes=[code, *steps.codes[1:]])
    assert steps.unwinder.damaged == {0: "in .eh_frame, an entry has an unknown instruction"}
    assert not untrue(results)
    assert sum(ending is Ending.ROOT for _, ending, _ in results) > 0.99 * len(results)


@pytest.mark.parametrize("method", Method)
def test_random_registers_and_memory_never_raise(stepped, method):
    steps, chance = stepped("x86"), np.random.default_rng(1)
    threads = sparse(steps.threads, 7)
    registers = threads.registers.copy()
    is_wrong = chance.random(registers.shape) < 0.2
    registers[is_wrong] = chance.integers(0, 1 << 64, is_wrong.sum(), np.uint64)
    starts = chance.integers(-1000, len(threads.memory) + 1000, len(registers))
    threads = replace(threads, registers=registers, stack_start=starts)
    walks = Unwinder(steps.codes.__getitem__).walk(threads, steps.locate, method, True, 50)
    assert 1 <= walks.lengths.min() <= walks.lengths.max() <= 50
