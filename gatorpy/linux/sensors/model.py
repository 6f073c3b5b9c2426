"""The kernel's energy model, read from debugfs without leaving a mount behind."""

from __future__ import annotations

import os
from typing import NamedTuple

from gatorpy.errors import GatorpyError
from gatorpy.linux.files import list_directory, read_cpus, read_int, read_text
from gatorpy.linux.syscalls import syscall

_CLOEXEC, _FSCONFIG_CMD_CREATE = 1, 6
_REAL_UNITS, _ARTIFICIAL = 1, 4  # in `flags`
# No file tells the mW of Linux 5.19 from the µW of 6.0. But at its fastest, a machine's biggest
# core draws more than 20 mW and less than 20 W.
_MOST_MILLIWATTS = 20_000
_NO_MODEL = (
    "this kernel has no energy model of its CPUs.",
    "It needs CONFIG_ENERGY_MODEL, cpufreq, and dynamic-power-coefficient in the device tree.",
)


class Domain(NamedTuple):
    cpus: list[int]
    states: list[tuple[int, float]]  # kHz, and the watts of one busy CPU


def read_model(root: str = "") -> list[Domain]:
    folder = f"{root}/sys/kernel/debug/energy_model"
    if root or os.access(folder, os.R_OK):
        return _domains(folder)
    try:
        debugfs = _mount_detached()
    except PermissionError:
        cause = "the kernel's energy model is in debugfs, which this user may not read."
        raise GatorpyError(cause, "Run with sudo.") from None
    except OSError as failure:
        cause = f"can't open debugfs for the kernel's energy model: {failure.strerror}."
        raise GatorpyError(cause, "Try: sudo mount -t debugfs none /sys/kernel/debug") from None
    try:
        return _domains(f"/proc/self/fd/{debugfs}/energy_model")
    finally:
        os.close(debugfs)


def _mount_detached() -> int:
    context = syscall("fsopen", b"debugfs", _CLOEXEC)
    try:
        syscall("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return syscall("fsmount", context, _CLOEXEC, 0)
    finally:
        os.close(context)


def _domains(top: str) -> list[Domain]:
    domains = []
    for folder in (f"{top}/{name}" for name in list_directory(top)):
        states = [
            (khz, power)
            for state in list_directory(folder)
            if (khz := read_int(f"{folder}/{state}/frequency"))
            and (power := read_int(f"{folder}/{state}/power"))
        ]
        if not (states and (cpus := read_cpus(f"{folder}/cpus"))):  # a GPU, perhaps
            continue
        flags = read_int(f"{folder}/flags", 16)
        is_abstract = flags is not None and flags & (_REAL_UNITS | _ARTIFICIAL) != _REAL_UNITS
        if is_abstract or read_text(f"{folder}/units") == "bogoWatts":
            raise GatorpyError(
                "this kernel's energy model is on an abstract scale, which gives no joules.",
                "Use a sensor, or a bench meter with --sensor file:PATH:UNIT.",
            )
        domains.append((sorted(cpus), sorted(states)))
    if not domains:
        raise GatorpyError(*_NO_MODEL)
    most = max(power for _, states in domains for _, power in states)
    per_watt = 1e6 if most > _MOST_MILLIWATTS else 1e3
    return [
        Domain(cpus, [(khz, power / per_watt) for khz, power in states])
        for cpus, states in sorted(domains)
    ]
