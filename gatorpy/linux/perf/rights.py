"""What perf_event allows this process, found by trying, with the cause and fix of each refusal."""

from __future__ import annotations

import errno
import os
import signal
from dataclasses import replace

from gatorpy.formats.kernel.perf_abi import DUMMY, Attr, EventType, Flag, Sample
from gatorpy.frozen import frozen
from gatorpy.linux import own_process, processes, ptrace
from gatorpy.linux.files import kernel_setting
from gatorpy.linux.kernel_code import kallsyms_visible
from gatorpy.linux.perf.perf_event import ANY, SELF, PerfEvent
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.linux.syscalls import syscall

SWITCH_TRACEPOINT = "sched:sched_switch"
_DENIED = (errno.EACCES, errno.EPERM)
_BASE = replace(DUMMY, flags=DUMMY.flags | Flag.USE_CLOCKID)


@frozen
class Refusal:
    cause: str
    fix: str


@frozen
class Rights:
    """Holds the reason for which each right is missing, or None if it is held."""

    own_tasks: Refusal | None = None
    kernel: Refusal | None = None
    system: Refusal | None = None


def probe_rights(cpu: int) -> Rights:
    with_kernel = replace(_BASE, flags=Flag.DISABLED | Flag.USE_CLOCKID)
    if not _try(with_kernel, ANY, cpu):
        return Rights()
    if own := _refusal(_try(_BASE, SELF, ANY), 2):
        return Rights(own, own, own)
    kernel = _refusal(_try(with_kernel, SELF, ANY), 1)
    return Rights(None, kernel, _refusal(_try(_BASE, ANY, cpu), 0))


def tracefs_refusal(tracefs: Tracefs) -> Refusal | None:
    if not tracefs.failure:
        return None
    if tracefs.failure.errno == errno.ENODEV:
        return Refusal("this kernel has no tracefs", "Use a kernel built with CONFIG_FTRACE.")
    mount = "mount -t tracefs -o gid=$(id -g),mode=750 none /sys/kernel/tracing"
    if os.geteuid() == 0:
        return Refusal("tracefs is not mounted, and mounting it was refused", f"Run: {mount}")
    return Refusal("only root can read tracefs", f"Run with sudo, or: sudo {mount}")


def open_tracepoint_probe(tracefs: Tracefs, cpu: int) -> PerfEvent | Refusal:
    """Keep the event open until the end, as `hold_tracepoint` says."""
    if refusal := tracefs_refusal(tracefs):
        if paranoid := _paranoid_refusal(-1):
            return Refusal(f"{refusal.cause}; also {paranoid.cause}", "Run with sudo.")
        return refusal
    tracepoint = tracefs.get(SWITCH_TRACEPOINT)
    if not tracepoint:
        cause = f"this kernel has no {SWITCH_TRACEPOINT} tracepoint"
        return Refusal(cause, "Use a kernel built with CONFIG_EVENT_TRACING.")
    return hold_tracepoint(tracepoint.id, cpu)


def hold_tracepoint(number: int, cpu: int) -> PerfEvent | Refusal:
    """Closing a tracepoint's last event takes tens of ms. With this one, that can be put off."""
    attr = Attr(EventType.TRACEPOINT, number, sample_type=Sample.RAW, flags=Flag.DISABLED)
    try:
        return PerfEvent(attr, ANY, cpu)
    except OSError as failure:
        return _explain(failure, -1)


def kallsyms_refusal() -> Refusal | None:
    if kallsyms_visible():
        return None
    if not os.path.exists("/proc/kallsyms"):
        return Refusal("there is no /proc/kallsyms", "Use a kernel built with CONFIG_KALLSYMS.")
    restrict = kernel_setting("kptr_restrict")
    if not restrict and (paranoid := _paranoid_refusal(1)):
        return paranoid
    cause = f"kernel.kptr_restrict is {restrict}, so /proc/kallsyms shows only zeros"
    return Refusal(cause, "Run: sudo sysctl kernel.kptr_restrict=0")


def ptrace_refusal(code: int) -> Refusal:
    scope = kernel_setting("yama/ptrace_scope") or 0
    if scope >= 2:
        fix = "Run with sudo." if scope == 2 else "Set it to 1 or less at the next boot."
        return Refusal(f"Yama forbids it (kernel.yama.ptrace_scope is {scope})", fix)
    if (tracer := processes.status_field("self", "TracerPid")) not in ("", "0"):
        return Refusal(f"another tracer (pid {tracer}) follows gatorpy", "Run gatorpy outside it.")
    if own_process.under_seccomp():
        return Refusal("a seccomp filter blocks ptrace", "In Docker, add --cap-add SYS_PTRACE.")
    return Refusal(
        f"ptrace was refused ({os.strerror(code)})",
        "Run gatorpy outside any debugger, strace or security policy that forbids tracing.",
    )


def probe_ptrace() -> Refusal | None:
    """Whether we may trace a child of our own."""
    parent, pid = os.getpid(), os.fork()
    if pid == 0:
        try:
            own_process.die_with_parent(parent)
            signal.pause()
        finally:
            os._exit(0)
    try:
        ptrace.seize_until_exec(pid)
    except OSError as failure:
        return ptrace_refusal(failure.errno or 0)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return None


def attach_refusal(pid: int, code: int) -> Refusal:
    """Why ptrace would not seize a running process."""
    if (tracer := processes.status_field(pid, "TracerPid")) not in ("", "0"):
        name = processes.status_field(tracer, "Name")
        return Refusal(f"another tracer has it, {name} (pid {tracer})", "Detach that one first.")
    if (
        processes.status_field(pid, "VmSize") == ""
        and processes.status_field(pid, "State")[:1] not in "ZX"
    ):
        return Refusal("it is a kernel thread", "Record the whole system, with --engine perf.")
    scope = kernel_setting("yama/ptrace_scope") or 0
    if scope < 3 and not own_process.may_trace_anyone():
        sudo = "Run with sudo." if os.geteuid() else "In Docker, add --cap-add SYS_PTRACE."
        real, *others = processes.status_field(pid, "Uid").split() or [""]
        if real != str(os.getuid()):
            return Refusal(f"it is another user's process (uid {real})", sudo)
        if set(others) != {real} or len(set(processes.status_field(pid, "Gid").split())) > 1:
            return Refusal("it is a setuid or setgid program", sudo)
        if not os.access(f"/proc/{pid}/mem", os.R_OK):
            return Refusal("it was setuid or has capabilities, or forbids tracing", sudo)
    return yama_refusal() or ptrace_refusal(code)


def yama_refusal() -> Refusal | None:
    """Returns why Yama forbids attaching to a process that is not our child, if it does."""
    if kernel_setting("yama/ptrace_scope") != 1 or own_process.may_trace_anyone():
        return None
    return Refusal(
        "Yama lets a user trace only their own children (kernel.yama.ptrace_scope is 1)",
        "Run with sudo, or start it under gatorpy, or: sudo sysctl kernel.yama.ptrace_scope=0",
    )


def _try(attr: Attr, pid: int, cpu: int) -> OSError | None:
    try:
        PerfEvent(attr, pid, cpu).close()
    except OSError as failure:
        return failure
    return None


def _refusal(failure: OSError | None, level: int) -> Refusal | None:
    return _explain(failure, level) if failure else None


def _paranoid_refusal(level: int) -> Refusal | None:
    paranoid = kernel_setting("perf_event_paranoid")
    if paranoid is None or paranoid <= level or own_process.may_monitor():
        return None
    return Refusal(
        f"kernel.perf_event_paranoid is {paranoid}, and that needs {level}"
        + (" or less" if level >= 0 else ""),
        f"Run with sudo, or: sudo sysctl kernel.perf_event_paranoid={level}",
    )


def _explain(failure: OSError, level: int) -> Refusal:
    if kernel_setting("perf_event_paranoid") is None and failure.errno == errno.ENOSYS:
        return Refusal("this kernel has no perf_event", "Use one built with CONFIG_PERF_EVENTS.")
    if own_process.under_seccomp() and _call_is_filtered():
        return Refusal(
            "a seccomp filter blocks perf_event_open, as Docker's default profile does",
            "In Docker, add --cap-add PERFMON or --security-opt seccomp=unconfined.",
        )
    if failure.errno in _DENIED:
        return _paranoid_refusal(level) or Refusal(
            "a security policy (SELinux, AppArmor or lockdown) refuses it",
            "Allow perf_event for this program in that policy.",
        )
    if failure.errno in (errno.EINVAL, errno.E2BIG):
        return Refusal(
            "this kernel can't stamp events with a chosen clock", "Use Linux 4.3 or newer."
        )
    if failure.errno == errno.EMFILE:
        return Refusal("the limit on open files was reached", "Raise it with ulimit -n.")
    return Refusal(f"perf_event_open failed ({failure.strerror})", "Check the kernel's log.")


def _call_is_filtered() -> bool:
    """The kernel checks the flags before any permission, so only a filter refuses these."""
    try:
        syscall("perf_event_open", None, 0, 0, -1, -1)
    except OSError as failure:
        return failure.errno != errno.EINVAL
    return False
