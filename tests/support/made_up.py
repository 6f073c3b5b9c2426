"""Captures whose contents are known by construction, written from docs/format.md alone.

Times are milliseconds after counting first starts. Add things in any order: they are sorted.
"""

import itertools
import struct
import zlib
from collections import Counter, defaultdict

import msgpack

from tests.support import made_up_records as perf
from tests.support.made_up_records import ids, record, text, words

START_NS = 1_000_000_000_000
KERNEL_TEXT = 0xFFFF_8000_0000_0000
CODE = 0x40_0000  # where `process` maps a program
SLEEPING, PREEMPTED = 1, 0x100
_TRACED = {"wakeup": "sched:sched_waking", "idle": "power:cpu_idle"}
_TRACED |= {"frequency": "power:cpu_frequency", "tracepoint": "app:open"}


def ns(ms):
    return START_NS + round(ms * 1_000_000)


def frame(kind, sequence, body):
    label, content = msgpack.packb(kind) + msgpack.packb(sequence), msgpack.packb(body)
    checksum = struct.pack(">BI", 0xCE, zlib.crc32(label + content))
    return b"\x95" + msgpack.packb(b"\x89GPY\r\n\x1a\n") + label + checksum + content


def encode(frames):
    return b"".join(frame(kind, number, body) for number, (kind, body) in enumerate(frames))


def packed(data):
    return {"codec": "zlib", "data": zlib.compress(data, 1)}


class MadeUp:
    """A CPU counts `rates[name]` of each counter every millisecond, whoever runs there."""

    def __init__(
        self,
        cpus=(0,),
        *,
        length=100,
        scope="system",
        rates=None,
        clusters=None,  # by CPU
        lacking=(),  # pairs of CPU and counter
        offline=(),
        tracepoints=None,  # False for the kernel's own switch records
        sampler=None,  # changes to its attr
        **header,
    ):
        self.length, self.rates, self.lacking = length, rates or {}, set(lacking)
        self.pids = {}  # by tid, where they differ
        self.local = {}  # in a pid namespace, by the id that tracepoints give
        self._cpus, self._system = list(cpus), scope == "system"
        self._tracepoints = tracepoints if tracepoints is not None else perf.Tracepoints()
        self._traced = self._system and bool(self._tracepoints)
        self._sampler = {"sample_type": perf.COMMON | perf.IP | perf.PERIOD | perf.CALLCHAIN}
        self._sampler |= sampler or {}
        self._timed, self._switch_times, self._ids, self._next_id = [], defaultdict(list), {}, 1
        self._hotplugs, self._counting = [], [(0, True)]
        sampling = {"event": "cycles", "rate_hz": 997, "period": None, "call_chains": True}
        self.header = {
            "format": "gatorpy",
            "version": 1,
            "recorder": "0",
            "engine": "perf",
            "scope": scope,
            "hostname": "board",
            "kernel": "6.1",
            "machine": "aarch64",
            "model": None,
            "byte_order": "little",
            "word_bytes": 8,
            "page_bytes": 4096,
            "clock": "monotonic_raw",
            "pid_namespace": False,
            "recorded_cpus": None,
            "asked": list(self.rates),
            "counters": list(self.rates),
            "uncore": [],
            "sampling": sampling | {"precise": 0},
            **header,
        }
        self.trailer = {"reason": "exit", "lost": 0, "recorder_cpu_s": 0.25, "exit_code": 0}
        self._clusters = clusters or {}
        for name in self._tracepoints.layouts if self._traced else ():
            self.add(-9, "tracepoint", name=name, format=self._tracepoints.format(name))
        for cpu in cpus:
            self.describe_cpu(-9, cpu)
            self._open(-9, cpu)
        for cpu in offline:
            self.hotplug(-8, cpu, online=False)

    # Frames

    def add(self, ms, kind, **body):
        self._timed.append((ms, kind, {"time_ns": ns(ms)} | body))

    def describe_cpu(self, ms, cpu, **starting):
        cluster = self._clusters.get(cpu, 0)
        name, pmu = [("Cortex-A53", "a53"), ("Cortex-A72", "a72")][cluster]
        self.add(ms, "cpu", cpu=cpu, name=name, pmu=pmu, capacity=1024, cluster=cluster, **starting)

    def workload(self, *pids, argv=(b"./app",)):
        self.add(-7, "workload", pids=pids, argv=argv, launched=True, exact_start=True)

    def process(self, pid, name, *, threads=None, maps=None, parent=1, at=1, **extra):
        """As read from /proc. `maps` has paths by address; by default, /bin/NAME is at CODE."""
        maps = {CODE: b"/bin/" + name} if maps is None else maps
        self.pids |= dict.fromkeys(threads or (), pid)
        body = {"pid": pid, "parent_pid": parent, "end_ns": ns(at + 0.5)}
        body["threads"] = list(({pid: name} | (threads or {})).items())
        body["maps"] = [(start, start + 0x10000, 0, 7, path) for start, path in maps.items()]
        # A marker never passes a moment before the frames that speak of it are written.
        due = (extra["since_ns"] - START_NS) / 1e6 if "since_ns" in extra else -6
        self.add(due, "process", **body, **extra, time_ns=ns(at))

    def running(self, by_cpu, *, complete=True, ms=1):
        threads = [(cpu, tid) for cpu, tids in by_cpu.items() for tid in tids]
        self.add(ms, "running", end_ns=ns(ms + 0.5), threads=threads, complete=complete)

    def counting(self, ms, on):
        self._counting.append((ms, on))

    def hotplug(self, ms, cpu, online):
        self._hotplugs.append((ms, cpu, online))
        self.add(ms, "hotplug", cpu=cpu, online=online)
        if online:
            self._open(ms, cpu)

    def drop_counter(self, ms, cpu, name):
        """As when another program takes a counter. Later switches must be added after this."""
        self.reading(ms, cpu, "off")
        self.lacking.add((cpu, name))
        self._open(ms, cpu)
        self.reading(ms, cpu, "on")

    def reading(self, ms, cpu, state):
        self._timed.append((ms, "reading", {"cpu": cpu, "state": state, **self._counts(ms, cpu)}))

    def clock(self, ms, *, asleep_s=0, stepped_s=0):
        boot_ns = ns(ms) + asleep_s * 10**9
        real_ns = boot_ns + (1_700_000_000 + stepped_s) * 10**9
        self.add(ms, "clock", monotonic_ns=ns(ms), boottime_ns=boot_ns, realtime_ns=real_ns)

    # Records

    def sample(self, ms, tid, *chain, cpu=0, weight=1, address=None, regs=None, misc=0):
        """`chain` is leaf first. Callers are given as the address of the call's last byte."""
        chain = chain or (CODE,)
        entries = []
        for context, is_kernel in ((perf.KERNEL_CONTEXT, True), (perf.USER_CONTEXT, False)):
            if part := [at for at in chain if (KERNEL_TEXT <= at < 2**64 - 4096) == is_kernel]:
                entries += [context, part[0], *(at + 1 for at in part[1:])]
        fields = self._sampler["sample_type"]
        body = words(self._ids[cpu, "sampler"], chain[0]) + self._task(tid) + words(ns(ms))
        body += words(address or 0) if fields & perf.ADDR else b""
        body += words(weight) if fields & perf.PERIOD else b""
        body += words(len(entries), *entries) if fields & perf.CALLCHAIN else b""
        body += words(*regs or [0]) if fields & perf.REGS_INTR else b""
        misc |= perf.IN_KERNEL if chain[0] >= KERNEL_TEXT else perf.IN_USER
        self.ring(ms, cpu, record(perf.SAMPLE, misc, body))

    def switch(self, ms, prev, following, *, cpu=0, state=SLEEPING, lost=False):
        """Add a CPU's switches in time order. A lost one is counted, but leaves no record."""
        self._switch_times[cpu].append(ms)
        if lost:
            return
        if self._system:
            values = [len(self._switch_times[cpu]), *self._counts(ms, cpu)["counts"].values()]
            body = words(len(values), *values)
            if self._traced:
                fields = (b"a", prev, 120, state, b"b", following, 120)
                body += perf.raw(self._tracepoints.payload("sched:sched_switch", *fields))
            self._bare_sample(ms, cpu, "switch", prev, body)
        for tid, other, misc in ((prev, following, perf.OUT), (following, prev, 0)):
            if self._system and not self._traced:
                self._side(ms, cpu, tid, perf.SWITCH_CPU_WIDE, self._task(other), misc)
            elif tid and not self._system:
                self._side(ms, cpu, tid, perf.SWITCH, b"", misc)

    def slices(self, *steps, cpu=0):
        """A tid, the time that it leaves, the next tid, and so on."""
        for prev, ms, following in zip(steps[::2], steps[1::2], steps[2::2], strict=False):
            self.switch(ms, prev, following, cpu=cpu)

    def wake(self, ms, tid, *, by=0, cpu=0):
        self.fire(ms, "wakeup", b"name", tid, tid=by, cpu=cpu)

    def idle(self, ms, state, *, cpu=0):
        self.fire(ms, "idle", 0xFFFF_FFFF if state is None else state, cpu, cpu=cpu)

    def frequency(self, ms, khz, *, cpu=0, told_by=0):
        self.fire(ms, "frequency", khz, cpu, cpu=told_by)

    def fire(self, ms, role, *values, tid=0, cpu=0, tail=b""):
        payload = self._tracepoints.payload(_TRACED[role], *values) + tail
        self._bare_sample(ms, cpu, role, tid, perf.raw(payload))

    def fork(self, ms, parent, tid, *, as_thread=False, cpu=0):
        parent_pid = self.pids.get(parent, parent)
        self.pids[tid] = parent_pid if as_thread else tid
        body = ids(self.pids[tid], parent_pid, tid, parent) + words(ns(ms))
        self._side(ms, cpu, parent, perf.FORK, body)

    def rename(self, ms, tid, name, *, cpu=0, misc=0):
        self._side(ms, cpu, tid, perf.COMM, self._task(tid) + text(name), misc)

    def exec(self, ms, pid, name, *, cpu=0):
        self.rename(ms, pid, name, cpu=cpu, misc=perf.EXEC)
        self.mmap(ms + 0.01, pid, CODE, b"/bin/" + name, cpu=cpu)

    def mmap(self, ms, pid, start, path, *, size=0x10000, offset=0, cpu=0):
        body = ids(pid, pid) + words(start, size, offset, 0, 7, 0) + ids(5, 2) + text(path)
        self._side(ms, cpu, pid, perf.MMAP2, body)

    def exit(self, ms, tid, *, cpu=0):
        pid, local = struct.unpack("<ii", self._task(tid))
        self._side(ms, cpu, tid, perf.EXIT, ids(pid, 1, local, 1) + words(ns(ms)))

    def exit_count(self, ms, tid, name, value, *, cpu=0):
        body = self._task(tid) + words(value, 0, 0)
        self._side(ms, cpu, tid, perf.COUNT, body, event=name)

    def lost(self, ms, count, *, cpu=0, event="sideband", late_ms=0):
        """It is dated `late_ms` after its place in the ring, as the kernel's can be."""
        body = words(self._ids[cpu, event], count)
        self._side(ms + late_ms, cpu, 0, perf.LOST, body, event=event)
        self._timed[-1] = (ms, *self._timed[-1][1:])

    def use_stack_ring(self, role):
        for _, kind, body in self._timed:
            if kind == "event" and body["role"] == role:
                body["stack_ring"] = True

    def throttle(self, ms, *, cpu=0):
        self._side(ms, cpu, 0, perf.THROTTLE, words(ns(ms), 0, 0), event="sampler")

    def ring(self, ms, cpu, data):
        self._timed.append((ms, "data", {"cpu": cpu, "data": data}))

    # The capture

    def frames(self, *, every=10, cut=None):
        """With a pass over the rings, and a marker, `every` so many milliseconds."""
        end = self.length if cut is None else cut
        timed = sorted([*self._timed, *self._controls()], key=lambda entry: entry[0])
        timed = [entry for entry in timed if cut is None or entry[0] < cut]
        passes = defaultdict(list)
        for entry in timed:
            passes[max(0, int(entry[0] // every))].append(entry)
        frames = [("header", self.header)]
        for number in range(max(*passes, int(end // every)) + 1):
            frames += self._pass(passes[number])
            if (number + 1) * every <= end:
                frames.append(("flush", {"time_ns": ns((number + 1) * every)}))
        return frames + [("trailer", {"time_ns": ns(end + 1)} | self.trailer)] * (cut is None)

    def bytes(self, **options):
        return encode(self.frames(**options))

    def _pass(self, entries):
        frames, rings = [], defaultdict(bytes)
        for ms, kind, body in entries:
            if kind == "data":
                rings[body["cpu"]] += body["data"]
            elif kind == "reading":
                count = sum(at <= ms for at in self._switch_times[body["cpu"]])
                frames.append((kind, {"time_ns": ns(ms), "switches": count} | body))
            else:
                frames.append((kind, body))
        for cpu in sorted(rings, reverse=True):  # the order of rings is no order of time
            frames.append(("data", {"cpu": cpu, "ring": "data", **packed(rings[cpu])}))
        return frames

    def _controls(self):
        """The counting frames, and a reading whenever a CPU's group starts or stops."""
        slices = [*self._counting, (self.length, False)]
        found = [(ms, "counting", {"time_ns": ns(ms), "on": on}) for ms, on in slices]
        for cpu in self._cpus if self._system else ():
            changes = [(ms, "counting", on) for ms, on in slices]
            changes += [(ms, "online", on) for ms, which, on in self._hotplugs if which == cpu]
            state = Counter(online=True)
            for ms, what, value in sorted(changes):
                was_on = state["online"] and state["counting"]
                state[what] = value
                if bool(was_on) != bool(state["online"] and state["counting"]):
                    body = {"cpu": cpu, "state": "off" if was_on else "on"}
                    # An offline CPU's counters can no longer be read.
                    counts = self._counts(ms, cpu) if state["online"] else {"counts": None}
                    found.append((ms, "reading", body | counts))
        return found

    def _counts(self, ms, cpu):
        slices = [*self._counting, (self.length, False)]
        spans = itertools.pairwise(slices)
        counted = sum(max(0, min(ms, end) - start) for (start, on), (end, _) in spans if on)
        return {"counts": {name: round(counted * self.rates[name]) for name in self._members(cpu)}}

    def _members(self, cpu):
        return [name for name in self.rates if (cpu, name) not in self.lacking]

    def _open(self, ms, cpu):
        def event(role, name, attr, key=None, **extra):
            self._ids[cpu, key or role] = self._next_id = self._next_id + 1
            traced = name if self._traced and ":" in name else None
            body = {"name": name, "role": role, "cpu": cpu, "ids": [self._next_id], "attr": attr}
            self._timed.append((ms, "event", body | {"tracepoint": traced} | extra))

        plain = {"sample_type": perf.COMMON}
        event("sideband", "sideband", plain)
        event("sampler", (self.header["sampling"] or {}).get("event", "cycles"), self._sampler)
        if self._system:
            name = "sched:sched_switch" if self._traced else "context-switches"
            fields = perf.COMMON | perf.READ | perf.RAW * self._traced
            event("switch", name, {"sample_type": fields}, members=self._members(cpu))
        for role, name in _TRACED.items() if self._traced else ():
            event(role, name, {"sample_type": perf.COMMON | perf.RAW, "period": 1})
        if not self._traced and cpu in (self.header["recorded_cpus"] or [cpu]):
            event("switch_records", "switches", plain)
        for name in () if self._system else self._members(cpu):
            event("counter", name, plain, key=name)

    def _task(self, tid):
        if self.header["pid_namespace"]:
            tid = self.local.get(tid, 0)
        return ids(self.pids.get(tid, tid), tid)

    def _bare_sample(self, ms, cpu, role, tid, rest):
        body = words(self._ids[cpu, role]) + self._task(tid) + words(ns(ms)) + rest
        self.ring(ms, cpu, record(perf.SAMPLE, perf.IN_KERNEL, body))

    def _side(self, ms, cpu, tid, kind, body, misc=0, event="sideband"):
        trailer = self._task(tid) + words(ns(ms), self._ids[cpu, event])
        self.ring(ms, cpu, record(kind, misc, body + trailer))
