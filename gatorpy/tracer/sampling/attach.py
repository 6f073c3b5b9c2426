"""Seizes running processes, with all their threads and descendants."""

from __future__ import annotations

import errno
import os

from gatorpy.linux import processes, ptrace


def seize_trees(
    roots: tuple[int, ...], only: frozenset[int]
) -> tuple[dict[int, int], dict[int, int]]:
    """Returns the process of each seized thread, and the errno of each refused process.

    A task that a seized one starts is seized by the kernel, but any other can start one unseen, so
    the search is repeated until it finds nothing new.
    """
    seized: dict[int, int] = {}
    refused: dict[int, int] = {}
    ours = (os.getpid(), os.getppid())  # descendants too, if the target is our own shell
    known = -1
    while known != len(seized):
        known = len(seized)
        for pid in processes.with_descendants(roots):
            tids = [] if pid in ours or pid in refused else processes.thread_ids(pid)
            for tid in (tid for tid in tids if tid not in seized and (not only or tid in only)):
                try:
                    ptrace.seize_for_life(tid)
                    seized[tid] = pid
                except OSError as failure:
                    if not _is_excused(tid):
                        refused[pid] = failure.errno or errno.EPERM
                        break
            if pid in refused and pid in roots:
                return seized, refused
    return seized, refused


def _is_excused(tid: int) -> bool:
    """It has exited, or is ours already and will announce itself."""
    has_exited = processes.status_field(tid, "State")[:1] in "ZX"
    return has_exited or processes.status_field(tid, "TracerPid") == str(os.getpid())
