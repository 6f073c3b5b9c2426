"""What a cgroup is called, and which cgroups a pattern means."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

_ID = r"([0-9a-f]{12})[0-9a-f]{52}"
_POD = re.compile(r"pod([0-9a-f]{8})[-_]?[0-9a-f]{4}")
_CONTAINERS = {
    "docker": re.compile(rf"/docker[-/]{_ID}"),
    "podman": re.compile(rf"/libpod-{_ID}"),
    "conmon": re.compile(rf"/libpod-conmon-{_ID}"),
    "container": re.compile(rf"[-/:]{_ID}"),
}
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")


@lru_cache(4096)
def cgroup_name(path: str) -> str:
    """Names a cgroup after its Kubernetes pod, its container or its systemd unit."""
    found = [(kind, m[1]) for kind, pattern in _CONTAINERS.items() if (m := pattern.search(path))]
    if "kubepods" in path and (pod := _POD.search(path)):
        return f"pod {pod[1]}" + (f"/{found[0][1]}" if found else "")
    if found:
        return " ".join(found[0])
    parts = path.strip("/").split("/")
    units = [part for part in parts if part.endswith((".service", ".scope"))]
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), (units or parts)[-1]) or "/"


def lineage(path: str) -> list[str]:
    """Returns a cgroup and each above it, innermost first, without the root."""
    parts = path.strip("/").split("/")
    return ["/" + "/".join(parts[:count]) for count in range(len(parts), 0, -1) if parts[0]]


def matching_patterns(path: str, patterns: Iterable[str]) -> list[str]:
    """A pattern means a cgroup, by its path, folder, name or container's id, and all below it."""
    return [pattern for pattern in patterns if _matches(path, pattern)]


@lru_cache(4096)
def _matches(path: str, typed: str) -> bool:
    pattern = re.sub(r"^(/sys/fs/cgroup(/unified)?)?/?|/$", "", typed.strip().casefold())
    if not pattern:
        return True
    endings = ("", ".service", ".scope", ".slice")
    patterns = [pattern.replace("[", "[[]") + ending for ending in endings]
    if re.fullmatch(r"[0-9a-f]{12,64}", pattern):
        patterns.append(f"*[-/:]{pattern}*")
    for one in lineage(path.casefold()):
        spellings = (one, one[1:], one.rpartition("/")[2], cgroup_name(one))
        if any(fnmatchcase(text, wanted) for text in spellings for wanted in patterns):
            return True
    return False
