"""Kernel names, from the kallsyms and modules that a capture holds."""

import re
from random import Random
from unittest import mock

import numpy as np
import pytest

from gatorpy.commands.pack import packer
from gatorpy.read import reader
from gatorpy.symbols.binaries import Places
from gatorpy.symbols.kernel import KernelSymbols
from tests.support.made_up import KERNEL_TEXT, MadeUp, frame, packed
from tests.support.made_up_reading import report

MODULE = 0x100_0000
SYMBOLS = [
    (0x0, "T _stext"),
    (0x0, "t first"),
    (0x100, "t local_alias"),
    (0x100, "T __sched_text_start"),
    (0x100, "T schedule"),
    (0x200, "T _etext"),
    (MODULE + 0x80, "t send\t[wifi]"),
    (MODULE, "t $x\t[wifi]"),
    (MODULE + 0x40, "t $d\t[wifi]"),
    (MODULE + 0x50, "t .L12\t[wifi]"),
    (MODULE + 0x100, "t _RNvNtCs1234_4wifi5radio4tune\t[wifi]"),
    (MODULE, "t probe\t[wifi]"),
]


def named(offset, kallsyms=None, without=None):
    """`without` is a symbol whose frame is damaged."""
    lines = kallsyms or [f"{KERNEL_TEXT + at:016x} {rest}\n" for at, rest in SYMBOLS]
    made = MadeUp()
    for line in lines:
        made.add(1, "kallsyms", **packed(line.encode()))
    made.add(1, "modules", modules=[("wifi", KERNEL_TEXT + MODULE, 0x1000)])
    made.sample(5, 10, KERNEL_TEXT + offset)
    lost = [packed(line.encode()) for line in lines if without in line.split()]
    parts = (
        frame(kind, number, body)
        for number, (kind, body) in enumerate(made.frames())
        if not any(one.items() <= body.items() for one in lost)
    )
    [row] = report(b"".join(parts))["rows"]
    return row["function"], row["binary"]


def test_a_function_runs_to_the_next_symbol_and_is_preferred_to_a_linkers_label():
    assert named(0xFF) == ("first", "[kernel]")
    assert named(0x100) == ("schedule", "[kernel]")


def test_a_modules_functions_carry_its_name():
    assert named(MODULE + 0x7F) == ("probe", "[wifi]")
    assert named(MODULE + 0x80) == ("send", "[wifi]")
    assert named(MODULE + 0x100) == ("wifi::radio::tune", "[wifi]")


def test_an_address_past_the_kernel_or_a_module_does_not_take_the_nearest_name():
    assert named(0x204) == named(MODULE + 0x1000) == ("[kernel]", "[kernel]")


def test_a_function_whose_symbol_was_damaged_does_not_take_its_neighbours_name():
    lines = [f"{KERNEL_TEXT + 0x100 * n:016x} T {name}\n" for n, name in enumerate("abcd")]
    names = [named(0x100 * n, lines, without="c")[0] for n in range(4)]
    assert names == ["a", "[kernel]", "[kernel]", "d"]
    assert named(MODULE + 0x80, without="send") == ("[kernel]", "[kernel]")
    assert named(0xFF, without="send") == ("first", "[kernel]")


def test_the_last_symbol_before_a_cut_does_not_name_what_follows_it():
    made = MadeUp()
    made.sample(1, 10, KERNEL_TEXT + 0x10)
    made.sample(2, 10, KERNEL_TEXT + 0x200)
    lines = b"%x T whole\n%x T last\n" % (KERNEL_TEXT, KERNEL_TEXT + 0x100)
    made.add(3, "kallsyms", **packed(lines))
    assert {row["function"] for row in report(made.bytes(cut=15))["rows"]} == {"whole", "[kernel]"}


def test_kallsyms_full_of_zeros_gives_no_names():
    assert named(0x10, ["0000000000000000 T hidden\n"]) == ("[kernel]", "[kernel]")


@pytest.mark.parametrize("mode", [3, 5])  # a hypervisor, and a guest
def test_a_sample_in_a_guest_gets_no_name_of_the_hosts(mode):
    made = MadeUp()
    made.add(1, "kallsyms", **packed(b"%016x T first\n" % KERNEL_TEXT))
    made.sample(5, 10, KERNEL_TEXT + 8, misc=mode)
    assert [row["function"] for row in report(made, "function", system=True)["rows"]] == ["[guest]"]


def test_a_packed_capture_of_many_batches_keeps_only_the_symbols_that_it_needs(tmp_path):
    made = MadeUp()
    lines = "".join(f"{KERNEL_TEXT + 0x100 * n:016x} T function{n}\n" for n in range(9))
    made.add(-1, "kallsyms", **packed(lines.encode()))
    for ms, number in ((5, 1), (95, 7)):
        made.sample(ms, 10, KERNEL_TEXT + 0x100 * number + 8)
    (tmp_path / "raw").write_bytes(made.bytes())
    with mock.patch.object(reader, "BATCH_BYTES", 0), mock.patch.object(packer, "BATCH_BYTES", 0):
        data = b"".join(
            packer.Packer(reader.Reader(str(tmp_path / "raw"), Places())).encoded("none")
        )
    assert set(re.findall(rb"function\d", data)) == {b"function1", b"function7"}
    assert {row["function"] for row in report(data)["rows"]} == {"function1", "function7"}


@pytest.mark.parametrize("seed", range(5))
def test_every_line_that_is_a_symbol_is_found_at_its_address(seed):
    random = Random(seed)
    lines, expected = [], {}
    for number in range(300):
        address = random.getrandbits(random.choice([20, 32, 64])) | 1
        digits = f"{address:0{random.choice([1, 8, 16])}x}"
        spoilt = random.choice(["", "", "", "g", "0" * 17, " "])
        lines.append(f"{spoilt}{digits} T function{number}")
        expected |= {} if spoilt else {address: f"function{number}"}
    symbols = KernelSymbols("\n".join(lines).encode(), {})
    found = symbols.names(np.array(list(expected), np.uint64))
    assert [name for name, _ in found] == list(expected.values())
    kept = symbols.lines_for(np.array(list(expected), np.uint64))
    assert sorted(re.findall(r"function\d+", kept.decode())) == sorted(expected.values())
