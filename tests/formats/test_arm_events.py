"""Our tables of events and formulas, beside the files that Arm publishes."""

import json
import random
import re

import pytest

from gatorpy.formats.kernel import arm_events
from gatorpy.formats.kernel.core_names import arm_core_name
from gatorpy.model.metrics import METRICS, design_of, formula_name
from tests.support import needs

CORES = [core for cores in arm_events._CORES for core in cores]
SLOTS = ["backend_bound", "frontend_bound", "bad_speculation", "retiring"]


def arms(folder):
    paths = sorted((needs.test_data() / "arm-pmu" / folder).glob("[cn][oe][ro][tv]*.json"))
    return [json.loads(path.read_text()) for path in paths]


def ours(core, revision, name, counts):
    """With every event that the core has."""
    events = {formula_name(event) for event in arm_events.core_events(core)}
    formula = METRICS[name].formula(design_of(core, revision), events)
    return formula and formula.of({formula_name(event): n for event, n in counts.items()})


def test_every_core_has_arms_codes_under_arms_names():
    files = arms("events")
    assert len(files) == len(CORES) >= 40
    for file in files:
        core = arm_core_name(*divmod(int(file["cpuid"], 16), 0x1000))
        names = {code: name for name, code in arm_events.core_events(core).items()}
        theirs = [e for e in file["events"] if "code" in e]
        theirs = [e for e in theirs if "name" in e or e["description"] != "Reserved"]
        assert set(names) == {event["code"] for event in theirs}, core
        assert all(names[e["code"]] == e["name"].lower() for e in theirs if "name" in e), core


def test_the_neoverse_formulas_equal_arms_on_random_counts():
    chance, compared = random.Random(21), set()
    for file in arms("metrics"):
        core = file["product_configuration"]["product_name"]
        for name in METRICS.keys() & file["metrics"].keys():
            formula = file["metrics"][name]["formula"]
            for _ in range(20):
                counts = {e: chance.randrange(1, 10**10) for e in re.findall(r"[A-Z]\w+", formula)}
                assert ours(core, "r0p0", name, counts) == pytest.approx(eval(formula, {}, counts))
            compared.add((core, name))
    assert len(compared) > 6 * 22
    assert sum(name in SLOTS for _, name in compared) == 5 * 4


@pytest.mark.parametrize(
    ("core", "name", "counts", "published"),
    [
        (
            "Neoverse N2",
            "retiring",
            {
                "cycles": 3_408_960_257,
                "stall_slot": 19_576_079_610,
                "op_spec": 877_673_452,
                "op_retired": 876_324_270,
            },
            "5.1",
        ),
        (
            "Neoverse N2",
            "frontend_bound",
            {"cycles": 3_406_548_064, "stall_slot_frontend": 7_961_814_801, "br_mis_pred": 0},
            "26.7",
        ),
        (
            "Neoverse N2",
            "backend_bound",
            {"cycles": 3_415_528_440, "stall_slot_backend": 11_746_647_747, "br_mis_pred": 0},
            "68.8",
        ),
        (
            "Cortex-A76",
            "backend_stalled_cycles",
            {"cycles": 44_847_565_198, "stall_backend": 37_845_044_034},
            "84.39",
        ),
    ],
)
def test_published_counts_give_the_published_percentages(core, name, counts, published):
    digits = len(published.partition(".")[2])
    assert f"{ours(core, 'r0p0', name, counts):.{digits}f}" == published


def test_an_n2_is_corrected_only_before_r0p3_and_not_at_all_if_that_is_unknown():
    counts = {"cycles": 100, "stall_slot_frontend": 200, "br_mis_pred": 0}
    values = [ours("Neoverse N2", one, "frontend_bound", counts) for one in ("r0p2", "r0p3", None)]
    assert values == [20, 40, None]


@pytest.mark.parametrize("core", ["Neoverse N2", "Neoverse V1", "Neoverse V2", "Neoverse V3"])
def test_the_four_parts_are_the_whole(core):
    counts = {
        "cycles": 1000,
        "stall_slot_frontend": 900,
        "stall_slot_backend": 2100,
        "stall_slot": 3000,
    }
    counts |= {"op_spec": 1500, "op_retired": 1200, "br_mis_pred": 7, "stall_frontend_flush": 30}
    assert sum(ours(core, "r0p3", name, counts) for name in SLOTS) == pytest.approx(100)
