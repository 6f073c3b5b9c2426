"""The ptrace engine's records, in the layouts of perf_event, and the payload of its samples."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple

from gatorpy.formats.kernel.perf_abi import COMMON_FIELDS, Misc, Record, Sample
from gatorpy.formats.kernel.perf_abi import Context as ChainContext
from gatorpy.formats.kernel.sideband import HEADER, Mapping

END_FIELDS = COMMON_FIELDS | Sample.PERIOD | Sample.RAW
SAMPLE_FIELDS = END_FIELDS | Sample.IP | Sample.CALLCHAIN | Sample.REGS_USER | Sample.STACK_USER
NO_SYSCALL = -1
SIDEBAND_ID, SAMPLER_ID, THREAD_END_ID = 1, 2, 3

# The last four are since the thread's previous record, or since it was first watched.
FIELDS = {
    "syscall": "h",
    "state": "B",  # the letter in /proc
    "flags": "B",
    "cpu_total_ns": "q",
    "wall_ns": "q",
    "cpu_ns": "q",
    "runnable_ns": "q",
    "switches": "q",
}
FLAGS_AT = struct.calcsize("=" + FIELDS["syscall"] + FIELDS["state"])
PAYLOAD = struct.Struct("=" + "".join(FIELDS.values()))  # with its u32 size, whole words

_PAYLOAD = "I" + PAYLOAD.format[1:]
_SAMPLE, _RAW = struct.Struct("=IHHQQiiQQ"), struct.Struct("=" + _PAYLOAD)
_END = struct.Struct("=IHHQiiQQ" + _PAYLOAD)
_WORD = struct.Struct("=Q")
_TRAILER = struct.Struct("=iiQQ")
_IDS = struct.Struct("=ii")
_FAMILY = struct.Struct("=iiiiQ")
_MAP = struct.Struct("=iiQQQ8xQ8xII")
_READ_EXECUTE, _PRIVATE = 5, 2
_LONGEST_PATH = 8192
_KIND, _USER, _USER_CHAIN = int(Record.SAMPLE), int(Misc.USER), int(ChainContext.USER)

Payload = tuple[int, int, int, int, int, int, int, int]  # `FIELDS`


class StackContext(NamedTuple):
    """The parts of a sample that say where the thread is. The payload lies between them."""

    chain: bytes
    registers_and_stack: bytes


NO_CONTEXT = StackContext(bytes(8), bytes(16))


def context(registers: bytes, stack: bytes, chain: Sequence[int] = ()) -> StackContext:
    """The first two are in whole words."""
    size, entries = _WORD.pack(len(stack)), [_USER_CHAIN, *chain] if chain else []
    return StackContext(
        struct.pack(f"={1 + len(entries)}Q", len(entries), *entries),
        b"".join((registers, size, stack, size)) if stack else registers + size,
    )


def sample(
    pid: int, tid: int, time_ns: int, ip: int, period: int, payload: Payload, context: StackContext
) -> bytes:
    chain, rest = context
    size = _SAMPLE.size + len(chain) + _RAW.size + len(rest)
    start = _SAMPLE.pack(_KIND, _USER, size, SAMPLER_ID, ip, pid, tid, time_ns, period)
    return b"".join((start, chain, _RAW.pack(PAYLOAD.size, *payload), rest))


def thread_end(pid: int, tid: int, time_ns: int, period: int, payload: Payload) -> bytes:
    fields = (THREAD_END_ID, pid, tid, time_ns, period, PAYLOAD.size)
    return _END.pack(_KIND, _USER, _END.size, *fields, *payload)


def fork(pid: int, tid: int, time_ns: int, parent_pid: int, parent_tid: int) -> bytes:
    body = _FAMILY.pack(pid, parent_pid, tid, parent_tid, time_ns)
    return _sideband(Record.FORK, 0, body, parent_pid, parent_tid, time_ns)


def leave(pid: int, tid: int, time_ns: int, parent_pid: int) -> bytes:
    body = _FAMILY.pack(pid, parent_pid, tid, parent_pid, time_ns)
    return _sideband(Record.EXIT, 0, body, pid, tid, time_ns)


def comm(pid: int, tid: int, time_ns: int, name: bytes, is_exec: bool = False) -> bytes:
    body = _IDS.pack(pid, tid) + _padded(name)
    return _sideband(Record.COMM, Misc.COMM_EXEC if is_exec else 0, body, pid, tid, time_ns)


def mmap(mapping: Mapping) -> bytes:
    pid, place = mapping.pid, (mapping.start, mapping.end - mapping.start, mapping.offset)
    body = _MAP.pack(pid, pid, *place, mapping.inode, _READ_EXECUTE, _PRIVATE)
    body += _padded(mapping.path[:_LONGEST_PATH])
    return _sideband(Record.MMAP2, _USER, body, pid, pid, mapping.time_ns)


def _sideband(kind: Record, misc: int, body: bytes, pid: int, tid: int, time_ns: int) -> bytes:
    body += _TRAILER.pack(pid, tid, time_ns, SIDEBAND_ID)
    return HEADER.pack(kind, misc, HEADER.size + len(body)) + body


def _padded(text: bytes) -> bytes:
    return text + bytes(8 - len(text) % 8)


class TickFlag(IntFlag):
    STILL = 1  # it has not run since its last sample, whose stack holds
    UNSEEN = 2  # it could not be stopped, so its stack is not known
    IS_32_BIT = 4  # which table its system call's number is from
    NO_WAITS = 8  # this kernel does not tell `runnable_ns` or `switches`
    PC_AND_SP = 16  # it was not stopped, so its other registers are unknown, and stored as 0
