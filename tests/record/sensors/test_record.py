"""Recordings with simulated meters, on both engines."""

import os

import msgpack
import pytest

import gatorpy
from tests.record.sensors.trees import HEALTH, RAPL
from tests.support.sysroot import write_tree

pytestmark = pytest.mark.slow
ENGINES = {"perf": ("--workload-only",), "ptrace": ("--engine", "ptrace")}


def read(cli):
    return gatorpy.open(cli.folder / "capture.gpy")


def bodies(cli, kind):
    with open(cli.folder / "capture.gpy", "rb") as file:
        return [frame[4] for frame in msgpack.Unpacker(file) if frame[1] == kind]


def record_metered(cli, program, options, unit, seconds):
    """Returns the joules that the meter showed."""
    (cli.folder / "meter").write_text("0000000\n" if unit == "uJ" else "1000000\n")
    command = (program("metered"), "meter", seconds, *[1_777_777] * (unit == "uJ"))
    return float(cli("record", *options, "--sensor", f"file:meter:{unit}", "--", *command).stdout)


# A counter in a file stands still whenever its writer has no CPU. This one follows the clock.
COUNTER = """
import os, time, gatorpy

def joules():
    now = time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
    fall = float(open("fall").read()) if os.path.exists("fall") else now
    return 5 * fall + 1 * (now - fall)

def open_sensor(_):
    return gatorpy.Sensor("counter", "energy", joules)
"""
PLUGIN = {
    "counter.py": COUNTER,
    "counter-1.dist-info/METADATA": "Name: counter\nVersion: 1",
    "counter-1.dist-info/entry_points.txt": "[gatorpy.sensors]\ncounter = counter:open_sensor",
}


@pytest.mark.parametrize("sensor", ["file:meter:uW", "counter"])
@pytest.mark.parametrize("engine", ENGINES)
def test_five_watts_and_one_watt_come_out_five_to_one(cli, program, engine, sensor):
    cli = cli.with_env(PYTHONPATH=write_tree(cli.folder, PLUGIN | {"meter": "5000000"}))
    cli("record", *ENGINES[engine], "--sensor", sensor, "--", program("metered"), "meter", 0.6)
    report = cli.json("report")
    watts = {row["function"]: row["watts"] for row in report["rows"]}
    assert (watts["hot"], watts["cool"]) == pytest.approx((5, 1), rel=0.07)
    total_j = report["energy"]["total_j"]
    assert sum(row["joules"] for row in report["rows"]) == pytest.approx(total_j, rel=0.001)
    hot_s = float((cli.folder / "fall").read_text()) - report["start_ns"] / 1e9
    assert total_j == pytest.approx(4 * hot_s + report["duration_s"], rel=0.05)


def test_the_rows_of_the_whole_system_add_up_to_the_meter(root_cli, program):
    shown_j = record_metered(root_cli, program, ["-a"], "uJ", 0.3)
    for by in ("function", "process"):
        report = read(root_cli).report(by)
        total_j = report["energy"]["total_j"]
        assert sum(row["joules"] for row in report["rows"]) == pytest.approx(total_j, rel=0.001)
        assert total_j == pytest.approx(shown_j, rel=0.05)
    assert "memory" in {sensor["quantity"] for sensor in bodies(root_cli, "sensor")}


def test_ptrace_reads_the_sensor_with_each_tick(cli, program):
    record_metered(cli, program, [*ENGINES["ptrace"], "-F", 500], "uW", 0.2)
    [total] = [sensor["id"] for sensor in bodies(cli, "sensor") if sensor["is_total"]]
    readings = sum(len(m["values"]) for m in bodies(cli, "measures") if m["sensor"] == total)
    info = read(cli).info()
    assert bodies(cli, "header")[0]["sampling"]["stop_all"]
    # On a busy machine some ticks share a reading, but the timer alone could never make this many.
    assert readings > 100 * info["duration_s"] + 20


def test_domains_are_recorded_apart_and_a_workload_gets_no_loads(cli):
    machine = cli.with_env(GATORPY_SENSOR_ROOT=write_tree(cli.folder, RAPL | HEALTH))
    machine("record", "--workload-only", "--", "sleep", "0.1")
    sensors = bodies(cli, "sensor")
    assert [sensor["name"] for sensor in sensors if sensor["is_total"]] == ["rapl"]
    assert not {sensor["quantity"] for sensor in sensors} & {"memory", "disk", "network"}
    capture = read(cli)
    values = {e["name"]: e["value"] for e in capture.events() if e["type"] == "sensor"}
    assert (values["rapl"], values["rapl:package-0/core"], values["cpu-thermal"]) == (32, 6, 81.5)
    report = capture.report("function")
    assert report["energy"]["total_j"] is None
    assert any("never moved" in warning for warning in report["warnings"])
    assert any("throttled" in warning for warning in report["warnings"])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_sensor_that_hangs_leaves_a_gap_and_a_whole_capture(cli, engine):
    (cli.folder / "meter").write_text("2\n")
    os.mkfifo(cli.folder / "hung")
    command = ("sh", "-c", "sleep 0.2; mv hung meter; sleep 0.7")
    said = cli("record", *ENGINES[engine], "--sensor", "file:meter:W", "--", *command).stderr
    assert "did not answer in time" in said
    info, energy = read(cli).info(), read(cli).report("process")["energy"]
    assert info["complete"] and energy["gap_s"] > 0.5
    assert energy["total_j"] == pytest.approx(2 * (info["duration_s"] - energy["gap_s"]))


def test_a_meter_is_no_part_of_the_shell_that_is_watched(cli):
    meter = "cmd:while :; do echo 3; sleep 0.05; done:W"
    shell = cli.under("sh", "-c", '"$@" -p $$; exit $?', "-")
    shell("record", "--duration", "0.3", "--sensor", meter)
    report = read(cli).report("process")
    assert report["energy"]["mean_w"] == pytest.approx(3)
    assert not {row["name"] for row in report["rows"]} & {"sleep", "meter-warden"}


def test_the_model_is_refused_where_it_would_be_wrong(cli):
    files = {"cpus": "0", "ps:1/frequency": "1", "ps:1/power": "1"}
    tree = {f"sys/kernel/debug/energy_model/cpu0/{name}": text for name, text in files.items()}
    machine = cli.with_env(GATORPY_SENSOR_ROOT=write_tree(cli.folder, tree))
    for options in ENGINES.values():
        done = machine("record", *options, "--sensor", "model", "--", "touch", "ran", status=None)
        assert done.returncode and "--sensor model needs" in done.stderr
    assert not (cli.folder / "ran").exists()
