"""Made-up captures with what `--off-cpu` and `--irq` add, written from docs/format.md alone."""

from gatorpy.formats.stream.roles import ChainMark
from tests.support import made_up_records as perf
from tests.support.made_up import CODE, KERNEL_TEXT, PREEMPTED, SLEEPING, MadeUp, ns, packed
from tests.support.made_up_records import record, words

_FUNCTIONS = (
    "perf_trace_sched_switch __schedule schedule do_nanosleep __arm64_sys_clock_nanosleep"
    " io_schedule __arm64_sys_read el0_svc compute _etext"
)
KERNEL = {name: KERNEL_TEXT + 0x100 * place for place, name in enumerate(_FUNCTIONS.split())}
NAP = ("do_nanosleep", "__arm64_sys_clock_nanosleep", "el0_svc")
READ = ("io_schedule", "__arm64_sys_read", "el0_svc")
RESCHEDULING = 0xFFFF_8000_0900_0000  # where the kernel keeps that IPI's name
_STILL_RUNNABLE = 1 << 14
_IRQ, _VECTOR, _REASON = ("int irq", "i"), ("int vector", "i"), ("const char * reason", "Q")
_INTERRUPTS = {
    "irq:irq_handler_entry": [_IRQ, ("__data_loc char[] name", "I")],
    "irq:irq_handler_exit": [_IRQ],
    **{f"irq:softirq_{end}": [("unsigned int vec", "I")] for end in ("entry", "exit")},
    **{f"irq_vectors:local_timer_{end}": [_VECTOR] for end in ("entry", "exit")},
    **{f"ipi:ipi_{end}": [_REASON] for end in ("entry", "exit")},
}


class Traced(MadeUp):
    """Its workload is process 10, with the threads 10 and 11."""

    def __init__(self, cpus=(0,), *, irq=False, **options):
        tracepoints = options.setdefault("tracepoints", perf.Tracepoints())
        if tracepoints:
            tracepoints.layouts |= _INTERRUPTS if irq else {}
            tracepoints.layouts["sched:sched_waking"].append(("unsigned char common_flags", "B"))
        self._irq, self._state = irq, SLEEPING
        super().__init__(cpus, off_cpu={"call_graph": "fp", "max_stack": 127}, **options)
        for _, kind, body in self._timed:
            if kind == "tracepoint" and body["name"] == "ipi:ipi_entry":
                body["strings"] = [(RESCHEDULING, "Rescheduling interrupts")]
        lines = "".join(f"{at:x} T {name}\n" for name, at in KERNEL.items())
        self.add(-5, "kallsyms", **packed(lines.encode()))
        self.workload(10)
        self.process(10, b"app", threads={11: b"worker"})

    def wake(self, ms, tid, *, by=0, cpu=0, in_interrupt=False):
        self.fire(ms, "wakeup", b"name", tid, 0x09 if in_interrupt else 0x01, tid=by, cpu=cpu)

    def switch(self, ms, prev, following, *, state=SLEEPING, **options):
        self._state = state
        super().switch(ms, prev, following, state=state, **options)

    def sleep(
        self, ms, tid, following, where, *, cpu=0, state=SLEEPING, stack_first=True, cut=False
    ):
        """The kernel writes the stack and the switch in either order."""
        names = ("perf_trace_sched_switch", "__schedule", "schedule", *where)
        chain = [perf.KERNEL_CONTEXT, *(KERNEL[name] + 8 for name in names)]
        chain += [perf.USER_CONTEXT, CODE + 0x10, *[ChainMark.CUT] * cut]
        body = words(self._ids[cpu, "sleep"], chain[1]) + self._task(tid) + words(ns(ms))
        body += words(len(chain), *chain)
        if self._traced:
            fields = (b"a", tid, 120, state, b"b", following, 120)
            body += perf.raw(self._tracepoints.payload("sched:sched_switch", *fields))
        if not stack_first:
            self.switch(ms, tid, following, cpu=cpu, state=state)
        self.ring(ms, cpu, record(perf.SAMPLE, perf.IN_KERNEL, body))
        if stack_first:
            self.switch(ms, tid, following, cpu=cpu, state=state)

    def handler(self, start_ms, end_ms, name, *, cpu=0):
        """Either time can be None, for a record that is missing."""
        self._trace(start_ms, cpu, "irq:irq_handler_entry", 5, len(name) + 1 << 16 | 16, tail=name)
        self._trace(end_ms, cpu, "irq:irq_handler_exit", 5)

    def interrupt(self, start_ms, end_ms, stem, value, *, cpu=0):
        self._trace(start_ms, cpu, f"{stem}_entry", value)
        self._trace(end_ms, cpu, f"{stem}_exit", value)

    def _trace(self, ms, cpu, name, *values, tail=b""):
        if ms is not None:
            payload = self._tracepoints.payload(name, *values) + tail + b"\0"
            self._bare_sample(ms, cpu, name, 0, perf.raw(payload))

    def _side(self, ms, cpu, tid, kind, body, misc=0, event="sideband"):
        is_out = kind in (perf.SWITCH, perf.SWITCH_CPU_WIDE) and misc & perf.OUT
        misc |= _STILL_RUNNABLE if is_out and self._state == PREEMPTED else 0
        super()._side(ms, cpu, tid, kind, body, misc, event)

    def _open(self, ms, cpu):
        def event(role, key, name, fields):
            self._ids[cpu, key] = self._next_id = self._next_id + 1
            body = {"name": name, "role": role, "cpu": cpu, "ids": [self._next_id]}
            body["attr"] = {"sample_type": perf.COMMON | fields, "period": 1}
            self._timed.append((ms, "event", body | {"tracepoint": name if ":" in name else None}))

        super()._open(ms, cpu)
        name = "sched:sched_switch" if self._traced else "context-switches"
        event("sleep", "sleep", name, perf.IP | perf.CALLCHAIN | perf.RAW * self._traced)
        for name in _INTERRUPTS if self._irq else ():
            event("interrupt", name, name, perf.RAW)


class Calling(Traced):
    """With `--time-calls frame`."""

    def __init__(self, loops=False, **options):
        tracepoints = perf.Tracepoints()
        tracepoints.layouts |= {f"probe:{role}": [("u64 sp", "Q")] for role in ("call", "return")}
        calls = [{"name": "frame", "loops": loops}]
        super().__init__(tracepoints=tracepoints, calls=calls, **options)
        for role in ("call", "return"):
            self._ids[0, role] = self._next_id = self._next_id + 1
            attr = {"sample_type": perf.COMMON | perf.RAW, "period": 1}
            body = {"name": "frame", "role": role, "cpu": 0, "ids": [self._next_id], "attr": attr}
            self._timed.append((-8, "event", body | {"tracepoint": f"probe:{role}"}))

    def call(self, start_ms, end_ms, tid, sp=0x900):
        """Either time can be None, for a record that is missing."""
        for ms, role in ((start_ms, "call"), (end_ms, "return")):
            if ms is not None:
                payload = self._tracepoints.payload(f"probe:{role}", sp)
                self._bare_sample(ms, 0, role, tid, perf.raw(payload))
