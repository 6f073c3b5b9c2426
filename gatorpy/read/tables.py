"""The schemas of a batch's tables."""

from __future__ import annotations

from gatorpy.arrays.table import Array, Schema


class Timed(Schema):
    row: Array  # its place among the batch's records
    time_ns: Array
    cpu: Array


class Records(Timed):
    start: Array  # in the block's words
    type: Array
    misc: Array
    event: Array  # an index into the descriptions
    pid: Array  # of the task that was running
    tid: Array


class Ticks(Timed):
    """Samples and ends of threads. Only the ptrace engine fills the columns after `weight`."""

    label: Array
    weight: Array
    wall_ns: Array
    cpu_ns: Array
    runnable_ns: Array
    cpu_total_ns: Array
    switches: Array
    syscall: Array
    state: Array
    flags: Array


class Samples(Ticks):
    event: Array
    pid: Array
    tid: Array
    stack: Array
    ip: Array
    exact_ip: Array
    address: Array
    user_abi: Array
    user_start: Array
    registers_abi: Array
    registers_start: Array
    chain_start: Array  # in the batch's `chains`, at `Depth.WITH_CHAINS`
    chain_length: Array
    seen_ns: Array  # the wall time that a ptrace sample stands for
    prev_state: Array  # of a sample that was taken as its thread left a CPU


class Switches(Timed):
    prev_pid: Array
    prev_tid: Array
    next_tid: Array
    prev_label: Array
    next_label: Array
    prev_state: Array  # the tracepoint's. Switch records give 1 for any sleep, and otherwise 0
    sequence: Array  # rises by one with each switch of a CPU, so a larger step shows a loss
    counts: Array  # the CPU's running totals, with a column for each counter


class IdleChanges(Timed):
    state: Array  # or NOT_IDLE


class FrequencyChanges(Timed):
    khz: Array


class Wakeups(Timed):
    tid: Array
    waker_tid: Array
    by_interrupt: Array  # a `Source`: above 0 where the waker only lent its CPU to an interrupt
    stack_row: Array  # the record that has the waker's stack, or -1


class Calls(Timed):
    """Entries to timed functions or system calls, and exits from them."""

    label: Array
    is_exit: Array
    # For a function, its place in `meta.calls`. At a system call's exit, twice its number, and one
    # more in a 32-bit task.
    what: Array
    value: Array  # a function's stack pointer, or a system call's result


class Losses(Timed):
    count: Array


class ExitReadings(Timed):
    """A thread's count of an inherited event, as it exits."""

    label: Array
    event: Array
    value: Array


class InterruptEdges(Timed):
    is_soft: Array
    handler: Array  # at an entry, an index into the batch's `handlers`; at an exit, NO_HANDLER
