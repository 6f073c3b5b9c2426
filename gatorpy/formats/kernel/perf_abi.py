"""The constants and `perf_event_attr` of <linux/perf_event.h>. A test checks them against it."""

from __future__ import annotations

import struct
from enum import IntEnum, IntFlag

from gatorpy.frozen import frozen


class EventType(IntEnum):
    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    HW_CACHE = 3
    RAW = 4
    BREAKPOINT = 5


class Software(IntEnum):
    CPU_CLOCK = 0
    TASK_CLOCK = 1
    PAGE_FAULTS = 2
    CONTEXT_SWITCHES = 3
    CPU_MIGRATIONS = 4
    PAGE_FAULTS_MIN = 5
    PAGE_FAULTS_MAJ = 6
    ALIGNMENT_FAULTS = 7
    EMULATION_FAULTS = 8
    DUMMY = 9


class Sample(IntFlag):
    """Every bit of `sample_type`, in the order that the fields have in a sample."""

    IDENTIFIER = 1 << 16
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    ID = 1 << 6
    STREAM_ID = 1 << 9
    CPU = 1 << 7
    PERIOD = 1 << 8
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    WEIGHT = 1 << 14
    WEIGHT_STRUCT = 1 << 24
    DATA_SRC = 1 << 15
    TRANSACTION = 1 << 17
    REGS_INTR = 1 << 18
    PHYS_ADDR = 1 << 19
    CGROUP = 1 << 21
    DATA_PAGE_SIZE = 1 << 22
    CODE_PAGE_SIZE = 1 << 23
    AUX = 1 << 20


class ReadFormat(IntFlag):
    TOTAL_TIME_ENABLED = 1 << 0
    TOTAL_TIME_RUNNING = 1 << 1
    GROUP = 1 << 3


class Flag(IntFlag):
    """The one-bit fields of `perf_event_attr`, as they lie on a little-endian machine."""

    DISABLED = 1 << 0
    INHERIT = 1 << 1
    PINNED = 1 << 2
    EXCLUDE_USER = 1 << 4
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HV = 1 << 6
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQ = 1 << 10
    INHERIT_STAT = 1 << 11
    TASK = 1 << 13
    WATERMARK = 1 << 14
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_GUEST = 1 << 20
    EXCLUDE_CALLCHAIN_KERNEL = 1 << 21
    EXCLUDE_CALLCHAIN_USER = 1 << 22
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26


class Record(IntEnum):
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    UNTHROTTLE = 6
    FORK = 7
    READ = 8
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15


class Misc(IntEnum):
    CPUMODE_MASK = 7
    KERNEL = 1
    USER = 2
    HYPERVISOR = 3  # and after it, a guest's kernel and its user space
    COMM_EXEC = 1 << 13
    SWITCH_OUT = 1 << 13
    EXACT_IP = 1 << 14


class Context(IntEnum):
    """Markers inside a call chain. Every value from MAX up is one."""

    KERNEL = 2**64 - 128
    USER = 2**64 - 512
    MAX = 2**64 - 4095


CLOCK_MONOTONIC_RAW = 4
USUAL_CHAIN_FRAMES = 127  # kernel.perf_event_max_stack, unless it is changed
USUAL_COPY = 16 << 10  # holds the whole stack of most programs
LARGEST_COPY = 62 << 10  # of a stack: a record's size has 16 bits, and its other fields need room
NO_FLAGS = Flag(0)
NO_FIELDS = Sample(0)
VALUE_ONLY = ReadFormat(0)
TIMES = ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING
# Every event in a capture has these, so each record starts or ends the same way.
COMMON_FIELDS = Sample.IDENTIFIER | Sample.TID | Sample.TIME

_PRECISE_SHIFT = 15
_ATTR = struct.Struct("=IIQQQQQIIQQQQIiQIHHIIQQ")


@frozen
class Attr:
    """What to count and what to write. `period` is a rate in Hz where `Flag.FREQ` is set."""

    type: int
    config: int = 0
    config1: int = 0  # also a breakpoint's address
    config2: int = 0  # also a breakpoint's length
    config3: int = 0
    bp_type: int = 0
    period: int = 0
    sample_type: Sample = NO_FIELDS
    read_format: ReadFormat = VALUE_ONLY
    flags: Flag = NO_FLAGS
    precise: int = 0
    watermark: int = 0
    regs_user: int = 0
    regs_intr: int = 0
    stack_user: int = 0  # bytes
    max_stack: int = 0  # frames

    @property
    def needs_period(self) -> bool:
        """Whether the kernel counts each occurrence itself. At a rate, a sample of such an event
        has the period of the next one, which a burst makes far too long."""
        is_clock = self.config in (Software.CPU_CLOCK, Software.TASK_CLOCK)
        is_software = self.type == EventType.SOFTWARE and not is_clock
        return is_software or self.type in (EventType.TRACEPOINT, EventType.BREAKPOINT)

    def pack(self) -> bytes:
        # An older kernel accepts a longer structure as long as the part it doesn't know is zero.
        return _ATTR.pack(
            *(self.type, _ATTR.size, self.config, self.period, self.sample_type),
            *(self.read_format, int(self.flags) | self.precise << _PRECISE_SHIFT),
            *(self.watermark, self.bp_type, self.config1, self.config2, 0, self.regs_user),
            self.stack_user,
            CLOCK_MONOTONIC_RAW if self.flags & Flag.USE_CLOCKID else 0,
            *(self.regs_intr, 0, self.max_stack, 0, 0, 0, 0, self.config3),
        )


DUMMY = Attr(
    EventType.SOFTWARE, Software.DUMMY, flags=Flag.DISABLED | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV
)
