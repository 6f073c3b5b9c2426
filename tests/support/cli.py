"""Runs the command line as a user does: in a process of its own, in a folder of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

CHECKOUT = Path(__file__).parents[2]
PATIENCE_S = 120  # only ever reached by a hang
T = TypeVar("T")
Process = subprocess.Popen[Any]


@dataclass(frozen=True)
class Cli:
    folder: Path
    is_root: bool
    prefix: tuple[str, ...] = ()
    entry: tuple[str, ...] = (sys.executable, "-m", "gatorpy")
    env: dict[str, str] = field(default_factory=lambda: plain_environment())

    def __call__(
        self, *words: object, status: int | None = 0, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Runs gatorpy. Fails on a traceback, and on any other status unless that is None."""
        return self.run(*self.entry, *words, status=status, **options)

    def json(self, *words: object) -> Any:
        return json.loads(self(*words, "--json").stdout)

    def rows(self, by: str, *words: object) -> list[dict[str, Any]]:
        return self.json("report", "--by", by, *words)["rows"]

    def events(self, kind: str, *words: object) -> list[dict[str, Any]]:
        events = map(json.loads, self("dump", *words).stdout.splitlines())
        return [event for event in events if event["type"] == kind]

    def start(self, *words: object, **options: Any) -> AbstractContextManager[Process]:
        return self.spawn(*self.entry, *words, **options)

    def under(self, *launcher: object) -> "Cli":
        """The same, started through `launcher`, such as `prlimit --nofile=64`."""
        return replace(self, prefix=(*self.prefix, *map(str, launcher)))

    def with_env(self, **variables: str) -> "Cli":
        return replace(self, env=self.env | variables)

    def run(
        self, *argv: object, status: int | None = 0, input: Any = None, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Runs any program, as the same user and in the same folder."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.spawn(*argv, **options) as process:
            return finish(process, status, input)

    @contextmanager
    def spawn(self, *argv: object, text: bool = True, **options: Any) -> Iterator[Process]:
        """In the background. Its whole process group is killed on the way out."""
        pipe = subprocess.PIPE
        defaults = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "env": self.env}
        defaults |= {"encoding": "utf-8", "errors": "surrogateescape"} if text else {}
        words = [*self.prefix, *map(str, argv)]
        options = defaults | options
        with subprocess.Popen(words, cwd=self.folder, start_new_session=True, **options) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def finish(
    process: Process, status: int | None = 0, input: Any = None
) -> subprocess.CompletedProcess[Any]:
    stdout, stderr = process.communicate(input, timeout=PATIENCE_S)
    said = os.fsdecode(stderr or "")
    assert "Traceback" not in said, said
    assert status in (None, process.returncode), f"status {process.returncode}\n{said}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_for(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_S / 2
    while not (result := condition()):
        assert time.monotonic() < deadline, "what was waited for never happened"
        time.sleep(0.02)
    return result


def plain_environment() -> dict[str, str]:
    """Without what would change gatorpy's behaviour from one developer to the next."""
    unwanted = ("SUDO_", "NO_COLOR", "COLUMNS", "LINES", "TMUX")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
