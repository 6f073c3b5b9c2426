"""Captures of the ptrace engine, made up from docs/format.md."""

import struct

from tests.support import made_up_records as perf
from tests.support.made_up import CODE, MadeUp, ns
from tests.support.made_up_records import ids, record, words

MS = 1_000_000
STILL, IS_32_BIT, PC_AND_SP = 1, 4, 16
NANOSLEEP, READ = 101, 63  # on AArch64
X0, FP, LR, SP, PC = 0, 29, 30, 31, 32
STACK = 0x7000_0000
END_FIELDS = perf.COMMON | perf.PERIOD | perf.RAW


class Ticks(MadeUp):
    """One process, whose binary is not available: it is unwound by frame pointer."""

    def __init__(self, cpus=(0,), **options):
        super().__init__(cpus, scope="workload", engine="ptrace", **options)
        self.header["sampling"] |= {"event": "cpu-time", "rate_hz": 99.5, "call_graph": "dwarf"}
        mask = sum(1 << bit for bit in (X0, FP, LR, SP, PC))
        attr = {"sample_type": END_FIELDS | perf.IP | 3 << 12, "regs_user": mask}
        self.add(-9, "event", name="cpu-time", role="sampler", cpu=None, ids=[100], attr=attr)
        attr = {"sample_type": END_FIELDS}
        self.add(-9, "event", name="end", role="thread_end", cpu=None, ids=[101], attr=attr)
        self.workload(10)
        self.process(10, b"app", threads={11: b"waiter"})

    def _open(self, ms, cpu):
        pass

    def tick(
        self,
        ms,
        tid,
        pc,
        caller=None,
        *,
        state="R",
        call=-1,
        cpu_ms=0,
        flags=0,
        wall_ms=10,
        cpu=None,
    ):
        """Without a caller, the thread is still."""
        flags |= STILL * (caller is None)
        body = words(100, CODE + pc) + ids(10, tid) + words(ns(ms), cpu_ms * MS)
        body += self._payload(call, state, flags, cpu_ms, wall_ms)
        if caller is None:
            body += words(0, 0)
        else:
            body += words(2, 42, STACK, 0, STACK, CODE + pc)
            body += words(32, STACK + 16, CODE + caller + 1, 0, 0, 32)
        self.ring(ms, cpu, record(perf.SAMPLE, perf.IN_USER, body))

    def end(self, ms, tid, cpu_ms):
        body = words(101) + ids(10, tid) + words(ns(ms), cpu_ms * MS)
        self.ring(ms, None, record(perf.SAMPLE, 0, body + self._payload(-1, "R", 0, cpu_ms)))

    def _payload(self, call, state, flags, cpu_ms, wall_ms=10):
        times = (7 * MS, wall_ms * MS, cpu_ms * MS, MS, 2)
        return perf.raw(struct.pack("<hBB5q", call, ord(state), flags, *times))
