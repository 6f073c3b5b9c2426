"""What a recording opens on each CPU of a described machine."""

import pytest

from gatorpy.events.names import EventNames
from gatorpy.events.plan import Recording, Sampling, plan_cpu
from gatorpy.formats.kernel.perf_abi import Flag, Sample
from gatorpy.formats.stream.roles import Role, Scope
from tests.support.sysroot import Tracepoints, two_clusters


@pytest.fixture
def plan(tmp_path):
    machine, tracepoints = two_clusters(tmp_path), Tracepoints()

    def make(events, cpu, cpus=None):
        counters = [group[0] for group in EventNames(machine, tracepoints).groups([events])]
        found = {name: tracepoints.get(name) for name in tracepoints.names}
        sampling = Sampling(counters[0], rate_hz=997)
        return plan_cpu(
            Recording(Scope.SYSTEM, sampling, tuple(counters), cpus, found), machine, cpu
        )

    return make


def test_only_counting_events_join_the_pinned_switch(plan):
    made = plan("cycles,power:cpu_idle,ddr/read-bytes/", cpu=1)
    assert made.leader.name == "sched:sched_switch"
    assert made.leader.attr.flags & Flag.PINNED
    assert made.leader.attr.sample_type & Sample.READ
    assert [(m.name, m.attr.period) for m in made.members] == [("cycles", 0), ("power:cpu_idle", 0)]
    assert {(planned.role, planned.name) for planned in made.separate} >= {
        (Role.SAMPLER, "cycles"),
        (Role.TRACEPOINT, "power:cpu_idle"),
        (Role.COUNTER, "ddr/read-bytes/"),
    }


def test_a_cluster_that_lacks_an_event_keeps_the_others(plan):
    little, big = (plan("inst_retired,inst_spec", cpu) for cpu in (0, 4))
    assert [(m.name, m.attr.type) for m in little.members] == [("inst_retired", 8)]
    assert [event.text for event in little.lacking] == ["inst_spec"]
    assert [(m.name, m.attr.type) for m in big.members] == [("inst_retired", 9), ("inst_spec", 9)]


def test_a_cpu_left_out_still_reports_what_it_does_for_others(plan):
    made = plan("cycles", cpu=0, cpus=frozenset([4]))
    assert (made.leader, made.members) == (None, ())
    assert {planned.role for planned in made.separate} == {Role.WAKEUP, Role.FREQUENCY}
    assert made.sideband.attr.flags & Flag.MMAP2
