"""Metrics on described machines: which events they take, how those are grouped, and `list`."""

import json

import pytest

from gatorpy.cli.main import main
from gatorpy.errors import UsageError
from gatorpy.events.estimates import Estimate, Place, Status
from gatorpy.events.metric_groups import NO_ROOM, find_events, pack
from gatorpy.events.names import EventNames
from gatorpy.formats.kernel import arm_events
from gatorpy.linux.machine import Cpu, Machine
from gatorpy.model.metrics import METRICS, formula_name, named_metrics
from gatorpy.record.stat.metrics import cluster_values, metric_values, summary
from tests.support import sysroot
from tests.support.modelled_pmu import Model, fits

CORES = [core for cores in arm_events._CORES for core in cores]


def planned(machine, cpu, typed, counters=6, has_watchdog=False):
    model, names = Model("pmu", counters), EventNames(machine, sysroot.Tracepoints())

    def has_room(events):
        needs = ["cycles" if event.name == "cycles" else "general" for event in events]
        return fits(model, needs + ["cycles"] * has_watchdog)

    found = find_events(named_metrics([typed]), machine.cpus[cpu], names, lambda event: event)
    groups, metrics = pack(found, has_room)
    assert all(has_room(group.values()) for group in groups)
    return groups, metrics


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(("held", "has_watchdog"), [(0, False), (1, False), (0, True)])
def test_every_cores_groups_fit_and_no_formula_is_split(core, held, has_watchdog):
    counters = {"Cortex-A5": 2, "Cortex-A7": 4, "Cortex-A8": 4}.get(core, 6) - held
    machine = Machine({0: Cpu(0, name=core, revision="r0p0")})
    groups, metrics = planned(machine, 0, "topdown,cache,branch,tlb", counters, has_watchdog)
    counted = [one for one in metrics if not one.cause]
    assert counted
    assert counters - has_watchdog < 2 or NO_ROOM not in {one.cause for one in metrics}
    for one in counted:
        own = set(map(id, one.events.values()))
        assert sum(own <= set(map(id, group.values())) for group in groups) == 1
        assert set(one.events) == set(one.formula.events)


def test_each_cluster_opens_its_own_codes_and_nothing_on_the_other(tmp_path):
    machine = sysroot.two_clusters(tmp_path)
    little, big = (planned(machine, cpu, "topdown")[1] for cpu in (0, 4))
    [stalls] = [one for one in little if one.metric.name == "backend_stalled_cycles"]
    configs = {event.attr_on(machine, 0).config for event in stalls.events.values()}
    assert configs == {0, 0xE4, 0xE5, 0xE6, 0xE7, 0xE8}  # 0 is the generic cycles
    assert not any(event.attr_on(machine, 4) for event in stalls.events.values())
    assert [one.metric.name for one in big if not one.cause] == ["ipc"]


def test_events_that_sysfs_does_not_list_have_names(tmp_path):
    machine = sysroot.two_clusters(tmp_path)
    names = EventNames(machine, sysroot.Tracepoints())
    for typed in ("STALL_BACKEND_LD", "stall-backend-ld:u", "armv8_cortex_a53/stall_backend_ld/"):
        event = names.one(typed)
        assert (event.attr_on(machine, 0).config, event.attr_on(machine, 4)) == (0xE7, None)
    assert not names.one("stall_backend_ld").is_unlisted
    assert names.one("l2d_cache").is_unlisted
    with pytest.raises(UsageError, match="stall_slot"):
        names.one("stall_slot")


def test_list_describes_another_machine(tmp_path, capsys):
    sysroot.two_clusters(tmp_path)
    assert main(["list", "--sysroot", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    events = {event["name"]: event for event in found["events"]}
    assert events["stall_backend_ld"]["clusters"] == [0]
    assert events["l1d_cache_refill_rd"]["clusters"] == [1]
    assert events["l2d_cache_refill"]["clusters"] == [0, 1]
    used = {event for one in METRICS.values() for f in one.formulas for event in f.events}
    core = [one for one in events.values() if one["kind"] == "core"]
    assert all(one["description"] for one in core if formula_name(one["name"]) in used)
    causes = {(one["name"], one["cluster"]): one["cause"] for one in found["metrics"]}
    assert causes["backend_stalled_cycles", 0] is None
    assert "lacks" in causes["backend_stalled_cycles", 1]
    assert main(["list", "metric", "--sysroot", str(tmp_path)]) == 0
    assert "l2d_cache_refill" not in capsys.readouterr().out
    assert main(["list", "--sysroot", str(tmp_path / "nothing")]) == 1


@pytest.mark.parametrize("typed", ["topdown", "TopdownL1", " top-down,", "Top Down"])
def test_a_group_can_be_typed_as_people_do(typed):
    assert named_metrics([typed]) == named_metrics(["topdown"])


def test_an_unknown_metric_names_the_nearest():
    assert named_metrics(["Branches", "Caches", "IPC"]) == named_metrics(["branch,cache"])
    with pytest.raises(UsageError) as refusal:
        named_metrics(["cahce"])
    assert "cache" in refusal.value.fixes[0]


def told(counts_by_core):
    machine = Machine({n: Cpu(n, name=core, cluster=n) for n, core in enumerate(counts_by_core)})
    metrics, rows = [], []
    for cpu, counts in enumerate(counts_by_core.values()):
        groups, own = planned(machine, cpu, "topdown")
        metrics += own
        for name, event in (one for group in groups for one in group.items()):
            place = Place(frozenset([cpu]), cluster=cpu)
            rows.append(
                Estimate(event, place, Status.COUNTED, counts.get(name, 0), 100, None, None, 1)
            )
    values = metric_values(metrics, rows)
    return {(one["name"], one["cluster"]): one for one in values}, summary(
        values, rows, cluster_values(machine)
    )


def test_the_sentence_is_about_the_cluster_that_did_the_work():
    big = {"cycles": 44_847_565_198, "stall_backend": 37_845_044_034, "stall_frontend": 10**9}
    _, said = told({"Cortex-A55": {"cycles": 1000, "stall_frontend": 900}, "Cortex-A76": big})
    assert said == "On the A76 cores, 84% of cycles stalled in the back end. Next: -M cache"
    assert "no event tells" in told({"Cortex-A72": {"cycles": 10, "instructions": 7}})[1]


def test_events_that_stand_still_give_no_share():
    values, _ = told({"Cortex-A76": {"cycles": 1000, "instructions": 500}})
    assert values["ipc", 0]["value"] == 0.5
    assert values["backend_stalled_cycles", 0]["value"] is None
    assert "counted nothing" in values["backend_stalled_cycles", 0]["cause"]
