"""Files from big.LITTLE machines, from perf's other modes, and from simpleperf."""

import json
import struct

import pytest

import gatorpy
from tests.read.perf_data import made_up as m
from tests.read.perf_data.made_up import CODE, record, task, words
from tests.support import needs

SIMPLEPERF = ("with_trace_offcpu_v2", "with_tracepoint_event", "with_add_counter")


def named(*names):
    """Events with the ids 1, 2 and so on, and the feature that names them."""
    attr = m.attr(m.PLAIN | m.IDENTIFIER)
    listed = (attr + struct.pack("<I", 1) + m.text(n) + words(i) for i, n in enumerate(names, 1))
    feature = struct.pack("<II", len(names), len(attr)) + b"".join(listed)
    return [(attr, [number]) for number in range(1, len(names) + 1)], {12: feature}


def sample(event, time_ns, period=1, ip=CODE):
    return record(9, words(event, ip) + task() + words(time_ns, period), m.USER)


def test_an_event_that_was_opened_for_each_cluster_is_one(opened):
    names = (b"armv8_cortex_a53/cycles/u", b"armv8_cortex_a72/cycles/u")
    samples = [sample(1 + (n >= 5), 100 + n) for n in range(1000)]
    capture = opened(m.filed(samples, *named(*names)))
    report = capture.report()
    assert (report["weight"], report["samples"]) == ("cycles:u", 1000)
    assert not [text for text in report["warnings"] if "shows only" in text]
    assert capture.report(event=names[0].decode())["samples"] == 5


def test_the_waits_of_perf_record_off_cpu_are_read(opened):
    waits = [sample(2, 0xFFFFFFFF00000000 + n, 10**9 * (n + 1), CODE + n) for n in range(2)]
    samples = [sample(1, 100), sample(1, 10**9 + 100), *waits]
    capture = opened(m.filed(samples, *named(b"cycles", b"offcpu-time")))
    assert capture.info()["complete"] and capture.info()["duration_s"] == pytest.approx(1)
    report = capture.report(off_cpu=True)
    assert report["samples"] == 2
    assert sum(row["blocked_s"] for row in report["rows"]) == pytest.approx(3)
    assert capture.report()["weight"] == "cycles"


def test_a_file_of_counts_says_so(opened):
    [warning] = opened(m.filed([m.ROUND], features={19: b""})).report()["warnings"]
    assert "perf stat record" in warning


def test_a_hardware_trace_says_so():
    warnings = gatorpy.open(needs.test_data() / "simpleperf/perf_etm.data").report()["warnings"]
    assert [text for text in warnings if "hardware trace" in text]
    assert not [text for text in warnings if "long enough" in text]


@pytest.mark.parametrize("name", SIMPLEPERF)
def test_simpleperfs_files_have_their_length_and_their_events(name):
    folder, name = needs.test_data() / "simpleperf", f"perf_{name}.data"
    expected = json.loads((folder / "expected.json").read_text())[name]
    info = gatorpy.open(folder / name).info()
    assert info["samples"] == expected["samples"]
    assert info["duration_s"] == pytest.approx(expected["first_to_last_sample_s"], abs=0.02)
    assert set(info["samples_by_event"]) <= set(expected.get("events", info["samples_by_event"]))
