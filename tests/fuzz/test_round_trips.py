"""What is written by construction is read back the same, however the bytes arrive."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gatorpy
from gatorpy.events.names import split_events
from gatorpy.formats.kernel import tracepoint
from gatorpy.formats.stream import framing
from gatorpy.linux.processes import parse_maps, parse_stat
from gatorpy.symbols.jit import JitSymbols
from gatorpy.symbols.kernel import KernelSymbols
from gatorpy.symbols.unwind.cfi import CallFrames
from gatorpy.symbols.unwind.exidx import ExceptionIndex
from gatorpy.symbols.unwind.machines import AARCH64
from gatorpy.text.cpu_list import format_cpu_list, parse_cpu_list
from tests.fuzz import binaries, kernel_files, targets, texts
from tests.fuzz.seeded import seeded
from tests.read.perf_data import made_up as perf_data
from tests.support import made_up
from tests.support.made_up_records import Tracepoints
from tests.symbols.unwind.stepping import Made

pytestmark = pytest.mark.slow
words, steps = st.integers(0, 2**64 - 1), st.integers(1, 200)
identifiers = st.text("abcxyz_", min_size=1, max_size=8)
scalars = (
    st.none() | words | st.text("aé\0", max_size=4) | st.binary() | st.just(framing.FRAME_START)
)
bodies = st.dictionaries(identifiers, scalars | st.lists(scalars, max_size=3), max_size=3)
frame_lists = st.lists(st.tuples(identifiers, bodies), min_size=1, max_size=4)


def leb(value, signed=False):
    found = bytearray()
    while True:
        value, low = value >> 7, value & 0x7F
        if value == (-(low >> 6) if signed else 0):
            return bytes([*found, low])
        found.append(low | 0x80)


def no_complaint(text):
    raise AssertionError(text)


@seeded(25)
@given(frame_lists, st.binary(), steps)
def test_frames_come_back_from_among_noise(frames, noise, step):
    parts = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(frames)]
    found, skipped = targets.decoded(noise.join(parts), step)
    assert [(frame.kind, frame.body) for frame in found] == frames
    assert skipped == len(noise) * (len(frames) - 1)


samples = st.tuples(st.integers(1, 2**31 - 1), st.integers(1, 2**40))
sample_lists = st.lists(samples, min_size=1, max_size=8)


def columns(content):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "capture")).write_bytes(content)
        found = gatorpy.open(path).samples
    return list(zip(found.tid.tolist(), found.weight.tolist(), strict=True))


@seeded(12)
@given(sample_lists, st.integers(1, 10))
def test_samples_come_back_from_the_rings(samples, every):
    made = made_up.MadeUp((0, 1), length=10)
    for number, (tid, weight) in enumerate(samples):
        made.sample(1 + number, tid, weight=weight, cpu=tid % 2)
    assert columns(made.bytes(every=every)) == samples


@seeded(12)
@given(sample_lists, st.sampled_from([perf_data.filed, perf_data.piped]))
def test_samples_come_back_from_perf_data(samples, form):
    records = [perf_data.sample(1 + n, pid=tid, period=w) for n, (tid, w) in enumerate(samples)]
    assert columns(form(records)) == samples


@seeded(25)
@given(st.dictionaries(identifiers, st.sampled_from("BHiIqQ"), min_size=1), st.randoms())
def test_a_tracepoints_fields_come_back(codes, random):
    kernel = Tracepoints()
    kernel.layouts = {"a:b": [(f"long {name}", code) for name, code in codes.items()]}
    values = [struct.unpack_from(code, random.randbytes(8))[0] for code in codes.values()]
    fields, payload = (
        tracepoint.parse("a:b", kernel.format("a:b")).fields,
        kernel.payload("a:b", *values),
    )
    assert [fields[name].decode(payload) for name in codes] == values


slots = st.dictionaries(st.integers(19, 30), st.integers(1, 5000), max_size=3)


@seeded(25)
@given(st.lists(st.tuples(st.integers(0, 2**30), slots), min_size=1, max_size=8), st.booleans())
def test_each_row_of_an_unwind_table_comes_back(rows, is_debug):
    rules = b"\x41".join(
        b"\x0c\x1f" + leb(offset) + b"".join(bytes([0x80 | n]) + leb(at) for n, at in saves.items())
        for offset, saves in rows
    )
    name = "debug_frame" if is_debug else "eh_frame"
    code = Made(b"", **{name: (0x2000, getattr(binaries, name)(rules))})
    table, saved = CallFrames(code, f".{name}", AARCH64, no_complaint), {}
    for place, (offset, saves) in enumerate(rows):
        saved |= {register: -8 * at for register, at in saves.items()}
        rule = table.rule(Made.BASE + place)
        assert (rule.cfa_register, rule.cfa_offset, dict(rule.saved)) == (31, offset, saved)


@seeded(25)
@given(st.integers(1, 64), st.sets(st.sampled_from([*range(4, 13), 14]), min_size=1))
def test_an_arm_frame_comes_back_from_exidx(local_words, pushed):
    mask = sum(1 << register - 4 for register in pushed)
    instructions = bytes([local_words - 1]) + (0x8000 | mask).to_bytes(2, "big")
    code = Made(b"", **{"ARM.exidx": (0x2000, binaries.exidx(instructions))})
    start, rule = ExceptionIndex(code, no_complaint).entry(Made.BASE + 4)
    assert (start, rule.cfa_offset) == (Made.BASE, 4 * (local_words + len(pushed)))
    assert rule.saved == tuple(zip(sorted(pushed), range(-4 * len(pushed), 0, 4), strict=True))


OPERATIONS = {0x1A: int.__and__, 0x1C: int.__sub__, 0x1E: int.__mul__, 0x22: int.__add__}
OPERATIONS |= {0x21: int.__or__, 0x27: int.__xor__}


@seeded(25)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(-(2**63), 2**63 - 1)), max_size=8
    )
)
def test_an_expression_gives_what_python_does(operations):
    block, expected = b"\x73\x05\x06", 306  # what is stored at register 3, plus 5
    for code, operand in operations:
        block += b"\x11" + leb(operand, signed=True) + bytes([code])
        expected = OPERATIONS[code](expected, operand)
    assert binaries.evaluated(block) % 2**64 == expected % 2**64


@seeded(25)
@given(st.lists(st.sampled_from([b")", b" (", b") R 1", b"\n", b"\xff", b"a"])).map(b"".join))
def test_any_name_comes_back_from_stat(name):
    thread = parse_stat(kernel_files.STAT.replace(b"a) b", name))
    assert (thread.tid, thread.name, thread.state, thread.cpu) == (12, name, "S", 39)


@seeded(25)
@given(st.sets(words, min_size=2, max_size=2), words, words, st.binary(), st.booleans())
def test_an_executable_map_comes_back(ends, offset, inode, name, is_code):
    numbers, path = (*sorted(ends), offset, inode), b"/" + name
    line = b"%08x-%08x r-xp %08x 08:01 %d   " % numbers + path.replace(b"\n", b"\\012") + b"\n"
    found = parse_maps(line if is_code else line.replace(b"r-xp", b"rw-p", 1), 1, 0)
    assert [(m.start, m.end, m.offset, m.inode, m.path) for m in found] == [
        (*numbers, path)
    ] * is_code


def test_this_kernels_map_of_the_interpreter_comes_back():
    found = parse_maps(Path("/proc/self/maps").read_bytes(), 1, 0)
    program = Path("/proc/self/exe").resolve()
    assert {bytes(program), b"[vdso]"} <= {one.path for one in found}


@seeded(25)
@given(st.frozensets(st.integers(0, 20) | st.integers(0, 8191)))
def test_a_list_of_cpus_comes_back(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == parse_cpu_list(",".join(map(str, cpus))) == cpus


events = st.sampled_from(["cycles:u", "a53/event=1,long/", "mem:0x10/4:w", "sched:sched_*", "r11"])


@seeded(25)
@given(st.lists(events | st.lists(events, min_size=1), min_size=1), st.sampled_from([",", " , "]))
def test_a_list_of_events_comes_back(groups, comma):
    typed = [one if isinstance(one, str) else f"{{{comma.join(one)}}}" for one in groups]
    assert split_events(comma.join(typed)) == groups


@seeded(25)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10), st.sampled_from("abc"))))
def test_a_jit_address_has_the_one_name_that_covers_it(entries):
    symbols = JitSymbols()
    symbols.add("".join(f"{at:x} {size:x} {name}\n" for at, size, name in entries).encode())
    covering = [{name for at, size, name in entries if at <= n < at + size} for n in range(42)]
    expected = [names.pop() if len(names) == 1 else None for names in covering]
    assert symbols.names(np.arange(42, dtype=np.uint64)) == expected


@seeded(25)
@given(st.dictionaries(st.integers(1, 2**63), identifiers.map("f".__add__), min_size=1))
def test_kernel_symbols_come_back_in_any_order(names):
    symbols = KernelSymbols("".join(f"{at:x} T {n}\n" for at, n in names.items()).encode(), {})
    found = symbols.names(np.array(list(names), np.uint64))
    assert found == [(name, "[kernel]") for name in names.values()]


@seeded(25)
@given(st.lists(identifiers | st.just("")), st.sampled_from(["\n", "\r\n"]), steps)
def test_marks_come_back(names, ending, step):
    data = "".join(name + ending for name in names).encode()
    found, _ = texts.marks_of(data[at : at + step] for at in range(0, len(data), step))
    assert [line.name or "" for line in found] == names
