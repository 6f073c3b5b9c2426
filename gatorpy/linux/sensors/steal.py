"""Reads how much of the CPUs' time a hypervisor has stolen."""

from __future__ import annotations

import os
import re

from gatorpy.linux.clocks import now_ns
from gatorpy.linux.files import read_bytes
from gatorpy.linux.sensors.sensor import Sensor
from gatorpy.model.steal import Stolen

_ALL_CPUS = rb"cpu" + rb" +(\d{1,20})" * 8


def read_stolen(root: str) -> Stolen:
    if not (found := re.match(_ALL_CPUS, read_bytes(f"{root}/proc/stat"))):
        return Stolen(0, 0)
    user, nice, system, _, _, irq, softirq, steal = map(int, found.groups())
    tick_hz = os.sysconf("SC_CLK_TCK")
    return Stolen(steal / tick_hz, (user + nice + system + irq + softirq + steal) / tick_hz)


def find_steal(root: str) -> list[Sensor]:
    """The sensor gives what one thread that never sleeps would have lost, which does not tell how
    busy other people are. A machine that has lost nothing since it booted has none."""
    last, last_ns, lost_s = read_stolen(root), now_ns(), 0.0

    def read() -> float:
        nonlocal last, last_ns, lost_s
        now, time_ns = read_stolen(root), now_ns()
        lost_s += now.since(last).share * (time_ns - last_ns) / 1e9
        last, last_ns = now, time_ns
        return lost_s

    return [Sensor("stolen by the hypervisor", "steal", read)] if last.stolen_s else []
