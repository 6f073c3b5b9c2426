"""The frames that hold whenever a capture begins: events, files, symbols, sensors and the like."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Hashable, Iterable, Iterator

from gatorpy.formats.kernel.perf_abi import Sample
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.record.binaries.files import REMEMBERED_FILES

Entry = tuple[Kind, Body]  # a frame without its number, and with any `data` compressed

# The keys that say what a frame is about, and how many about one thing are kept: None for all.
_KEPT: dict[Kind, tuple[tuple[str, ...], int | None]] = {
    Kind.HEADER: ((), 1),
    Kind.WORKLOAD: ((), 1),
    Kind.TRACEPOINT: (("name",), 1),
    Kind.EVENT: (("cpu", "role", "name"), 8),  # a CPU gets new ones each time it comes online
    Kind.CPU: (("cpu",), 1),
    Kind.CLOCK: ((), 1),
    Kind.FILE: (("path", "inode"), 4),
    Kind.KALLSYMS: ((), None),
    Kind.MODULES: ((), 1),
    Kind.VDSO: ((), 1),
    Kind.VDSO_32: ((), 1),
    Kind.JIT: (("pid",), None),  # `JitMaps` bounds these
    Kind.PYTHON_CODE: (("pid",), None),
    Kind.COMMAND: (("pid",), 1),
    Kind.USAGE: (("pid",), 1),
    Kind.SENSOR: (("id",), 1),
    Kind.MEASURES: (("sensor",), 1),
    Kind.ENERGY_MODEL: ((), 1),
    Kind.NOTICE: ((), 256),
}
KINDS = frozenset(_KEPT)


def ids_with_ip(events: Iterable[Body]) -> set[int]:
    with_ip = (body for body in events if body["attr"].get("sample_type", 0) & Sample.IP)
    return {number for body in with_ip for number in body["ids"]}


def without_start(entry: Entry) -> Entry:
    kind, body = entry
    return (kind, body | {"exact_start": False}) if kind is Kind.WORKLOAD else entry


class Descriptions:
    def __init__(self) -> None:
        self.count = 0  # of all that have come, by which each is numbered
        self._kept: dict[Kind, dict[Hashable, deque[tuple[int, Body]]]] = {k: {} for k in _KEPT}
        self._ids_with_ip: set[int] | None = None
        self._needed_files = 0

    def add(self, kind: Kind, body: Body) -> None:
        keys, most = _KEPT[kind]
        if kind is Kind.EVENT:
            self._ids_with_ip = None
            # A workload's are opened thread by thread as it starts, and last.
            most = most if next(self.bodies(Kind.HEADER))["scope"] == Scope.SYSTEM else None
        subject = tuple(body[key] for key in keys)
        kept = self._kept[kind].pop(subject, None) or deque(maxlen=most)
        if kind is Kind.CPU:  # its frequency soon changes
            body = (kept[-1][1] if kept else {}) | body | {"khz": None}
        elif kind is Kind.MEASURES:
            body = body | {key: body[key][-1:] for key in ("times_ns", "values")}
        self.count += 1
        kept.append((self.count, body))
        self._kept[kind][subject] = kept

    def after(self, count: int) -> list[Entry]:
        """Returns the descriptions that came after the first `count` and are still held, in
        order."""
        numbered = [
            (number, kind, body)
            for kind, subjects in self._kept.items()
            for kept in subjects.values()
            for number, body in kept
            if number > count
        ]
        return [(kind, body) for _, kind, body in sorted(numbered)]

    def bodies(self, kind: Kind) -> Iterator[Body]:
        return (body for kept in self._kept[kind].values() for _, body in kept)

    def sideband_id(self) -> int | None:
        events = (body for body in self.bodies(Kind.EVENT) if body["role"] == Role.SIDEBAND)
        return next((number for body in events for number in body["ids"]), None)

    def ids_with_ip(self) -> set[int]:
        if self._ids_with_ip is None:
            self._ids_with_ip = ids_with_ip(self.bodies(Kind.EVENT))
        return self._ids_with_ip

    def forget_code(self, living: Container[int], before_ns: int) -> None:
        """Drops the JIT maps, Python functions, command lines and usage of ended processes."""
        for by_pid in (self._kept[kind] for kind, (keys, _) in _KEPT.items() if keys == ("pid",)):
            for subject, kept in list(by_pid.items()):
                if (last := kept[-1][1])["pid"] not in living and last["time_ns"] < before_ns:
                    del by_pid[subject]

    def forget_files(self, mapped: Iterator[tuple[bytes, int]], before_ns: int) -> None:
        """`mapped` are those in use at `before_ns`. Also spares the latest before then, which
        `Files` remembered and so would not have written again, and all that came after."""
        files = self._kept[Kind.FILE]
        if len(files) > self._needed_files + REMEMBERED_FILES:
            past = [one for one, kept in files.items() if kept[-1][1]["time_ns"] < before_ns]
            for subject in set(past[: -REMEMBERED_FILES - 1]).difference(mapped):
                del files[subject]
            self._needed_files = len(files)
