"""Attaches to every thread of some running processes, though they go on making new ones."""

from __future__ import annotations

import os
from collections.abc import Callable

from gatorpy.formats.ids import Pid
from gatorpy.linux import own_process, processes
from gatorpy.record.notices import Notices
from gatorpy.record.perf.opening import out_of_descriptors
from gatorpy.text.words import count_of

_ROUNDS = 30
_SPARE_DESCRIPTORS = 32


def attach_to_threads(
    roots: list[Pid],
    descriptors_each: int,
    attach: Callable[[int], None],
    inherited: Callable[[], Callable[[int, int], bool]] | None,
    notices: Notices,
    only: frozenset[int] = frozenset(),
) -> None:
    """A thread made by one that is already attached inherits its events, and must not be attached
    again. `inherited` gives a test for that; without one, any later thread is taken to have."""
    seen: set[int] = set()
    room = (own_process.free_descriptors() - _SPARE_DESCRIPTORS) // max(1, descriptors_each)
    if room < 1:
        raise out_of_descriptors()
    left_out = denied = quiet_rounds = 0
    first_look: set[int] = set()
    is_changing = False
    for _ in range(_ROUNDS):
        # We are ourselves a descendant of the shell in `-p $$`.
        pids = [pid for pid in processes.with_descendants(roots) if pid != os.getpid()]
        found = [(pid, thread) for pid in pids for thread in processes.read_threads(pid)]
        found = [(pid, thread) for pid, thread in found if not only or thread.tid in only]
        if not first_look:
            first_look.update(thread.tid for _, thread in found)
        is_changing |= any(thread.tid not in first_look for _, thread in found)
        has_events = inherited() if inherited else lambda _, tid: tid not in first_look
        new = [t for pid, t in found if t.tid not in seen and not has_events(pid, t.tid)]
        # The busiest first, in case the descriptors run out.
        for thread in sorted(new, key=lambda t: (t.state != "R", -t.cpu_ticks)):
            seen.add(thread.tid)
            left_out += room < 1
            try:
                if room > 0:
                    attach(thread.tid)
                    room -= 1
            except ProcessLookupError:
                is_changing = True
            except PermissionError:
                denied += 1
        # One look can miss a thread that starts another and exits while /proc is being read.
        quiet_rounds = 0 if new else quiet_rounds + 1
        if quiet_rounds == 2 or room < 1:
            break
    # A thread made halfway through attaching to its parent inherits only some of the events.
    if is_changing:
        notices.add(
            "threads_missed",
            "threads came and went while attaching, so some may be followed only in part. To be"
            " sure of them all, use -a, or start the program under gatorpy.",
        )
    if left_out:
        notices.add(
            "threads_left_out",
            f"not following the {count_of(left_out, 'least busy thread')}: the limit on open files"
            " is too low for them. Raise it with ulimit -n.",
        )
    if denied:
        text = f"not following {count_of(denied, 'thread')} of other users. Run with sudo."
        notices.add("threads_denied", text)
