"""On the flavour that counts instructions exactly: the proof that counting starts at exec."""

import pytest

from tests.board.running import EXACT_INSTRUCTIONS, install, record, stat
from tests.support.tiers import thorough

SCOPES = pytest.mark.parametrize("scope", ["-a", *thorough("--workload-only")])


@SCOPES
def test_record_gives_a_program_exactly_its_instructions(exact, scope):
    install(exact, "exact")
    recorded = record(exact, f"{scope} -e instructions:u -- ./exact")
    rows = recorded.rows("process", "name")
    assert list(rows) == ["exact"]
    assert rows["exact"]["counts"] == {"instructions:u": EXACT_INSTRUCTIONS}


def test_stat_is_exact_under_every_name_for_the_event(exact):
    install(exact, "exact")
    names = ["instructions:u", "INST_RETIRED:u", "r08:u", "armv8_pmuv3/event=0x08/u"]
    result = stat(exact, f"-r 2 -e '{', '.join(names)}, cycles:u' -- ./exact")
    *counts, cycles = result["counts"]
    assert [(c["event"], c["value"], c["stddev"], c["running_pct"]) for c in counts] == [
        (name, EXACT_INSTRUCTIONS, 0, 100) for name in names
    ]
    assert counts[0]["derived"] == {"ipc": EXACT_INSTRUCTIONS / cycles["value"]}


def test_samples_add_up_to_the_counted_cycles_and_like_loops_get_like_shares(exact):
    install(exact, "two_loops")
    recorded = record(exact, "-a -F 997 -- ./two_loops")
    [process] = recorded.rows("process", "name").values()
    samples = [one for one in recorded.events("sample") if one["name"] == "two_loops"]
    assert sum(one["weight"] for one in samples) == pytest.approx(
        process["counts"]["cycles"], rel=0.1
    )
    rows = recorded.rows("function", "function")
    assert rows["first"]["self_pct"] == pytest.approx(rows["second"]["self_pct"], abs=6)


@SCOPES
def test_two_loops_of_known_length_get_their_instructions(exact, scope):
    """This kernel can't read an inherited group, so a workload alone has each event sampled."""
    install(exact, "known_loops")
    rows = record(exact, f"{scope} -F 1999 -- ./known_loops").rows("function", "function")
    counts = [rows[name]["counts"]["instructions"] for name in ("first", "second")]
    assert counts == pytest.approx([200e6, 400e6], rel=0.02)
    assert rows["second"]["ipc"] == pytest.approx(1, rel=0.03)


def test_topdown_says_what_an_a72_can_tell(exact):
    install(exact, "exact")
    result = stat(exact, "-M topdown -- ./exact")
    values = {one["name"]: one["value"] for one in result["metrics"] if not one["cause"]}
    assert values == {"ipc": pytest.approx(1, rel=0.01)}
    assert result["summary"].startswith("On the A72 cores, no event tells why cycles stalled.")
