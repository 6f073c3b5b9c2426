"""The formats that have a timeline, on captures that lack one thing or another."""

import json

import pyarrow.parquet
import pytest

import gatorpy
from gatorpy.read import reader
from tests.commands.export.perfetto_trace import Trace
from tests.support import needs
from tests.support.made_up import MadeUp
from tests.support.made_up_reading import busy_board

pytestmark = pytest.mark.slow


def simple(*cpus, **options):
    made = MadeUp(cpus or (0,), **options)
    made.local = {10: 10}
    made.process(10, b"app")
    made.slices(0, 10, 10, 20, 30, 40, 0)
    made.sample(15, 10)
    made.sample(25, 30)
    return made


def unsampled():
    made = MadeUp(sampling=None)
    made.slices(0, 10, 10, 20, 0)
    return made.bytes()


def damaged():
    data = bytearray(busy_board().bytes())
    data[len(data) * 3 // 4] ^= 0xFF
    return bytes(data)


CAPTURES = {
    "empty": lambda: MadeUp().bytes(cut=-1),
    "cut": lambda: busy_board().bytes(cut=25),
    "damaged": damaged,
    "everything": lambda: busy_board().bytes(),
    "no sampling": unsampled,
    "no tracepoints": lambda: simple(tracepoints=False).bytes(),
    "pid namespace": lambda: simple(pid_namespace=True).bytes(),
    "sparse CPUs": lambda: simple(0, 3, 5, offline=(3,), recorded_cpus=[0, 3]).bytes(),
}


def check(export, path):
    """Each format has the report's samples, and Perfetto's and Parquet's CPUs its busy time."""
    report = gatorpy.open(path).report("cpu", system=True)
    trace = Trace(export(path, "perfetto", "--system", "--no-inline"))
    profile = json.loads(export(path, "firefox", "--system").read_bytes())
    rows = pyarrow.parquet.read_table(export(path, "parquet", "--system", "--no-inline"))
    rows = rows.select(["type", "cpu", "thread", "duration_ns"]).to_pylist()
    counts = {
        len(list(trace.samples())),
        sum(len(thread["samples"]["stack"]) for thread in profile["threads"]),
        sum(row["type"] == "sample" for row in rows),
    }
    assert counts == {report["samples"] or 0}
    trace.tracks()
    not_busy = ("[idle]", "[offline]", "[not recorded]")
    for cpu in report["rows"]:
        slices = [row for row in rows if (row["type"], row["cpu"]) == ("switch", cpu["cpu"])]
        in_parquet = sum(row["duration_ns"] for row in slices if row["thread"] not in not_busy)
        in_ms = [
            end - start
            for start, end, name in trace.named_slices(cpu["cpu"])
            if name not in not_busy
        ]
        busy_s = pytest.approx(cpu["busy_s"] or 0)
        assert (in_parquet / 1e9, sum(in_ms) / 1e3) == (busy_s, busy_s)


@pytest.mark.parametrize("name", CAPTURES)
def test_made_up_captures(export, tmp_path, monkeypatch, name):
    monkeypatch.setattr(reader, "BATCH_BYTES", 0)
    (path := tmp_path / "made-up.gpy").write_bytes(CAPTURES[name]())
    check(export, path)


def test_a_perf_data(export, cli, program, tmp_path):
    flags = "-N", "-e", "cpu-clock:u", "-o", "perf.data"
    cli.run(needs.perf(), "record", *flags, "--", program("split"), "0.05")
    check(export, tmp_path / "perf.data")
