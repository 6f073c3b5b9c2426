"""What the ptrace engine notes of a thread at a tick. It is the payload of a perf-style sample."""

from __future__ import annotations

import struct
from enum import IntFlag

from gatorpy.formats.perf_abi import COMMON_FIELDS, Sample

END_FIELDS = COMMON_FIELDS | Sample.PERIOD | Sample.RAW
SAMPLE_FIELDS = END_FIELDS | Sample.IP | Sample.CALLCHAIN | Sample.REGS_USER | Sample.STACK_USER
NO_SYSCALL = -1


class TickFlag(IntFlag):
    STILL = 1  # it has not run since its last sample, whose stack holds
    UNSEEN = 2  # it could not be stopped, so its stack is not known
    IS_32_BIT = 4  # which table its system call's number is from
    NO_WAITS = 8  # this kernel does not tell `runnable_ns` or `switches`
    PC_AND_SP = 16  # it was not stopped, so its other registers are unknown, and stored as 0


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
