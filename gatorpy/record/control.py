"""Decides when counting is on, and when and why a run ends."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Protocol

import trio

from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import processes
from gatorpy.linux.clocks import read_clocks
from gatorpy.record.notices import Notices
from gatorpy.record.options import Reason, Target
from gatorpy.record.workload import Workload
from gatorpy.record.writer import Writer

_POLL_S = 0.05
_INSIST_S = (0.001, 0.003, 0.01, 0.03, 0.1)
_TERM_GRACE_S = 5.0
_GRACE_S = 2.0
_REPEAT_S = 1.0  # `timeout` and sudo deliver one signal twice; that is not impatience
SYNC_S = 1.0


def write_clocks(writer: Writer) -> None:
    """Pairs the capture's clock with the others, so that a reader can convert, and see them
    jump."""
    writer.put(Kind.CLOCK, asdict(read_clocks()))


async def sync_clocks(writer: Writer, read_counters: Callable[[], None], laziness: int) -> None:
    while True:
        write_clocks(writer)
        await trio.sleep(SYNC_S * laziness)
        read_counters()


class Switchable(Protocol):
    def enable(self) -> None: ...

    def disable(self) -> None: ...

    def insist(self) -> bool:
        """Repeats the last of those two, for tasks that were being forked at the time. Returns
        whether there are any events that tasks inherit."""


class Signals:
    """The signals of the whole program, which may hold several runs."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self.impatient = trio.Event()  # signalled again, while we were already ending
        self.toggled = False  # by an odd number of SIGUSR1
        self.control: Control | None = None

    async def watch(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
        numbers += [n for n in (signal.SIGHUP, signal.SIGQUIT) if not _is_ignored(n)]
        self.interrupt_was_ignored = _is_ignored(signal.SIGINT)
        with trio.open_signal_receiver(*numbers) as received:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
            task_status.started()
            async for number in received:
                control = self.control
                if number == signal.SIGUSR1:
                    self.toggled = not self.toggled
                    if control:
                        control.apply()
                    continue
                self.signal = self.signal or signal.Signals(number)
                if control and trio.current_time() > control.stopped_at + _REPEAT_S:
                    self.impatient.set()
                if control:
                    control.stop(Reason.SIGNAL)


class Control:
    def __init__(
        self, target: Target, events: Switchable, interrupts: Signals, notices: Notices
    ) -> None:
        self.reason: Reason | None = None
        self.stopped_at = float("inf")
        self.counting = False
        self._ever_counted = False
        self._target = target
        self._events = events
        self._interrupts = interrupts
        self._notices = notices
        self._begun = False
        self._delaying = target.delay_s > 0
        self._stopped = trio.Event()
        self._switched = trio.Event()
        interrupts.control = self

    def stop(self, reason: Reason) -> None:
        if not self.reason:
            self.reason, self.stopped_at = reason, trio.current_time()
            self._stopped.set()
            self.apply()  # now: on an overloaded machine, a pass of the loop can take seconds

    @property
    def _paused(self) -> bool:
        return self._target.paused != self._interrupts.toggled

    def begin(self) -> None:
        self._begun = True
        self.apply()

    async def wait(self, workload: Workload | None) -> Reason:
        """Waits until the run ends. Counting is off by then."""
        if self._interrupts.signal:
            self.stop(Reason.SIGNAL)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._keep_time)
            tasks.start_soon(self._insist)
            if workload or (self._target.pids and not self._target.cgroups):
                tasks.start_soon(self._await_exit, workload)
            if self._target.enter_stops:
                tasks.start_soon(self._await_enter)
            await self._stopped.wait()
            tasks.cancel_scope.cancel()
        self.apply()
        if not self._ever_counted:
            why = "before --delay had passed" if self._delaying else "with no SIGUSR1 to unpause it"
            self._notices.add("never_counted", f"nothing was counted in a run that ended {why}.")
        assert self.reason
        return self.reason

    async def end(self, workload: Workload) -> None:
        """Ends the command's whole tree, if it is still running, as gently as will do."""
        first = self._interrupts.signal if self.reason is Reason.SIGNAL else None
        if first == signal.SIGINT and self._interrupts.interrupt_was_ignored:
            first = None
        steps = dict.fromkeys([first or signal.SIGTERM, signal.SIGTERM, signal.SIGKILL])
        for number in steps:
            if not (survivors := workload.survivors()):
                return
            if self._target.rusage and workload.orphaned:
                self._notices.add(
                    "rusage", "--rusage leaves out the children that were still running."
                )
            if self._is_cut_short(number):
                continue
            if number == signal.SIGKILL:
                self._notices.add("killed", "the command ignored SIGTERM, so it was killed.")
            # A key on the terminal signals the whole foreground group, the command included.
            if not (number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()):
                workload.signal(number, survivors)
            with trio.move_on_after(_TERM_GRACE_S if number == signal.SIGTERM else _GRACE_S):
                while workload.survivors() and not self._is_cut_short(number):
                    with trio.move_on_after(_POLL_S):
                        await workload.wait()
                    if workload.exit and workload.survivors():
                        await trio.sleep(_POLL_S)

    def _is_cut_short(self, step: int) -> bool:
        return self._interrupts.impatient.is_set() and step != signal.SIGKILL

    def apply(self) -> None:
        """Turns counting on or off, to match the state of the run."""
        wanted = self._begun and not (self._delaying or self._paused)
        # A stop that came during start-up still gets its moment of counting, and so a whole file.
        wanted &= not (self._stopped.is_set() and self._ever_counted)
        if wanted != self.counting:
            self.counting = wanted
            self._ever_counted |= wanted
            (self._events.enable if wanted else self._events.disable)()
            self.insist_soon()

    def insist_soon(self) -> None:
        """Call it after any change to which events are enabled."""
        self._switched.set()

    async def _insist(self) -> None:
        """A task forked during a switch copies the old state, keeps it, and hands it on."""
        while True:
            await self._switched.wait()
            self._switched = trio.Event()
            for pause_s in _INSIST_S:
                await trio.sleep(pause_s)
                if not self._events.insist():
                    break

    async def _keep_time(self) -> None:
        if self._delaying:
            await trio.sleep(self._target.delay_s)
            self._delaying = False
            self.apply()
        if self._target.duration_s is not None:
            await trio.sleep(self._target.duration_s)
            self.stop(Reason.DURATION)

    async def _await_exit(self, workload: Workload | None) -> None:
        if workload:
            await workload.wait()
        for pid in self._target.pids:
            await _await_process(pid)
        self.stop(Reason.EXIT)

    async def _await_enter(self) -> None:
        # Reading the terminal from the background would stop us with SIGTTIN.
        with suppress(OSError):
            while True:
                await trio.lowlevel.wait_readable(0)
                if not _in_foreground():
                    await trio.sleep(10 * _POLL_S)
                    continue
                typed = os.read(0, 1024)
                if b"\n" in typed or b"\r" in typed:
                    self.stop(Reason.ENTER)
                if not typed or self.reason:
                    return


async def _await_process(pid: int) -> None:
    try:
        fd = os.pidfd_open(pid)
    except (OSError, AttributeError):  # it has gone, or the kernel has no pidfds
        while processes.process_of(pid):  # noqa: ASYNC110
            await trio.sleep(4 * _POLL_S)
        return
    try:
        await trio.lowlevel.wait_readable(fd)
    finally:
        os.close(fd)


def _is_ignored(number: int) -> bool:
    return signal.getsignal(number) == signal.SIG_IGN


def _in_foreground() -> bool:
    for fd in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(fd) == os.getpgrp()
    return False
