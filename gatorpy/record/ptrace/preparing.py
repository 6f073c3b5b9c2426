"""Settles what the engine will do, and refuses what it can't, before the command is started."""

from __future__ import annotations

import os
from dataclasses import replace

from gatorpy.errors import GatorpyError
from gatorpy.formats.kernel.register_sets import register_sets
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.linux import processes
from gatorpy.linux.executables import gains_privilege
from gatorpy.linux.perf.rights import Refusal
from gatorpy.record.notices import Notices
from gatorpy.record.options import PtraceOptions, Target
from gatorpy.tracer.sampling.messages import Plan, RealTime

_HIGHEST_PRIORITY = 99


def unknown_machine() -> Refusal | None:
    if register_sets(machine := os.uname().machine):
        return None
    return Refusal(f"gatorpy does not know the registers of {machine}", "Use perf_event.")


def make_plan(options: PtraceOptions, notices: Notices) -> Plan:
    if refusal := unknown_machine():
        raise GatorpyError(f"can't use ptrace: {refusal.cause}.", refusal.fix)
    if not processes.proc_is_ours():
        raise GatorpyError(
            "can't use ptrace: /proc is missing, or belongs to another pid namespace.",
            "Mount this namespace's own, as `unshare --mount-proc` does.",
        )
    command = options.target.command
    # The kernel asks whether the tracer is privileged, so under root's the program keeps its own.
    if command and os.geteuid() and gains_privilege(os.fsencode(command.path)):
        raise GatorpyError(
            f"can't trace {command.argv[0]}: it is setuid or the like, and would lose that"
            " privilege under ptrace.",
            "Run with sudo, and add --user $USER to run it as yourself.",
        )
    return Plan(
        is_on=False,
        rate_hz=options.rate_hz,
        stack_bytes=0 if options.call_graph is CallGraph.NONE else options.stack_bytes,
        follows_program=options.call_graph is CallGraph.AUTO,
        randomize=options.randomize,
        stop_all=options.stop_all,
        max_samples=options.max_samples,
        own_cpu=_own_cpu(options.target, notices) if options.isolate else None,
        real_time=_real_time(*options.real_time, notices) if options.real_time else None,
    )


def _own_cpu(target: Target, notices: Notices) -> int | None:
    ours = os.sched_getaffinity(0)
    theirs = set(target.command.cpus or ours) if target.command else set()
    for pid in target.pids:
        try:
            theirs |= os.sched_getaffinity(pid)
        except ProcessLookupError:
            continue
    if spare := ours - theirs:
        return max(spare)
    if len(theirs) > 1:
        return max(ours)
    notices.add(
        "not_isolated",
        "--isolate has no effect with a single core: the sampler and the workload share it.",
    )
    return None


def _real_time(policy: int, priority: int, notices: Notices) -> RealTime:
    """Plans real-time priorities. The sampler's is higher, or a busy workload would starve it."""
    if not _is_allowed(policy, priority):
        raise GatorpyError(
            f"can't use real-time priority {priority}: that takes the privilege CAP_SYS_NICE, or"
            f" ulimit -r of {priority} or more.",
            "Run with sudo. In Docker, add --cap-add SYS_NICE.",
            "If it is refused even so, this cgroup has no real-time share (cpu.rt_runtime_us).",
        )
    real_time = RealTime(policy, priority, priority + 1)
    if priority < _HIGHEST_PRIORITY and _is_allowed(policy, priority + 1):
        return real_time
    notices.add(
        "equal_priority",
        f"the sampler can't have a priority above {priority}, so it misses ticks while the workload"
        " has every CPU. Ask for a lower one, or add --isolate.",
    )
    return replace(real_time, sampler_priority=priority)


def _is_allowed(policy: int, priority: int) -> bool:
    before = (os.sched_getscheduler(0), os.sched_getparam(0))
    try:
        os.sched_setscheduler(0, policy, os.sched_param(priority))
    except OSError:
        return False
    os.sched_setscheduler(0, *before)
    return True
