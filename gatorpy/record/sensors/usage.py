"""Polls what the workload's processes use, what CPU quotas take, and for the OOM killer.

It has a thread of its own, since reading /proc can block.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field

import trio

from gatorpy.formats.ids import Pid, as_pid
from gatorpy.formats.kernel.sideband import Fork
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.frozen import mutable
from gatorpy.linux import cgroups, own_process, processes, usage
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.files import read_text
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.linux.sensors.devices import PROFILING_IS_OFF
from gatorpy.record.cgroups import Cgroups
from gatorpy.record.notices import Notices
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.writer import Writer
from gatorpy.tracer.messages import Exited

_EAGER_S, _USUAL_S, _SLOW_S = 0.025, 0.1, 1.0  # while memory grows; otherwise; for the rest
_REST_PER_COST = 100
_GROWTH_BYTES = 1 << 20
_MOST_QUOTAS = 256
_PATIENCE_S = 1.0
_NEVER = 1 << 63


@mutable
class _Watched:
    written: Body = field(default_factory=dict)
    fdinfos: list[str] | None = None
    clients: dict[tuple[str, ...], Counter[str]] = field(default_factory=dict)
    closed_ns: Counter[str] = field(default_factory=Counter)  # of the clients that have gone


class UsagePoller:
    def __init__(
        self,
        writer: Writer,
        table: ProcessTable,
        groups: Cgroups,
        notices: Notices,
        describe_quota: Callable[[str, int | None], int],
        is_system: bool,
        laziness: int,
    ) -> None:
        """`describe_quota` describes a cgroup's sensor, under a new id or the one given."""
        self._writer, self._table, self._groups, self._notices = writer, table, groups, notices
        self._describe_quota, self._is_system = describe_quota, is_system
        self._slow_s = _SLOW_S * laziness
        self._root = machine_root()
        self._has_gpu, self._unprofiled = usage.has_gpu(self._root), False
        self._watched: dict[Pid, _Watched] = {}
        self._owners: dict[tuple[str, ...], Pid] = {}  # of each GPU client
        self._quotas: list[bytes] = []
        self._quota_ids: dict[bytes, int] = {}
        # A cgroup is found only once a process is in it, by when its quota may have taken time.
        self._first_totals_s = cgroups.all_throttled_s()
        self._unseen_ns, self._end_ns = 0, _NEVER
        self._oom_kills = usage.oom_kills(self._root)
        self._command: Pid | None = None
        self._at_exec: usage.Memory | None = None
        self._has_ended = False
        self._alarm = threading.Event()
        groups.on_new_cgroup = self._alarm.set
        self._done = trio.Event()
        table.on_fork.append(self._note_fork)

    def begin(self, command: Pid | None) -> None:
        """`command` is a launched one, if it is held at its exec."""
        if command and processes.proc_is_ours():
            self._command, self._at_exec = command, usage.read_memory(command)
            self._poll(is_thorough=True)

    def note_end(self) -> None:
        """Later readings of quotas are dated now, or some of their rise would seem to be later."""
        self._end_ns = now_ns()

    async def run(self) -> None:
        self._unseen_ns = now_ns()
        with suppress(RuntimeError):  # as when no thread can be started
            if processes.proc_is_ours():
                await trio.to_thread.run_sync(
                    self._work, thread_name="gatorpy-usage", abandon_on_cancel=True
                )
        self._done.set()

    async def finish(self, exited: Exited | None) -> None:
        self._has_ended = True
        self._alarm.set()
        with trio.move_on_after(_PATIENCE_S):
            await self._done.wait()
        if self._unprofiled:
            self._notices.add("no_gpu_time", f"the GPU's time is not known: {PROFILING_IS_OFF}")
        # What the kernel reports at an exit includes the children, so it serves only with none.
        if exited and self._command and (first := self._at_exec):
            used, last = exited.usage, self._watched.get(self._command, _Watched()).written
            final = last | {
                "rss_bytes": 0,
                "peak_rss_bytes": max((used.max_rss_kib or 0) << 10, last.get("peak_rss_bytes", 0)),
                "minor_faults": first.minor_faults + used.minor_faults,
                "major_faults": first.major_faults + used.major_faults,
                "is_final": bool(used.max_rss_kib),
            }
            self._writer.put(Kind.USAGE, {"time_ns": now_ns(), "pid": self._command, **final})

    def _note_fork(self, fork: Fork) -> None:
        if fork.parent_pid == self._command:
            self._command = None

    def _work(self) -> None:
        own_process.name_thread("gatorpy-usage")
        slow_s = self._slow_s
        rest_s, thorough_s = (_EAGER_S, time.monotonic() + slow_s) if self._at_exec else (0, 0)
        while self._rest(rest_s):
            began_s = time.thread_time()
            if is_thorough := time.monotonic() >= thorough_s:
                thorough_s = time.monotonic() + slow_s
                self._groups.sweep()
            is_growing = self._poll(is_thorough)
            rest_s = _EAGER_S if is_growing else _USUAL_S * slow_s / _SLOW_S
            rest_s = rest_s if self._watched or self._quotas else slow_s
            rest_s = min(max(rest_s, _REST_PER_COST * (time.thread_time() - began_s)), 2 * slow_s)
        self._poll(is_thorough=False)
        self._poll_oom_killer()

    def _rest(self, rest_s: float) -> bool:
        """A new cgroup's quota is read at once, since what it takes before that is not seen."""
        until_s = time.monotonic() + rest_s
        while self._alarm.wait(max(0, until_s - time.monotonic())):
            self._alarm.clear()
            if self._has_ended:
                return False
            self._poll_quotas(is_thorough=True)
            if time.monotonic() >= until_s:
                break
        return True

    def _poll(self, is_thorough: bool) -> bool:
        """Returns whether a process is new, or is growing."""
        pids, is_growing = self._table.workload_processes(), False
        kept = [*pids, *filter(None, [self._command])]
        self._watched = {pid: self._watched.get(pid) or _Watched() for pid in kept}
        self._owners = {key: pid for key, pid in self._owners.items() if pid in self._watched}
        for pid in pids:
            if memory := usage.read_memory(pid):
                watched = self._watched[pid]
                is_growing |= memory.rss_bytes > watched.written.get("rss_bytes", 0) + _GROWTH_BYTES
                if self._has_gpu and (is_thorough or not watched.fdinfos):
                    watched.fdinfos = usage.gpu_descriptors(self._root, pid)
                body = memory._asdict() | self._gpu(pid, watched)
                if body != watched.written or body.get("gpu_ns"):  # a rate needs every reading
                    watched.written = body
                    self._writer.put(Kind.USAGE, {"time_ns": now_ns(), "pid": pid, **body})
        self._poll_quotas(is_thorough)
        if is_thorough:
            self._poll_oom_killer()
        return is_growing

    def _gpu(self, pid: Pid, watched: _Watched) -> Body:
        found = filter(None, map(usage.parse_fdinfo, map(read_text, watched.fdinfos or ())))
        own = {one.key: one for one in found if self._owners.setdefault(one.key, pid) == pid}
        for key in watched.clients.keys() - own.keys():
            watched.closed_ns += watched.clients.pop(key)
            self._owners.pop(key, None)
        engines_ns = watched.closed_ns.copy()
        for key, client in own.items():
            self._unprofiled |= client.driver.startswith("pan") and not client.engines_ns
            known = watched.clients.setdefault(key, Counter())
            known.update({name: max(0, ns - known[name]) for name, ns in client.engines_ns.items()})
            engines_ns.update(known)  # a driver's count can dip, so the larger one stands
        if not (own or engines_ns):
            return {}
        size = sum(client.resident_bytes for client in own.values())
        return {"gpu_bytes": size, "gpu_ns": dict(engines_ns) or None}

    def _poll_quotas(self, is_thorough: bool) -> None:
        unseen_ns = self._unseen_ns
        earlier = self._quotas  # one that has just emptied needs a last reading
        if is_thorough:
            self._unseen_ns = unseen_ns and now_ns()
            self._quotas = self._groups.with_quota()[:_MOST_QUOTAS]
        for path in {*self._quotas, *(one for one in earlier if one in self._quota_ids)}:
            if (total_s := cgroups.throttled_s(path)) is None:
                continue
            times_ns, values = [min(now_ns(), self._end_ns)], [total_s]
            if path not in self._quota_ids:
                unused = [one for one in self._quota_ids if one not in self._quotas]
                is_full = len(self._quota_ids) >= _MOST_QUOTAS
                reused = self._quota_ids.pop(unused[0]) if is_full else None
                self._quota_ids[path] = self._describe_quota(path.decode(), reused)
                if unseen_ns and not is_full and self._first_totals_s is not None:
                    times_ns.insert(0, unseen_ns)
                    values.insert(0, min(total_s, self._first_totals_s.get(path, 0)))
            body = {"sensor": self._quota_ids[path], "times_ns": times_ns, "values": values}
            self._writer.put(Kind.MEASURES, body)

    def _poll_oom_killer(self) -> None:
        before, self._oom_kills = self._oom_kills, usage.oom_kills(self._root)
        if (count := self._oom_kills - before) <= 0:
            return
        victims = [] if own_process.in_pid_namespace() else usage.last_oom_victims(count)
        for victim in [*victims, *[None] * (count - len(victims))][:_MOST_QUOTAS]:
            is_shown = victim and (self._is_system or self._table.is_in_workload(as_pid(victim[0])))
            if is_shown or not victim:
                pid, name = victim or (None, None)
                self._writer.put(Kind.OOM_KILL, {"time_ns": now_ns(), "pid": pid, "name": name})
