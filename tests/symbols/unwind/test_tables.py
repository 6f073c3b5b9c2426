"""The rules read from tables, against readelf's reading of the same ones."""

import re
import subprocess

import pytest

from gatorpy.symbols.unwind.cfi import CallFrames
from gatorpy.symbols.unwind.exidx import ExceptionIndex
from gatorpy.symbols.unwind.machines import AARCH64, ARM, X86_64
from gatorpy.symbols.unwind.rule import Basis
from tests.support import needs
from tests.symbols.unwind.stepping import build, code_of

pytestmark = pytest.mark.slow

_X86 = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16))]
_NUMBERS = {
    X86_64: {name: n for n, name in enumerate(_X86)} | {"ra": 16},
    AARCH64: {f"x{n}": n for n in range(31)} | {"sp": 31, "ra": 30},
    ARM: {f"r{n}": n for n in range(16)} | {"ra": 14},
}


def readelf(path, *options):
    command = [needs.program("readelf"), *options, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def libc(compiler):
    command = [needs.program(compiler), "-print-file-name=libc.so.6"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def rows(path):
    """Each row of each function: its address, and its columns by name."""
    for entry in readelf(path, "--debug-dump=frames-interp,no-follow-links").split("\n\n"):
        title, *lines = entry.strip().splitlines() or [""]
        if lines and (extent := re.search(r" FDE .*\.\.(\w+)", title)):
            for line in lines[1:]:
                address, *cells = re.sub(r" \(\w+\)", "", line).split()
                if int(address, 16) < int(extent[1], 16):
                    yield int(address, 16), dict(zip(lines[0].split()[1:], cells, strict=True))


def compare(path, section, machine):
    numbers, count = _NUMBERS[machine], 0
    frames = CallFrames(code_of(path), section, machine, pytest.fail)
    for count, (address, columns) in enumerate(rows(path), 1):  # noqa: B007
        rule, cfa = frames.rule(address), columns.pop("CFA")
        if rule.basis is Basis.ROOT:
            assert columns["ra"] == "u"
            continue
        if cfa == "exp":
            assert rule.cfa_expression
        else:
            register, offset = re.fullmatch(r"(\w+)([+-]\d+)", cfa).groups()
            assert (rule.cfa_register, rule.cfa_offset) == (numbers[register], int(offset))
        named = numbers | {"ra": rule.return_register}
        cells = {named[name]: cell for name, cell in columns.items() if name in named}
        assert dict(rule.saved) == {n: int(c[1:]) for n, c in cells.items() if c[0] == "c"}
        assert set(dict(rule.computed)) == {n for n, c in cells.items() if c[0] not in "cus"}
    return count


def test_eh_frame_of_the_x86_64_c_library():
    assert compare(libc("x86_64-linux-gnu-gcc"), ".eh_frame", X86_64) > 10_000


def test_eh_frame_of_the_aarch64_c_library():
    assert compare(libc("aarch64-linux-gnu-gcc"), ".eh_frame", AARCH64) > 10_000


def test_compressed_debug_frame_of_a_thumb_program(tmp_path):
    program = build("arm-linux-gnueabihf-gcc", "shapes.c", tmp_path / "p", "-O2", "-g", "-gz")
    assert compare(program, ".debug_frame", ARM) > 30


def run_by_hand(text):
    """The instructions that readelf spells out: the base, the frame's size, and the slots."""
    base, size, slots = 13, 0, {}
    for step in re.findall(r"(?m)^ +(?:0x\w\w +)+(.*)$", text):
        if match := re.fullmatch(r"vsp = vsp ([+-]) (\d+)", step):
            size += int(match[1] + match[2])
        elif match := re.fullmatch(r"vsp = r(\d+)", step):
            base, size = int(match[1]), 0
        elif match := re.fullmatch(r"pop \{D(\d+)(?:-D(\d+))?\}", step):
            size += 8 * (int(match[2] or match[1]) - int(match[1]) + 1)
        elif step != "finish":
            for register in re.fullmatch(r"pop \{(.*)\}", step)[1].split(", "):
                slots[int(register[1:])] = size
                size += 4
    return base, size, {register: slot - size for register, slot in slots.items()}


def test_exidx_of_the_arm_c_library():
    path = libc("arm-linux-gnueabihf-gcc")
    index, count = ExceptionIndex(code_of(path), pytest.fail), 0
    for text in readelf(path, "--unwind").split("\n\n"):
        if not (start := re.search(r"(?m)^0x(\w+)", text)):
            continue
        entry = index.entry(int(start[1], 16))
        if "cantunwind" in text or "r13" in text:
            assert entry is None
        elif "Compact model" in text:
            rule, count = entry[1], count + 1
            assert (rule.cfa_register, rule.cfa_offset, dict(rule.saved)) == run_by_hand(text)
    assert count > 300
