"""The recorder on a made-up machine of 128 CPUs. These count, and time nothing."""

import errno
import itertools
import resource
import sys
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from gatorpy.events.names import EventNames
from gatorpy.events.plan import Recording, Sampling
from gatorpy.formats.kernel.perf_abi import Sample
from gatorpy.formats.kernel.registers import unwinding_mask
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Scope
from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Cpu, Machine
from gatorpy.linux.perf.perf_event import PerfEvent
from gatorpy.record.notices import Notices
from gatorpy.record.options import RecordOptions, Target
from gatorpy.record.perf import cpu_group
from gatorpy.record.perf import cpus as cpus_module
from gatorpy.record.perf.copy_sizes import CopySizes
from gatorpy.record.perf.cpus import Cpus
from gatorpy.record.perf.drain import PASS_S, Drain
from gatorpy.record.perf.rings import default_ring_bytes
from gatorpy.record.perf.stack_copies import StackCopies
from gatorpy.record.process_table import ProcessTable
from tests.support import made_up_records as perf
from tests.support.fake_kernel import FakeKernel
from tests.support.sysroot import Tracepoints

MANY, FEW = 128, 8
MIB = 1 << 20
RECORD = perf.record(perf.SAMPLE, 0, bytes(56))


class Queue:
    def __init__(self):
        self.room = 16 * MIB
        self.frames = []

    def put(self, kind, body):
        self.room -= len(body.get("data", b""))
        self.frames.append((kind, body))


@pytest.fixture
def kernel(monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    monkeypatch.setattr(own_process, "lockable_bytes", lambda _: None)
    yield FakeKernel(monkeypatch)
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@asynccontextmanager
async def recording_on(count, scope=Scope.SYSTEM, with_copies=False):
    machine = Machine({number: Cpu(number) for number in range(count)})
    tracefs = Tracepoints()
    clock = EventNames(machine, tracefs, None).one("cpu-clock")
    traced = {name: tracefs.get(name) for name in tracefs.names if scope is Scope.SYSTEM}
    sampling = Sampling(clock, 1000, user_registers=unwinding_mask("x86_64"), stack_sizes=(256,))
    recording = Recording(
        scope, sampling if with_copies else Sampling(clock, 1000), tracepoints=traced
    )
    queue, table, said = Queue(), ProcessTable(), []
    notices = Notices(said.append)
    sizes = CopySizes(recording, is_blocking=False)
    drain = Drain(queue, table, notices, StackCopies("x86_64", table, sizes, keeps_everyone=False))
    options = RecordOptions(Target(), "-", "0")
    with Cpus(options, recording, machine, table, drain, sizes, queue, notices) as cpus:
        async with trio.open_nursery() as tasks:
            await tasks.start(drain.run, now_ns)
            for cpu in machine.cpus:
                cpus.cpu_arrived(cpu, now_ns())
            cpus.follow([1234], running=False)
            cpus.enable()
            await trio.sleep(PASS_S / 2)
            queue.frames.clear()
            yield SimpleNamespace(cpus=cpus, drain=drain, queue=queue, said=said, machine=machine)
            cpus.finish()
            tasks.cancel_scope.cancel()


def run(test, *arguments):
    return trio.run(test, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


@contextmanager
def counting(work, name):
    """The calls of functions, Python's and C's."""

    def note(frame, event, _):
        work[name] += event.endswith("call")

    outer = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(outer)


@pytest.mark.slow
@pytest.mark.parametrize(("scope", "each"), [(Scope.SYSTEM, 9), (Scope.WORKLOAD, 5)])
def test_descriptors_and_work_grow_only_as_the_cpus_do(kernel, scope, each):
    """Each CPU has two rings' owners, the side band, the sampler, and the switches: as records for
    a workload, or else as one of this machine's four tracepoints, beside the wakers' stacks."""

    async def cost_of(count):
        work = Counter()
        with counting(work, "the start"):
            async with recording_on(count, scope) as it:
                assert len(kernel.events) == each * count
                for step in ("the first pass", "a busy pass"):
                    with counting(work, step):
                        for rings in it.drain.rings.values():
                            kernel.write(rings.data, RECORD)
                        await trio.sleep(PASS_S)
                        it.cpus.read()
                assert sum(kind is Kind.DATA for kind, _ in it.queue.frames) == 2 * count
                with counting(work, "the end"):
                    it.cpus.disable()
                    it.cpus.finish()
        assert (len(kernel.events), kernel.locked_bytes) == (0, 0)
        return work

    run(cost_of, FEW)  # what is done only once must not flatter the small machine
    few, many = run(cost_of, FEW), run(cost_of, MANY)
    for step in ("the start", "a busy pass", "the end"):
        assert few[step] < many[step] <= few[step] * MANY / FEW * 1.25, step


@pytest.mark.slow
def test_idle_rings_cost_no_system_call_barrier_or_frame(kernel):
    async def test():
        async with recording_on(MANY) as it:
            kernel.calls = kernel.barriers = 0
            await trio.sleep(3 * PASS_S)
            assert [kind for kind, _ in it.queue.frames] == [Kind.FLUSH] * 3
            assert (kernel.calls, kernel.barriers) == (0, 0)

    run(test)


@pytest.mark.slow
def test_the_last_cpus_have_their_turn_when_the_rings_hold_more_than_the_queue(kernel):
    async def test():
        async with recording_on(MANY) as it:
            for _ in range(12):  # the output takes a quarter of what the rings hold
                for rings in it.drain.rings.values():
                    kernel.write(rings.data, RECORD * rings.data.ring.is_empty())
                it.queue.room = len(RECORD) * MANY // 4
                await trio.sleep(PASS_S / 4)
            kinds = [kind for kind, _ in it.queue.frames]
            before_flush = it.queue.frames[: kinds.index(Kind.FLUSH)]
            assert {body["cpu"] for _, body in before_flush} == set(range(MANY))

    run(test)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "most"), [(None, 200 * MIB), (8 * MIB + MANY * (516 << 10),) * 2]
)
@pytest.mark.parametrize("with_copies", [False, True])
def test_every_cpu_gets_the_same_rings_within_the_locked_memory(
    kernel, monkeypatch, limit, most, with_copies
):
    monkeypatch.setattr(own_process, "lockable_bytes", lambda _: limit)

    async def test():
        async with recording_on(MANY, with_copies=with_copies) as it:
            assert most / 2 < kernel.locked_bytes <= most
            assert len({rings.data.ring.size for rings in it.drain.rings.values()}) == 1
            assert any("locked-memory" in notice.text for notice in it.said) == bool(limit)

    run(test)


def test_default_rings_shrink_only_on_large_machines():
    sizes = [default_ring_bytes(cpus) / MIB for cpus in (1, 32, 33, 64, 128, 1024)]
    assert sizes == [4, 4, 2, 2, 1, 1]


@pytest.mark.slow
def test_a_resume_does_not_read_about_every_cpu_for_each_one(kernel, monkeypatch):
    async def test():
        async with recording_on(MANY) as it:
            reads = []
            monkeypatch.setattr(
                cpus_module, "read_machine", lambda earlier: reads.append(1) or it.machine
            )
            before = len(kernel.events)
            for cpu in range(1, FEW):
                it.cpus.cpu_left(cpu, now_ns())
            for cpu in range(1, FEW):
                it.cpus.cpu_arrived(cpu, now_ns())
            assert len(reads) <= 1
            assert len(kernel.events) == before

    run(test)


@pytest.mark.parametrize("has_left", [False, True])
def test_a_refusal_is_not_blamed_on_the_pmu_of_a_cpu_that_has_left(kernel, monkeypatch, has_left):
    """The kernel gives ENODEV for both, but the events of a CPU that leaves stop their clocks."""
    open_event, clock = cpu_group.open_event, itertools.count(1, not has_left)

    def refuse_samplers(attr, *rest):
        if attr.sample_type & Sample.IP and not attr.sample_type & Sample.RAW:
            raise OSError(errno.ENODEV, "No such device")
        return open_event(attr, *rest)

    async def replug():
        async with recording_on(2) as it:
            it.cpus.cpu_left(1, now_ns())
            monkeypatch.setattr(cpu_group, "open_event", refuse_samplers)
            monkeypatch.setattr(PerfEvent, "_read", lambda _: (1, next(clock), 1))
            monkeypatch.setattr(cpus_module, "read_machine", lambda earlier: earlier)
            try:
                it.cpus.cpu_arrived(1, now_ns())
            except OSError as failure:
                assert failure.errno == errno.ENODEV
            is_followed = 1 in it.drain.rings
        return is_followed, [notice.text for notice in it.said]

    blame = ["not sampling cpu-clock on CPU 1: the PMU does not support it."]
    assert run(replug) == ((False, []) if has_left else (True, blame))
