"""The targets that read the files of /proc and /sys."""

import atexit
import json
import math
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest import mock

import msgpack

from gatorpy.errors import GatorpyError
from gatorpy.events.names import EventNames
from gatorpy.linux import cgroups, kernel_code, processes, stack_ranges, thread_files, usage
from gatorpy.linux.machine import read_machine
from gatorpy.linux.sensors import choice, devices, health, pi, rapl
from gatorpy.linux.sensors.model import read_model
from gatorpy.model.cgroups import cgroup_name, matching_patterns
from tests.fuzz.texts import check_fits
from tests.record.sensors import trees
from tests.support import sysroot

_CPU, _PMU = f"{sysroot.CPUS}/cpu0", f"{sysroot.PMUS}/ddr"
MACHINE = {
    "proc/cpuinfo": "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd03\n\nModel\t: Pi\n",
    f"{sysroot.CPUS}/online": "0-1,3\n",
    f"{_CPU}/cpu_capacity": "1024\n",
    f"{_CPU}/regs/identification/midr_el1": "0x00000000410fd034\n",
    f"{_CPU}/of_node/compatible": "arm,cortex-a53\0arm,armv8\0",
    f"{_PMU}/type": "12\n",
    f"{_PMU}/cpumask": "1\n",
    f"{_PMU}/format/event": "config:0-7,32-35\n",
    f"{_PMU}/events/reads": "event=0x1a5\n",
    f"{_PMU}/events/reads.scale": "6.103515625e-5\n",
}
_IIO, _MODEL = "sys/bus/iio/devices/iio:device0", "sys/kernel/debug/energy_model/cpu0"
SENSORS = (
    (trees.INA3221 | trees.BATTERY | trees.RAPL | trees.HEALTH)
    | (trees.PI_5 | trees.RK3588 | trees.ORIN)
    | trees.folder(_IIO, name="x", in_power0_raw=90, in_power_scale=2.5, sampling_frequency=10)
    | trees.folder(_MODEL, cpus="0-1", flags="0x1")
    | trees.folder(f"{_MODEL}/ps:600000", frequency=600_000, power=150_000)
)
STAT = b"12 (a) b) S 1 " + b" ".join(b"%d" % n for n in range(5, 53)) + b"\n"
MAPS = b"1000-2000 r-xp 00001000 08:01 77    /bin/a b\n3000-4000 rwxp 00000000 00:00 0 \n"
PROC_FILES = [
    STAT,
    MAPS,
    b"State:\tZ\nTgid:\t12\nThreads:\t2\nSigIgn:\t0002\nnonvoluntary_ctxt_switches:\t7\n",
    b"230 0x1 0x0 0x7ffc10 0x0 0x0 0x0 0x7ffc08 0x7f1234\n",
    b"1500 20 3\n",
    b"wifi 16384 1 mac80211, Live 0xffff800000a00000 (O)\n",
    b"Name:\ta\nVmHWM:\t  2048 kB\nVmRSS:\t  1024 kB\n" + STAT,
    b"2:cpu,cpuacct:/a\n0::/kubepods/pod0123abcd-0000/" + b"ab" * 32 + b" (deleted)\n",
    trees.fdinfo("amdgpu", gfx=5).encode(),
    trees.PMIC.format(amps=1).encode(),
]


def seeds_of(tree):
    return [bytes([number]) + text.encode() for number, text in enumerate(tree.values())]


@cache
def _written(files):
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return sysroot.write_tree(Path(folder.name), dict(files))


@contextmanager
def spoiled(tree, data):
    """`data` is which file, and what it holds."""
    root, name = _written(tuple(tree.items())), list(tree)[data[0] % len(tree)]
    Path(root, name).write_bytes(data[1:])
    try:
        yield root
    finally:
        Path(root, name).write_text(tree[name])


def proc_files(data):
    """Every file of /proc holds `data`."""
    processes.parse_stat(data)
    assert all(0 <= m.start <= m.end < 2**64 for m in processes.parse_maps(data, 1, 0))
    assert all(max(one.start, one.end) < 2**64 for one in stack_ranges.parse_ranges(data, data))
    assert 0 <= stack_ranges.below_environment(data) <= len(data)
    processes.parse_maps(processes.with_moved_code(data), 1, 0)
    found = [kernel_code.parse_modules(data.decode(errors="replace"))]
    found += [thread_files.parse_times(data), thread_files.parse_blocked(data)]
    found += [thread_files.parse_stat(data)]
    found += [usage.parse_memory(data, data), cgroups.parse_cgroup(data)]
    text = data.decode(errors="replace")
    found += [usage.parse_fdinfo(text), cgroup_name(text), matching_patterns(text, [text[:40]])]
    assert all(0 <= watts < 1e6 for watts in pi.parse_rails(text).values())
    with (
        mock.patch.object(processes, "read_bytes", lambda _: data),
        mock.patch.object(thread_files, "read_bytes", lambda _: data),
    ):
        found += [processes.process_of(1), processes.command_line(1)]
        found += [thread_files.parse_signals(data), thread_files.has_schedstat()]
        processes.age_ns(1)
    msgpack.packb(found)  # so each number fits in a capture


def machine_files(data):
    with spoiled(MACHINE, data) as root:
        machine = read_machine(root)
        json.dumps(machine.cpu_values())
        msgpack.packb(machine.cpu_values())
        with suppress(GatorpyError):
            event = EventNames(machine, sysroot.Tracepoints()).one("ddr/reads/")
            json.dumps(event.scale, allow_nan=False)
            check_fits(event)


def sensors_in(root):
    meter = rapl.find_meter(root)
    sensors = [rail.sensor for rail in choice.find_rails(root)] + [*meter.parts, *meter.others]
    return sensors + health.find_throttles(root) + devices.find_devices(root, with_private=True)


def sensor_files(data):
    """A reading may fail in any way, since whoever polls expects that."""
    with spoiled(SENSORS, data) as root:
        assert choice.choose_automatically(root)
        for sensor in sensors_in(root):
            msgpack.packb([sensor.name, sensor.normal, sensor.wraps_at])
            if sensor.rate_hz is not None:
                assert math.isfinite(sensor.rate_hz)
                assert 0 < 1000 / sensor.rate_hz < 2**31  # what poll() can wait
        with suppress(GatorpyError):
            msgpack.packb(read_model(root))
