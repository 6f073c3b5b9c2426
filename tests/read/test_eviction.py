"""A reader of an endless stream stays the same size, and names everything as before."""

import gc
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from types import BuiltinFunctionType, FunctionType, ModuleType
from unittest import mock

import pytest

import gatorpy
from gatorpy.analysis.profile import unsampled
from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Table, empty_table
from gatorpy.commands.dump.events import plain_events, weighed_events
from gatorpy.commands.top.window import Window
from gatorpy.read import code_metadata, eviction, reader
from gatorpy.read.filters import Filters
from gatorpy.read.reader import Reader
from gatorpy.read.source import source
from gatorpy.symbols.binaries import Places
from gatorpy.symbols.unwind.cursor import Cursor
from tests.analysis.test_energy import steady
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.made_up import CODE, MadeUp, encode, ns, packed
from tests.support.made_up_ticks import Ticks
from tests.support.made_up_traced import Traced

pytestmark = pytest.mark.slow
ROUND_MS = 200_000
JIT = 0x7000_0000
SHORT, LONG = 14, 140


def restless(rounds, **header):
    """Each round has new processes, threads, programs, JIT names, stacks, events and readings."""
    made = MadeUp((0, 1), length=rounds * ROUND_MS, **header)
    made.local[10] = 10
    made.process(10, b"daemon", maps={CODE: b"/bin/daemon", JIT: b"//anon"})
    made.add(-5, "jit", pid=10, **packed(b"%x 10 of_daemon\n" % JIT))
    made.add(-5, "sensor", id=0, name="fan", quantity="cooling_state", normal=0)
    for number in range(rounds):
        start = number * ROUND_MS
        made.add(start + 1, "mark", name=f"phase{number}")
        made.add(start + 900, "mark", name=None)
        made.rename(start + 2, 10, b"daemon%d" % number)
        made.sample(start + 3, 10, CODE + number, CODE + 0x8003)
        for place in range(3):
            ms, pid = start + 10 * place + 10, 1000 + 10 * number + 2 * place
            made.local |= {pid: pid, pid + 1: pid + 1}
            name = b"job%d" % pid
            made.fork(ms, 10, pid)
            made.switch(ms + 0.5, 10, pid)
            made.sample(ms + 1, pid, JIT + 1)
            made.add(ms, "file", path=b"/bin/" + name, inode=7, build_id=name, size=1, mtime_ns=1)
            made.exec(ms + 2, pid, name)
            made.mmap(ms + 3, pid, JIT, b"//anon")
            made.add(ms + 3, "jit", pid=pid, **packed(b"%x 10 of_%s\n" % (JIT + 0x100, name)))
            made.fork(ms + 4, pid, pid + 1, as_thread=True)
            made.sample(ms + 5, pid + 1, JIT + 0x101, CODE + pid + 1)
            made.exit(ms + 6, pid + 1)
            made.exit(ms + 7, pid)
            made.switch(ms + 8, pid, 10)
        made.hotplug(start + 100, 1, online=False)
        made.hotplug(start + 200, 1, online=True)
        made.sample(start + 300, 10, JIT + 2, cpu=1)
        times_ns = [ns(start + 1000 * step) for step in range(10)]
        made.add(start, "measures", sensor=0, times_ns=times_ns, values=[1, 0] * 5)
        made.sample(start + 20_000, 10, CODE)
    return made


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restless")
    for rounds in (SHORT, LONG):
        made = restless(rounds, pid_namespace=True)
        (folder / str(rounds)).write_bytes(made.bytes(every=ROUND_MS))
    return [str(folder / str(rounds)) for rounds in (SHORT, LONG)]


@contextmanager
def slack(size):
    """With none, it lets go after every batch."""
    with (
        mock.patch.multiple(eviction, SLACK_BYTES=size, SLACK_BINARIES=size),
        mock.patch.object(reader, "BATCH_BYTES", 0),
        mock.patch.object(source, "_READ_BYTES", 512),
        mock.patch.object(code_metadata, "_REMEMBERED_FILES", 8 + size),
    ):
        yield


def size_of(root):
    """The bytes of everything that it keeps alive, apart from code."""
    seen, ahead, size = {id(root)}, [root], 0
    while ahead:
        size += sys.getsizeof(one := ahead.pop())
        for other in gc.get_referents(one):
            is_code = isinstance(other, type | ModuleType | FunctionType | BuiltinFunctionType)
            if id(other) not in seen and not is_code:
                seen.add(id(other))
                ahead.append(other)
    return size


def dump(path):
    return plain_events(Reader(path, Places(), Filters(during=("phase*",))), inline=True)


def top(path):
    return Window(Reader(path, Places()), Query("function"), ROUND_MS * 10**6, 3).pictures()


def size_near_the_end(steps, rounds):
    for _ in range(rounds - 1):
        next(steps)
    return size_of(steps)


@pytest.mark.parametrize("consumer", [dump, top])
def test_memory_is_the_same_at_ten_times_the_length(paths, consumer):
    with slack(0):
        short, long = map(size_near_the_end, map(consumer, paths), (SHORT, LONG))
    with slack(10**12):
        keeping = size_near_the_end(consumer(paths[0]), SHORT)
    assert long < 1.04 * short
    assert keeping > 1.3 * short, "the measure can't see what is kept"


def sleepless(rounds):
    """Each round has a new process, which runs and sleeps in new places. Thread 11 sleeps through
    it all, and half of each job's time has no samples."""
    made = Traced(length=rounds * 10_000, rates={"cycles": 1000})
    made.running({})
    made.switch(0.5, 0, 11)
    made.sleep(1, 11, 10, ())
    for number in range(rounds):
        ms, pid = number * 10_000 + 10, 1000 + number
        made.fork(ms, 10, pid)
        made.sleep(ms + 1, 10, pid, ())
        made.exec(ms + 2, pid, b"job%d" % pid)
        for step in range(20):
            made.sample(ms + 3 + step, pid, CODE + 20 * number + step, weight=12_500)
        made.sleep(ms + 500, pid, 0, ())
        made.wake(ms + 9000, pid)
        made.switch(ms + 9001, 0, pid)
        made.wake(ms + 9002, 10, by=pid)
        made.exit(ms + 9003, pid)
        made.switch(ms + 9004, pid, 10)
    steady(made, 2, step=1000)
    return made


WEIGHTS = {
    "off-cpu": {"time": Time.BLOCKED},
    "wall": {"time": Time.WALL},
    "energy": {"by_energy": True},
    "event": {"event": "cycles"},
}


def weighed(path, **weight):
    return weighed_events(Weighing(Reader(str(path), Places()), Query("function", **weight)))


def assert_same_weights(path, **weight):
    found = []
    for size in (0, 10**12):
        with slack(size):
            events = [one for some in weighed(path, **weight) for one in some]
        found.append(sums := Counter())
        for one in (one for one in events if one["type"] == "sample"):
            sums[one["tid"], one["name"], tuple(one["stack"])] += one["weight"]
    assert found[0] and found[0] == pytest.approx(found[1])
    return found[0]


@pytest.mark.parametrize("weight", WEIGHTS)
def test_a_dump_with_weights_stays_the_same_size_and_gives_the_same_weights(tmp_path, weight):
    sizes = []
    for rounds in (6, 24):
        (path := tmp_path / str(rounds)).write_bytes(sleepless(rounds).bytes(every=5000))
        with slack(0), mock.patch.object(unsampled, "_MOST_ROWS", 100):
            sizes.append(size_near_the_end(weighed(path, **WEIGHTS[weight]), 2 * rounds - 1))
    assert sizes[1] < 1.04 * sizes[0]
    sums = assert_same_weights(tmp_path / "6", **WEIGHTS[weight])
    if weight == "event":
        assert sums[1000, "job1000", ("[unsampled]",)] == pytest.approx(250_000, rel=0.02)


def test_real_waits_weigh_the_same_after_letting_go(root_cli, program):
    script = f"for i in 1 2 3; do {program('ping')} 20 pipe; sleep 0.05; done"
    root_cli("record", "--off-cpu", "-g", "--live-rate", "50ms", "--", "sh", "-c", script)
    assert_same_weights(root_cli.folder / "capture.gpy", time=Time.WALL)


def test_the_usual_slack_is_reached_by_new_stacks_alone(tmp_path):
    made = MadeUp(length=400)
    made.process(10, b"app")
    for number in range(400):
        made.sample(number, 10, *range(CODE + 160 * number + 1, CODE + 160 * number + 160, 2))
    (tmp_path / "a").write_bytes(made.bytes(every=40))
    with mock.patch.object(reader, "BATCH_BYTES", 0):
        stream = Reader(str(tmp_path / "a"), Places())
        held = [(len(stream.stacks), stream.evict())[0] for _ in stream.batches()]
    assert max(held) <= 240  # of 400


def test_a_pinned_stack_outlasts_its_process_and_its_binary(paths):
    with slack(0):
        stream, held = Reader(paths[0], Places()), empty_table("stack")
        for number, batch in enumerate(stream.batches()):
            if number == 1:
                held = Table(stack=batch.samples.stack[2:3])
            assert stream.evict(lambda pins: pins.stacks(held, "stack"))  # noqa: B023
    assert stream.names.stacks(held.stack, False)[0].names == [
        "of_job1010",
        "job1010+0x3f3",
    ]


def both_ways(path, inline=True):
    found = []
    for size in (0, 10**12):
        with slack(size):
            capture = gatorpy.open(path)
            found.append((list(capture.events(inline=inline)), capture.warnings))
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(("rounds", "every"), [(SHORT, ROUND_MS), (3, 7)])
def test_every_name_is_right_after_letting_go(tmp_path, rounds, every):
    frames = restless(rounds).frames(every=every)
    kept = [now for before, now in pairwise(frames) if not before[0] == now[0] == "flush"]
    (tmp_path / "a").write_bytes(encode(frames[:1] + kept))
    events, warnings = both_ways(tmp_path / "a")
    expected = []
    for number in range(rounds):
        daemon = f"daemon{number}"
        expected += [(daemon, [f"daemon+{number:#x}", "daemon+0x8003"])]
        for pid in range(1000 + 10 * number, 1006 + 10 * number, 2):
            job = f"job{pid}"
            expected += [(daemon, ["of_daemon"]), (job, [f"of_{job}", f"{job}+{pid + 1:#x}"])]
        expected += [(daemon, ["of_daemon"]), (daemon, ["daemon+0x0"])]
    assert [(e["name"], e["stack"]) for e in events if e["type"] == "sample"] == expected
    told = f"throttled for {5 * rounds}.0 s (0.0 to 1.0 s, 2.0 to 3.0 s, 4.0 to 5.0 s, "
    assert f"{told}{5 * rounds - 3} more times)" in "".join(warnings)


def test_a_thread_that_lingers_after_its_exit_or_execs_keeps_its_name(tmp_path):
    made = MadeUp(length=40_000)
    made.process(1, b"init")
    for pid in (10, 20):
        made.fork(1, 1, pid)
        made.exec(2, pid, b"old%d" % pid)
    made.exit(3, 10)
    made.fork(4, 20, 21, as_thread=True)
    made.exit(5, 20)
    made.exec(6, 20, b"new")  # by thread 21, which takes the id of the first
    for ms in range(4000, 20_000, 4000):
        made.sample(ms, 10)
    made.sample(29_000, 1)
    made.sample(35_000, 20)
    (tmp_path / "a").write_bytes(made.bytes(every=2000))
    samples = [event for event in both_ways(tmp_path / "a")[0] if event["type"] == "sample"]
    assert [event["name"] for event in samples] == ["old10"] * 4 + ["init", "new"]
    assert samples[-1]["stack"] == ["new+0x0"]


def test_a_still_thread_keeps_its_stack_while_binaries_are_renumbered(tmp_path):
    made = Ticks()
    made.add(
        -8, "process", pid=5, parent_pid=1, end_ns=ns(0), threads=[], maps=[(1, 2, 0, 7, b"/x")]
    )
    made.tick(5, 10, 0x10, 0x103, cpu_ms=1)
    made.tick(11, 11, 0x40, 0x203, state="S")
    made.process(5, b"later", at=13, since_ns=ns(12))
    for ms in (21, 31, 41):
        made.tick(ms, 10, ms, 0x103, cpu_ms=1)
        made.tick(ms + 1, 11, 0x40, state="S")
    (tmp_path / "a").write_bytes(made.bytes())
    events = both_ways(tmp_path / "a")[0]
    stacks = [e["stack"][:2] for e in events if e["type"] == "sample" and e["tid"] == 11]
    assert stacks == [["app+0x40", "app+0x203"]] * 4


@pytest.mark.parametrize("name", ["big-little", "packed", "ptrace"])
def test_a_boards_capture_reads_the_same(name):
    assert both_ways(CHECKOUT / f"tests/fixtures/format-1/{name}.gpy")[0]


def test_a_real_storm_of_forks_reads_the_same(cli, program):
    script = f"for i in 1 2 3; do {program('split')} 0.03; sleep 0.05; done"
    cli("record", "--workload-only", "--live-rate", "50ms", "--", "sh", "-c", script)
    events = both_ways(cli.folder / "capture.gpy", inline=False)[0]
    assert any(event.get("stack", [])[:2] == ["heavy", "main"] for event in events)


def unwind_entries():
    gc.collect()
    return sum(isinstance(one, Cursor) for one in gc.get_objects())


def test_the_unwind_entries_of_a_binary_that_stays_in_use_are_let_go(cli):
    work = "import asyncio, email.mime.text, unittest, xml.dom.minidom"
    cli("record", "--raw", "--workload-only", "--", needs.python("distribution"), "-c", work)
    both_ways(path := cli.folder / "capture.gpy", inline=False)
    before, read = unwind_entries(), Reader(str(path), Places())
    for batch in read.batches():
        read.names.stacks(batch.samples.stack, inline=False)
    gathered = unwind_entries() - before
    with mock.patch.object(eviction, "SLACK_BYTES", 0):
        assert read.evict()
    assert unwind_entries() - before < gathered / 4
