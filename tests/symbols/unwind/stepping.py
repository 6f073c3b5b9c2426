"""Reads what programs/stepper.c wrote: a stopped thread at each instruction, and its true stack."""

import os
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from gatorpy.symbols.binaries import Binary, BinarySymbols
from gatorpy.symbols.unwind.walk import Ending, Method, Threads, Unwinder
from tests.support import needs

PROGRAMS = Path(__file__).parent / "programs"
# For each of perf's bits, the register's place in what ptrace gives.
_X86_64 = dict(enumerate((10, 5, 11, 12, 13, 14, 4, 19, 16)))
_PLACES = {
    ("x86_64", False): _X86_64 | dict(enumerate((9, 8, 7, 6, 3, 2, 1, 0), 16)),
    ("x86_64", True): dict(enumerate((6, 0, 1, 2, 3, 4, 5, 15, 12))),
    ("aarch64", False): {n: n for n in range(33)},
    ("aarch64", True): {n: n for n in range(13)} | {30: 14, 31: 13, 32: 15},
}
_FEW = {"x86_64": (6, 7, 8), "aarch64": (29, 30, 31, 32)}  # fp, lr, sp and pc


def build(compiler, source, output, *flags):
    command = [needs.program(compiler), PROGRAMS / source, "-o", output, *flags]
    subprocess.run(command, check=True)
    return output


def code_of(path, image=None):
    if image:
        return BinarySymbols(Binary(b"[vdso]", image=image))
    status = os.stat(path)
    return BinarySymbols(Binary(os.fsencode(path), None, status.st_size, status.st_mtime_ns))


class Made:
    """Code from bytes, loaded at `BASE`."""

    BASE = 0x1000
    is_found = True

    def __init__(self, text, **sections):
        self.text, self.sections = text, sections

    def addresses(self, offsets):
        return offsets + self.BASE

    def section(self, name):
        return self.sections.get(name[1:])

    def read(self, address, size):
        return self.text[address - self.BASE :][:size] if address >= self.BASE else b""

    def function_start(self, address):
        return None

    def names(self, offsets):
        return [None] * len(offsets)


class Steps:
    """`stacks` are the true ones, leaf first."""

    def __init__(self, folder, machine, is_32_bit=False):
        data = (folder / "steps").read_bytes()
        places = _PLACES[machine, is_32_bit]
        pc = places[8 if machine == "x86_64" else max(places)]
        rows, starts, sizes, self.stacks, at = [], [], [], [], 0
        while at < len(data):
            *registers, depth, size = struct.unpack_from("<36Q", data, at)
            callers = struct.unpack_from(f"<{depth}Q", data, at + 288)
            self.stacks.append([registers[pc], *reversed(callers)])
            rows.append([registers[place] for place in places.values()])
            starts.append(at + 288 + 8 * depth)
            sizes.append(size)
            at = starts[-1] + size
        self.threads = Threads(
            machine,
            is_32_bit,
            sum(1 << bit for bit in places),
            np.array(rows, np.uint64),
            np.frombuffer(data, np.uint8),
            np.array(starts),
            np.array(sizes),
        )
        self.few, self._names = _FEW[machine], {}
        self.paths, self.codes, spans = [], [], []
        for line in (folder / "maps").read_text().splitlines():
            span, rights, offset, _, _, *name = line.split(maxsplit=5)
            if "x" in rights and name:
                spans.append([int(number, 16) for number in (*span.split("-"), offset)])
                self.paths.append(name[0])
                if name == ["[vdso]"]:
                    self.codes.append(code_of(None, (folder / "vdso").read_bytes()))
                elif name == ["[sigpage]"] and (folder / "sigpage").exists():
                    self.codes.append(Made((folder / "sigpage").read_bytes()))
                else:
                    self.codes.append(code_of(name[0]) if name[0][0] == "/" else None)
        self._unwinder = Unwinder(self.codes.__getitem__)
        self._starts, self._ends, self._offsets = np.array(spans, np.uint64).T

    def locate(self, _, addresses):
        maps = self._starts.searchsorted(addresses, "right") - 1
        offsets = addresses - self._starts[maps] + self._offsets[maps]
        return np.where(addresses < self._ends[maps], maps, -1), offsets

    def name(self, address):
        if address not in self._names:
            self._names[address] = self._name(address)
        return self._names[address]

    def _name(self, address):
        [binary], offsets = self.locate(None, np.array([address], np.uint64))
        code = self.codes[binary] if binary >= 0 else None
        return (code and code.names(offsets)[0]) or f"{self.paths[binary]}+{offsets[0]:#x}"

    def with_stack(self, size):
        return replace(self.threads, stack_bytes=np.minimum(self.threads.stack_bytes, size))

    def with_registers(self, *bits):
        columns = [(self.threads.mask & (1 << bit) - 1).bit_count() for bit in bits]
        registers = self.threads.registers[:, columns]
        return replace(self.threads, mask=sum(1 << bit for bit in bits), registers=registers)

    def for_leaf(self, size=128):
        """As perf's default call graph has them."""
        sizes = self.with_stack(size).stack_bytes
        return replace(self.with_registers(*self.few), stack_bytes=sizes)

    def walk(self, method=Method.TABLES, threads=None, codes=None, **options):
        """For each step: the stack found, how it ended, and the true stack."""
        self.unwinder = Unwinder(codes.__getitem__) if codes else self._unwinder
        self.walks = self.unwinder.walk(threads or self.threads, self.locate, method, **options)
        found = self.split(self.walks.addresses)
        return list(zip(found, map(Ending, self.walks.endings), self.stacks, strict=True))

    def split(self, column):
        return [part.tolist() for part in np.split(column, np.cumsum(self.walks.lengths)[:-1])]

    def faults(self, results):
        """Those that are not whole, told by name."""
        return [
            (ending.name, *([self.name(address) for address in stack] for stack in (found, true)))
            for found, ending, true in results
            if found != true or ending is not Ending.ROOT
        ]


def untrue(results):
    """Those with a wrong frame, or with a root that is not the real one."""
    return [
        (found, ending, true)
        for found, ending, true in results
        if found != (true if ending is Ending.ROOT else true[: len(found)])
    ]
