"""Small sound captures to spoil. Between them they have every kind of frame and of record."""

import re
import struct
import zlib
from functools import cache

import msgpack

from tests.read.perf_data import made_up as m
from tests.support import made_up_records as perf
from tests.support.made_up import CODE, MadeUp, ns, packed
from tests.support.made_up_counts import Counting
from tests.support.made_up_reading import busy_board
from tests.support.made_up_records import ids, record, words
from tests.support.made_up_traced import NAP, READ, Calling, Traced

CAPTURES, PERF_FILES = 8, 4
_REGS_USER, _STACK_USER = 1 << 12, 1 << 13


def _furnished(made):
    sensors = [("power", "W", None), ("temperature", "C", None), ("frequency_cap", "kHz", 2e6)]
    sensors += [("load", "%", None), ("throttled", "s", None), ("swap", "B", None)]
    for number, (quantity, unit, normal) in enumerate(sensors):
        about = {"quantity": quantity, "unit": unit, "rate_hz": 100, "normal": normal}
        made.add(-8, "sensor", id=number, name=f"s{number}", is_total=not number, **about)
        for times in ((0, 10, 20), (30, 40)):
            values = [2.5 + ms for ms in times]
            made.add(
                times[-1], "measures", sensor=number, times_ns=[*map(ns, times)], values=values
            )
    used = {"peak_rss_bytes": 1 << 27, "minor_faults": 9, "major_faults": 1, "gpu_bytes": 4096}
    for ms in (4, 24):
        made.add(ms, "usage", pid=10, rss_bytes=ms << 22, gpu_ns={"bin": ms * 1000}, **used)
    made.add(2, "cgroup", pid=10, path=b"/system.slice/app.service")
    made.add(30, "oom_kill", pid=11, name=b"greedy")
    made.add(3, "mark", name="load")
    made.add(21, "mark", name=None)
    made.add(33, "missed", duration_ns=1_000_000, cause="slow")
    made.add(1, "jit", pid=10, since_ns=0, **packed(b"900000 100 compiled\n"))
    made.add(9, "jit", pid=10, since_ns=ns(8), **packed(b"900000 100 in its place\n"))
    code = [3, "f", "/a.py", 0, ns(1), 0x7000, 0x70C0, 40, [0, 8], [1, 2]]
    about = {"path": b"/bin/app", "version": [3, 11], "gone": [[0x7000, ns(30)]]}
    made.add(2, "python_code", pid=10, **about, **packed(msgpack.packb([code])))
    runs = [[ns(1), ns(20), 10, [3 << 24 | 2, 0]]]
    made.add(21, "python_stacks", pid=10, reads=5, torn=1, **packed(msgpack.packb(runs)))
    made.add(-5, "vdso_32", **packed(b"\x7fELF"))
    made.mmap(3, 10, 0x90_0000, b"//anon")
    made.clock(39)
    made.lost(35, 2)
    made.throttle(36)
    return made


def _system():
    made = _furnished(busy_board())
    made.sample(4, 10, 0x90_0010, CODE + 9)
    made.fire(8, "tracepoint", 2 << 16 | 19, 1, b"key", tid=10, tail=b"a\0")
    return made


def _modelled():
    made = busy_board()
    made.header["packed"] = True
    states = [[600_000, 0.5], [2_000_000, 1]]
    made.add(-8, "energy_model", domains=[{"cpus": [0, 1], "states": states}])
    entries = [[n, f"f{n}", [["inner", "a.c", 3], [f"f{n}", "a.c", 9]]] for n in (2, 7, 0x101)]
    about = {"path": b"/bin/app", "build_id": b"\1", "size": 1, "mtime_ns": 1, "found": True}
    made.add(-4, "names", **about, problem=None, lines_problem=None, codec="none", data=entries)
    return made


def _waiting(**options):
    made = Traced(length=40, rates={"cycles": 1000}, **options)
    made.switch(1, 0, 10)
    made.sample(2, 10, CODE + 4, CODE + 0x101)
    made.sleep(5, 10, 11, NAP)
    made.sample(6, 11)
    made.sleep(15, 11, 0, READ, stack_first=False)
    made.switch(22, 0, 10)
    made.sample(23, 10)
    if made._traced:
        made.handler(16, 17, b"eth0")
        made.interrupt(18, 19, "irq:softirq", 3)
        made.wake(20, 10, in_interrupt=True)
    else:
        made.exit_count(30, 11, "cycles", 5)
        made.add(41, "totals", name="cycles", values=[[10, 0, 900]])
    return _furnished(made)


def _calling():
    made = Calling(length=40)
    made.add(2, "command", pid=10, argv=[b"./app", b"a.c"])
    made.call(3, 20, 10)
    made.call(4, 6, 10, sp=0x800)
    made.wake(8, 11, by=10)
    made.sleep(8, 10, 11, NAP)
    made.wake(15, 10, by=11)
    made.sleep(15, 11, 10, READ)
    return made


def _counting():
    made = Counting(length=40)
    for tid, offset in ((10, 4), (10, 4), (10, None), (11, 8)):
        made.run(tid, offset, instructions=500)
    return made


def _unwound(engine):
    """Samples with registers and a copy of the stack."""
    is_ptrace = engine == "ptrace"
    fields = perf.COMMON | perf.IP | perf.PERIOD | _REGS_USER | _STACK_USER
    attr = {"sample_type": fields | (perf.RAW if is_ptrace else perf.CALLCHAIN)}
    attr |= {"regs_user": 0xF << 29, "stack_user": 32, "period": 997}
    made = MadeUp(length=40, scope="workload", engine=engine, sampler=attr)
    made.header["sampling"] |= {"call_graph": "dwarf", "max_stack": 127, "max_frames": 64}
    made.header["sampling"] |= {"scan_stack": is_ptrace, "stop_all": False}
    made.workload(10)
    made.process(10, b"app")
    for ms, state in ((5, b"R"), (15, b"S"), (25, b"R")):
        tick = struct.pack("<hcB5q", 101, state, 0, ms * 10**5, 10**7, 10**6, 5, 1)
        body = words(made._ids[0, "sampler"], CODE + ms) + ids(10, 10) + words(ns(ms), 10**6)
        body += perf.raw(tick) if is_ptrace else words(0)
        body += words(2, 0x7000, CODE + 64, 0x7000, CODE + ms)
        body += words(32, 0x7010, CODE + 128, 0, CODE + 192, 32)
        made.ring(ms, 0, record(perf.SAMPLE, perf.IN_USER, body))
    if is_ptrace:
        counts = "ticks missed_ticks stops held_ns held_per_sample_ns run_ns run_without_holds_ns"
        pace = dict.fromkeys(counts.split(), 3) | {"asked_hz": 100, "reached_hz": 99.5}
        made.add(40, "pace", **pace, signals={"SIGINT": 1})
    return made


@cache
def captures():
    """Lists of frames. Each `data` is plain: bytes, or for `names` the list itself."""
    every = [_system(), _modelled(), _waiting(irq=True), _waiting(scope="workload")]
    every += [_unwound("perf"), _unwound("ptrace"), _calling(), _counting()]

    def plain(body):
        is_packed = body.get("codec") == "zlib"
        return (
            body | {"codec": "none", "data": zlib.decompress(body["data"])} if is_packed else body
        )

    lists = [[(kind, plain(body)) for kind, body in made.frames(every=20)] for made in every]
    return [msgpack.packb(frames) for frames in lists]


@cache
def perf_files():
    fields = m.PLAIN | m.IDENTIFIER | m.CPU | m.CALLCHAIN | m.RAW | m.REGS_USER | m.STACK_USER

    def rich(n):
        head = words(1 + n % 2, m.CODE) + m.task() + words(n * 1000, n % 3, 1, 2, 2**64 - 512)
        return m.record(9, head + words(m.CODE, 4, 2, 1, 2, 3, 16, 0, 0, 16), 1 + n % 2)

    def traced(plain):
        return m.record(plain[0], plain[8:] + words(0, 1), plain[4])

    events = [(m.attr(fields, config=n, user=0x1C0), [n + 1]) for n in (0, 1)]
    features = {2: m.build_id(b"/x/app", b"1" * 20), 3: m.text(b"board"), 6: m.text(b"x86_64")}
    features |= {7: words(3 | 3 << 32), 21: words(1, 9000), 8: m.text(b"core")}
    features[12] = ids(1, 0, 1) + m.text(b"cycles") + words(1)
    features[30] = ids(2) + m.text(b"big") + m.text(b"0") + m.text(b"little") + m.text(b"1-2")
    family = m.task(78)[:4] + m.task()[:4]
    others = [m.comm(0, b"app"), m.mmap(0, b"/x/app"), m.comm(2, b"new", 1 << 13)]
    others += [m.mmap(0, b"[kernel.kallsyms]_text", 2**64 - 2**31, misc=m.KERNEL, pid=-1)]
    others += [m.record(2, words(1, 5) + m.trailer(3)), m.record(14, m.trailer(4), 1 << 13)]
    others += [m.record(kind, family * 2 + words(5) + m.trailer(5)) for kind in (7, 4)]
    others += [m.record(5, words(6, 1, 1) + m.trailer(6))]
    records = [*map(traced, others), *(rich(n) + m.ROUND for n in range(1, 5))]
    plain = [m.comm(0, b"app"), m.mmap(0, b"/x/app"), *map(m.sample, range(1, 5))]
    files = [m.filed(records, events, features), m.piped(records, events, features), m.filed(plain)]
    return [*files, _scheduled(features)]


def _scheduled(features):
    """As from `perf sched record`."""
    tracepoints, name = perf.Tracepoints(), "sched:sched_switch"
    text = tracepoints.format(name).encode()
    number = int(re.search(rb"ID: (\d+)", text)[1])
    attr = struct.pack("<IIQQ", 2, 128, number, 1) + m.attr(m.PLAIN | m.CPU | m.RAW)[24:]
    features = features | {1: words(len(text)) + text, 7: words(1 | 1 << 32)}
    features[12] = ids(1, 0, 1) + m.text(name.encode()) + words(1)

    def switch(n):
        payload = tracepoints.payload(name, b"a", 77 + n % 2, 120, 1, b"b", 78 - n % 2, 120)
        return m.record(9, words(m.CODE) + m.task() + words(n * 1000, 0, 1) + perf.raw(payload), 1)

    return m.filed(list(map(switch, range(1, 5))), [(attr, [1])], features)
