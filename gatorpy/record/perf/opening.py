"""Opens one event, and says why when the kernel won't."""

from __future__ import annotations

import errno
import resource
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from gatorpy.errors import GatorpyError
from gatorpy.events.plan import Planned
from gatorpy.formats.kernel.perf_abi import Attr, EventType, Flag
from gatorpy.linux.perf.perf_event import PerfEvent
from gatorpy.linux.syscalls import abi

_INSTRUCTION_BYTES = {"x86_64": 8}  # the length that an execute breakpoint must state; else 4
_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENXIO, errno.ENODEV)


def with_instruction_length(attr: Attr) -> Attr:
    if attr.type == EventType.BREAKPOINT and not attr.config2:
        return replace(attr, config2=_INSTRUCTION_BYTES.get(abi(), 4))
    return attr


def open_event(attr: Attr, pid: int, cpu: int, leader: PerfEvent | None = None) -> PerfEvent:
    attr = with_instruction_length(attr)
    try:
        return PerfEvent(attr, pid, cpu, leader)
    except OSError as failure:
        if failure.errno in (errno.EMFILE, errno.ENFILE):
            raise out_of_descriptors() from None
        raise


def out_of_descriptors() -> GatorpyError:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return GatorpyError(
        f"can't open that many events: the limit on open files is {limit}.",
        "Raise it with ulimit -n, or ask for fewer events or CPUs.",
    )


def is_unsupported(failure: OSError) -> bool:
    return failure.errno in _UNSUPPORTED


def why_not(failure: OSError, attr: Attr) -> str:
    if failure.errno == errno.EBUSY:
        return (
            "another program has the PMU to itself (an exclusive event, a hardware trace or a"
            " vendor's profiler); end it and try again"
        )
    if attr.type == EventType.BREAKPOINT and failure.errno == errno.ENOSPC:
        return "the core has no free breakpoint register"
    if attr.type == EventType.BREAKPOINT and failure.errno == errno.EINVAL:
        return "the core can't watch that; align the address to the length (x86 has no r alone)"
    if failure.errno in (errno.EACCES, errno.EPERM):
        return "permission was denied; run with sudo"
    if failure.errno == errno.EINVAL:
        return "the PMU rejects it, or its modifiers"
    return "the PMU does not support it" if is_unsupported(failure) else str(failure.strerror)


def open_members(
    members: Iterable[Planned], leader: PerfEvent, tid: int, cpu: int, stack: ExitStack
) -> list[tuple[Planned, PerfEvent]]:
    """Returns those that joined. A reader takes the others as not counted."""
    opened = []
    for member in members:
        attr = replace(member.attr, flags=member.attr.flags | leader.attr.flags & Flag.INHERIT)
        with suppress(OSError):
            opened.append((member, stack.enter_context(open_event(attr, tid, cpu, leader))))
    return opened
