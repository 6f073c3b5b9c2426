"""Names of cores, from /proc/cpuinfo, an ARM MIDR or a device tree's `compatible`.

Arm's own part numbers follow its published list (github.com/ARM-software/data).
"""

from __future__ import annotations

from gatorpy.frozen import frozen

# fmt: off
_VENDORS = {
    0x41: "Arm", 0x42: "Broadcom", 0x43: "Cavium", 0x46: "Fujitsu", 0x48: "HiSilicon",
    0x4E: "NVIDIA", 0x50: "Applied Micro", 0x51: "Qualcomm", 0x53: "Samsung", 0x56: "Marvell",
    0x61: "Apple", 0x69: "Intel", 0x70: "Phytium", 0xC0: "Ampere",
}
_CORTEX = {
    0xC05: "A5", 0xC07: "A7", 0xC08: "A8", 0xC09: "A9", 0xC0D: "A12", 0xC0E: "A17", 0xC0F: "A15",
    0xD01: "A32", 0xD02: "A34", 0xD03: "A53", 0xD04: "A35", 0xD05: "A55", 0xD06: "A65",
    0xD07: "A57", 0xD08: "A72", 0xD09: "A73", 0xD0A: "A75", 0xD0B: "A76", 0xD0D: "A77",
    0xD0E: "A76AE", 0xD15: "R82", 0xD41: "A78", 0xD42: "A78AE", 0xD43: "A65AE", 0xD44: "X1",
    0xD46: "A510", 0xD47: "A710", 0xD48: "X2", 0xD4B: "A78C", 0xD4C: "X1C", 0xD4D: "A715",
    0xD4E: "X3", 0xD80: "A520", 0xD81: "A720", 0xD82: "X4", 0xD85: "X925", 0xD87: "A725",
    0xD88: "A520AE", 0xD89: "A720AE",
}
_NEOVERSE = {
    0xD0C: "N1", 0xD40: "V1", 0xD49: "N2", 0xD4A: "E1", 0xD4F: "V2", 0xD83: "V3AE", 0xD84: "V3",
    0xD8E: "N3",
}
_OTHERS = {
    (0x41, 0xB02): "ARM11 MPCore", (0x41, 0xB36): "ARM1136", (0x41, 0xB76): "ARM1176",
    (0x42, 0x00F): "Brahma-B15", (0x42, 0x100): "Brahma-B53",
    (0x43, 0x0A1): "ThunderX", (0x43, 0x0AF): "ThunderX2",
    (0x46, 0x001): "A64FX", (0x48, 0xD01): "TaiShan v110",
    (0x4E, 0x000): "Denver", (0x4E, 0x003): "Denver 2", (0x4E, 0x004): "Carmel",
    (0x50, 0x000): "X-Gene",
    (0x51, 0x001): "Oryon", (0x51, 0x04D): "Krait", (0x51, 0x06F): "Krait",
    (0x51, 0x800): "Kryo 2xx Gold", (0x51, 0x801): "Kryo 2xx Silver",
    (0x51, 0x802): "Kryo 3xx Gold", (0x51, 0x803): "Kryo 3xx Silver",
    (0x51, 0x804): "Kryo 4xx Gold", (0x51, 0x805): "Kryo 4xx Silver", (0x51, 0xC00): "Falkor",
    (0x61, 0x022): "M1 Icestorm", (0x61, 0x023): "M1 Firestorm",
    (0x61, 0x024): "M1 Pro Icestorm", (0x61, 0x025): "M1 Pro Firestorm",
    (0x61, 0x028): "M1 Max Icestorm", (0x61, 0x029): "M1 Max Firestorm",
    (0x61, 0x032): "M2 Blizzard", (0x61, 0x033): "M2 Avalanche",
    (0xC0, 0xAC3): "AmpereOne",
}
_MAKERS = {
    "sifive": "SiFive", "thead": "T-Head", "spacemit": "SpacemiT", "nvidia": "NVIDIA",
    "qcom": "Qualcomm",
}
# fmt: on
_ARM = 0x41


@frozen
class CpuInfo:
    """/proc/cpuinfo, in the layouts that ARM, RISC-V and x86 kernels have used."""

    names: dict[int, str | None]
    model: str | None
    revisions: dict[int, str]


def parse_cpuinfo(text: str) -> CpuInfo:
    blocks: dict[int, dict[str, str]] = {}
    board: dict[str, str] = {}
    current: dict[str, str] = {}
    for line in text.lstrip("\ufeff").splitlines():
        key, _, value = line.partition(":")
        key, value = " ".join(key.lower().split()), value.strip()
        if key == "processor" and value.isdecimal():
            current = blocks.setdefault(int(value), {})
        elif key in ("hardware", "model") and not value.isdecimal():  # x86's model is a number
            board[key] = value
        elif value:
            current[key] = value
    if not blocks and _name(current):  # old single-core kernels number nothing
        blocks[0] = current
    # Old ARM kernels list the processors first, then describe one core that stands for all.
    names = {cpu: _name(block) or _name(current) for cpu, block in blocks.items()}
    revisions = {
        cpu: f"r{block['cpu variant'].removeprefix('0x')}p{block['cpu revision']}"
        for cpu, block in blocks.items()
        if "cpu variant" in block and "cpu revision" in block
    }
    return CpuInfo(names, board.get("model") or board.get("hardware") or None, revisions)


def _name(block: dict[str, str]) -> str | None:
    try:
        return arm_core_name(int(block["cpu implementer"], 16), int(block["cpu part"], 16))
    except (KeyError, ValueError):
        pass
    if "uarch" in block:
        return riscv_core_name(block["uarch"])
    if "isa" in block and "model name" not in block:
        return f"RISC-V vendor {block.get('mvendorid', '?')} core {block.get('marchid', '?')}"
    return block.get("model name")


def arm_core_name(implementer: int, part: int) -> str:
    if implementer == _ARM and part in _CORTEX:
        return f"Cortex-{_CORTEX[part]}"
    if implementer == _ARM and part in _NEOVERSE:
        return f"Neoverse {_NEOVERSE[part]}"
    name = _OTHERS.get((implementer, part))
    vendor = _VENDORS.get(implementer)
    if name:
        return name if implementer == _ARM else f"{vendor} {name}"
    numbers = f"implementer {implementer:#04x} part {part:#05x}"
    return f"{vendor} ({numbers})" if vendor else numbers


def midr_core_name(midr: int) -> str:
    return arm_core_name(midr >> 24 & 0xFF, midr >> 4 & 0xFFF)


def midr_revision(midr: int) -> str:
    return f"r{midr >> 20 & 15}p{midr & 15}"


def riscv_core_name(uarch: str) -> str:
    maker, _, core = uarch.rpartition(",")
    return f"{_MAKERS.get(maker, maker.capitalize())} {core.upper()}".strip()


def compatible_core_name(compatible: str) -> str | None:
    """`arm,cortex-a53` is Cortex-A53. A bare architecture, such as `arm,armv8`, names no core."""
    maker, _, core = compatible.partition(",")
    family, _, model = core.partition("-")
    if maker != "arm":
        return riscv_core_name(compatible) if core else None
    if family == "cortex":
        return f"Cortex-{model.upper()}"
    return f"Neoverse {model.upper()}" if family == "neoverse" else None
