"""Recordings of made-up boards: a Raspberry Pi 5, an RK3588 and a Jetson Orin."""

import pytest

import gatorpy
from gatorpy.linux import usage
from tests.commands.export.perfetto_trace import Trace
from tests.record.sensors import trees
from tests.support import made_up
from tests.support.made_up_records import Tracepoints
from tests.support.sysroot import write_tree
from tests.viewer.asking import saved, viewing

pytestmark = pytest.mark.slow
# Answers for the firmware. The rails add up to what the file `meter` says.
MAILBOX = f"""
import fcntl, os, struct
real = fcntl.ioctl

def ioctl(file, request, *rest):
    if request != 0xC0086400:
        return real(file, request, *rest)
    [message] = rest
    assert struct.unpack_from("3I", message) == (len(message), 0, 0x30080)
    if message[24:].startswith(b"get_throttled"):
        reply = "throttled=" + os.environ.get("THROTTLED", "0x0")
    else:
        reply = {trees.PMIC!r}.format(amps=(int(open("meter").read()) / 1e6 - 0.3) / 0.5)
    message[24 : 25 + len(reply)] = reply.encode() + bytes(1)

fcntl.ioctl = ioctl
"""
# Keeps a GPU busy for 0.3 s, by the files that the driver would write.
DRAWING = f"""
import os, time
own = f"proc/{{os.getpid()}}"
os.makedirs(f"{{own}}/fd"), os.makedirs(f"{{own}}/fdinfo")

def show(ns):
    for fd in (7, 8):  # one client, twice
        with open("new", "w") as file:
            file.write({trees.fdinfo("v3d", bin=5, render="NS")!r}.replace("NS", str(ns)))
        os.rename("new", f"{{own}}/fdinfo/{{fd}}")

show(0)
for fd in (7, 8):
    os.symlink("/dev/dri/renderD128", f"{{own}}/fd/{{fd}}")
show(300_000_000)
while b"render\\xce" + (300_000_000).to_bytes(4, "big") not in open("capture.gpy", "rb").read():
    time.sleep(0.05)
"""


def on_board(cli, tree, **variables):
    root = write_tree(cli.folder, tree | {"sitecustomize.py": MAILBOX, "meter": "5000000"})
    return cli.with_env(GATORPY_SENSOR_ROOT=root, PYTHONPATH=root, **variables)


def findings(cli):
    return {one["code"]: one["text"] for one in cli.json("report")["overview"]["findings"]}


def shown(cli):
    """The highest value of each track, in the viewer and in the Perfetto export."""
    with viewing(cli.folder / "capture.gpy") as ask:
        tracks = ask("capture")["tracks"]
    cli("export", "--to", "perfetto", "-o", "trace")
    exported = {
        name.removeprefix("Sensors/").rpartition(" (")[0]: max(value for _, value in points)
        for name, points in Trace(cli.folder / "trace").tracks().items()
        if name.startswith("Sensors/") and name.endswith(")")
    }
    return {track["title"]: track["max"] for track in tracks}, exported


@pytest.mark.parametrize(
    ("tree", "loads"),
    [
        (
            trees.RK3588,
            {"fb000000.gpu": 95, "dmc": 12, "NPU Core0": 61, "NPU Core1": 7, "NPU Core2": 0},
        ),
        (trees.ORIN | trees.INA3221, {"17000000.gpu": 42.5}),
    ],
    ids=["rk3588", "orin"],
)
def test_loads_reach_the_report_the_viewer_and_perfetto(cli, tree, loads):
    cli = on_board(cli, tree)
    cli("record", "--", "sleep", 1)
    devices = cli.json("report")["overview"]["devices"]
    assert {one["name"]: one["mean"] for one in devices} == pytest.approx(loads)
    for tracks in shown(cli):
        assert {name: tracks[f"{name} load"] for name in loads} == pytest.approx(loads)
    saturated = findings(cli).get("device_saturated", "")
    assert ("fb000000.gpu was saturated" in saturated) == (tree is trees.RK3588)
    assert set(loads) <= {one["name"] for one in cli.json("doctor")["devices"]}


def test_a_spinner_is_not_said_to_wait_for_a_saturated_gpu(cli, program):
    on_board(cli, trees.RK3588)("record", "--", program("split"), 0.5)
    assert "device_saturated" not in findings(cli)


def test_a_governors_looks_give_the_load_where_sysfs_has_none(tmp_path, monkeypatch):
    name, tracepoints = "devfreq:devfreq_monitor", Tracepoints()
    times = [("unsigned long busy_time", "Q"), ("unsigned long total_time", "Q")]
    tracepoints.layouts[name] = [*times, ("__data_loc char[] dev_name", "I")]
    monkeypatch.setitem(made_up._TRACED, "device_load", name)
    made = made_up.MadeUp(tracepoints=tracepoints)
    for ms in range(0, 101, 20):
        made.fire(ms, "device_load", 30, 120, 4 << 16 | 28, tail=b"gpu\0")
    [device] = gatorpy.open(saved(made, tmp_path)).report()["overview"]["devices"]
    assert (device["name"], device["mean"]) == ("gpu", 25)


@pytest.mark.parametrize(
    ("pmu", "chip", "event", "size"),
    [("rockchip_ddr", "", "read-bytes", 1), ("imx8_ddr0", "i.MX8MN", "read-cycles", 8)],
)
def test_an_uncore_pmu_gives_the_ddrs_bandwidth(root_cli, pmu, chip, event, size):
    # The software PMU's cpu-clock stands in, so there is a count each nanosecond.
    files = {"type": "1", "cpumask": "0", "identifier": chip, f"events/{event}": "event=0x00"}
    tree = {f"sys/bus/event_source/devices/{pmu}/{name}": text for name, text in files.items()}
    on_board(root_cli, tree)("record", "--", "sleep", 2)
    [device] = root_cli.json("report")["overview"]["devices"]
    assert (device["name"], device["mean"]) == ("DDR read", pytest.approx(size * 1e9, rel=0.2))


def test_a_malformed_source_costs_only_itself(cli):
    cli = on_board(cli, trees.RK3588 | {"sys/class/devfreq/dmc/load": "busy"})
    cli("record", "--", "sleep", 0.5)
    names = {one["name"] for one in cli.json("report")["overview"]["devices"]}
    assert names == {"fb000000.gpu", "NPU Core0", "NPU Core1", "NPU Core2"}
    assert [one["name"] for one in cli.json("doctor")["devices"] if one["problem"]] == ["dmc"]


def test_doctor_says_what_a_setting_would_add_and_leaves_it(cli):
    name = "sys/bus/platform/drivers/panthor/fb000000.gpu/profiling"
    assert "GPU time" in on_board(cli, {name: "0\n"})("doctor").stdout
    assert (cli.folder / name).read_text() == "0\n"


def test_a_pi_5_gives_two_functions_their_joules_five_to_one(cli, program):
    cli = on_board(cli, trees.PI_5)
    said = cli("record", "--workload-only", "--", program("metered"), "meter", 1).stderr
    assert "less than the whole board" in said
    watts = {row["function"]: row["watts"] for row in cli.json("report")["rows"]}
    assert (watts["hot"], watts["cool"]) == pytest.approx((5, 1), rel=0.07)
    assert any("had new values" in note for note in cli.json("info")["notes"])
    for tracks in shown(cli):
        assert (tracks["pi"], tracks["pi:3V3_SYS"]) == pytest.approx((5, 0.3))
        assert tracks["v3d render busy"] == 0
    assert "throttled" not in findings(cli)


@pytest.mark.parametrize(("flags", "cause"), [("0x50001", "under-voltage"), ("0x50000", None)])
def test_the_firmwares_flags_are_a_finding_unless_they_are_from_before(cli, flags, cause):
    on_board(cli, trees.PI_5, THROTTLED=flags)("record", "--", "sleep", 0.3)
    said = findings(cli).get("throttled")
    assert cause in said if cause else said is None


def test_a_process_has_its_gpu_time_and_memory(cli):
    cli = on_board(cli, {"dev/dri/renderD128": "", "draw.py": DRAWING})
    cli("record", "--workload-only", "--", cli.entry[0], "draw.py")
    [row] = cli.rows("process")
    assert (row["gpu_s"], row["gpu_peak_bytes"]) == (0.3, 64 << 20)


@pytest.mark.parametrize(
    ("lines", "engines_ns", "size"),
    [
        ("drm-engine-fragment:\t90 ns\ndrm-resident-memory:\t2 KiB\n", {"fragment": 90}, 2048),
        ("drm-engine-video:\t90 ns\ndrm-engine-capacity-video:\t2\n", {"video": 45}, 0),
        ("drm-memory-vram:\t3 KiB\ndrm-resident-vram:\t3 KiB\ndrm-memory-gtt: 1\n", {}, 3073),
        ("drm-engine-gpu:\t-1 ns\ndrm-total-memory:\t9 MiB\n", {}, 0),
    ],
    ids=["panfrost", "i915", "amdgpu", "malformed"],
)
def test_each_drivers_fdinfo(lines, engines_ns, size):
    client = usage.parse_fdinfo(f"drm-driver:\tx\ndrm-client-id:\t1\n{lines}")
    assert (client.engines_ns, client.resident_bytes) == (engines_ns, size)
