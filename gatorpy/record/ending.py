"""The last frames of a capture, whichever engine made it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.record.binaries.snapshot import Snapshot
from gatorpy.record.control import Signals, write_clocks
from gatorpy.record.options import Reason
from gatorpy.record.writer import Writer
from gatorpy.tracer.messages import Exited


async def end_capture(
    writer: Writer,
    snapshot: Snapshot,
    interrupts: Signals,
    reason: Reason,
    exited: Exited | None,
    lost: int,
    helper_cpu_s: float,
) -> float:
    """Returns the CPU time that recording took."""
    await _unless_impatient(interrupts, snapshot.close)
    write_clocks(writer)
    cpu_s = own_process.cpu_seconds() + helper_cpu_s
    trailer = {
        "time_ns": now_ns(),
        "reason": reason.value,
        "lost": lost,
        "recorder_cpu_s": cpu_s,
        "exit_code": exited.exit_code if exited else None,
        "signal": exited.signal if exited else None,
        "faults": (exited.usage.minor_faults, exited.usage.major_faults) if exited else None,
    }
    writer.put(Kind.TRAILER, trailer)
    await finish_writing(interrupts, writer.close)
    if writer.failure:
        raise writer.failure
    return cpu_s


async def finish_writing(interrupts: Signals, step: Callable[[], Awaitable[None]]) -> None:
    if not await _unless_impatient(interrupts, step):
        raise GatorpyError("interrupted while the output was stalled; the capture is cut short.")


async def _unless_impatient(interrupts: Signals, step: Callable[[], Awaitable[None]]) -> bool:
    """A second Ctrl-C leaves a stalled step two more seconds. Returns whether it finished."""
    finished = False
    async with trio.open_nursery() as tasks:

        async def lose_patience() -> None:
            await interrupts.impatient.wait()
            await trio.sleep(2)
            tasks.cancel_scope.cancel()

        tasks.start_soon(lose_patience)
        await step()
        finished = True
        tasks.cancel_scope.cancel()
    return finished
