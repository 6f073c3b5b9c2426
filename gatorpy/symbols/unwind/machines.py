"""Each ABI's registers, by their DWARF numbers, and the shape of its frame record."""

from __future__ import annotations

from gatorpy.arrays.table import Array
from gatorpy.frozen import frozen

THUMB_FP = 7


@frozen
class Architecture:
    name: str
    word: int
    pc: int  # also the highest register that is followed
    sp: int
    fp: int
    link: int  # where a call leaves the return address; the pc, if that goes on the stack
    preserved: tuple[int, ...]  # across a call
    # Where the caller's frame pointer and the return address lie, from the frame pointer.
    record: tuple[int, int]

    @property
    def has_link(self) -> bool:
        return self.link != self.pc

    @property
    def bases(self) -> tuple[int, ...]:
        """The registers that a frame is usually found from. Thumb code has its own."""
        return (self.sp, self.fp, THUMB_FP) if self.name == "arm" else (self.sp, self.fp)


X86_64 = Architecture("x86_64", 8, 16, 7, 6, 16, (3, 6, 12, 13, 14, 15), (0, 8))
I386 = Architecture("i386", 4, 8, 4, 5, 8, (3, 5, 6, 7), (0, 4))
AARCH64 = Architecture("aarch64", 8, 32, 31, 29, 30, tuple(range(19, 30)), (0, 8))
# The record is the old APCS one, which alone the kernel follows. Compilers now lay out others.
ARM = Architecture("arm", 4, 15, 13, 11, 14, tuple(range(4, 12)), (-12, -4))
RISCV64 = Architecture("riscv64", 8, 32, 2, 8, 1, (8, 9, *range(18, 28)), (-16, -8))

# By an ELF header's machine, and the bytes of its word.
BY_ELF_NUMBER = {(62, 8): X86_64, (3, 4): I386, (183, 8): AARCH64, (40, 4): ARM, (243, 8): RISCV64}

_I386_BITS = dict(enumerate((0, 3, 1, 2, 6, 7, 5, 4, 8)))
_X86_64_BITS = dict(enumerate((0, 3, 2, 1, 4, 5, 6, 7, 16))) | {n + 8: n for n in range(8, 16)}
_ABIS = {
    ("x86_64", False): (X86_64, _X86_64_BITS),
    ("x86_64", True): (I386, _I386_BITS),
    ("i386", True): (I386, _I386_BITS),
    ("aarch64", False): (AARCH64, {n: n for n in range(33)}),
    ("aarch64", True): (ARM, {n: n for n in range(15)} | {30: 14, 31: 13, 32: 15}),
    ("arm", True): (ARM, {n: n for n in range(16)}),
    ("riscv64", False): (RISCV64, {0: 32} | {n: n for n in range(1, 32)}),
}

# The sizes that an AArch64 kernel can give user addresses. A signature fills the bits above.
ADDRESS_BITS = (48, 47, 42, 39)


def abi_of(kernel: str, is_32_bit: bool) -> tuple[Architecture, dict[int, int]] | None:
    """The task's machine, and the register that each of perf's bits stands for."""
    return _ABIS.get((kernel, is_32_bit or kernel in ("i386", "arm")))


def strip_authentication(addresses: Array) -> Array:
    """AArch64 user addresses without their pointer-authentication bits."""
    stripped: Array = addresses & addresses.dtype.type((1 << ADDRESS_BITS[0]) - 1)
    return stripped
