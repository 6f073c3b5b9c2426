"""What is asked of the snapshot's thread does not pile up while it is behind."""

import threading
from types import SimpleNamespace

import pytest
import trio

from gatorpy.formats.stream.framing import Kind
from gatorpy.record.binaries.snapshot import Snapshot
from gatorpy.record.notices import Notices
from gatorpy.record.process_table import ProcessTable


@pytest.mark.slow
def test_requests_for_the_running_threads_share_a_look_that_has_not_begun():
    kinds, asked_again, snapshot = [], threading.Event(), None

    def put(kind, _):
        kinds.append(kind)
        if kind is Kind.RUNNING and kinds.count(kind) == 1:
            snapshot.note_running_threads()  # too late for this look
            asked_again.set()

    async def record():
        nonlocal snapshot
        writer = SimpleNamespace(put=put)
        snapshot = Snapshot(writer, ProcessTable(), Notices(print), kernel=False)
        for _ in range(50):
            snapshot.note_running_threads()
        async with trio.open_nursery() as tasks:
            tasks.start_soon(snapshot.run, [])
            await trio.to_thread.run_sync(asked_again.wait, 60)
            await snapshot.close()

    trio.run(record)
    assert kinds.count(Kind.RUNNING) == 2
