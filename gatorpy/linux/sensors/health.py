"""What explains a slow board: heat, throttling, and the memory in use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial

from gatorpy.linux.files import list_directory, read_bytes, read_int, read_text
from gatorpy.linux.sensors import pi
from gatorpy.linux.sensors.hwmon import chips
from gatorpy.linux.sensors.sensor import Sensor, in_number_order, read_number
from gatorpy.text.cpu_list import name_cpus

# Others, such as a fan, a display or a PCIe link, cool without slowing a processor.
_THROTTLING = re.compile(
    r"(?!.*(fan|blower)).*(processor|cpu|powerclamp|idle|devfreq|gpu|balanced)", re.IGNORECASE
)
_CPU_THERMOMETERS = ("coretemp", "k10temp")  # which have no thermal zone


def find_throttles(root: str) -> list[Sensor]:
    flags = pi.find_throttles(root)
    return [*_thermal(root), *flags, *_chips(root, with_alarm=not flags), *_caps(root)]


def find_memory(root: str) -> list[Sensor]:
    """It reveals other people's work, so it belongs only in a recording of the whole system."""
    meminfo = f"{root}/proc/meminfo"
    memory = [Sensor("memory in use", "memory", partial(_used_kib, meminfo), 1024)]
    return memory * os.path.exists(meminfo)


def _folders(top: str, prefix: str = "") -> list[tuple[str, str]]:
    names = in_number_order(list_directory(top))
    return [(name, f"{top}/{name}") for name in names if name.startswith(prefix)]


def _thermal(root: str) -> Iterator[Sensor]:
    for prefix in ("thermal_zone", "cooling_device"):
        found = _folders(f"{root}/sys/class/thermal", prefix)
        kinds = [read_text(f"{folder}/type") for _, folder in found]
        for (entry, folder), kind in zip(found, kinds, strict=True):
            name = kind if kind and kinds.count(kind) == 1 else f"{kind} ({entry})".strip()
            if prefix == "thermal_zone":
                yield Sensor(name, "temperature", partial(read_number, f"{folder}/temp"), 1e-3)
            else:
                normal = 0 if _THROTTLING.match(kind) else None
                yield Sensor(name, "cooling_state", partial(_cooling_state, folder), normal=normal)


def _cooling_state(folder: str) -> float:
    return max(0, read_number(f"{folder}/cur_state"))  # intel_powerclamp rests at -1


def _chips(root: str, with_alarm: bool) -> Iterator[Sensor]:
    for name, folder in chips(root):
        if name in _CPU_THERMOMETERS:
            yield Sensor(name, "temperature", partial(read_number, f"{folder}/temp1_input"), 1e-3)
        if name == "rpi_volt" and with_alarm:  # all that a Pi tells without its mailbox
            alarm = partial(read_number, f"{folder}/in0_lcrit_alarm")
            yield Sensor("under-voltage", "cooling_state", alarm, normal=0)


def _caps(root: str) -> Iterator[Sensor]:
    cpus = f"{root}/sys/devices/system/cpu"
    no_turbo = read_int(f"{cpus}/intel_pstate/no_turbo")
    for entry, folder in _folders(f"{cpus}/cpufreq", "policy"):
        # The list leaves out boost frequencies, and the hardware's maximum may not.
        listed = _numbers(f"{folder}/scaling_available_frequencies")
        base = _numbers(f"{folder}/base_frequency") if no_turbo else []
        highest = listed or base or _numbers(f"{folder}/cpuinfo_max_freq")
        cap = f"{folder}/scaling_max_freq"
        normal = max(highest + _numbers(cap)) if highest else None
        related = _numbers(f"{folder}/related_cpus")
        name = name_cpus(related) if related else entry
        yield Sensor(name, "frequency_cap", partial(read_number, cap), normal=normal)


def _numbers(path: str) -> list[int]:
    return [int(word) for word in re.findall(r"\b[0-9]{1,10}\b", read_text(path))]


def _used_kib(meminfo: str) -> float:
    sizes = dict(line.split()[:2] for line in read_bytes(meminfo).splitlines()[:4])
    return int(sizes[b"MemTotal:"]) - int(sizes[b"MemAvailable:"])
