"""What the engine remembers of each thread and process, from one tick to the next."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gatorpy.formats.register_sets import RegisterSet
from gatorpy.formats.tick_records import Context
from gatorpy.formats.ticks import NO_SYSCALL
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.stack_ranges import StackRange, StackRanges
from gatorpy.linux.thread_files import Blocked, ThreadFiles, Times
from gatorpy.tracer.sampling.maps import Maps

RUNNING, SLEEPING, STOPPED, TRACED = b"RSTt"


@dataclass(eq=False, slots=True)
class Process:
    pid: int
    parent_pid: int
    maps: Maps
    registers: RegisterSet | None  # its program's; None for one that we can't read
    first_sp: int = 0
    ranges: StackRanges | None = None
    ranges_ns: int = 0  # when they were read
    ranges_due_ns: int = 0  # and may be again


class Sighting(NamedTuple):
    """A thread at one tick."""

    time_ns: int
    state: int
    times: Times


class Wake(NamedTuple):
    """When the sampler last came out of a sleep, and how long after it had meant to."""

    time_ns: int
    late_ns: int


NO_WAKE = Wake(0, 0)


class Place(NamedTuple):
    """Where a blocked thread is. While all three hold, so does its call stack."""

    pc: int
    sp: int
    stack: bytes


@dataclass(slots=True)
class Account:
    """The figures up to which a thread's records have told its story."""

    time_ns: int
    times: Times
    charged_ns: int  # the CPU time that periods have covered
    switches: int


@dataclass(slots=True)
class Waits:
    """What keeps a thread's waits from ending early. `restarts` explains each."""

    seen: tuple[Blocked, int] | None = None  # its last wait, and its slices by then
    undo: tuple[bytes, bytes] | None = None
    signalled_at: set[int] = field(default_factory=set)
    restarts: int = 0
    has_socket_timeout: bool = False
    finished_writes: bytes = b""


@dataclass(eq=False, slots=True)
class Thread:
    tid: int
    process: Process
    files: ThreadFiles
    name: bytes
    account: Account
    waits: Waits = field(default_factory=Waits)
    met_ns: int = field(default_factory=now_ns)
    stack_range: StackRange | None = None
    cpu: int | None = None
    footprint: tuple[bytes, ...] = ()
    has_new_footprint: bool = False
    is_in_job_stop: bool = False
    own_slices: int = 0  # the times it got a CPU only because we had stopped it
    preemptions: int | None = None  # when last looked up
    is_owed: bool = False  # its last running sample was no fair place to charge

    # Its last sample.
    state: int = RUNNING
    syscall: int = NO_SYSCALL
    ip: int = 0
    context: tuple[int, int, Context] | None = None  # the last with a stack, its time and flags
    place: Place | None = None
    still_schedstat: bytes | None = None  # read while it was off its CPU, at that sample's stack
    was_roused: bool = False  # from its sleep by our stop, and has yet to go back to it
    last_wait: tuple[int, int] = (0, NO_SYSCALL)  # sp and number, to see through restart_syscall

    # The ticks since it was asked to stop. It runs none of its own code before it does.
    pending: list[Sighting] = field(default_factory=list)
    interrupted_ns: int = 0
    sampler_wake: Wake = NO_WAKE
