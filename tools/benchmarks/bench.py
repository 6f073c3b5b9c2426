"""What every measure needs: folders, built programs, this checkout's gatorpy, and a stopwatch."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_CHECKOUT = _HERE.parents[1]

Command = Sequence[object]
GATORPY = (sys.executable, "-m", "gatorpy")


class BenchError(Exception):
    """A program that a measure runs is missing or has failed, or a comparison would be unfair."""


@dataclass(frozen=True)
class Cost:
    """Of one run of a command, with the children that it waited for."""

    wall_s: float
    cpu_s: float
    peak_mb: float


@dataclass(frozen=True)
class Bench:
    folder: Path  # where commands run; removed at the end
    kept: Path  # for captures that are slow to record; outlives the run
    runs: int
    seconds: float

    def build(self, name: str, *flags: str) -> Path:
        """From NAME.c beside this file."""
        if not (self.folder / name).exists():
            self.run("cc", "-O2", "-g", "-pthread", *flags, _HERE / f"{name}.c", "-o", name)
        return self.folder / name

    def gatorpy(self, *words: object) -> str:
        return self.run(*GATORPY, *words)

    def run(self, *argv: object) -> str:
        """Returns its standard output."""
        return self._run(argv, subprocess.PIPE)

    def cost(self, *argv: object) -> Cost:
        """Its standard output is discarded."""
        self._run((self.build("cost"), "cost.txt", *argv), subprocess.DEVNULL)
        return self._read_cost("cost.txt")

    def cost_around(self, recorder: Command, workload: Command) -> tuple[Cost, Cost]:
        """Of the whole run, and of the workload within it."""
        whole = self.cost(*recorder, self.build("cost"), "workload.txt", *workload)
        return whole, self._read_cost("workload.txt")

    def in_turn(self, *commands: Command) -> list[list[Cost]]:
        """Each command's runs. They alternate, so that a drift of the machine falls on all."""
        rounds = [[self.cost(*command) for command in commands] for _ in range(self.runs)]
        return [list(costs) for costs in zip(*rounds, strict=True)]

    @contextmanager
    def beside(self, *argv: object) -> Iterator[subprocess.Popen[bytes]]:
        """Runs a command until the block ends. Its output is discarded."""
        words, null = [str(word) for word in argv], subprocess.DEVNULL
        with subprocess.Popen(
            words, cwd=self.folder, env=self._environment, stdin=null, stdout=null, stderr=null
        ) as child:
            try:
                yield child
            finally:
                child.terminate()

    def _read_cost(self, name: str) -> Cost:
        wall_s, cpu_s, peak_kib = map(float, (self.folder / name).read_text().split())
        return Cost(wall_s, cpu_s, peak_kib * 1024 / 1e6)

    @property
    def _environment(self) -> dict[str, str]:
        ours = {"PYTHONPATH": str(_CHECKOUT), "GATORPY_CACHE_DIR": str(self.folder / "cache")}
        environment = os.environ | ours
        # An installed gatorpy has its bytecode.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return environment

    def _run(self, argv: Command, output: int) -> str:
        words = [str(word) for word in argv]
        try:
            done = subprocess.run(
                words,
                cwd=self.folder,
                env=self._environment,
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
            )
        except OSError as failure:
            raise BenchError(f"can't run {words[0]}: {failure.strerror}") from None
        if done.returncode:
            said = (done.stderr or done.stdout or f"status {done.returncode}").rstrip()
            raise BenchError(f"{' '.join(words)} failed:\n{said}")
        return done.stdout or ""
