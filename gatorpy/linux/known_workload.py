"""A workload whose answers are known, and that needs no compiler: a loop of two instructions."""

from __future__ import annotations

import sys

from gatorpy.linux.syscalls import abi

LOOP_INSTRUCTIONS = 2
PAGES_TOUCHED = 4000
# Each counts its argument down to 0, and returns.
_LOOPS = {
    "x86_64": "48ffcf 75fb c3",
    "i386": "8b4c2404 49 75fd c3",
    "aarch64": "000400f1 e1ffff54 c0035fd6",
    "arm": "010050e2 fdffff1a 1eff2fe1",
    "riscv": "1305f5ff e31e05fe 67800000",
}
_SCRIPT = """
import ctypes, json, mmap, os, sys, time
code, pages, seconds = bytes.fromhex(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
fd = os.memfd_create("loop")
os.write(fd, code)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
flags = mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE
copies = [libc.mmap(None, len(code), *flags, fd, 0) for _ in range(2)]
loops = [{"address": address, "iterations": 0, "cpu_s": 0} for address in copies]
memory = mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE, mmap.MAP_PRIVATE)
try:
    memory.madvise(mmap.MADV_NOHUGEPAGE)
except OSError:
    pass
memory[: pages * mmap.PAGESIZE : mmap.PAGESIZE] = bytes(pages)
while sum(loop["cpu_s"] for loop in loops) < seconds:
    for loop, iterations in zip(loops, (15_000_000, 5_000_000)):
        began_s = time.thread_time()
        ctypes.CFUNCTYPE(None, ctypes.c_long)(loop["address"])(iterations)
        loop["cpu_s"] += time.thread_time() - began_s
        loop["iterations"] += iterations
print(json.dumps({"loops": loops, "code_bytes": len(code), "cpu_s": time.thread_time()}))
"""


def command(seconds: float) -> list[str] | None:
    """Returns a command that runs two copies of the loop, one three times as long as the other. It
    prints each one's `address`, `iterations` and `cpu_s` as JSON. With 0 seconds it only starts.
    Returns None on an architecture that has no loop."""
    if abi() not in _LOOPS:
        return None
    pages = PAGES_TOUCHED if seconds else 0
    return [sys.executable, "-I", "-S", "-c", _SCRIPT, _LOOPS[abi()], str(pages), str(seconds)]
