"""Control groups: which one a process is in, who is in each, and what a CPU quota has cost."""

from __future__ import annotations

import os
import re
from functools import cache, lru_cache
from itertools import islice

from gatorpy.errors import GatorpyError
from gatorpy.formats.ids import Pid, as_pid
from gatorpy.linux.files import read_bytes, read_text
from gatorpy.model.cgroups import cgroup_name, matching_patterns
from gatorpy.text.words import decode_name

# In order of preference: version 2's one tree, and then those of version 1 that say most.
_HIERARCHIES = ("", "cpu", "name=systemd")
_THROTTLED = re.compile(r"(?m)^throttled_(usec|time) (\d{1,20})$")
_USAGE = re.compile(r"(?m)^usage_usec (\d{1,20})$")
_NAMES_OFFERED, _MOST_WALKED = 8, 500


@lru_cache(maxsize=64)  # it is read at every exec, and is mostly the same
def parse_cgroup(text: bytes) -> bytes | None:
    """Picks a path from the text of /proc/PID/cgroup."""
    lines = re.findall(rb"(?m)^\d+:([^:\n]*):(/.*?)(?: \(deleted\))?$", text)
    paths = {name: path for names, path in lines for name in names.split(b",")}
    found = [paths[name] for name in map(str.encode, _HIERARCHIES) if name in paths]
    return next((path for path in found if path != b"/"), b"/") if found else None


def cgroup_of(pid: int) -> bytes | None:
    return parse_cgroup(read_bytes(f"/proc/{pid}/cgroup"))


@cache
def mount_of(controller: str) -> str | None:
    """Returns where the tree with that controller is."""
    mounts = re.findall(r"(?m)^\S+ (\S+) cgroup(2?) (\S+)", read_text("/proc/self/mounts"))
    older = (at for at, is_2, options in mounts if not is_2 and controller in options.split(","))
    return next(older, None) or next((at for at, is_2, _ in mounts if is_2), None)


def has_quota(path: bytes) -> bool:
    folder = f"{mount_of('cpu')}{os.fsdecode(path)}"
    limit = read_text(f"{folder}/cpu.max") or read_text(f"{folder}/cpu.cfs_quota_us")
    return limit[:1].isdigit()


def throttled_s(path: bytes) -> float | None:
    """Returns how long its quota has stopped it so far, added up over the CPUs."""
    found = _THROTTLED.search(read_text(f"{mount_of('cpu')}{os.fsdecode(path)}/cpu.stat"))
    return int(found[2]) / (1e6 if found[1] == "usec" else 1e9) if found else None


def all_throttled_s() -> dict[bytes, float] | None:
    """Returns that for each cgroup that a quota has ever stopped, or None if they are too many."""
    top = os.fsencode(mount_of("cpu") or "")
    paths = [folder.removeprefix(top) for folder, _, _ in islice(os.walk(top), _MOST_WALKED + 1)]
    if len(paths) > _MOST_WALKED:
        return None
    return {path: total_s for path in paths if (total_s := throttled_s(path))}


def cpu_time_s(path: str) -> float | None:
    """Returns how long its threads, and those of the cgroups below, have run so far."""
    if older := read_text(f"{mount_of('cpuacct')}{path}/cpuacct.usage").strip():
        return int(older) / 1e9
    found = _USAGE.search(read_text(f"{mount_of('cpuacct')}{path}/cpu.stat"))
    return int(found[1]) / 1e6 if found else None


def members(pids: list[Pid], patterns: tuple[str, ...]) -> list[Pid]:
    """Returns those in the cgroups that the patterns mean. Raises if a pattern means none."""
    paths = {pid: decode_name(path) for pid in pids if (path := cgroup_of(pid))}
    _check_matched(set(paths.values()), patterns, "that has a process")
    return [as_pid(pid) for pid, path in paths.items() if matching_patterns(path, patterns)]


def countable(patterns: tuple[str, ...], is_split: bool) -> list[str]:
    """Returns the cgroups for perf_event to count, each of which includes those below it. They are
    the outermost that the patterns mean or, if split, each that has a process or that they name."""
    if not (top := mount_of("perf_event")):
        raise GatorpyError("no cgroup file system is mounted here.", "Mount cgroup2, or use -p.")
    paths = sorted(folder.removeprefix(top) for folder, _, _ in os.walk(top) if folder != top)
    _check_matched(set(paths), patterns, "that perf_event can count")
    paths = [path for path in paths if not patterns or matching_patterns(path, patterns)]
    if is_split:
        leaves = set(paths) - set(map(os.path.dirname, paths)) if patterns else set()
        return [one for one in paths if one in leaves or read_bytes(f"{top}{one}/cgroup.procs")]
    return [path for path in paths if os.path.dirname(path) not in paths]


def _check_matched(paths: set[str], patterns: tuple[str, ...], which: str) -> None:
    met = {pattern for path in paths for pattern in matching_patterns(path, patterns)}
    if missing := [pattern for pattern in patterns if pattern not in met]:
        names = sorted(set(map(cgroup_name, paths)))
        more = " and more" * (len(names) > _NAMES_OFFERED)
        offer = [f"There are: {', '.join(names[:_NAMES_OFFERED])}{more}."] * bool(names)
        raise GatorpyError(f"there is no cgroup {missing[0]} {which}.", *offer)
