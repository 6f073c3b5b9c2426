"""What each event in a capture is there for. Both sides use these words."""

from enum import Enum, IntEnum


class ChainMark(IntEnum):
    CUT = 2**64 - 4001  # the stack goes on, but is not known
    GAP = 2**64 - 4002  # one frame or more is missing here
    GUESSES = 2**64 - 4003  # the frames from here on rest on a scan of the stack


class Role(str, Enum):
    SIDEBAND = "sideband"  # comm, fork, exit and mmap records
    SAMPLER = "sampler"  # profile samples
    EVENT_SAMPLER = "event_sampler"  # samples of a counted event that the sampler does not read
    SAMPLER_SWITCH = "sampler_switch"  # reads the sampler's group at each context switch
    SWITCH = "switch"  # the leader of a CPU's counters, sampled at each context switch
    SWITCH_RECORDS = "switch_records"  # the kernel's own switch records, without tracepoints
    COUNTER = "counter"
    IDLE = "idle"
    FREQUENCY = "frequency"
    DEVICE_LOAD = "device_load"  # a devfreq governor's look at its device
    WAKEUP = "wakeup"
    WAKER = "waker"  # the stack at a wake-up
    SLEEP = "sleep"  # a thread's stack as it leaves a CPU
    INTERRUPT = "interrupt"  # an entry to a handler, or an exit
    TRACEPOINT = "tracepoint"  # one that the user asked for
    CALL = "call"  # an entry to a function that is timed
    RETURN = "return"  # a place at which such a call can end
    SYSCALL = "syscall"
    SYSCALL_RETURN = "syscall_return"
    THREAD_END = "thread_end"  # from the ptrace engine: a thread's times since its last sample


WITH_STACKS = (Role.SAMPLER, Role.EVENT_SAMPLER, Role.SLEEP, Role.WAKER)
WAKING = "sched:sched_waking"
CPU_FREQUENCY = "power:cpu_frequency"
DEVFREQ = "devfreq:devfreq_monitor"
SYSCALL_TRACEPOINTS = ("raw_syscalls:sys_enter", "raw_syscalls:sys_exit")
SCHEDULER_TRACEPOINTS = {
    "sched:sched_switch": Role.SWITCH,
    WAKING: Role.WAKEUP,
    "sched:sched_wakeup_new": Role.WAKEUP,
    "power:cpu_idle": Role.IDLE,
    CPU_FREQUENCY: Role.FREQUENCY,
}


class Scope(str, Enum):
    SYSTEM = "system"
    WORKLOAD = "workload"


class CallGraph(str, Enum):
    AUTO = "auto"
    FP = "fp"
    DWARF = "dwarf"
    NONE = "none"

    @property
    def copies_whole_stacks(self) -> bool:
        return self in (CallGraph.AUTO, CallGraph.DWARF)
