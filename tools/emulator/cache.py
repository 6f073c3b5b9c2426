"""Built parts, kept outside the checkout and never changed once they are complete."""

import fcntl
import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

log = logging.getLogger(__name__)


def directory() -> Path:
    if override := os.environ.get("GATORPY_BOARD_CACHE"):
        return Path(override).resolve()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "gatorpy", "board").resolve()


def part(
    name: str, build: Callable[[Path, Path], None], *, inputs: object, recipe: Iterable[str]
) -> Path:
    """The directory that `build(output, scratch)` filled, building it first if need be.

    A part is built anew when `inputs` changes, or the source of a module named in `recipe`.
    """
    key = hashlib.sha256(repr(inputs).encode())
    for module in recipe:
        key.update(Path(__file__).with_name(f"{module}.py").read_bytes())
    path = directory() / f"{name}-{key.hexdigest()[:12]}"
    if path.is_dir():
        return path

    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.is_dir():
            log.info("building %s in %s", name, path.parent)
            _build(build, path.parent / f"{name}.partial", path)
    return path


def _build(build: Callable[[Path, Path], None], work: Path, destination: Path) -> None:
    shutil.rmtree(work, ignore_errors=True)  # left by a build that was killed
    output, scratch = work / "output", work / "scratch"
    output.mkdir(parents=True)
    scratch.mkdir()
    try:
        build(output, scratch)
        output.rename(destination)
    finally:
        shutil.rmtree(work, ignore_errors=True)
