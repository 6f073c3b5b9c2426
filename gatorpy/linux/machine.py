"""What the machine is made of: its cores, their clusters and PMUs, and the board's model."""

from __future__ import annotations

from dataclasses import asdict, replace

from gatorpy.formats.kernel.core_names import (
    compatible_core_name,
    midr_core_name,
    midr_revision,
    parse_cpuinfo,
)
from gatorpy.frozen import frozen
from gatorpy.linux.files import list_directory, read_cpus, read_int, read_text
from gatorpy.linux.perf.pmus import Pmu, read_pmus

_CPUS = "/sys/devices/system/cpu"


@frozen
class Cpu:
    number: int
    online: bool = True
    name: str | None = None
    pmu: str | None = None
    capacity: int | None = None
    cluster: int = 0
    revision: str | None = None  # of an Arm core, as in r0p3


@frozen
class Machine:
    cpus: dict[int, Cpu]
    pmus: tuple[Pmu, ...] = ()
    model: str | None = None

    @property
    def online(self) -> frozenset[int]:
        return frozenset(number for number, cpu in self.cpus.items() if cpu.online)

    @property
    def clusters(self) -> dict[int, list[Cpu]]:
        clusters: dict[int, list[Cpu]] = {}
        for cpu in self.cpus.values():
            clusters.setdefault(cpu.cluster, []).append(cpu)
        return clusters

    def cpu_values(self) -> list[dict[str, object]]:
        """Describes each CPU, as the JSON output does."""
        return [{"cpu": cpu.pop("number")} | cpu for cpu in map(asdict, self.cpus.values())]

    def core_pmu(self, cpu: int) -> Pmu | None:
        return next((pmu for pmu in self.pmus if pmu.name == self.cpus[cpu].pmu), None)


def online_cpus(root: str = "") -> frozenset[int]:
    return read_cpus(f"{root}{_CPUS}/online")


def read_machine(root: str = "", earlier: Machine | None = None) -> Machine:
    """The machine whose proc/ and sys/ lie in `root`. Offline CPUs keep their `earlier` names."""
    info = parse_cpuinfo(read_text(f"{root}/proc/cpuinfo"))
    pmus = read_pmus(root)
    online = online_cpus(root) or frozenset(info.names)
    cpus = []
    for number in sorted(read_cpus(f"{root}{_CPUS}/present") | online | set(info.names)):
        folder = f"{root}{_CPUS}/cpu{number}"
        midr = read_int(f"{folder}/regs/identification/midr_el1", 16)
        known = earlier.cpus.get(number) if earlier else None
        compatible = read_text(f"{folder}/of_node/compatible").partition("\0")[0]
        name = (
            (midr_core_name(midr) if midr else info.names.get(number))
            or (known.name if known else None)
            or compatible_core_name(compatible)
        )
        serving = (p.name for p in pmus if p.is_core and (not p.cpus or number in p.cpus))
        pmu = next(serving, known.pmu if known else None)
        capacity = read_int(f"{folder}/cpu_capacity") or (known.capacity if known else None)
        revision = midr_revision(midr) if midr else info.revisions.get(number)
        revision = revision or (known.revision if known else None)
        cpus.append(Cpu(number, number in online, name, pmu, capacity, revision=revision))
    model = (
        read_text(f"{root}/sys/firmware/devicetree/base/model")
        or read_text(f"{root}/proc/device-tree/model")
        or info.model
        or read_text(f"{root}/sys/class/dmi/id/product_name")
    )
    return Machine(_clustered(cpus), pmus, model or None)


def _clustered(cpus: list[Cpu]) -> dict[int, Cpu]:
    """A cluster is the CPUs of one kind: the same PMU, name and capacity."""
    kinds = {(cpu.pmu, cpu.name, cpu.capacity) for cpu in cpus if cpu.online}
    numbers: dict[tuple[str | None, str | None, int | None], int] = {}
    clustered = {}
    for cpu in cpus:
        kind = (cpu.pmu, cpu.name, cpu.capacity)
        if not cpu.online and (cpu.pmu or cpu.name):
            # An offline CPU shows little of itself. It joins the one kind that fits, if any.
            fits = [k for k in kinds if all(a in (None, b) for a, b in zip(kind, k, strict=True))]
            same = [k for k in kinds if cpu.pmu and cpu.capacity and k[::2] == kind[::2]]
            if len(fits or same) == 1:
                kind = (fits or same)[0]
        clustered[cpu.number] = replace(cpu, cluster=numbers.setdefault(kind, len(numbers)))
    return clustered


def idle_state_names(cpu: int) -> list[str]:
    folder = f"{_CPUS}/cpu{cpu}/cpuidle"
    count = sum(name.startswith("state") for name in list_directory(folder))
    return [read_text(f"{folder}/state{index}/name") for index in range(count)]


def has_cpufreq() -> bool:
    return bool(list_directory(f"{_CPUS}/cpufreq"))


def frequency_khz(cpu: int) -> int | None:
    return read_int(f"{_CPUS}/cpu{cpu}/cpufreq/scaling_cur_freq")


def announced_khz(cpu: int) -> int | None:
    """Reads a CPU's frequency. None if the hardware picks it, since a reading then says little."""
    driver, governor = (
        read_text(f"{_CPUS}/cpu{cpu}/cpufreq/scaling_{name}") for name in ("driver", "governor")
    )
    is_left_to_it = driver in ("intel_cpufreq", "amd-pstate") and governor == "schedutil"
    is_left_to_it |= driver in ("intel_pstate", "amd-pstate-epp")
    return None if is_left_to_it else frequency_khz(cpu)
