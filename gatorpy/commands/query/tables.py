"""The tables that SQL sees. Each is a view of one type of row of the Parquet export."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gatorpy.model.rows import FIGURES

ROWS = "gatorpy_rows"
_ALWAYS = ["host", "capture", "day", "time", "time_ns"]
_TASK = ["pid", "tid", "process", "thread", "cgroup", "in_workload"]
_PLAIN = re.compile(r"\w+", re.ASCII)


class View(NamedTuple):
    purpose: str
    rows: str  # a condition
    expressions: list[str]

    @property
    def columns(self) -> list[str]:
        return [one.rpartition(" ")[2].strip("`") for one in (*_ALWAYS, *self.expressions)]

    def definition(self, name: str) -> str:
        columns = ", ".join((*_ALWAYS, *self.expressions))
        select = f"SELECT {columns} FROM {ROWS} WHERE {self.rows}"
        return f"CREATE OR REPLACE TEMPORARY VIEW `{name}` AS {select}"


def _view(purpose: str, kinds: str, columns: str, *more: str) -> View:
    names = columns.replace("TASK", " ".join(_TASK)).split()
    rows = " OR ".join(f"type = '{kind}'" for kind in kinds.split())
    return View(purpose, rows, [*(name.replace(":", " AS ") for name in names), *more])


def _keys(source: str, *keys: str) -> list[str]:
    return [f"{source}['{key}'] AS `{key}`" for key in keys]


_FIGURES = [
    f"CAST(figures['{key}'] AS {'DOUBLE' if re.search('_s$|joules', key) else 'BIGINT'}) AS {key}"
    for key in FIGURES
]
VIEWS = {
    "captures": _view(
        "a capture",
        "capture",
        "duration_ns",
        *_keys("texts", "kernel", "model", "machine", "command", "warnings"),
        *_keys("numbers", "cpus", "lost"),
    ),
    "samples": _view(
        "a sample",
        "sample",
        "cpu core TASK name:event unit weight samples function binary_path stack counts",
    ),
    "slices": _view("a time slice", "switch", "duration_ns cpu core TASK state"),
    "counters": _view("a count in a slice", "counter", "duration_ns cpu core TASK name value"),
    "waits": _view("a blocked spell", "wait", "duration_ns TASK waker_tid waker syscall stack"),
    "phases": _view("a mark or a timed call", "mark call", "duration_ns TASK name"),
    "processes": _view(
        "a process in a capture",
        "process",
        "pid process name:command cgroup in_workload counts",
        *_FIGURES,
    ),
    "cgroups": _view("a cgroup in a capture", "cgroup", "cgroup name:path counts", *_FIGURES[:8]),
    "sensors": _view("a value that held", "sensor", "duration_ns name value unit"),
    "frequencies": _view("a CPU's frequency", "frequency", "duration_ns cpu core value:khz"),
    "tracepoints": _view("a firing", "tracepoint", "cpu TASK name numbers texts"),
}
FIELDS = (
    f"SELECT DISTINCT name, map_keys(numbers) AS numbers, map_keys(texts) AS texts FROM {ROWS}"
    " WHERE type = 'tracepoint'"
)


def tracepoint_views(found: Iterable[tuple[str, list[str], list[str]]]) -> dict[str, View]:
    """`found` is the result of `FIELDS`. A name that is more than letters and digits gets no view
    or column, so none from a capture can act as SQL."""
    fields: dict[str, dict[str, str]] = {}
    for name, numbers, texts in sorted(found):
        if all(map(_PLAIN.fullmatch, name.partition(":")[::2])):
            sources = dict.fromkeys(numbers, "numbers") | dict.fromkeys(texts, "texts")
            fields.setdefault(name, {}).update(sources)
    uses = Counter([*VIEWS, ROWS, *(name.partition(":")[2].lower() for name in fields)])
    views, taken = {}, {*_ALWAYS, *_TASK, "cpu"}
    for name, sources in fields.items():
        own = [
            f"{source}['{key}'] AS `{'field_' * (key.lower() in taken)}{key}`"
            for key, source in sources.items()
            if _PLAIN.fullmatch(key)
        ]
        short = name.partition(":")[2].lower()
        rows = f"type = 'tracepoint' AND name = '{name}'"
        title = short if uses[short] == 1 else name.replace(":", "_").lower()
        views[title] = View(f"a firing of {name}", rows, ["cpu", *_TASK, *own])
    return views
