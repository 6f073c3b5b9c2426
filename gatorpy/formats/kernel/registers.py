"""Register names, by the bit that asks perf_event for each. They follow the kernel's machine."""

from __future__ import annotations

_X86 = dict(enumerate(("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags", "cs", "ss")))
_ARM = (*(f"r{n}" for n in range(11)), "fp", "ip", "sp", "lr", "pc")
_RISCV = (
    "pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7"
    " s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
)
_NAMES = {
    "i386": _X86,
    "x86_64": _X86 | {n + 8: f"r{n}" for n in range(8, 16)},
    "aarch64": dict(enumerate((*(f"x{n}" for n in range(30)), "lr", "sp", "pc"))),
    "arm": dict(enumerate(_ARM)),
    "riscv64": dict(enumerate(_RISCV.split())),
}
# What it takes to find the caller of a function that has no frame: pc, sp, fp and the return
# register. On ARM the frame pointer is r11, or r7 in Thumb code.
_FOR_A_LEAF = {
    "i386": "ip sp bp",
    "x86_64": "ip sp bp",
    "aarch64": "pc sp lr x29 x11 x7",
    "arm": "pc sp lr fp r7",
    "riscv64": "pc sp ra s0",
}
# What a 32-bit program's registers are called, under a 64-bit kernel's bits.
_COMPAT = {"x86_64": _X86, "aarch64": dict(enumerate(_ARM[:13])) | {30: "lr", 31: "sp", 32: "pc"}}
_ALIASES = {
    "i386": {f"e{name}": name for name in _X86.values()} | {"pc": "ip"},
    "x86_64": {size + name: name for name in _X86.values() for size in "er"} | {"pc": "ip"},
    "aarch64": {f"{c}{n}": f"x{n}" for n in range(30) for c in "wr"} | {"x30": "lr", "fp": "x29"},
    "arm": {f"r{n}": name for n, name in enumerate(_ARM)},
    "riscv64": {f"x{n}": name for n, name in enumerate(_RISCV.split()) if n} | {"fp": "s0"},
}


def kernel_family(machine: str) -> str:
    """Normalises `uname -m`, which a 64-bit ARM kernel gives as armv8l to 32-bit personalities."""
    if machine in ("aarch64", "arm64", "armv8l"):
        return "aarch64"
    if machine.startswith("arm"):
        return "arm"
    return "i386" if machine in ("i386", "i486", "i586", "i686") else machine


def register_names(machine: str, is_32_bit: bool = False) -> dict[int, str]:
    family = kernel_family(machine)
    return (_COMPAT.get(family) if is_32_bit else None) or _NAMES.get(family, {})


def register_mask(machine: str, wanted: str) -> int:
    """The bits for a list such as `x0,sp`, or for `all`. Raises ValueError for an unknown name."""
    bits = {name: bit for bit, name in register_names(machine).items()}
    if not bits:
        raise ValueError(f"gatorpy does not know the registers of {machine}")
    mask = 0
    for typed in wanted.lower().replace(",", " ").split() or ["all"]:
        name = typed.lstrip("%$")
        name = name if name in bits else _ALIASES[kernel_family(machine)].get(name, name)
        if name != "all" and name not in bits:
            raise ValueError(f"{typed!r} is not a register of {machine}; it has {' '.join(bits)}")
        mask |= sum(1 << bit for bit in bits.values()) if name == "all" else 1 << bits[name]
    return mask


def unwinding_mask(machine: str, leaf_only: bool = False) -> int:
    """The registers that an unwinder needs. 0 for a machine that gatorpy does not know."""
    family = kernel_family(machine)
    wanted = _FOR_A_LEAF.get(family, "").split()
    return sum(
        1 << bit
        for bit, name in _NAMES.get(family, {}).items()
        if (name in wanted if leaf_only else name not in ("flags", "cs", "ss"))
    )


def chain_mask(machine: str) -> int:
    """The pc, sp and link register. They complete the kernel's call chain, and hold no data."""
    links = (bit for bit, name in register_names(machine).items() if name in ("lr", "ra"))
    return pc_and_sp_mask(machine) | sum(1 << bit for bit in links)


def pc_and_sp_mask(machine: str) -> int:
    names = register_names(machine)
    counter = "pc" if "pc" in names.values() else "ip"
    return sum(1 << bit for bit, name in names.items() if name in (counter, "sp"))
