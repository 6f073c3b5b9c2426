"""Decides which sample stands for which part of a thread's CPU time.

The thread stops at each system call's entry and exit, so its time is measured apart for its own
code and for calls. A sample in its own code takes only the first kind, and one in a call only the
second. Where a request to stop happens to land therefore can't move time from one to the other.
The CPU time that the stops themselves cost the thread goes to no sample.

Ticks alone would seldom find a brief thread, or one that is mostly stopped. So a thread is also
sampled each time that either kind of time reaches a threshold, which starts small.
"""

from __future__ import annotations

import random

from gatorpy.linux.thread_files import Times

_FIRST_PROBES, _EARLY_PROBES = 4, 40
_CALLS_PER_EARLY_PROBE, _CALLS_PER_PROBE = 4, 64
_LONGEST_WAIT = 20  # times a stop's CPU time; a thread that waits for longer has a rival
_FIRST_SHARE = 8  # a new thread's threshold is the interval divided by this
_LEAST_RETRY_NS = 20_000
_MOST_MISSES = 50  # stretches of its own code, in a row, that ended before we could stop it
_MOST_DEBT = 20  # intervals of its own code that a thread can carry past a call
_SLACK_NS = 50_000  # by how much too high an estimate of our cost can be made up for later


class StopCost:
    """What one stop adds to a thread's times. It is measured by stopping a thread again at once."""

    def __init__(self) -> None:
        self.cpu_ns = self.runnable_ns = self.wall_ns = 0
        self._probes = self._calls = 0

    def is_due(self) -> bool:
        """Often at first, since a program's start is seldom like the rest."""
        self._calls += 1
        every = _CALLS_PER_EARLY_PROBE if self._probes < _EARLY_PROBES else _CALLS_PER_PROBE
        return self._probes < _FIRST_PROBES or self._calls % every == 0

    def note(self, spent: Times, wall_ns: int) -> None:
        self._probes += 1
        self.cpu_ns = self._blend(self.cpu_ns, spent.cpu_ns)
        longest_ns = _LONGEST_WAIT * max(self.cpu_ns, 10_000)
        self.runnable_ns = self._blend(self.runnable_ns, min(spent.runnable_ns, longest_ns))
        self.wall_ns = self._blend(self.wall_ns, min(wall_ns, longest_ns))

    def _blend(self, old: int, new: int) -> int:
        if self._probes <= _FIRST_PROBES:  # caches are cold at first
            return min(old or new, new)
        return old + (min(new, 2 * old + 1000) - old) // 8


_FREE = StopCost()


class TimeMeter:
    def __init__(self, times: Times | None = None, interval_ns: int = 0) -> None:
        """Without an interval, only ticks take samples."""
        self.last = times or Times()  # as the kernel has them
        self._seen_ns = self.last.cpu_ns
        self._own_runnable_ns = 0
        self._charged_ns = self._lost_ns = 0
        # Not yet charged: of its own code, of the call that it is in, and of earlier calls.
        self._user_ns = self._call_ns = self._calls_ns = 0
        self._misses = 0
        self._interval_ns = interval_ns
        self._threshold_ns = self._next_threshold_ns()

    def measure(self, times: Times, is_in_call: bool) -> Times:
        """Takes the kernel's figures, and returns them without the waits that our stops caused."""
        self.last = times
        self.advance(times.cpu_ns, is_in_call, _FREE)
        return times._replace(runnable_ns=times.runnable_ns - self._own_runnable_ns)

    def advance(self, cpu_ns: int, is_in_call: bool, cost: StopCost) -> None:
        """Charges the CPU time since the thread's last stop."""
        spent_ns = -cost.cpu_ns
        if cpu_ns > self._seen_ns:
            spent_ns, self._seen_ns = spent_ns + cpu_ns - self._seen_ns, cpu_ns
        self._own_runnable_ns += cost.runnable_ns
        if is_in_call:
            self._call_ns += spent_ns
        elif self._user_ns + spent_ns > -_SLACK_NS:
            self._user_ns += spent_ns

    def skip(self, times: Times) -> Times:
        """Returns what it has used since it was last measured, none of which was its own."""
        spent = Times(times.cpu_ns - self._seen_ns, times.runnable_ns - self.last.runnable_ns)
        self._own_runnable_ns += spent.runnable_ns
        self.last, self._seen_ns = times, times.cpu_ns
        return spent

    def take_user(self) -> int:
        owed_ns, self._user_ns, self._misses = self._user_ns, min(0, self._user_ns), 0
        return self._charge(owed_ns)

    def take_call(self, with_earlier: bool = False) -> int:
        with_earlier = with_earlier or not self._interval_ns
        owed_ns, self._call_ns = self._call_ns + (self._calls_ns if with_earlier else 0), 0
        self._calls_ns = min(0, owed_ns) + (0 if with_earlier else self._calls_ns)
        return self._charge(owed_ns)

    def take_all(self) -> int:
        return self.take_user() + self.take_call(with_earlier=True)

    def close(self) -> int:
        """The time that no sample stands for."""
        lost_ns, self._lost_ns = self._lost_ns, 0
        return self.take_all() + lost_ns

    def end_call(self) -> bool:
        """Whether a sample of this call is due. Each has a chance in proportion to its time."""
        spent_ns, self._call_ns = self._call_ns, 0
        if self._calls_ns + spent_ns > -_SLACK_NS:
            self._calls_ns += spent_ns
        return spent_ns > 0 and self._calls_ns >= self._threshold_ns > 0

    def aim(self, is_after_sample: bool, cost: StopCost) -> int | None:
        """How soon a thread that goes back to its own code is due a sample between ticks."""
        if not self._interval_ns:
            return None
        if is_after_sample and self._charged_ns >= 2 * self._interval_ns:
            return _MOST_DEBT // 2 * self._interval_ns  # in case ticks are late
        retry_ns = _LEAST_RETRY_NS + cost.wall_ns  # about as long as it takes to get going
        if self._user_ns < self._threshold_ns:
            return self._threshold_ns - self._user_ns + retry_ns
        self._misses += 1
        if self._user_ns > (4 if self._misses > _MOST_MISSES else _MOST_DEBT) * self._interval_ns:
            # Time in stretches that we could not stop it in must not go to a later one.
            self._lost_ns += self._user_ns
            self._user_ns = self._misses = 0
        return int(random.expovariate(1 / retry_ns))

    def _next_threshold_ns(self) -> int:
        """Picks the next threshold at random, or a periodic program would always be met at one
        place."""
        interval_ns = self._interval_ns
        usual_ns = min(max(interval_ns // _FIRST_SHARE, self._charged_ns // 2), interval_ns)
        return int(usual_ns * (0.5 + random.random()))

    def _charge(self, owed_ns: int) -> int:
        if owed_ns <= 0:
            return 0
        self._charged_ns += owed_ns
        self._threshold_ns = self._next_threshold_ns()
        return owed_ns
