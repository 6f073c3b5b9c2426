"""Attaching to threads that exit between being listed and being attached to."""

from itertools import count

import pytest

from gatorpy.linux import processes
from gatorpy.record.notices import Notices
from gatorpy.record.perf.threads import attach_to_threads


@pytest.fixture
def attach_to(monkeypatch):
    """Each look at /proc finds the next of `looks`. Only the thread `lasting` can be attached."""

    def run(looks, lasting):
        attached, notices = [], []

        def attach(tid):
            if tid != lasting:
                raise ProcessLookupError
            attached.append(tid)

        def read_threads(_):
            return [
                processes.ThreadInfo(tid, b"", "R", 0, 0, 0, ()) for tid in next(looks, [lasting])
            ]

        monkeypatch.setattr(processes, "with_descendants", list)
        monkeypatch.setattr(processes, "read_threads", read_threads)
        attach_to_threads([0], 1, attach, lambda: lambda *_: False, Notices(notices.append))
        return attached, [notice.text for notice in notices]

    return run


def test_a_steady_thread_is_attached_once_with_nothing_to_say(attach_to):
    assert attach_to(iter([]), lasting=7) == ([7], [])


def test_a_chain_of_brief_threads_is_chased_until_one_is_caught(attach_to):
    attached, [notice] = attach_to(iter([[1], [2], [], [4], [5], [6]]), lasting=7)
    assert attached == [7]
    assert "may be followed only in part" in notice


def test_a_chain_that_is_never_caught_is_said_to_be_missed(attach_to):
    attached, [notice] = attach_to(([tid] for tid in count(1)), lasting=None)
    assert attached == []
    assert "may be followed only in part" in notice
