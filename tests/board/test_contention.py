"""When the sampler or the counters are taken away, every switch must still arrive."""

import re

import pytest

from tests.board.running import ROOMY, install, record

# It ends by giving the kernel's own count of its switches.
SLEEPER = """python3 -Sc '
import resource, sys, time
def switches(): return sum(resource.getrusage(resource.RUSAGE_SELF)[-2:])
before = switches()
while switches() - before < 300: time.sleep(0.001)
print("switches:", switches() - before, file=sys.stderr)'"""


def assert_every_switch_arrived(recorded, cpu):
    least = int(re.search(r"switches: (\d+)", recorded.said)[1])
    assert recorded.rows("process", "name")["python3"]["switches"] >= least >= 300
    assert recorded.rows("cpu", "cpu")[cpu]["unknown_s"] == 0
    assert recorded.info["lost"] == 0


def test_another_program_holds_the_counters(big_little):
    install(big_little, "hog")
    recorded = record(big_little, f"{ROOMY} --pin 1 -- {SLEEPER}", launcher="./hog 1")
    assert "not counting cycles on CPU 1: another program holds the PMU's counters" in recorded.said
    assert "has no samples" in recorded.said
    assert any("refused a counter on CPU 1," in warning for warning in recorded.info["warnings"])
    assert "no PMU" not in recorded.capture.report("cpu")["conditions"]
    assert_every_switch_arrived(recorded, 1)
    assert recorded.rows("process", "name")["python3"]["counts"]["cycles"] is None
    assert recorded.rows("cpu", "cpu", system=True)[2]["counts"]["cycles"] > 0


@pytest.mark.thorough
@pytest.mark.parametrize(
    "work", ["--pin 3 -- ./split 0.5", "--pin 2 -- sh -c 'taskset -c 3 ./split 0.5; true'"]
)
def test_a_workload_alone_is_told_that_its_sampler_had_no_counter(big_little, work):
    for name in ("hog", "split"):
        install(big_little, name)
    recorded = record(big_little, f"--workload-only {work}", launcher="./hog 3")
    assert any("has no samples" in warning for warning in recorded.info["warnings"])


@pytest.mark.thorough
def test_the_sampler_is_throttled(big_little):
    before = "echo 250 > /proc/sys/kernel/perf_event_max_sample_rate"
    recorded = record(big_little, f"-c 1000000 --pin 2 -- {SLEEPER}", before=before)
    assert "throttled the sampler" in recorded.said
    assert any("throttled" in warning for warning in recorded.info["warnings"])
    assert_every_switch_arrived(recorded, 2)
