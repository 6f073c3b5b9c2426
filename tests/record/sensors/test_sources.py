"""Made-up sysfs trees, in the kernel's documented units, and what each source makes of them."""

import dataclasses
import json

import pytest

import gatorpy
from gatorpy.cli.main import main
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.linux.sensors import devices, health
from gatorpy.linux.sensors.bench import parse_reading, split_unit
from gatorpy.linux.sensors.choice import choose, choose_automatically
from gatorpy.linux.sensors.model import read_model
from tests.record.sensors.trees import BATTERY, HEALTH, INA226, INA3221, RAPL, folder
from tests.support.sysroot import write_tree

HWMON, IIO = "sys/class/hwmon/hwmon3", "sys/bus/iio/devices/iio:device0"
BAT = "sys/class/power_supply/BAT0"


def total(meter):
    return sum(part.read() * part.scale for part in meter.parts)


@pytest.mark.parametrize(
    ("files", "spec", "expected"),
    [
        (INA226, "hwmon:ina226", 2.5),
        (INA226, "HWMON:hwmon0", 2.5),
        (INA3221, "hwmon:ina3221", 5 * 1.2),
        (INA3221, "hwmon:VDD_CPU", 5 * 0.4),
        (INA3221, "hwmon:ina3221/vdd_cpu", 5 * 0.4),
        (INA3221, "vdd_cpu", 5 * 0.4),
        (folder(HWMON, name="scmi", energy1_input=7_000_000), "hwmon:scmi", 7),
        (folder(HWMON, name="acpi", power1_average=9_000_000), "hwmon:acpi", 9),
        (folder(HWMON, name="a", power1_average=9, power1_input=2_000_000), "hwmon:a", 2),
        (
            folder(HWMON, name="psu", in1_input=48_000, in1_label="vin", in2_input=12_000)
            | folder(HWMON, in2_label="vout1", curr1_input=500, curr1_label="iout1"),
            "hwmon:psu",
            12 * 0.5,
        ),
        (folder(IIO, name="x", in_power0_input=1500, in_power0_scale=9), "iio:x", 1.5),
        (
            folder(IIO, name="x", in_power2_raw=90, in_power2_offset=10, in_power_scale="25.0"),
            "iio:device0",
            2.5,
        ),
        (
            folder(IIO, name="x", in_voltage1_raw=4000, in_voltage1_scale=1.25, in_voltage0_raw=1)
            | folder(IIO, in_current1_raw=600, in_current_scale=0.5),
            "iio:x",
            5 * 0.3,
        ),
        (folder(IIO, name="x", in_energy_raw=30, in_energy_scale=0.1), "iio:x", 3),
        (BATTERY, "battery", 4 * 0.75),
        (BATTERY | folder(BAT, current_now=750_000), "battery:BAT0", 4 * 0.75),
        (BATTERY | folder(BAT, power_now=3_100_000), "battery", 3.1),
        (RAPL, "rapl", 10 + 2 + 20),
        (RAPL, "rapl:core", 6),
        (RAPL | folder("sys/class/powercap/intel-rapl:2", name="psys", energy_uj=5e7), "rapl", 50),
    ],
)
def test_each_source_gives_watts_or_joules(tmp_path, files, spec, expected):
    assert total(choose(spec, write_tree(tmp_path, files))) == pytest.approx(expected)


def test_an_ina3221_has_only_its_enabled_buses_and_its_own_rate(tmp_path):
    meter = choose_automatically(write_tree(tmp_path, INA3221))
    assert (meter.name, meter.remark) == ("hwmon:ina3221/VDD_IN", None)
    assert [sensor.name for sensor in meter.others] == ["hwmon:ina3221/VDD_CPU"]
    assert meter.parts[0].rate_hz == 20


def test_auto_adds_no_rails_and_says_which_it_took(tmp_path):
    files = INA226 | folder(HWMON, name="ina226", power1_input=1_000_000)
    meter = choose_automatically(write_tree(tmp_path, files))
    assert total(meter) == 2.5
    assert "hwmon:hwmon0 alone" in meter.remark and "--sensor hwmon:hwmon3" in meter.remark
    assert total(choose("hwmon:hwmon3", str(tmp_path))) == 1


def test_auto_takes_no_charging_battery_graphics_card_or_mouse(tmp_path):
    files = BATTERY | folder(BAT, status="Charging")
    files |= folder("sys/class/hwmon/hwmon1", name="BAT0", power1_input=1)
    files |= folder(HWMON, name="amdgpu", power1_input=1)
    mouse = {"type": "Battery", "scope": "Device", "status": "Discharging", "power_now": 1}
    root = write_tree(tmp_path, files | folder("sys/class/power_supply/mouse", **mouse))
    assert choose_automatically(root) is None
    with pytest.raises(ValueError, match="Charging"):
        total(choose("battery", root))


def test_a_missing_sensor_names_those_that_there_are(tmp_path):
    with pytest.raises(GatorpyError, match="It has: hwmon:ina226"):
        choose("hwmon:ina219", write_tree(tmp_path, INA226))


def test_another_package_can_add_a_source(tmp_path, monkeypatch):
    source = "from gatorpy import Sensor\n"
    source += "def make(text): return Sensor('acme', 'power', lambda: len(text), scale=0.5)\n"
    entry = "[gatorpy.sensors]\nacme = acme_meter:make\n"
    files = {"acme_meter.py": source, "acme-1.dist-info/entry_points.txt": entry}
    files["acme-1.dist-info/METADATA"] = "Name: acme\nVersion: 1\n"
    monkeypatch.syspath_prepend(write_tree(tmp_path, files))
    assert total(choose("acme:a:b", str(tmp_path))) == 1.5
    with pytest.raises(UsageError, match="cmd:COMMAND:UNIT, acme"):
        choose("akme", str(tmp_path))


def test_another_package_can_derive_its_own_kind_of_sensor():
    @dataclasses.dataclass(frozen=True)
    class Shunt(gatorpy.Sensor):
        ohms: float = 0.1

    shunt = Shunt("acme", "power", float, ohms=0.2)
    assert (shunt.name, shunt.ohms) == ("acme", 0.2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        shunt.scale = 2


def test_doctor_shows_the_sensors_of_a_described_machine(tmp_path, capsys):
    root = write_tree(tmp_path, INA3221 | BATTERY | folder(BAT, status="Full"))
    assert main(["doctor", "--json", "--sysroot", root]) == 0
    sensors = json.loads(capsys.readouterr().out)["sensors"]
    assert [(s["name"], s["value"], s["default"]) for s in sensors] == [
        ("hwmon:ina3221/VDD_CPU", pytest.approx(2), False),
        ("hwmon:ina3221/VDD_IN", pytest.approx(6), True),
        ("battery:BAT0", None, False),
    ]
    assert main(["doctor", "--sysroot", root]) == 0
    text = capsys.readouterr().out
    assert "6.000 W  used by default, up to 20 Hz" in text and "its status is Full" in text


@pytest.mark.parametrize(
    ("line", "typed", "expected"),
    [
        ("5\n", "W", 5),
        ("\ufeff  +5.25E+00\r\n", "w", 5.25),
        ("1500 mW", "mw", 1.5),
        ("500mW", " W ", 0.5),
        ("2e6", "µW", 2),
        ("2000000", "\N{GREEK SMALL LETTER MU}J", 2),
        (".5", "Wh", 1800),
    ],
)
def test_readings_and_units_as_meters_and_people_write_them(line, typed, expected):
    subject, unit = split_unit("cmd", f"ssh a:b 'c d':{typed}")
    assert subject == "ssh a:b 'c d'"
    assert parse_reading(line.encode(), unit) * unit.scale == pytest.approx(expected)


@pytest.mark.parametrize("line", ["nan", "-inf", "1e999", "9.9E37", "1,5", "5 V", "5 J", "3 4", ""])
def test_what_is_no_reading(line):
    with pytest.raises(ValueError, match="is not"):
        parse_reading(line.encode(), split_unit("file", "x:W")[1])


@pytest.mark.parametrize("text", ["x:MW", "x", "x:V", ":W"])
def test_what_is_no_unit(text):
    with pytest.raises(UsageError, match="file:PATH:UNIT"):
        split_unit("file", text)


def model(tmp_path, powers, **settings):
    top = "sys/kernel/debug/energy_model"
    files = folder(f"{top}/cpu0", cpus="0-1", **settings)
    files |= folder(f"{top}/gpu/ps:1", frequency=1, power=10**9)
    for khz, power in zip((600_000, 1_400_000), powers, strict=True):
        files |= folder(f"{top}/cpu0/ps:{khz}", frequency=khz, power=power)
    return read_model(write_tree(tmp_path, files))


@pytest.mark.parametrize(
    ("powers", "settings"),
    [
        ((15, 177), {}),
        ((15, 177), {"units": "milliWatts"}),
        ((15, 177), {"flags": "0x1"}),
        ((15_000, 177_000), {"flags": "0x3"}),
    ],
)
def test_the_model_is_in_watts_whatever_the_kernel(tmp_path, powers, settings):
    assert model(tmp_path, powers, **settings) == [([0, 1], [(600_000, 0.015), (1_400_000, 0.177)])]


@pytest.mark.parametrize("settings", [{"units": "bogoWatts"}, {"flags": "0x0"}, {"flags": "0x5"}])
def test_an_abstract_model_is_refused(tmp_path, settings):
    with pytest.raises(GatorpyError, match="abstract scale"):
        model(tmp_path, (15, 177), **settings)


def test_what_explains_a_slow_board(tmp_path):
    root = write_tree(tmp_path, HEALTH)
    found = health.find_throttles(root) + health.find_memory(root)
    found += devices.find_devices(root, with_private=True)
    assert {(s.quantity, s.name): (s.read() * s.scale, s.normal) for s in found} == {
        ("temperature", "cpu-thermal"): (81.5, None),
        ("cooling_state", "cpufreq-cpu0"): (2, 0),
        ("cooling_state", "pwm-fan"): (3, None),
        ("cooling_state", "under-voltage"): (0, 0),
        ("frequency_cap", "CPUs 0-3"): (1_000_000, 1_400_000),
        ("device_frequency", "dmc"): (800_000, None),
        ("memory", "memory in use"): (600 * 1024, None),
        ("disk", "mmcblk0 read"): (30 * 512, None),
        ("disk", "mmcblk0 written"): (70 * 512, None),
        ("network", "eth0 received"): (11, None),
        ("network", "eth0 sent"): (22, None),
    }


def test_with_no_rail_for_the_whole_board_the_cpus_rail_is_taken(tmp_path):
    rails = {"in1_label": "VDD_GPU_SOC", "in2_label": "VDD_CPU_CV", "name": "ina3221"}
    rails |= {"in1_input": 5000, "in2_input": 5000, "curr1_input": 900, "curr2_input": 200}
    meter = choose_automatically(write_tree(tmp_path, folder(HWMON, **rails)))
    assert (meter.name, total(meter)) == ("hwmon:ina3221/VDD_CPU_CV", pytest.approx(1))


@pytest.mark.parametrize(
    ("kind", "throttles"),
    [
        *((kind, False) for kind in ("PCIe_Port_Link_Speed_0000:00:01.0", "edp-panel", "cpu-fan")),
        *((kind, True) for kind in ("Processor", "cpufreq-cpu4", "devfreq-fb000000.gpu")),
    ],
)
def test_only_a_device_that_slows_a_processor_is_throttling(tmp_path, kind, throttles):
    device = folder("sys/class/thermal/cooling_device0", type=kind, cur_state=2)
    [sensor] = health.find_throttles(write_tree(tmp_path, device))
    assert (sensor.normal == 0) == throttles


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("1250.5\n1250.5\n12", ""),
        ("1250.5", ""),
        ("power\n1250.5", ""),
        ("12:00:01,5.01,1250.5\n12:00:02,5.0", ":3"),
        ("t V mW\n1 5.01 1250.5\n", ":-1"),
        ('\ufeff"Time";"Power"\r\n' + "0;7\r\n" * 2000 + "1;1250,5\r\n", ":power"),
    ],
)
def test_a_log_gives_its_last_whole_line_and_the_column_that_is_named(tmp_path, text, ending):
    (tmp_path / "log").write_bytes(text.encode())
    assert total(choose(f"file:{tmp_path}/log:mW{ending}", "")) == pytest.approx(1.2505)
