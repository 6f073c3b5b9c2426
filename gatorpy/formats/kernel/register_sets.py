"""The general registers as ptrace gives them, for each ABI, and their order in a perf sample."""

from __future__ import annotations

import struct
from operator import itemgetter

from gatorpy.formats.kernel.registers import kernel_family, register_names, unwinding_mask
from gatorpy.formats.kernel.traced_calls import traced_calls
from gatorpy.frozen import frozen

_THUMB = 1 << 5  # in cpsr


@frozen
class Abi:
    name: str
    word_bytes: int
    registers: str  # in the order of NT_PRSTATUS, by perf's names
    pc: str
    result: str
    syscall: str
    arguments: str
    # Where the kernel hides the number at a stop, only the instruction shows that a call is made.
    call_instruction: bytes = b""


_X86_64 = "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss"
_I386 = "bx cx dx si di bp ax ds es fs gs orig_ax ip cs flags sp ss"
_AARCH64 = " ".join(register_names("aarch64").values()) + " pstate"
_ARM = " ".join(register_names("arm").values()) + " cpsr orig_r0"
_RISCV = " ".join(register_names("riscv64").values())
_X86_64 += " fs_base gs_base ds es fs gs"
X86_64 = Abi("x86_64", 8, _X86_64, "ip", "ax", "orig_ax", "di si dx r10 r8 r9")
I386 = Abi("i386", 4, _I386, "ip", "ax", "orig_ax", "bx cx dx si di bp")
AARCH64 = Abi("aarch64", 8, _AARCH64, "pc", "x0", "x8", "x0 x1 x2 x3 x4 x5", b"\x01\0\0\xd4")
ARM = Abi("arm", 4, _ARM, "pc", "r0", "r7", "r0 r1 r2 r3 r4 r5", b"\0\0\0\xef")
RISCV64 = Abi("riscv64", 8, _RISCV, "pc", "a0", "a7", "a0 a1 a2 a3 a4 a5", b"\x73\0\0\0")
THUMB_CALL_INSTRUCTION = b"\0\xdf"
_BY_KERNEL = {
    "x86_64": (X86_64, I386),
    "i386": (I386,),
    "aarch64": (AARCH64, ARM),
    "arm": (ARM,),
    "riscv64": (RISCV64,),
}


class RegisterSet:
    """The register layout of one ABI, under the kernel of `machine`."""

    def __init__(self, abi: Abi, machine: str) -> None:
        names = abi.registers.split()
        self.abi = abi
        self.is_32_bit = abi.word_bytes == 4
        self.words = struct.Struct(f"={len(names)}{'I' if self.is_32_bit else 'Q'}")
        self.index = {name: place for place, name in enumerate(names)}
        self.pc, self.sp = self.index[abi.pc], self.index["sp"]
        self.result, self.syscall = self.index[abi.result], self.index[abi.syscall]
        self.arguments = [self.index[name] for name in abi.arguments.split()]
        self.calls = traced_calls(abi.name)
        # 32-bit ARM has no one frame record, and RISC-V's lies below its frame pointer.
        self.fp = self.index.get("bp", self.index.get("x29"))
        self._cpsr = self.index.get("cpsr")
        stored = register_names(machine, self.is_32_bit)
        if abi is ARM and kernel_family(machine) == "aarch64":
            stored = stored | {13: "sp", 14: "lr"}
        mask = unwinding_mask(machine)
        bits = [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
        # A register that this ABI lacks is taken from a zero that is put after the last.
        self._pick = itemgetter(*(self.index.get(stored.get(bit, ""), len(names)) for bit in bits))
        self._block = struct.Struct(f"={1 + len(bits)}Q")

    def signed(self, word: int) -> int:
        bits = 8 * self.abi.word_bytes
        return word - (word >> bits - 1 << bits)

    def is_thumb(self, words: tuple[int, ...]) -> bool:
        return self._cpsr is not None and bool(words[self._cpsr] & _THUMB)

    def with_word(self, words: tuple[int, ...], place: int, value: int) -> bytes:
        changed = list(words)
        changed[place] = value % (1 << 8 * self.abi.word_bytes)
        return self.words.pack(*changed)

    def calling(self, words: tuple[int, ...], number: int, arguments: list[int]) -> bytes:
        """Takes the registers after a system call, and returns those that make another one
        there."""
        changed, is_x86 = list(words), not self.abi.call_instruction
        changed[self.pc] -= 2 if is_x86 or self.is_thumb(words) else 4
        changed[self.result if is_x86 else self.syscall] = number
        for place, value in zip(self.arguments, arguments, strict=True):
            changed[place] = value
        return self.words.pack(*changed)

    def for_sample(self, words: tuple[int, ...]) -> bytes:
        """The ABI's number and the registers, as PERF_SAMPLE_REGS_USER lays them out."""
        values = [*words, 0]
        values[self.pc] |= self.is_thumb(words)
        return self._block.pack(1 if self.is_32_bit else 2, *self._pick(values))

    def only(self, pc: int, sp: int) -> tuple[int, ...]:
        words = [0] * len(self.index)
        words[self.pc], words[self.sp] = pc, sp
        return tuple(words)


def register_sets(machine: str) -> list[RegisterSet]:
    """Returns the ABIs that programs can have there, the kernel's own first. Empty if unknown."""
    return [RegisterSet(abi, machine) for abi in _BY_KERNEL.get(kernel_family(machine), ())]
