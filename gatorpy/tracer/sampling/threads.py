"""What the engine remembers of each thread and process, from one tick to the next."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gatorpy.formats.kernel.register_sets import RegisterSet
from gatorpy.formats.kernel.traced_calls import TracedCall
from gatorpy.formats.stream.ticks import NO_SYSCALL, StackContext
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.stack_ranges import StackRange, StackRanges
from gatorpy.linux.thread_files import Blocked, ThreadFiles, Times
from gatorpy.tracer.sampling.charging import TimeMeter
from gatorpy.tracer.sampling.maps import Maps

RUNNING, SLEEPING, STOPPED, TRACED = b"RSTt"


@dataclass(eq=False, slots=True)
class TracedProcess:
    pid: int
    parent_pid: int
    maps: Maps
    registers: RegisterSet | None  # its program's; None for one that we can't read
    first_sp: int = 0
    ranges: StackRanges | None = None
    ranges_ns: int = 0  # when they were read
    ranges_due_ns: int = 0  # and may be again
    ignored_ns: int = 0  # when one of its threads last took a signal that it ignores


class Sighting(NamedTuple):
    """A thread at one tick."""

    time_ns: int
    state: int
    times: Times


class WaitSite(NamedTuple):
    """Where a blocked thread is. While all three fields are unchanged, so is its call stack."""

    pc: int
    sp: int
    stack: bytes


@dataclass(slots=True)
class Recorded:
    """A thread's scheduler figures, as of its latest record."""

    time_ns: int
    times: Times
    switches: int


@dataclass(slots=True)
class Call:
    """A system call that a thread is in. Until it leaves, its registers and stack are as here."""

    layout: RegisterSet
    words: tuple[int, ...]
    number: int
    known: TracedCall | None
    entered_ns: int
    is_sampled: bool = False
    is_interrupted: bool = False  # by us
    is_diverted: bool = False
    deadline_ns: int = 0  # of a wait that has been started again

    @property
    def arguments(self) -> list[int]:
        return [self.words[place] for place in self.layout.arguments]

    @property
    def sp(self) -> int:
        return self.words[self.layout.sp]


@dataclass(slots=True)
class Remainder:
    """What is left of a transfer that was cut short, and the call that moves it."""

    number: int
    arguments: list[int]
    address_at: int | None  # among the arguments
    size_at: int
    pieces: list[tuple[int, int]]  # the address and size of each, last first
    unit_bytes: int = 1  # of the sizes: more than 1 where they count messages
    done: int = 0
    final_words: tuple[int, ...] = ()  # the registers with which the program goes on


@dataclass(eq=False, slots=True)
class Tracee:
    tid: int
    process: TracedProcess
    files: ThreadFiles
    name: bytes
    account: Recorded
    meter: TimeMeter = field(default_factory=TimeMeter)
    met_ns: int = field(default_factory=now_ns)
    stack_range: StackRange | None = None
    cpu: int | None = None
    footprint: tuple[bytes, ...] = ()
    has_new_footprint: bool = False
    is_in_job_stop: bool = False
    own_slices: int = 0  # the times it got a CPU only because we had stopped it
    is_unwanted: bool = False  # it is to be detached at its next stop

    # Its system calls. `calls` explains these.
    is_watched: bool = False  # it stops at each
    call: Call | None = None
    resumed_at: tuple[int, int] = (0, 0)  # the pc and sp with which it left the last
    resumed_ns: int = 0
    is_reentering: bool = False  # it is on its way to make a call again
    remainders: dict[int, Remainder] = field(default_factory=dict)  # by sp
    restarted: tuple[int, int] = (0, 0)  # the sp and deadline of a wait that is to start again
    seen_wait: tuple[Blocked, int] | None = None  # and its slices then; before it is watched
    calm: tuple[int, int, int, int] | None = None  # likewise: a time, kernel ticks, bytes and calls

    # Its last sample.
    state: int = RUNNING
    syscall: int = NO_SYSCALL
    ip: int = 0
    context: tuple[int, int, StackContext] | None = (
        None  # the last with a stack, its time and flags
    )
    place: WaitSite | None = None
    still_schedstat: bytes | None = None  # read while it was off its CPU, at that sample's stack
    was_roused: bool = False  # from its sleep by our stop, and has yet to go back to it
    last_wait: tuple[int, int] = (0, NO_SYSCALL)  # sp and number, to see through restart_syscall

    # The ticks since it was asked to stop. It runs none of its own code before it does.
    pending: list[Sighting] = field(default_factory=list)
    interrupted_ns: int = 0
    probed_ns: int = 0  # when it was resumed, if only to measure what a stop costs
