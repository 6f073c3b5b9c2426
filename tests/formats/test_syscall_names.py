"""System calls have the names that each ABI's own headers give them."""

import re
import subprocess

import pytest

from gatorpy.formats.kernel.syscall_names import syscall_name
from tests.support import needs

ABIS = {
    "x86_64": ("x86_64", False, "x86_64-linux-gnu-gcc", "asm/unistd_64.h"),
    "i386": ("x86_64", True, "x86_64-linux-gnu-gcc", "asm/unistd_32.h"),
    "aarch64": ("aarch64", False, "aarch64-linux-gnu-gcc", "asm/unistd.h"),
    "arm": ("armv7l", True, "arm-linux-gnueabihf-gcc", "asm/unistd.h"),
}
NEWEST_CHECKED = 450  # the last call of Linux 6.1


@pytest.mark.slow
@pytest.mark.parametrize("abi", ABIS)
def test_every_call_in_the_headers_has_its_name(abi):
    machine, is_32_bit, compiler, header = ABIS[abi]

    def preprocess(text, *flags):
        command = [needs.program(compiler), "-E", *flags, "-include", header, "-x", "c", "-"]
        return subprocess.check_output(command, input=text, text=True)

    names = set(re.findall(r"#define __NR_([a-z_]\w*) ", preprocess("", "-dM")))
    names -= {"syscalls", "arch_specific_syscall"}
    expanded = preprocess("".join(f'"{name}" __NR_{name}\n' for name in names), "-P")
    aliases = {}
    for name, terms in re.findall(r'^"(\w+)" (.*)', expanded, re.MULTILINE):
        number = sum(int(term, 0) for term in re.findall(r"\w+", terms))
        aliases.setdefault(number, set()).add(name)
    assert len(aliases) > 250
    for number in aliases.keys() & range(NEWEST_CHECKED + 1):
        assert syscall_name(machine, is_32_bit, number) in aliases[number]


def test_no_call_has_no_name_and_an_unknown_one_has_its_number():
    assert syscall_name("aarch64", False, -1) is None
    assert syscall_name("aarch64", False, 9999) == "syscall_9999"
    assert syscall_name("mips", False, 3) == "syscall_3"
