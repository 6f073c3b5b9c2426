"""Captures from earlier releases, which every later one must open, whole.

Each was recorded on a flavour of the emulated board. All but `exact` ran `examples/split.c` for a
second on CPU 1, having first taken that CPU offline for at least a second. To keep them small, only
`armhf` has samples of the kernel, and only the first 5,000 lines of its symbols.

Three more are from `big-little`. `ptrace` is that engine's, of `sh -c './split 0.6; sleep 0.5'`.
`packed` is `./split 1` with `--call-graph dwarf --pack`, and a sensor that stood at 2.5 W.
`scheduling` is `./napper 2 500` in a phase named nap, with `--marks --off-cpu --irq --pack`.
"""

import struct
from pathlib import Path

import msgpack
import pytest

import gatorpy
from gatorpy.formats.stream.compression import decompress

FOLDER = Path(__file__).parent / "fixtures" / "format-1"
# The kernel's machine, the recorder's word size, the page size, and the CPUs of each cluster.
BOARDS = {
    "big-little": ("aarch64", 8, 4096, [[0, 1], [2, 3]]),
    "16k": ("aarch64", 8, 16384, [[0, 1], [2, 3]]),
    "armhf-on-arm64": ("aarch64", 4, 4096, [[0, 1], [2, 3]]),
    "armhf": ("armv7l", 4, 4096, [[0, 1, 2, 3]]),
    "exact": ("aarch64", 8, 4096, [[0]]),
}


def samples_by_a_plain_walk(path):
    samplers, count = set(), 0
    with open(path, "rb") as file:
        for _, kind, _, _, body in msgpack.Unpacker(file):
            if kind == "event" and body["role"] == "sampler":
                samplers.update(body["ids"])
            data = decompress(body["codec"], body["data"]) if kind == "data" else b""
            position = 0
            while position < len(data):
                record, _, size, event = struct.unpack_from("<IHHQ", data, position)
                count += record == 9 and event in samplers
                position += size
    return count


@pytest.mark.parametrize("name", BOARDS)
def test_it_opens_whole(name):
    capture = gatorpy.open(FOLDER / f"{name}.gpy")
    info, host = capture.info(), capture.info()["host"]
    assert (info["format_version"], info["complete"], info["lost"]) == (1, True, 0)
    assert info["samples"] == samples_by_a_plain_walk(FOLDER / f"{name}.gpy") > 0
    assert sum(event["type"] == "sample" for event in capture.events()) == info["samples"]
    assert sum(row["samples"] for row in capture.report(system=True)["rows"]) == info["samples"]
    clusters = sorted(row["cpus"] for row in capture.report("cluster")["rows"])
    assert (host["machine"], host["word_bytes"], host["page_bytes"], clusters) == BOARDS[name]


@pytest.mark.parametrize("name", sorted(BOARDS.keys() - {"exact"}))
def test_it_keeps_its_hotplug_and_its_times(name):
    capture = gatorpy.open(FOLDER / f"{name}.gpy")
    [replugged] = [row for row in capture.report("cpu")["rows"] if row["offline_s"]]
    assert replugged["cpu"] == 1
    assert replugged["offline_s"] >= 1
    [split] = [row for row in capture.report("process")["rows"] if row["name"] == "split"]
    assert split["cpu_s"] >= 1


def test_it_keeps_its_exact_count():
    [row] = gatorpy.open(FOLDER / "exact.gpy").report("process")["rows"]
    assert row["counts"] == {"instructions:u": 1_000_004}


def test_it_keeps_the_kernels_names():
    rows = gatorpy.open(FOLDER / "armhf.gpy").report(system=True)["rows"]
    assert {"function": "do_idle", "binary": "[kernel]"} in [
        {key: row[key] for key in ("function", "binary")} for row in rows
    ]


@pytest.mark.parametrize("name", ["ptrace", "packed", "scheduling"])
def test_the_other_kinds_open_whole(name):
    info = gatorpy.open(FOLDER / f"{name}.gpy").info()
    assert info["complete"]
    assert info["samples"] == samples_by_a_plain_walk(FOLDER / f"{name}.gpy") > 0


def test_it_keeps_its_waits():
    waits = gatorpy.open(FOLDER / "ptrace.gpy").report(off_cpu=True)["waits"]
    slept_s = sum(wait["blocked_s"] for wait in waits if wait["syscall"] == "clock_nanosleep")
    assert slept_s == pytest.approx(0.5, abs=0.05)


def test_it_keeps_its_packed_stacks_and_its_energy():
    capture = gatorpy.open(FOLDER / "packed.gpy")
    stacks = [event["stack"] for event in capture.events() if event["type"] == "sample"]
    assert {stack[1] for stack in stacks if stack[0] in ("heavy", "light")} == {"main"}
    report = capture.report()
    assert report["energy"]["total_j"] == pytest.approx(2.5 * report["duration_s"])


@pytest.mark.slow
def test_it_keeps_its_phase_its_sleeps_and_its_interrupts():
    capture = gatorpy.open(FOLDER / "scheduling.gpy").filtered(during="nap")
    [nap] = [w for w in capture.report(off_cpu=True)["waits"] if w["syscall"] == "clock_nanosleep"]
    assert "nap" in nap["stack"]
    assert nap["blocked_s"] == pytest.approx(0.6, rel=0.02)
    total = capture.report("cpu")["total"]
    assert {"arm-pmu", "TIMER"} <= {one["name"] for one in total["interrupts"]}
