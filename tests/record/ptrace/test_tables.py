"""The engine's numbers and layouts, against the kernel's own headers, and its schedule."""

import os
import random
import struct
import subprocess

import pytest

from gatorpy.formats.kernel.register_sets import register_sets
from gatorpy.formats.kernel.traced_calls import traced_calls
from gatorpy.tracer.sampling.metronome import Metronome
from tests.support import needs

MS = 1_000_000
COMPILERS = {"aarch64": ("aarch64-linux-gnu-gcc",), "arm": ("arm-linux-gnueabihf-gcc",)}
if os.uname().machine == "x86_64":
    COMPILERS |= {"x86_64": ("cc",), "i386": ("cc", "-m32", "-I/usr/include/x86_64-linux-gnu")}


@pytest.mark.slow
@pytest.mark.parametrize("abi", COMPILERS)
def test_each_traced_call_has_the_number_in_the_kernels_headers(abi):
    compiler, *flags = COMPILERS[abi]
    claims = (f"_Static_assert(__NR_{c.name} == {n});" for n, c in traced_calls(abi).items())
    source = "\n".join(("#include <asm/unistd.h>", *claims))
    command = [needs.program(compiler), *flags, "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize(
    ("machine", "given", "stored"),
    [
        # pc, then x1 to x31, in <asm/ptrace.h> and in <asm/perf_regs.h> alike.
        ("riscv64", struct.pack("32Q", *range(100, 132)), (2, *range(100, 132))),
        # r0 to r15, a cpsr that says Thumb, and orig_r0.
        ("armv7l", struct.pack("18I", *range(15), 500, 0x20, 9), (1, *range(15), 501)),
        (
            "aarch64",
            struct.pack("18I", *range(15), 500, 0, 9),
            (1, *range(15), *[0] * 15, 14, 13, 500),
        ),
    ],
    ids=["riscv64", "thumb", "compat"],
)
def test_registers_are_put_in_perfs_order(machine, given, stored):
    [layout] = [each for each in register_sets(machine) if each.words.size == len(given)]
    assert layout.for_sample(layout.words.unpack(given)) == struct.pack(f"{len(stored)}Q", *stored)


def test_a_late_tick_delays_no_other_and_those_that_it_overran_are_missed():
    metronome = Metronome(100, randomize=False)
    metronome.start(0)
    due = []
    for finished_ms in (13, 21, 64, 65):
        metronome.beat(finished_ms * MS)
        due.append(metronome.due_ns // MS)
    assert due == [20, 30, 64, 70]
    assert (metronome.ticks, metronome.missed) == (4, 2)


def test_randomized_ticks_keep_the_rate_and_weigh_each_part_of_work_that_has_their_period():
    random.seed(1)
    metronome, count, before_ns = Metronome(100, randomize=True), 40_000, 0
    metronome.start(0)
    quarters = [0] * 4
    for slot in range(1, count + 1):
        due_ns = metronome.due_ns
        assert (slot - 2) * 10 * MS < due_ns < (slot + 1) * 10 * MS
        assert 5 * MS <= due_ns - before_ns <= 15 * MS
        quarters[due_ns * 4 // (10 * MS) % 4] += due_ns - before_ns
        metronome.beat(before_ns := due_ns)
    assert metronome.missed == 0
    assert [100 * ns / before_ns for ns in quarters] == pytest.approx([25] * 4, abs=2.5)


@pytest.mark.parametrize(
    ("next_ms", "end_ms"), [(1, 1.5), (1, 2.5), (1, 9.5), (50, 4.5), (50, 60.5)]
)
def test_missed_ticks_are_those_that_fell_due_before_the_end(next_ms, end_ms):
    metronome = Metronome(1000, randomize=False)
    metronome.start(0)
    metronome.beat(next_ms * 10**6)
    metronome.stop(int(end_ms * 10**6))
    assert (metronome.ticks, metronome.missed) == (1, int(end_ms) - 1)
