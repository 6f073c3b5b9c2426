"""Core names, clusters and models, through `doctor --sysroot`."""

import json
import re

import pytest

from gatorpy.cli.main import main
from tests.support import needs
from tests.support.sysroot import CPUS, two_clusters, write_tree

# Where Arm's list has no name, the vendor's own: from each board's data sheet.
OTHER_CORES = {
    "Allwinner-D1-6.1.0.txt": ["C906"],
    "Apple-M1.txt": ["Icestorm"] * 4 + ["Firestorm"] * 4,
    "BCM2835-5.15.30.txt": ["ARM1176"],
    "Nvidia-Jetson-TX2-4.4.15-tegra-mode-0.txt": ["Denver"] * 6,
    "Qualcomm-Snapdragon-845-5.19.0-1-sdm845.txt": ["Kryo 3xx Silver"] * 4 + ["Kryo 3xx Gold"] * 4,
    "StarFive-JH7110-6.5.0.txt": ["U74"] * 4,
}


@pytest.fixture
def doctor(tmp_path, capsys):
    def describe(files):
        assert main(["doctor", "--json", "--sysroot", write_tree(tmp_path, files)]) == 0
        return json.loads(capsys.readouterr().out)

    return describe


def test_every_real_cpuinfo_gives_the_published_names(doctor):
    folder = needs.test_data() / "cpuinfo"
    expected = json.loads((folder / "expected.json").read_text())
    assert set(expected) == {path.name for path in folder.glob("*.txt")}
    for file, names in expected.items():
        cpus = doctor({"proc/cpuinfo": (folder / file).read_text()})["cpus"]
        assert [str(cpu["cpu"]) for cpu in cpus] == list(names), file
        for cpu, name in zip(cpus, names.values(), strict=True):
            if name:
                assert re.split("[ -]", cpu["name"]) == re.split("[ -]", name), file
            else:
                assert OTHER_CORES[file][cpu["cpu"]] in cpu["name"], file
        kinds = {(cpu["cluster"], cpu["name"]) for cpu in cpus}
        assert len(kinds) == len(dict(kinds)) == len({cpu["name"] for cpu in cpus}), file


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_old_layout_describes_one_core_for_all(doctor, line_end):
    lines = [
        "Processor\t: ARMv7",
        "processor\t: 0",
        "",
        "processor\t: 1",
        "",
        "CPU implementer\t: 0x41",
    ]
    lines += ["CPU part\t: 0xc09", "", "Hardware\t: Made-up board"]
    result = doctor({"proc/cpuinfo": line_end.join(lines)})
    assert [cpu["name"] for cpu in result["cpus"]] == ["Cortex-A9"] * 2
    assert result["model"] == "Made-up board"


def test_an_unknown_core_is_named_by_its_numbers(doctor):
    result = doctor({"proc/cpuinfo": "processor : 0\nCPU implementer : 0x51\nCPU part : 0xabc\n"})
    assert result["cpus"][0]["name"] == "Qualcomm (implementer 0x51 part 0xabc)"


def test_the_device_tree_names_the_board_and_an_offline_core(doctor):
    result = doctor(
        {
            f"{CPUS}/present": "0-1",
            f"{CPUS}/online": "0",
            f"{CPUS}/cpu0/regs/identification/midr_el1": "0x00000000412fd050",
            f"{CPUS}/cpu1/of_node/compatible": "arm,cortex-a76\0arm,armv8\0",
            "sys/firmware/devicetree/base/model": "Made-up board v2\0",
            "proc/cpuinfo": "Hardware : Generic",
        }
    )
    assert result["model"] == "Made-up board v2"
    assert [(cpu["name"], cpu["online"], cpu["cluster"]) for cpu in result["cpus"]] == [
        ("Cortex-A55", True, 0),
        ("Cortex-A76", False, 1),
    ]


def test_an_offline_cpu_joins_the_cluster_of_its_pmu(tmp_path):
    cpus = two_clusters(tmp_path).cpus.values()
    assert [cpu.cluster for cpu in cpus] == [0, 0, 0, 0, 1, 1]
    assert [cpu.capacity for cpu in cpus] == [485] * 4 + [1024] * 2
    assert [cpu.name for cpu in cpus] == ["Cortex-A53"] * 4 + ["Cortex-A72", None]


@pytest.mark.parametrize("files", [{}, {"proc/cpuinfo": ""}])
def test_a_folder_that_describes_no_machine_is_refused(tmp_path, capsys, files):
    assert main(["doctor", "--sysroot", write_tree(tmp_path, files)]) == 1
    assert "proc/cpuinfo" in capsys.readouterr().err
