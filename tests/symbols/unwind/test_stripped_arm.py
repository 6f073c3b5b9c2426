"""A stripped 32-bit ARM C library, against objdump's reading of it before it was stripped."""

import re
import subprocess

import pytest

from gatorpy.symbols.unwind.code import PagedCode
from gatorpy.symbols.unwind.decode.arm import LR
from gatorpy.symbols.unwind.finder import RuleFinder
from gatorpy.symbols.unwind.inference import Inference
from gatorpy.symbols.unwind.machines import ARM
from gatorpy.symbols.unwind.modes import looks_like_thumb
from gatorpy.symbols.unwind.rule import NO_RULE
from tests.support import needs
from tests.symbols.unwind.stepping import Made, build, code_of

pytestmark = pytest.mark.slow
TOOLS = "arm-linux-gnueabihf-"
# Its code is Thumb with many VFP loads and stores, which is what memcpy's could be taken for.
MATHS = ["sin", "cos", "tan", "exp", "log", "pow", "erf", "tgamma", "j0", "jn", "cpow", "casinh"]
PUSH_R0_R4_LR = bytes.fromhex("11402de9")
INSTRUCTION = re.compile(r"(?m)^ +(\w+):\t(\w{8}|\w{4})(?: \w{4})? +\t(?!\.|nop|andeq)")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The stripped code, and for each function whether each of its instructions is Thumb."""
    program = tmp_path_factory.mktemp("modes") / "shapes"
    build(f"{TOOLS}gcc", "shapes.c", program, "-O2", "-static", *(f"-u{n}" for n in MATHS), "-lm")
    listing = subprocess.check_output([needs.program(f"{TOOLS}objdump"), "-d", program], text=True)
    subprocess.run([needs.program(f"{TOOLS}strip"), program], check=True)
    parts = re.split(r"(?m)^\w+ <(.*)>:$", listing)
    functions = [
        (name, {int(at, 16): len(first) == 4 for at, first in INSTRUCTION.findall(text)})
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    ]
    return PagedCode(code_of(program)), functions


def test_under_one_instruction_in_a_thousand_is_taken_for_the_other_kind(library):
    code, functions = library
    truth = {at: is_thumb for _, modes in functions for at, is_thumb in modes.items()}
    wrong = [at for at, is_thumb in truth.items() if looks_like_thumb(code, at) is (not is_thumb)]
    assert len(truth) > 50_000
    assert len(wrong) < len(truth) / 1000


@pytest.mark.parametrize("variant", ["neon", "vfp"])
def test_every_instruction_of_memcpy_has_a_rule(library, variant):
    code, functions = library
    modes = dict(functions)[f"__memcpy_{variant}"]
    finder = RuleFinder(code, ARM, pytest.fail)
    assert len(modes) > 200
    assert [hex(at) for at in modes if finder.find(at, True, False)[0] is NO_RULE] == []


def test_memmove_returns_through_the_stack_while_its_link_register_holds_data(library):
    code, functions = library
    addresses = list(dict(functions)["memmove"])
    push = next(at for at in addresses if code.read(at, 4) == PUSH_R0_R4_LR)
    finder = RuleFinder(code, ARM, pytest.fail)
    slots = [dict(finder.find(at, True, False)[0].saved).get(LR) for at in addresses if at > push]
    assert len(slots) > 150
    assert set(slots) == {-4}


@pytest.mark.parametrize("jump", ["0cf08fe0", "0ff08ce0"], ids=["pc+ip", "ip+pc"])
def test_a_linkers_veneer_returns_through_the_link_register(jump):
    code = Made(bytes.fromhex(f"00c09fe5 {jump} 00100000"))  # ldr ip, [pc]; add pc, ...; a distance
    for address in (Made.BASE, Made.BASE + 4):
        rule = Inference(code, ARM).rule(address, True)
        assert (rule.cfa_offset, rule.saved) == (0, ())
