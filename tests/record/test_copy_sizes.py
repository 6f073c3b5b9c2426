"""Which size of copy is enabled, for made-up demands."""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import gatorpy
from gatorpy.events.names import EventNames
from gatorpy.events.plan import LEAF_BYTES, Recording, Sampling, plan_cpu
from gatorpy.formats.kernel.perf_abi import LARGEST_COPY, USUAL_COPY
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.linux.machine import Cpu, Machine
from gatorpy.linux.stack_ranges import StackRange, below_environment, parse_ranges
from gatorpy.read.reader import Reader
from gatorpy.record.perf.copy_sizes import CopySizes, Demand
from gatorpy.symbols.places import Places
from tests.support.sysroot import Tracepoints

MACHINE, MIB, S = Machine({0: Cpu(0)}), 1 << 20, 10**9
# A recorder that changes size at every drain, and is held up in the middle of each change.
RESTLESS = """
import time
from gatorpy.cli.main import run
from gatorpy.linux.perf.perf_event import PerfEvent
from gatorpy.record.perf.copy_sizes import _Ladder

def flip(ladder, *_):
    ladder.size = ladder._sizes[ladder.size == ladder._sizes[0]]
    return True

def disable(event, real=PerfEvent.disable):
    time.sleep(0.01)
    real(event)
    time.sleep(0.01)

_Ladder.note, PerfEvent.disable = flip, disable
run()
"""


def sizes_for(event="cpu-clock", rate_hz=0, period=0, ring_bytes=8 * MIB, role=Role.SAMPLER):
    """And a function that gives the size that is enabled."""
    event = EventNames(MACHINE, Tracepoints(), None).one(event)
    sampling = Sampling(event, rate_hz, period, user_registers=1, stack_sizes=(LEAF_BYTES,))
    recording = Recording(Scope.WORKLOAD, None, sleeps=sampling)
    recording = recording if role is Role.SLEEP else Recording(Scope.WORKLOAD, sampling)
    sizes = CopySizes(recording, is_blocking=False)
    plan = plan_cpu(sizes.fitted(recording, ring_bytes), MACHINE, 0)

    def enabled():
        on = []
        sizes.enable(
            [
                (one, SimpleNamespace(enable=lambda one=one: on.append(one), disable=lambda: None))
                for one in plan.separate
                if one.role is role
            ]
        )
        [planned] = on
        return planned.attr.stack_user

    return sizes, enabled


def test_it_starts_large_shrinks_for_a_shallow_program_and_grows_at_once():
    sizes, enabled = sizes_for(rate_hz=997)
    steps = [(0.5, 3000), (1.1, 3000), (1.2, 30_000), (3, 3000), (6, 3000), (12, 3000)]
    found = []
    for time_s, depth in steps:
        sizes.note(
            {Role.SAMPLER: Demand(int((time_s - 0.5) * S), int(time_s * S), 50, depth)}, False
        )
        found.append(enabled())
    assert found == [LARGEST_COPY, USUAL_COPY, LARGEST_COPY, LARGEST_COPY, LARGEST_COPY, USUAL_COPY]


def test_a_flood_of_waits_gets_small_copies_until_it_has_passed():
    sizes, enabled = sizes_for("context-switches", period=1, role=Role.SLEEP)
    assert enabled() == USUAL_COPY
    sizes.note({Role.SLEEP: Demand(0, S // 1000, 400, 30_000)}, is_crowded=True)
    assert enabled() == LEAF_BYTES
    sizes.note({Role.SLEEP: Demand(S, 4 * S, 400, 30_000)}, is_crowded=False)
    assert enabled() == LARGEST_COPY


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"rate_hz": 997, "ring_bytes": 256 << 10}, 8 << 10),
        ({"event": "page-faults", "period": 1}, LEAF_BYTES),
        ({"event": "page-faults", "period": 1000}, LARGEST_COPY),
        ({"rate_hz": 997, "ring_bytes": 4096}, 0),
    ],
)
def test_a_ring_holds_enough_samples_at_the_highest_rate(options, size):
    assert sizes_for(**options)[1]() == size


@pytest.mark.slow
def test_shallow_stacks_in_the_heap_do_not_keep_the_copies_large(root_cli, program):
    root_cli("record", "--raw", "--", program("coroutines"))
    reader = Reader(str(root_cli.folder / "capture.gpy"), Places())
    found = (some for batch in reader.batches() for some in batch.block.samples(Role.SAMPLER))
    sizes = {event.attr.stack_user for event, _, fields in found if fields.stack_bytes.any()}
    assert USUAL_COPY in sizes


@pytest.mark.slow
def test_each_sleep_has_a_stack_and_counts_once_while_the_size_changes(root_cli, program):
    restless = replace(root_cli, entry=(sys.executable, "-c", RESTLESS))
    flags = ("--raw", "--workload-only", "--off-cpu", "-F", 0)
    restless("record", *flags, "--", program("napper"), 200, 10)
    capture = gatorpy.open(root_cli.folder / "capture.gpy")
    assert sum(event["type"] == "sleep" for event in capture.events()) > 100
    report = capture.report(off_cpu=True)
    assert report["unsampled_pct"] == 0
    naps = [row for row in report["rows"] if any("nanosleep" in call for call in row["syscalls"])]
    # A nap can be over before a thread that was preempted gets to sleep.
    assert 100 < sum(row["samples"] for row in naps) <= 200


def test_a_stack_is_the_first_threads_or_has_a_guard_below_it():
    maps = b"""1000-3000 rw-p 00000000 00:00 0 \n4000-5000 ---p 00000000 00:00 0
5000-9000 rw-p 00000000 00:00 0 \nb000-f000 rw-p 00000000 00:00 0     [stack]\n"""
    stat = b"1 (a) b) S" + b" 0" * 24 + b" %d" + b" 0" * 19 + b" %d 0"
    assert parse_ranges(maps, stat % (0xE000, 0xE400)) == [
        StackRange(0x1000, 0x3000, False),
        StackRange(0x5000, 0x9000, True),
        StackRange(0x9000, 0xE040, True),
    ]
    for inside_exec in ((0, 0), (0xE400, 0xE400)):  # when it would end among the strings
        assert len(parse_ranges(maps, stat % inside_exec)) == 2


def test_a_copy_is_cut_in_the_last_auxiliary_vector_that_it_has():
    vector, frames = Path("/proc/self/auxv").read_bytes(), bytes(range(256))
    below = frames + vector + frames  # as in a program that has read its own
    assert len(below) < below_environment(below + vector + b"TOKEN=secret\0") < len(below + vector)
    assert below_environment(frames) == len(frames)


@pytest.mark.parametrize("strings", [b"of a long value\0", "ls\0NAME=Zoë Æ\0/bin/ls\0".encode()])
@pytest.mark.parametrize("below", [b"", bytes(100), bytes.fromhex("10e0ffffff7f0000") * 3])
def test_and_without_one_before_the_strings_that_it_ends_with(below, strings):
    assert below_environment(below + b"part " + strings + bytes(8)) == len(below)
    assert below_environment(below + b"part " + strings[:-3]) == len(below)
    assert below_environment(below) == len(below)


def test_a_32_bit_stack_of_nothing_but_pointers_is_not_taken_for_text():
    assert below_environment(bytes.fromhex("3d41f3b6 00e8ffbe") * 32) == 256
