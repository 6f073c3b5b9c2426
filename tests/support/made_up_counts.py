"""Made-up captures whose samples read a group of counters."""

from collections import defaultdict

from tests.support import made_up_records as perf
from tests.support.made_up import CODE, MadeUp, ns
from tests.support.made_up_records import record, words

READ = 1 << 4
PERIOD = 1000  # cycles


class Counting(MadeUp):
    """Its workload is process 10. `members` has each cluster's, in order."""

    def __init__(self, cpus=(0,), *, members=(("instructions",),), **options):
        self._of_cluster, self._totals = members, defaultdict(int)
        super().__init__(cpus, **options)
        self.header["sampling"]["counts"] = list(dict.fromkeys(sum(members, ())))
        self.workload(10)
        self.process(10, b"app", threads={11: b"worker"})
        self.process(20, b"other")
        self.ms = 2

    def run(self, tid, offset, *, cpu=0, cycles=PERIOD, **counts):
        """The thread counts so much, and is then sampled at that offset; or with None, leaves."""
        self.ms += 0.01
        self.length = max(self.length, self.ms + 1)
        owner, names = (cpu, None if self._system else tid), ["cycles", *self._members_on(cpu)]
        for name, count in (counts | {"cycles": cycles, "switches": offset is None}).items():
            self._totals[owner, name] += count
        values = [self._totals[owner, name] for name in names + ["switches"] * self._system]
        group = words(len(values), *values)
        if offset is None:
            self._bare_sample(self.ms, cpu, "sampler_switch", tid, group)
            return
        body = words(self._ids[cpu, "sampler"], CODE + offset) + self._task(tid)
        body += words(ns(self.ms), PERIOD) + group + words(2, perf.USER_CONTEXT, CODE + offset)
        self.ring(self.ms, cpu, record(perf.SAMPLE, perf.IN_USER, body))

    def _members_on(self, cpu):
        return self._of_cluster[self._clusters.get(cpu, 0)]

    def _open(self, ms, cpu):
        super()._open(ms, cpu)
        group = {"members": self._members_on(cpu), "group": self._ids[cpu, "sampler"]}
        for _, kind, body in self._timed:
            if kind == "event" and (body["role"], body["cpu"]) == ("sampler", cpu):
                attr = body["attr"] | {"sample_type": body["attr"]["sample_type"] | READ}
                body |= group | {"attr": attr}
        self._ids[cpu, "sampler_switch"] = self._next_id = self._next_id + 1000
        body = {"name": "context-switches", "role": "sampler_switch", "cpu": cpu}
        body |= {"ids": [self._next_id], "attr": {"sample_type": perf.COMMON | READ, "period": 1}}
        self._next_id += 1
        self._timed += [(ms, "event", body | group)] * self._system
