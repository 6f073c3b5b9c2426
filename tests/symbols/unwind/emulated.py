"""Single-steps an ARM program under QEMU's user mode, and writes what programs/stepper.c does."""

import re
import socket
import struct
import subprocess
import time
from contextlib import closing
from pathlib import Path

from tests.support import needs

_SIGTRAP, _AT_ENTRY = 5, 9
_NARROW_BASE = 1 << 36  # where in the emulator a 32-bit program's addresses start
_CHUNK = 2048  # the most that QEMU reads at once


class _Target:
    """The client's side of gdb's remote protocol."""

    def __init__(self, path, process):
        self._socket = socket.socket(socket.AF_UNIX)
        while self._socket.connect_ex(str(path)):
            assert process.poll() is None, "QEMU did not start"
            time.sleep(0.01)

    def close(self):
        self._socket.close()

    def ask(self, text):
        self._socket.sendall(b"+$%s#%02x" % (text.encode(), sum(text.encode()) % 256))
        reply = b""
        while reply[-3:-2] != b"#":
            reply += (more := self._socket.recv(1 << 16))
            assert more, "QEMU has gone"
        return reply[reply.index(b"$") + 1 : -3]

    def read(self, start, end):
        sizes = ((at, min(_CHUNK, end - at)) for at in range(start, end, _CHUNK))
        return b"".join(bytes.fromhex(self.ask(f"m{at:x},{size:x}").decode()) for at, size in sizes)

    def registers(self, layout):
        return layout.unpack_from(bytes.fromhex(self.ask("g").decode()))

    def entry_point(self, word):
        escaped = self.ask("qXfer:auxv:read::0,400")[1:]
        auxv = re.sub(rb"(?s)}(.)", lambda match: bytes([match[1][0] ^ 0x20]), escaped)
        return dict(struct.iter_unpack("<II" if word == 4 else "<QQ", auxv))[_AT_ENTRY] & ~1


def step(program, folder):
    """From its entry point."""
    is_narrow = program.read_bytes()[4] == 1
    if is_narrow:
        command = ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf", "-B", hex(_NARROW_BASE)]
    else:  # with pointer authentication, in its quick form
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
        command += ["-cpu", "max,sve=off,pauth-impdef=on"]
    command = [needs.program(command[0]), *command[1:], "-g", "gdb", program]
    with subprocess.Popen(command, cwd=folder, env={}) as process:
        try:
            with closing(_Target(folder / "gdb", process)) as target:
                _follow(target, is_narrow, folder, process.pid)
        finally:
            process.kill()


def _write_maps(target, base, folder, pid):
    """The emulator maps code as plain data. Its page of trampolines stands for the kernel's."""
    lines = []
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, rights, offset, _, _, *name = line.split(maxsplit=5)
        start, end = (int(number, 16) - base for number in span.split("-"))
        if rights == "r--p" and 0 <= start < (0xFFFF0000 if base else 1 << 40):
            lines.append(f"{start:x}-{end:x} r-xp {offset} 0 0 {name[0] if name else '[sigpage]'}")
            if not name and not base:  # AArch64 has them in the vDSO, which a capture holds
                (folder / "sigpage").write_bytes(target.read(start, end))
    (folder / "maps").write_text("\n".join(lines))


def _follow(target, is_narrow, folder, pid):
    layout = struct.Struct("<16I" if is_narrow else "<33Q")
    first = target.registers(layout)
    entry = target.entry_point(4 if is_narrow else 8)
    if first[-1] != entry:
        for request in (f"Z0,{entry:x},4", "c", f"z0,{entry:x},4"):
            target.ask(request)
    top = first[13 if is_narrow else 31] + 16
    _write_maps(target, _NARROW_BASE * is_narrow, folder, pid)

    def where():
        registers = target.registers(layout)
        sp, link = (registers[13], registers[14]) if is_narrow else (registers[31], registers[30])
        return registers, registers[-1], sp, link & 0xFFFFFFFFFFFE

    registers, pc, sp, link = where()
    callers, seen, signal, interrupted = [], set(), 0, None
    with open(folder / "steps", "wb") as out:
        while True:
            if (key := (pc, *callers[-1:])) not in seen:
                seen.add(key)
                stack = target.read(sp, top)
                padded = (*registers, *[0] * 34)[:34]
                out.write(struct.pack("<36Q", *padded, len(callers), len(stack)))
                out.write(struct.pack(f"<{len(callers)}Q", *(a for a, _ in callers)) + stack)
            stop = target.ask(f"vCont;S{signal:02x}" if signal else "s")
            if stop.startswith(b"W"):
                assert stop[1:3] == b"00"
                return
            last_pc, last_sp = pc, sp
            registers, pc, sp, link = where()
            if signal:
                callers += [(last_pc, last_sp), (link, sp)]
                interrupted = len(callers) - 1
            elif len(callers) == interrupted and sp >= callers[-1][1]:
                # Not known by its pc: QEMU steps a system call and the next instruction as one.
                callers.pop()
                interrupted = None
            elif link - last_pc in (2, 4) and pc not in (link, last_pc + 2):
                callers.append((link, sp))
            elif callers and pc == callers[-1][0] and sp >= callers[-1][1]:
                callers.pop()
            signal = 0 if int(stop[1:3], 16) == _SIGTRAP else int(stop[1:3], 16)
