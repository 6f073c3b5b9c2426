"""QEMU's device tree, changed to describe a big.LITTLE machine."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import children, host


@dataclass(frozen=True)
class Cluster:
    name: str
    core: str
    cpus: tuple[int, ...]
    dmips_per_mhz: int
    power_coefficient: int
    millivolts_by_mhz: dict[int, int]


CLUSTERS = (
    Cluster("little", "cortex-a53", (0, 1), 485, 100, {600: 825, 1000: 925, 1400: 1125}),
    Cluster("big", "cortex-a72", (2, 3), 1024, 436, {600: 825, 1200: 950, 1800: 1200}),
)


def big_little(machine_command: list[str]) -> bytes:
    """The changed tree of the machine that a QEMU command line describes."""
    dtc = [host.program("dtc"), "-q"]
    with tempfile.TemporaryDirectory(prefix="board-") as directory:
        blob, source = Path(directory, "tree.dtb"), Path(directory, "tree.dts")
        children.run([*machine_command, "-machine", f"dumpdtb={str(blob).replace(',', ',,')}"])
        children.run([*dtc, "-I", "dtb", "-O", "dts", "-o", source, blob])
        source.write_text(_changed(source.read_text()))
        children.run([*dtc, "-I", "dts", "-O", "dtb", "-o", blob, source])
        return blob.read_bytes()


def _changed(source: str) -> str:
    # Two PMUs share one interrupt number, so the GIC must divide it between the clusters. That
    # takes a fourth cell in every interrupt. PCIe is unused, and goes rather than have its map
    # widened. There are no idle-states, because PSCI idle hangs QEMU at boot.
    source = re.sub(r"(?<=\sinterrupts = <)[^>]*", _with_fourth_cells, source)
    return f"""{source}
/ {{
    /delete-node/ pmu;
    /delete-node/ pcie@10000000;
    intc@8000000 {{ #interrupt-cells = <4>; }};
}};
{"".join(map(_cluster_nodes, CLUSTERS))}"""


def _with_fourth_cells(interrupts: re.Match[str]) -> str:
    return re.sub(r"\S+ \S+ \S+", r"\g<0> 0", interrupts[0])


def _cluster_nodes(cluster: Cluster) -> str:
    name = cluster.name
    cpus = "".join(
        f"""
        cpu{cpu}: cpu@{cpu} {{
            capacity-dmips-mhz = <{cluster.dmips_per_mhz}>;
            dynamic-power-coefficient = <{cluster.power_coefficient}>;
            clocks = <&{name}_clock>;
            operating-points-v2 = <&{name}_points>;
        }};"""
        for cpu in cluster.cpus
    )
    points = "".join(
        f"""
        opp-{mhz} {{
            opp-hz = /bits/ 64 <{mhz * 1_000_000}>;
            opp-microvolt = <{millivolts * 1000}>;
        }};"""
        for mhz, millivolts in cluster.millivolts_by_mhz.items()
    )
    return f"""
/ {{
    cpus {{ {cpus} }};
    intc@8000000 {{
        ppi-partitions {{
            {name}_partition: interrupt-partition-{name} {{
                affinity = <{" ".join(f"&cpu{cpu}" for cpu in cluster.cpus)}>;
            }};
        }};
    }};
    pmu-{name} {{
        compatible = "arm,{cluster.core}-pmu";
        interrupts = <1 7 4 &{name}_partition>;
    }};
    {name}_clock: clock-{name} {{
        compatible = "fixed-clock";
        #clock-cells = <0>;
        clock-frequency = <{max(cluster.millivolts_by_mhz) * 1_000_000}>;
    }};
    {name}_points: opp-table-{name} {{
        compatible = "operating-points-v2";
        opp-shared; {points}
    }};
}};
"""
