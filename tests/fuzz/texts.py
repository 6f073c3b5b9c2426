"""The targets that read text: formats, symbols, and what users and workloads write."""

import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from gatorpy.errors import GatorpyError
from gatorpy.events.names import EventNames
from gatorpy.formats import cpython
from gatorpy.formats.kernel import tracepoint
from gatorpy.record.marks import MarkLines
from gatorpy.symbols.jit import JitSymbols
from gatorpy.symbols.kernel import KernelSymbols
from tests.support import sysroot

_ADDRESSES = np.array([0, 0x1000, 0x1010, 0x2000, 2**63, 2**64 - 1], np.uint64)
EVENT_LISTS = [
    b"cycles:upp, {instructions,r11}:k,cs",
    b"armv8_cortex_a72/event=0x11,long/u,ddr/read-bytes/",
    b"mem:0x404028/8:w,sched:sched_*,L1-dcache-load-misses",
]


def tracepoint_format(data):
    try:
        parsed = tracepoint.parse("a:b", data.decode(errors="replace"))
    except ValueError:  # which the reader counts as damage
        return
    assert all(isinstance(field.decode(data), int | str) for field in parsed.fields.values())


@cache
def _names():
    with tempfile.TemporaryDirectory() as root:
        machine = sysroot.two_clusters(Path(root))
        assert all(pmu.events and pmu.formats for pmu in machine.pmus)  # read while they are there
    return EventNames(machine, sysroot.Tracepoints())


def event_names(data):
    with suppress(GatorpyError):
        for group in _names().groups([data.decode(errors="surrogateescape")]):
            for event in group:
                check_fits(event)


def check_fits(event):
    for attr in event.attrs.values():
        assert all(0 <= n < 2**64 for n in (attr.config, attr.config1, attr.config2, attr.config3))


def jit_map(data):
    whole, by_line = JitSymbols(), JitSymbols()
    whole.add(data)
    for line in data.split(b"\n"):
        by_line.add(line)
    assert whole.names(_ADDRESSES) == by_line.names(_ADDRESSES)


def python_lines(data):
    starts = cpython.line_starts(cpython.VERSIONS[data[0] % len(cpython.VERSIONS)], data[1:], 7)
    assert starts[::2] == sorted(starts[::2])
    assert cpython.qualified_name("f", data.splitlines(), data[1] % 8).endswith("f")


def kallsyms(data):
    assert len(KernelSymbols(data, {"wifi": (0x2000, 16)}).names(_ADDRESSES)) == len(_ADDRESSES)


def marks_of(pieces):
    lines = MarkLines()
    found = [line for piece in pieces for line in lines.feed(10**9, piece)]
    return [*found, *lines.finish()], lines.cut


def mark_lines(data):
    found, _ = whole = marks_of([data])
    assert whole == marks_of(data[at : at + 7] for at in range(0, len(data), 7))
    assert [line.time_ns for line in found] == sorted(line.time_ns for line in found)
