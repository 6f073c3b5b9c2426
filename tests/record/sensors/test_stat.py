"""`stat` with meters that work, and with those that hang, fail and die."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.record.sensors.trees import INA3221, RAPL, folder
from tests.support.cli import wait_for
from tests.support.sysroot import PMUS, write_tree

pytestmark = pytest.mark.slow
STEADY = "while :; do printf '2.5E+00 W\\r\\n'; sleep 0.02; done"


def stat(cli, *words):
    return json.loads(cli("stat", "-e", "task-clock", "--json", "-o", "-", *words).stdout)


def described(cli, files):
    return cli.with_env(GATORPY_SENSOR_ROOT=write_tree(cli.folder / "machine", files))


def test_the_default_is_the_rail_of_the_whole_board_and_intervals_add_up(cli):
    result = stat(described(cli, INA3221), "-I", "100ms", "--", "sleep", "0.3")
    energy = result["energy"]
    assert (energy["sensor"], energy["source"]) == ("hwmon:ina3221/VDD_IN", "measured")
    assert energy["mean_w"] == pytest.approx(6)
    assert energy["total_j"] == pytest.approx(6 * (result["elapsed_s"] - energy["gap_s"]), rel=0.1)
    parts = [interval["energy"]["total_j"] or 0 for interval in result["intervals"]]
    assert len(parts) > 1 and sum(parts) == pytest.approx(energy["total_j"])
    assert any("never moved from 6 W" in warning for warning in result["warnings"])


def test_a_wrapping_counter_over_several_runs(cli, program):
    meter = cli.folder / "a meter:1"
    meter.write_text("0000000\n")
    command = (program("metered"), meter, 0.25, 1_777_777)
    done = cli("stat", "--json", "-o", "s", "-r", 2, "--sensor", f"file:{meter}:µJ", "--", *command)
    energy = json.loads((cli.folder / "s").read_text())["energy"]
    assert energy["total_j"] == pytest.approx(sum(map(float, done.stdout.split())) / 2, rel=0.1)


def test_a_counter_that_stands_still_is_not_zero_joules(cli):
    machine = described(cli, RAPL)
    said = machine("stat", "-e", "task-clock", "--", "true").stderr
    assert "rapl never moved" in said and "<not counted>      energy" in said


def test_a_power_of_zero_is_not_zero_joules(cli):
    (cli.folder / "meter").write_text("0\n")
    result = stat(cli, "--sensor", "file:meter:W", "--", "true")
    assert result["energy"]["total_j"] is result["energy"]["mean_w"] is None
    assert "never moved" in result["warnings"][-1]


def test_rapl_through_its_pmu(root_cli):
    # The software PMU's cpu-clock stands in: at this scale its nanoseconds make 3 W.
    event = {"energy-pkg": "event=0x00", "energy-pkg.scale": 3e-9, "energy-pkg.unit": "Joules"}
    files = folder(f"{PMUS}/power", type=1, cpumask=0) | folder(f"{PMUS}/power/events", **event)
    energy = stat(described(root_cli, files), "--", "sleep", "0.5")["energy"]
    assert (energy["sensor"], energy["mean_w"]) == ("rapl:package-0", pytest.approx(3, rel=0.1))


def test_rapl_that_only_root_may_read_gets_one_line(user_cli):
    machine = described(user_cli, RAPL)
    for counter in user_cli.folder.glob("machine/**/energy_uj"):
        counter.chmod(0)
    result = stat(machine, "--", "true")
    assert result["energy"] is None
    [line] = [warning for warning in result["warnings"] if "RAPL" in warning]
    assert "sudo" in line


@pytest.mark.parametrize(
    ("spec", "status", "cause"),
    [
        ("file:absent:W", 125, "No such file"),
        ("cmd:echo no device:W", 125, "'no device' is not a reading"),
        ("model", 2, "gatorpy record"),
    ],
)
def test_a_sensor_that_is_not_there_fails_before_the_command(cli, spec, status, cause):
    assert cause in cli("stat", "--sensor", spec, "--", "touch", "ran", status=status).stderr
    assert not (cli.folder / "ran").exists()


def test_a_hung_sensor_is_not_waited_for(cli):
    os.mkfifo(cli.folder / "meter")
    result = stat(cli, "--sensor", "file:meter:W", "--", "true")
    assert result["energy"]["total_j"] is None
    assert "did not answer in time" in result["warnings"][-1]


def test_a_meter_that_dies_leaves_a_gap(cli):
    # grep holds its lines back from a pipe.
    lines = "echo watts; until [ -e end ]; do echo 2; sleep 0.02; done; touch ended"
    command = "sleep 0.2; touch end; until [ -e ended ]; do sleep 0.02; done; sleep 0.3"
    result = stat(cli, "--sensor", f"cmd:({lines}) | grep .:W", "--", "sh", "-c", command)
    energy = result["energy"]
    assert energy["gap_s"] > 0.15 and energy["mean_w"] == pytest.approx(2)
    assert energy["total_j"] == pytest.approx(2 * (result["elapsed_s"] - energy["gap_s"]), rel=0.2)
    assert any("its command ended" in warning for warning in result["warnings"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_meter_and_its_children_never_outlive_gatorpy(cli, number):
    meter = f"trap '' TERM HUP; setsid sleep 600 & echo $$ $! > pids; {STEADY}"
    command = ("sh", "-c", "touch ran; exec sleep 600")
    with cli.start("stat", "--sensor", f"cmd:{meter}:W", "--", *command) as gatorpy:
        wait_for((cli.folder / "ran").exists)
        folders = [Path("/proc", pid) for pid in (cli.folder / "pids").read_text().split()]
        assert all(path.exists() for path in folders)
        os.killpg(gatorpy.pid, number)
        wait_for(lambda: not any(path.exists() for path in folders))
        assert number == signal.SIGKILL or "2.500 W on average" in gatorpy.communicate()[1]
