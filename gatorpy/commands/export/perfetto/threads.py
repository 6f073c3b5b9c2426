"""The threads of a Perfetto trace: their ids and names, their time slices and their wake-ups."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.timeline.scenes import Woken
from gatorpy.analysis.timeline.slices import NOT_RECORDED
from gatorpy.analysis.timeline.spans import Edges
from gatorpy.analysis.timeline.tiling import NOBODY, NOT_REPORTED, Tiles
from gatorpy.arrays.table import Array, Table, groups, joined
from gatorpy.commands.export.perfetto.packets import Packets, fields
from gatorpy.formats.kernel.sideband import Fork
from gatorpy.model.tasks import Thread
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import IDLE

# Perfetto gives every moment of a CPU to some thread, so time that is nobody's needs made-up ones:
# a process for each reason, with a thread for each CPU. Linux has no ids this high.
_FIRST_MADE_UP_ID, _IDS_EACH = 5_000_000, 10_000
_RUNNABLE, _SLEEPING = 0, 1
_NO_STATE = 0x40  # parked, which no workload's thread ever is; Perfetto has no unknown state
_USUAL_PRIORITY = 120  # without one, Perfetto draws a thread as real-time


class ThreadWriter:
    def __init__(self, reader: Reader, clocks: Clocks, packets: Packets) -> None:
        self._reader, self._clocks, self._packets = reader, clocks, packets
        self._described: set[Thread | int] = set()
        self._holders: dict[int, list[Thread]] = defaultdict(list)  # by tid, in order
        self._labels_seen = 0
        self._made_up: dict[str, int] = {}  # pids
        self._edges: dict[int, Edges] = defaultdict(lambda: Edges(_one_slice(NOT_RECORDED)))
        self._running: dict[int, Table] = defaultdict(
            lambda: Table(time_ns=np.zeros(1, np.int64), **_one_slice(0))
        )

    def add_forks(self, batch: Batch) -> None:
        """An id that is used again must first be freed, or two threads would pass for one."""
        for thread, _ in self._reader.tasks.labels[self._labels_seen :]:
            if self._holders[thread.tid][-1:] != [thread]:
                self._holders[thread.tid].append(thread)
        self._labels_seen = len(self._reader.tasks.labels)
        forks = [one for _, one in batch.tasks if isinstance(one, Fork) and one.tid > 0]
        if again := [(one.time_ns, one.tid) for one in forks if len(self._holders[one.tid]) > 1]:
            times_ns, tids = np.array(again, np.int64).T
            freed = fields("SchedProcessFreeFtraceEvent", pid=tids)
            times_ns = self._clocks.boot(times_ns) - 1
            self._packets.kernel_events(0, times_ns, IDLE, "sched_process_free", freed)

    def add_slices(self, cpu: int, slices: Tiles) -> None:
        self._switch(cpu, self._edges[cpu].add(self._clocks.boot_spans(slices)))

    def add_wakeups(self, wakeups: Woken) -> None:
        for cpu, indices in groups(wakeups.cpu):
            own = wakeups[indices]
            times_ns = self._clocks.boot(own.time_ns)
            woken, names = self.identify(own.label, cpu, times_ns)
            wakers, _ = self.identify(own.waker, cpu, times_ns)
            waking = fields("SchedWakingFtraceEvent", comm=(names, woken.name), pid=woken.tid)
            self._packets.kernel_events(cpu, times_ns, wakers.tid, "sched_waking", waking)

    def finish(self, end_ns: int) -> None:
        for cpu, edges in self._edges.items():
            running = self._running[cpu]
            running.state[running.state == NOT_REPORTED] = _RUNNABLE  # it outlasts the capture
            self._switch(cpu, edges.last(), is_last=True)
        for *_, thread in self._holders.values():
            if thread in self._described:
                self._describe(thread.process.pid, thread.tid, thread, end_ns)  # by its last name

    def identify(self, labels: Array, cpu: int, times_ns: Array) -> tuple[Table, list[str]]:
        """pid, tid, and name, which is a place in the list. Describes those that are new."""
        distinct, firsts, repeats = np.unique(labels, return_index=True, return_inverse=True)
        pairs = zip(distinct.tolist(), times_ns[firsts].tolist(), strict=True)
        pids, tids, names = zip(*(self._identity(n, cpu, at) for n, at in pairs), strict=True)
        ids = Table(pid=np.array(pids)[repeats], tid=np.array(tids)[repeats], name=repeats)
        return ids, list(names)

    def _identity(self, label: int, cpu: int, time_ns: int) -> tuple[int, int, str]:
        thread, name = self._reader.tasks.labels[label] if label >= 0 else (None, NOBODY[label])
        pid: int
        tid: int
        if thread and thread.tid == IDLE:
            return IDLE, IDLE, f"swapper/{max(cpu, 0)}"
        if thread and thread.tid > 0:
            pid, tid = thread.process.pid, thread.tid
        else:
            pid = self._made_up.setdefault(name, _FIRST_MADE_UP_ID + _IDS_EACH * len(self._made_up))
            thread, tid = None, pid + 1 + cpu
        if (thread or tid) not in self._described:
            self._described.add(thread or tid)
            self._describe(pid, tid, thread or name, time_ns)
        return pid if pid > 0 else tid, tid, name

    def _describe(self, pid: int, tid: int, who: Thread | str, time_ns: int) -> None:
        process, name = (who, who) if isinstance(who, str) else (who.process.name, who.name)
        if pid > 0:
            tree = {
                # Perfetto would take a space for the end of the name.
                "processes": [
                    {"pid": pid, "cmdline": [process.replace(" ", "\N{NO-BREAK SPACE}")]}
                ],
                "threads": [{"tid": tid, "tgid": pid, "name": name}],
            }
            self._packets.one(timestamp=time_ns, process_tree=tree)

    def _switch(self, cpu: int, edges: Table, is_last: bool = False) -> None:
        slices = joined([self._running[cpu], edges])
        differs = (slices.label[1:] >= 0) | (np.diff(slices.label) != 0) | is_last
        slices = slices[np.append(True, differs)]
        self._running[cpu] = slices[-1:]
        if len(slices) < 2:
            return
        who, names = self.identify(slices.label, cpu, slices.time_ns.clip(min=slices.time_ns[1]))
        unreported = np.where(slices.label < 0, _SLEEPING, np.where(who.tid, _NO_STATE, _RUNNABLE))
        slices = slices.replace(
            state=np.where((slices.state < 0) | (slices.label < 0), unreported, slices.state),
            priority=np.where(slices.priority < 0, _USUAL_PRIORITY, slices.priority),
        )
        switch = fields(
            "SchedSwitchFtraceEvent",
            prev_comm=(names, who.name[:-1]),
            prev_pid=who.tid[:-1],
            prev_prio=slices.priority[:-1],
            prev_state=slices.state[:-1],
            next_comm=(names, who.name[1:]),
            next_pid=who.tid[1:],
            next_prio=slices.priority[1:],
        )
        self._packets.kernel_events(cpu, slices.time_ns[1:], who.tid[:-1], "sched_switch", switch)


def _one_slice(label: int) -> Table:
    unreported = {name: np.array([NOT_REPORTED]) for name in ("state", "priority")}
    return Table(label=np.array([label]), **unreported)
