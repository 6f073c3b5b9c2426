"""What every measure needs: a scratch folder, built programs, and this checkout's gatorpy."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_CHECKOUT = _HERE.parents[1]


class BenchError(Exception):
    """A program that a measure runs is missing, or has failed."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    runs: int
    seconds: float

    def build(self, name: str) -> Path:
        """From NAME.c beside this file."""
        self.run("cc", "-O2", "-g", "-pthread", _HERE / f"{name}.c", "-o", name)
        return self.folder / name

    def gatorpy(self, *words: object) -> str:
        return self.run(sys.executable, "-m", "gatorpy", *words)

    def run(self, *argv: object) -> str:
        """Returns its standard output."""
        words = [str(word) for word in argv]
        ours = {"PYTHONPATH": str(_CHECKOUT), "GATORPY_CACHE_DIR": str(self.folder / "cache")}
        try:
            done = subprocess.run(
                words, cwd=self.folder, env=os.environ | ours, capture_output=True, text=True
            )
        except OSError as failure:
            raise BenchError(f"can't run {words[0]}: {failure.strerror}") from None
        if done.returncode:
            raise BenchError(f"{' '.join(words)} failed:\n{done.stderr.rstrip()}")
        return done.stdout
