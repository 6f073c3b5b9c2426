"""Each level of kernel.perf_event_paranoid, as an ordinary user."""

import pytest

from tests.board.running import install, record, run

WORK = "-- sh -c './split 1; dd if=/dev/zero of=/dev/null bs=1M count=300 2>/dev/null'"
TRACEFS = "/sys/kernel/tracing"


@pytest.fixture(scope="module", autouse=True)
def board(big_little):
    install(big_little, "split")
    yield
    run(big_little, f"{paranoid(3)}; umount {TRACEFS} || true")


def paranoid(level):
    return f"echo {level} > /proc/sys/kernel/perf_event_paranoid"


@pytest.mark.thorough
def test_level_3_allows_perf_event_nothing_and_says_how_to_change_that(big_little):
    script = f"gatorpy record --engine perf -o no.gpy {WORK}"
    done = run(big_little, script, paranoid(3), user=True, status=125)
    assert "kernel.perf_event_paranoid is 3" in done.stderr
    assert "sudo sysctl kernel.perf_event_paranoid=2" in done.stderr
    assert not (big_little.dir / "no.gpy").exists()


@pytest.mark.parametrize(
    ("level", "kernel", "system", "tracepoints"),
    [
        pytest.param(2, False, False, False, marks=pytest.mark.thorough),
        pytest.param(1, True, False, False, marks=pytest.mark.thorough),
        (0, True, True, False),
        pytest.param(-1, True, True, True, marks=pytest.mark.thorough),
    ],
)
def test_a_level_records_all_it_allows_and_names_the_rest(
    big_little, level, kernel, system, tracepoints
):
    # Whatever the level, tracepoints can't be named without tracefs.
    readable = (
        f"mount -t tracefs none {TRACEFS}; chmod -R a+rX {TRACEFS}/events; chmod 755 {TRACEFS}"
    )
    before = f"{paranoid(level)}; {readable if tracepoints else ''}"
    # With copies of stacks, a user's small rings overflow if the emulator stalls the recorder.
    recorded = record(big_little, f"-g {WORK}", kernel_names=True, before=before, user=True)
    assert recorded.rows("function", "function")["heavy"]["samples"] > 10
    assert recorded.rows("process", "name")["split"]["cpu_s"] >= 0.9
    assert recorded.capture.report("cluster")["total"]["counts"]["cycles"] > 8e8

    assert ("el0_svc" in recorded.rows("function", "function")) == kernel
    assert ("user space only" in recorded.said) != kernel
    assert (recorded.info["scope"] == "system") == system
    assert ("only the command's own tree" in recorded.said) != system
    assert bool(recorded.info["idle_events"]) == tracepoints
    assert ("no tracepoints" in recorded.said) == (system and not tracepoints)
    if system:  # each switch reads the counters, tracepoints or not
        assert recorded.rows("process", "name")["split"]["counts"]["cycles"] > 8e8
        assert sum(row["idle_s"] for row in recorded.rows("cpu", "cpu").values()) > 0
