"""Captures of calls.c for the reading measures, by either tool. Slow to make, so they are kept."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from .bench import Bench, BenchError

_SOURCE = Path(__file__).with_name("calls.c")
_FLAGS = ("-O1", "-fno-omit-frame-pointer")
_TRIAL_S = 1
_ALIKE = 0.1  # how far a count of samples may be from the one that was asked for


@dataclass(frozen=True)
class Recipe:
    samples: int
    period_ns: int
    call_graph: str

    @property
    def options(self) -> list[object]:
        """The same words to both tools."""
        return [
            "-e",
            "cpu-clock",
            "-c",
            self.period_ns,
            "--call-graph",
            self.call_graph,
            "-m",
            "64M",
        ]


@dataclass(frozen=True)
class Capture:
    path: Path
    samples: int


def by_gatorpy(bench: Bench, recipe: Recipe) -> Capture:
    recipe = _within_reach(bench, recipe)
    path, workload = _places(bench, recipe, "gpy")
    if not path.exists():
        own = ["--workload-only", "--compress", "zstd", "--sensor", "none"]
        own += ["--raw"] * (recipe.call_graph == "dwarf")  # so that both tools must unwind
        bench.gatorpy("record", *own, *recipe.options, "-o", "new.gpy", "--", *workload)
        _keep(bench.folder / "new.gpy", path)
    if not (count := path.with_suffix(".gpy.count")).exists():
        count.write_text(str(json.loads(bench.gatorpy("info", "--json", path))["samples"]))
    return _checked(path, int(count.read_text()), recipe)


def by_perf(bench: Bench, recipe: Recipe) -> Capture:
    recipe = _within_reach(bench, recipe)
    path, workload = _places(bench, recipe, "data")
    if not path.exists():
        own = ("--compression-level=1", "--no-buildid-cache")
        bench.run("perf", "record", *own, *recipe.options, "-o", "new.data", "--", *workload)
        _keep(bench.folder / "new.data", path)
    if not (count := path.with_suffix(".data.count")).exists():
        said = bench.run("perf", "report", "--stats", "-i", path)
        count.write_text(max(re.findall(r"\bSAMPLE events: +(\d+)", said), default="0"))
    return _checked(path, int(count.read_text()), recipe)


def _within_reach(bench: Bench, recipe: Recipe) -> Recipe:
    """With a period that this machine's timer can keep. It is found once, for both tools."""
    path, (program, _) = _places(bench, recipe, "period")
    while not path.exists():
        own = ("--raw", "--workload-only", "-o", "trial.gpy", *recipe.options)
        bench.gatorpy("record", *own, "--", program, _TRIAL_S)
        samples = json.loads(bench.gatorpy("info", "--json", "trial.gpy"))["samples"]
        if samples * recipe.period_ns > (1 - _ALIKE / 3) * _TRIAL_S * 1e9 or recipe.period_ns > 1e6:
            path.write_text(str(recipe.period_ns))
        recipe = replace(recipe, period_ns=recipe.period_ns * 3 // 2)
    return replace(recipe, period_ns=int(path.read_text()))


def _places(bench: Bench, recipe: Recipe, ending: str) -> tuple[Path, list[object]]:
    """Of the capture, and the command to record. A changed program or kernel gets a new folder."""
    kernel = Path("/proc/sys/kernel/random/boot_id").read_bytes()  # perf reads its symbols live
    folder = bench.kept / hashlib.sha256(_SOURCE.read_bytes() + kernel).hexdigest()[:12]
    if not (program := folder / "calls").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _keep(bench.build("calls", *_FLAGS), program)
    name = f"{recipe.call_graph}-{recipe.samples}-{recipe.period_ns}.{ending}"
    return folder / name, [program, recipe.samples * recipe.period_ns / 1e9]


def _keep(new: Path, path: Path) -> None:
    """Whole or not at all."""
    Path(shutil.move(new, path.with_name("moving"))).rename(path)


def _checked(path: Path, samples: int, recipe: Recipe) -> Capture:
    if abs(samples / recipe.samples - 1) > _ALIKE:
        raise BenchError(
            f"{path} has {samples:,} samples, not about {recipe.samples:,}. Remove {path}* and run"
            " this again on a quiet machine, where kernel.perf_event_max_sample_rate is at least"
            f" {2e9 / recipe.period_ns:.0f}."
        )
    return Capture(path, samples)
