"""Looks at a recorder and its capture from outside, without any of gatorpy's own code."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from tests.support.cli import Process, wait_for


def frames(capture: Path) -> list[tuple[str, dict[str, Any]]]:
    """The kind and body of each whole frame that has been written so far."""
    with suppress(FileNotFoundError), capture.open("rb") as file:
        unpacker = msgpack.Unpacker(file, strict_map_key=False)
        return [(kind, body) for _, kind, _, _, body in unpacker]
    return []


def await_frame(recorder: Process, folder: Path, kind: str = "counting") -> None:
    def written() -> bool:
        assert recorder.poll() is None, recorder.communicate()
        return any(found == kind for found, _ in frames(folder / "capture.gpy"))

    wait_for(written)


def status(task: int, field: str) -> str | None:
    """A line of /proc/TASK/status, or None once the task has gone."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{task}/status").read_text(errors="replace").splitlines():
            if line.startswith(f"{field}:"):
                return line.partition(":")[2].strip()
    return None


def is_alive(pid: int) -> bool:
    return (status(pid, "State") or "Z")[0] not in "ZX"


def session_members(leader: int) -> list[int]:
    """The live processes that `leader` left behind or still has."""
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if status(pid, "NSsid") == str(leader) and is_alive(pid)]
