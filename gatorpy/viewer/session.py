"""One capture being viewed: the thread that reads it, and how far that has come."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import field

from gatorpy.commands.report.about import about, machine, weight_title
from gatorpy.errors import GatorpyError
from gatorpy.frozen import frozen
from gatorpy.model.rows import Json
from gatorpy.read.filters import NO_FILTERS, Filters
from gatorpy.symbols.binaries import Places
from gatorpy.text.words import format_command
from gatorpy.viewer.store.samples import WEIGHTS, Choice
from gatorpy.viewer.store.store import Limits, Store

_JUDGING_S = 5  # how often a stream's names and stacks are judged


@frozen
class Options:
    places: Places
    sources: Sequence[str]
    event: str | None = None
    name: str | None = None  # to show in place of the path
    limits: Limits = field(default_factory=Limits)
    filters: Filters = NO_FILTERS  # only `--frames`, and what the page selects at first
    by_cgroup: bool = False


class ViewerSession:
    """`summary` is replaced whole, and so can be read with no lock."""

    def __init__(self, path: str, options: Options) -> None:
        self.options = options
        self.store: Store | None = None
        self.failure: GatorpyError | None = None  # of opening it
        self.opened = threading.Event()  # or failed to
        self._path = path
        self._least_delay_s = math.inf
        self._judged_s, self._judgement = 0.0, list[str]()
        self.summary: Json = {
            "version": 0,
            "name": "standard input" if path == "-" else options.name or path,
            "state": "reading",
            **dict.fromkeys(("progress", "behind_s", "message", "command", "machine")),
            **dict.fromkeys(("start", "end"), 0.0),
            **{key: [] for key in ("about", "warnings", "clusters")},
            **dict.fromkeys(("has_workload", "has_system", "has_stacks", "has_switches"), False),
            "has_phases": False,
            "has_cgroups": False,
            "has_quotas": False,
            "starts_by_cgroup": options.by_cgroup or bool(options.filters.cgroups),
            "starts_in_cgroups": bool(options.filters.cgroups),
            "starts_at_slowest": bool(options.filters.during or options.filters.slowest),
            "weights": [
                {"id": one, "title": weight_title(one, None), "available": False, "why": None}
                for one in WEIGHTS
            ],
        }
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        options = self.options
        try:
            self.store = store = Store(self._path, options.places, options.event, options.limits)
            store.reader.selection.filters = Filters(frames=options.filters.frames)
            self.opened.set()
            store.read(lambda: self._describe(store))
            with store.code_lock:
                self._judge(store)
                self._describe(store, has_ended=True)
        except Exception as error:  # what has been read stays usable, whatever went wrong
            logging.info("reading failed", exc_info=True)
            known = error if isinstance(error, GatorpyError) else None
            failure = known or GatorpyError(f"reading failed: {error!r}.")
            self.failure = None if self.opened.is_set() else failure
            self._publish(state="failed", message=" ".join((failure.cause, *failure.fixes)))
        finally:
            self.opened.set()

    def _describe(self, store: Store, has_ended: bool = False) -> None:
        reader, history, samples = store.reader, store.history, store.samples
        meta, is_stream = reader.meta, reader.source.is_stream
        state, message = ("live", "ended")[has_ended], None
        if not is_stream:
            state = "done" if has_ended else "reading"
        elif has_ended:
            message = "The recording has ended." if meta.trailer else "The stream broke off."
            if history.start_ns > history.origin_ns:
                dropped_s = history.seconds(history.start_ns)
                message += f" Only its end is kept: the first {dropped_s:.1f} s were dropped."
        warnings = reader.warnings() + self._judgement
        for weight in WEIGHTS:
            is_settled = has_ended or (is_stream and not samples.why_not(weight))
            warnings += samples.warnings(weight) if is_settled else []
        self._publish(
            state=state,
            message=message,
            progress=reader.source.fraction_read if state == "reading" else None,
            behind_s=self._behind_s(reader.flushed_ns) if state == "live" else None,
            start=history.seconds(history.start_ns),
            end=history.seconds(history.end_ns),
            about=about(reader),
            command=format_command(meta.workload.argv) if meta.workload else None,
            machine=machine(meta),
            warnings=list(dict.fromkeys(warnings)),
            has_workload=bool(meta.workload),
            has_system=meta.scope.value == "system",
            has_stacks=meta.stacks.call_graph.value != "none",
            has_switches=meta.sees_switches and not meta.is_ptrace,
            has_phases=history.has_phases,
            has_quotas=any(one.quantity == "throttled" for one in reader.meta.sensors.all.values()),
            has_cgroups=len(set(reader.tasks.cgroups) - {None}) > 1,
            clusters=[{"name": one.name, "cpus": one.cpus} for one in history.clusters],
            weights=[
                {"id": one, "title": weight_title(one, samples.event), "available": not why}
                | {"why": why}
                for one, why in zip(WEIGHTS, map(samples.why_not, WEIGHTS), strict=True)
            ],
        )

    def _behind_s(self, flushed_ns: int) -> float:
        """Against the time when it was least so, since the stream may have another's clock."""
        delay_s = time.monotonic() - flushed_ns / 1e9
        self._least_delay_s = min(self._least_delay_s, delay_s)
        return delay_s - self._least_delay_s

    def judge_now_and_then(self, store: Store) -> None:
        """Call it with the code's lock. It reads names, which the reading must not wait for."""
        if self.summary["state"] == "live" and time.monotonic() > self._judged_s + _JUDGING_S:
            self._judge(store)

    def _judge(self, store: Store) -> None:
        self._judgement = store.panels(Choice()).warnings
        self._judged_s = time.monotonic()

    def _publish(self, **changes: object) -> None:
        self.summary = self.summary | changes | {"version": self.summary["version"] + 1}
