"""Whether the place where a runnable thread stops is a fair one to charge with its CPU time.

It is if the thread had a CPU at the tick. One that waits in a queue is mostly where it was woken,
or where it woke another, and its time was spent somewhere else. But the thread that the sampler
itself has just pushed off its CPU is in a queue too.
"""

from __future__ import annotations

from gatorpy.formats.ticks import NO_SYSCALL
from gatorpy.linux import thread_files
from gatorpy.linux.syscalls import current_cpu
from gatorpy.linux.thread_files import Times
from gatorpy.tracer.sampling.restarts import Stopped
from gatorpy.tracer.sampling.threads import RUNNING, Thread


def is_at_work(thread: Thread, stopped: Stopped, times: Times, noticed_ns: int) -> bool:
    """`times` are those at the stop, which was noticed at `noticed_ns`."""
    seen, is_in_call = thread.pending[0], stopped.syscall != NO_SYSCALL
    if seen.state != RUNNING or (is_in_call and stopped.is_cut_short):
        return False
    is_fair = times.slices == seen.times.slices
    if not is_fair and (is_in_call or thread.preemptions is not None):
        # When it joined the queue, but later by as much as we were slow to notice its stop.
        queued_ns = noticed_ns - (times.runnable_ns - seen.times.runnable_ns)
        woke_ns, late_ns = thread.sampler_wake
        moment_ns = thread.interrupted_ns - woke_ns  # a measure of this machine's speed
        is_fair = _was_preempted_here(thread) and 0 <= queued_ns - woke_ns <= 2 * moment_ns
        # A sampler that had to wait for the CPU is most often given it in a system call.
        is_fair &= not is_in_call or 0 <= late_ns <= moment_ns
    # The timer preempts user code anywhere alike, so that will do unless a call's time is owed.
    thread.is_owed = not is_fair and (is_in_call or thread.is_owed)
    return not thread.is_owed


def _was_preempted_here(thread: Thread) -> bool:
    if thread.cpu != current_cpu():
        return False
    before, thread.preemptions = thread.preemptions, thread_files.preemptions(thread.tid)
    return before is not None and thread.preemptions != before
