"""Source lines and inlined functions from DWARF, by the first program here that can read it."""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import posixpath
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

from gatorpy.symbols.elf import Elf
from gatorpy.symbols.files import Damaged, File
from gatorpy.symbols.source.discarded import discarded_end
from gatorpy.symbols.table import SourceLine, demangle
from gatorpy.text.words import decode_name

_LEAST_SECONDS, _SECONDS_PER_MIB = 20.0, 3.0
_LEAST_MEMORY, _MEMORY_PER_BYTE = 1 << 30, 100
# -I keeps the working folder, which may have come with the capture, off the child's path.
_SERVE = (
    "import sys; sys.path[:] = sys.argv[1:]; import gatorpy.symbols.source.symcache as s; s.serve()"
)
_ADDRESS = re.compile(r"^0x[0-9a-f]+\n", re.MULTILINE)
_PLACE = re.compile(r"(.*):(\d{1,10}|\?)(?: \(discriminator \d+\))?")
_FAILURES = (OSError, ValueError, subprocess.SubprocessError)
_UNREADABLE = (
    "its DWARF is damaged, or of a kind that nothing here reads; "
    "give a good copy with --symbols DIR, or install llvm"
)
_DISCARDED = (
    "the linker discarded functions but kept their DWARF, which now lies over its first code; "
    "pip install symbolic and build without -gsplit-dwarf, or link with -no-pie"
)
_UNKNOWN = ("", "?", "??", "<invalid>", "<unknown>")
_IDLE_S = 60.0
_ADDRESSES_KEPT = 1 << 13


class SymbolizerProcess:
    """The child that reads DWARF. It stays for further requests, since a live stream has a few in
    every batch, and ends when it has been idle for a while or its input ends."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._setting: object = None
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()
        atexit.register(self._end)

    def start(self) -> None:
        """Lets it load while the caller does other work."""
        with self._lock, suppress(*_FAILURES, RuntimeError):  # as when no thread can be started
            self._running()
            self._after(_IDLE_S, self._retire)

    def ask(self, file_bytes: int, request: str, seconds: float) -> str:
        """Raises OSError if the child dies, or takes longer than `seconds`."""
        with self._lock:
            child = self._running()
            assert child.stdin and child.stdout
            _limit(child.pid, file_bytes)
            self._after(seconds, child.kill)
            try:
                child.stdin.write(f"{request}\n".encode())
                child.stdin.flush()
                if not (answer := child.stdout.readline()).endswith(b"\n"):
                    raise ChildProcessError("it gave no answer")
            except BaseException:  # or else its answer would be taken for the next request's
                self._end()
                raise
            self._after(_IDLE_S, self._retire)
            return answer.decode()

    def _running(self) -> subprocess.Popen[bytes]:
        path = [folder for folder in sys.path if os.path.isabs(folder)]
        command = [sys.executable, "-I", "-c", _SERVE, *path]
        setting = command, dict(os.environ)
        if self._child and (setting != self._setting or self._child.poll() is not None):
            self._end()
        self._child, self._setting = self._child or _start(command), setting
        return self._child

    def _after(self, seconds: float, act: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(seconds, act)
        self._timer.daemon = True
        self._timer.start()

    def _retire(self) -> None:
        with self._lock:
            self._end()

    def _end(self) -> None:
        child, self._child = self._child, None
        if self._timer:
            self._timer.cancel()
        if child:
            with suppress(OSError), child:
                child.kill()


_SYMBOLIZER = SymbolizerProcess()


Frames = tuple[SourceLine, ...]


def expect_requests() -> None:
    """Starting the child takes longer than most look-ups, so another core does it ahead."""
    if (os.cpu_count() or 1) > 1 and importlib.util.find_spec("symbolic"):
        _SYMBOLIZER.start()


class Lines:
    """`problem` says why the DWARF could not be read, and what would fix it."""

    def __init__(self, elf: Elf, file: File, aliases: Callable[[int], set[str]]) -> None:
        self.problem: str | None = None
        self._elf = elf
        self._file = file
        self._aliases = aliases
        self._met_discarded = False
        self._known: dict[int, Frames] = {}
        self._readers = [self._by_symbolic] if importlib.util.find_spec("symbolic") else []
        self._readers += [self._by_llvm] if _program("llvm-symbolizer") else []
        if not self._readers:
            self.problem = "nothing here reads DWARF; pip install symbolic, or install llvm"

    def at(self, addresses: list[int]) -> list[Frames]:
        """Innermost first. Raises OSError if the file has changed."""
        if new := sorted(set(addresses) - self._known.keys()):
            found = dict(zip(new, self._look_up(new), strict=True))
            self._known |= found | self._with_shared_names(found)
        self.problem = self.problem or (_DISCARDED if self._met_discarded else None)
        return [self._known.get(address, ()) for address in addresses]

    def forget(self) -> None:
        if len(self._known) > _ADDRESSES_KEPT:  # asking again is slow
            self._known.clear()

    def _look_up(self, addresses: list[int]) -> list[Frames]:
        for reader in list(self._readers):
            try:
                found = reader(addresses)
            except _FAILURES:
                self._file.check()
                self._readers.remove(reader)
                self.problem = _UNREADABLE
                continue
            # With -gsplit-dwarf, symbolic finds nothing and does not say so.
            if any(found) or any(self._known.values()) or self._met_discarded:
                self.problem = None
                return found
        return [()] * len(addresses)

    def _with_shared_names(self, found: dict[int, Frames]) -> dict[int, Frames]:
        """dwz moves names to a shared file, which only addr2line reads.

        It is trusted with no more than that. With DWARF 5 it can give the wrong source file, and
        for an inlined C++ function with no linkage name it gives the symbol around it.
        """
        lacking = [at for at, frames in found.items() if not all(f.function for f in frames[:-1])]
        if not (lacking and _program("addr2line") and self._has_its_shared_file()):
            return {}
        try:
            answers = self._by_tool("addr2line", ("-a", "-f", "-i"), lacking)
        except _FAILURES:
            return {}
        named = {}
        for address, theirs in zip(lacking, answers, strict=True):
            ours, names = found[address], [frame.function for frame in theirs]
            if [frame.line for frame in ours] == [frame.line for frame in theirs]:
                if names[0] in self._aliases(address):
                    names[0] = None
                pairs = zip(ours, names, strict=True)
                named[address] = tuple(f._replace(function=f.function or name) for f, name in pairs)
        return named

    def _has_its_shared_file(self) -> bool:
        with suppress(OSError, Damaged, ValueError):
            section = self._elf.section(".gnu_debugaltlink")
            name, _, build_id = (self._elf.contents(section) if section else b"").partition(b"\0")
            folder = os.path.dirname(os.path.realpath(self._file.path))
            return Elf(File.at(os.path.join(folder, os.fsdecode(name)))).build_id == build_id
        return False

    def _by_symbolic(self, addresses: list[int]) -> list[Frames]:
        elf, file = self._elf, self._file
        base = elf.loads[0].address if elf.loads else 0
        request = {
            "file": astuple(file),
            "key": f"{elf.build_id.hex()} {file.size}" if elf.build_id else repr(file),
            "addresses": [address - base for address in addresses],
        }
        answer = _SYMBOLIZER.ask(file.size, json.dumps(request), self._seconds)
        return [_frames(frames) for frames in json.loads(answer)]

    def _by_llvm(self, addresses: list[int]) -> list[Frames]:
        flags = ("--output-style=GNU", "--no-demangle", "--addresses", "--inlines")
        found, end = self._by_tool("llvm-symbolizer", flags, addresses), discarded_end(self._elf)
        self._met_discarded |= min(addresses) < end
        return [frames if at >= end else () for at, frames in zip(addresses, found, strict=True)]

    def _by_tool(self, tool: str, flags: tuple[str, ...], addresses: list[int]) -> list[Frames]:
        # Only from the file's own folder does addr2line follow an absolute link to dwz's file.
        folder, name = os.path.split(os.path.realpath(self._file.path))
        self._file.check()
        command = [_program(tool) or tool, *flags, f"--exe={name}"]
        answer = self._run(command, "".join(f"{address:#x}\n" for address in addresses), folder)
        self._file.check()
        blocks = _ADDRESS.split(answer.replace("\r\n", "\n"))[1:]
        if len(blocks) != len(addresses):
            raise ValueError("not one answer for each address")
        return [_parse(block.rstrip("\n").split("\n")) for block in blocks]

    @property
    def _seconds(self) -> float:
        return _LEAST_SECONDS + _SECONDS_PER_MIB * self._file.size / (1 << 20)

    def _run(self, command: list[str], request: str, folder: str) -> str:
        with _start(command, folder) as child:
            try:
                _limit(child.pid, self._file.size)
                answer, _ = child.communicate(request.encode(), self._seconds)
            finally:
                child.kill()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        return decode_name(answer)


def _start(command: list[str], folder: str | None = None) -> subprocess.Popen[bytes]:
    # These would send LLVM to the network.
    unwanted = ("DEBUGINFOD_", "LLVM_SYMBOLIZER_OPTS")
    env = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=null, cwd=folder, env=env)


def _program(name: str) -> str | None:
    path = shutil.which(name)
    return path if path and os.path.isabs(path) else None  # never one from the working folder


def _limit(pid: int, size: int) -> None:
    """Lets a child use the memory that reading a file of that size may take."""
    if sys.platform == "linux":
        import resource

        memory = _LEAST_MEMORY + _MEMORY_PER_BYTE * size
        for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, memory)):
            with suppress(OSError, ValueError, OverflowError):  # its hard limit is lower
                resource.prlimit(pid, kind, (most, resource.getrlimit(kind)[1]))


def _parse(lines: list[str]) -> Frames:
    """A line for the function and one for its place, for each frame."""
    places = [_PLACE.fullmatch(line) for line in lines[1::2]]
    if len(lines) % 2 or not all(places):
        return ()
    rows = zip(lines[::2], filter(None, places), strict=True)
    return _frames([(name, at[1], int(at[2].replace("?", "0"))) for name, at in rows])


def _frames(rows: list[tuple[str, str | None, int]]) -> Frames:
    # Outside the DWARF each reader offers the nearest symbol, with no line.
    if len(rows) == 1 and not rows[0][2]:
        return ()
    return tuple(
        SourceLine(
            None if name in _UNKNOWN else demangle(name),
            posixpath.normpath(file) if file and file not in _UNKNOWN else None,
            line or None,
        )
        for name, file, line in rows
    )
