"""The recorder's own process: its limits, namespace, environment and threads."""

from __future__ import annotations

import ctypes
import os
import re
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gatorpy.linux.files import kernel_setting, list_directory, read_bytes, read_text
from gatorpy.linux.processes import proc_is_ours, status_field
from gatorpy.linux.syscalls import syscall

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_LOCAL_FILE_SYSTEM = r"ext[234]|xfs|btrfs|f2fs|zfs|ubifs|squashfs|erofs|overlay|tmpfs|rootfs"
_KEEP_DISPOSITIONS = [
    "sh",
    "dash",
    "bash",
    "busybox",
    "ksh",
    "mksh",
    "zsh",
    "make",
    "time",
    "timeout",
    "xargs",
    "flock",
]
_RESTORE_DISPOSITIONS = ("sudo",)  # it gives the command those that it was started with
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC
_INITIAL_USER_NAMESPACE = 0xEFFFFFFD
_CAP_IPC_LOCK = 14
_CAP_SYS_PTRACE = 19
_CAP_SYS_ADMIN = 21
_CAP_PERFMON = 38


def erase(name: str) -> None:
    """Unsetting alone leaves the text at the top of the stack, where /proc shows it, a fork
    inherits it, and a sample's copy of the stack can reach it."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    value = getenv(name.encode())
    os.environ.pop(name, None)
    if value:
        entry = value - len(name) - len("=")
        ctypes.memset(entry, 0, len(ctypes.string_at(entry)))


def name_thread(name: str) -> None:
    with suppress(OSError):
        syscall("prctl", _PR_SET_NAME, name.encode(), 0, 0, 0)


def ignored_by_caller() -> frozenset[int]:
    """Which of `IGNORED_BY_PYTHON` we were started with ignored. Python has overwritten that, so
    it is taken from a parent that is known to hand on its own. Python, Node and Rust don't."""
    pid = os.getppid()
    while (name := _program_name(pid)) in _RESTORE_DISPOSITIONS:
        pid = int(status_field(pid, "PPid") or 0)
    is_handed_on = name in _KEEP_DISPOSITIONS and proc_is_ours()
    mask = int(status_field(pid, "SigIgn") or "0", 16) if is_handed_on else 0
    return frozenset(number for number in IGNORED_BY_PYTHON if mask >> number - 1 & 1)


def _program_name(pid: int) -> str:
    """A script's own name is its task's, so that will do only if there is no other."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return status_field(pid, "Name")


def signal_at_parents_death(number: int) -> None:
    with suppress(OSError):
        syscall("prctl", _PR_SET_PDEATHSIG, number, 0, 0, 0)


def die_with_parent(parent: int) -> None:
    signal_at_parents_death(signal.SIGKILL)
    if os.getppid() != parent:  # it died before we could ask
        os._exit(0)


def has_one_cpu() -> bool:
    return len(os.sched_getaffinity(0)) == 1


@contextmanager
def running_on(cpu: int) -> Iterator[bool]:
    """Moves the calling thread to `cpu` for a moment. Yields whether it could."""
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {cpu})
    except OSError:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)


def raise_soft_limits() -> None:
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        with suppress(OSError, ValueError):
            hard = resource.getrlimit(limit)[1]
            resource.setrlimit(limit, (hard, hard))


def free_descriptors() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(list_directory("/proc/self/fd"))


def can_hold_unnoticed(fd: int) -> bool:
    """An open file keeps its mount busy, which our root and working folder are anyway. On NFS or
    FUSE it also keeps a name after it is deleted."""
    pinned = set()
    for path in ("/", "."):
        with suppress(OSError):
            pinned.add(_mount_of(folder := os.open(path, os.O_PATH)))
            os.close(folder)
    mount = _mount_of(fd)
    kind = re.search(rf"(?m)^{mount} .*? - (\S+)", read_text("/proc/self/mountinfo"))
    return bool(mount in pinned and kind and re.fullmatch(_LOCAL_FILE_SYSTEM, kind[1]))


def _mount_of(fd: int) -> int | None:
    found = re.search(r"(?m)^mnt_id:\s*(\d+)", read_text(f"/proc/self/fdinfo/{fd}"))
    return int(found[1]) if found else None


def lockable_bytes(online_cpus: int) -> int | None:
    """How much ring memory this user may have in all, or None for no limit."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    unlimited = limit == resource.RLIM_INFINITY or _has_capability(_CAP_IPC_LOCK)
    if unlimited or (kernel_setting("perf_event_paranoid") or 0) < 0:
        return None
    return limit + (kernel_setting("perf_event_mlock_kb") or 0) * 1024 * online_cpus


def describe_lock_limit() -> str:
    limit_kib = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] // 1024
    allowance_kib = kernel_setting("perf_event_mlock_kb")
    return f"ulimit -l is {limit_kib}, kernel.perf_event_mlock_kb is {allowance_kib}"


def in_pid_namespace() -> bool:
    return _namespace("pid") not in (None, _INITIAL_PID_NAMESPACE)


def may_monitor() -> bool:
    """Whether kernel.perf_event_paranoid does not apply to this process."""
    return _has_capability(_CAP_SYS_ADMIN) or _has_capability(_CAP_PERFMON)


def may_trace_anyone() -> bool:
    return _has_capability(_CAP_SYS_PTRACE)


def under_seccomp() -> bool:
    return status_field("self", "Seccomp") == "2"


def original_environment() -> dict[bytes, bytes]:
    """Returns the environment as it was at exec: Python may have added LC_CTYPE since."""
    entries = (entry.partition(b"=") for entry in read_bytes("/proc/self/environ").split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def _has_capability(number: int) -> bool:
    # Root in a user namespace has every bit set, and none of them counts for perf_event.
    initial = _namespace("user") in (None, _INITIAL_USER_NAMESPACE)
    return initial and bool(int(status_field("self", "CapEff") or "0", 16) >> number & 1)


def _namespace(kind: str) -> int | None:
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino
    except OSError:
        return None
