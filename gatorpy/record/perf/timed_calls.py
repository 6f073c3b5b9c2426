"""`--time-calls`: finds each function, and makes tracepoints of its entry and its exits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.events.plan import TimedCall
from gatorpy.formats import elf
from gatorpy.formats.elf import ElfFunctions
from gatorpy.formats.function_exits import MOST_EXITS, find_exits
from gatorpy.formats.kernel.tracepoint import Tracepoint
from gatorpy.linux import processes
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.record.notices import Notices
from gatorpy.record.options import Target

_GROUP = re.compile(r"gatorpy_(\d+)")


def timed_calls(
    typed: Sequence[str], target: Target, notices: Notices, keep: ExitStack
) -> tuple[TimedCall, ...]:
    """The tracepoints last until `keep` closes, which must be after their events have."""
    tracefs, calls = keep.enter_context(Tracefs()), []
    _remove_abandoned(tracefs)
    for number, one in enumerate(dict.fromkeys(typed)):
        name, _, binary = (part.strip() for part in one.partition("@"))
        name = name.removesuffix("()")
        with ExitStack() as files:
            path, fd, code, entries = _find(name, binary, target, files)
            try:
                # Two probes on one instruction fire in either order.
                every = {entry: find_exits(code, entry) for entry in entries}
                if not (entries := {at for at in entries if at not in every[at].addresses}):
                    raise ValueError("its first instruction leaves it")
                exits = [every[entry] for entry in entries]
                ends = {code.offset(at) for found in exits for at in found.addresses}
                if not ends:
                    raise ValueError("it never returns")
                if len(ends) > MOST_EXITS:
                    raise ValueError(f"it has more than {MOST_EXITS} ways to end")
                define = partial(_define, tracefs, fd, keep)
                entry = define(f"call{number}", set(map(code.offset, entries)))
                leaving = define(f"return{number}", ends)
            except ValueError as failure:
                raise GatorpyError(
                    f"can't time {name} in {path}: {failure}.", "Time a function near it."
                ) from None
        calls.append(TimedCall(name, entry, leaving, any(found.loops for found in exits)))
        if any(found.leaves for found in exits):
            notices.add(
                "tail_call",
                f"{name} can end by jumping to a library or through a pointer. Such a call is timed"
                " only up to that jump.",
            )
    return tuple(calls)


def _define(tracefs: Tracefs, fd: int, keep: ExitStack, name: str, offsets: set[int]) -> Tracepoint:
    group = f"gatorpy_{os.getpid()}"
    keep.callback(tracefs.remove_uprobes, f"{group}/{name}")
    try:
        tracefs.define_uprobes(f"{group}/{name}", fd, sorted(offsets))
    except OSError as failure:
        raise GatorpyError(
            f"can't set a uprobe: {failure.strerror}.",
            "--time-calls needs root, and Linux 5.4 or later with CONFIG_UPROBE_EVENTS.",
        ) from None
    if not (tracepoint := tracefs.get(f"{group}:{name}")):
        raise ValueError("the kernel made no tracepoint of it")
    return tracepoint


def _remove_abandoned(tracefs: Tracefs) -> None:
    """A recorder that is killed leaves its definitions behind, though they do nothing."""
    for group in filter(None, map(_GROUP.fullmatch, tracefs.folders("."))):
        if int(group[1]) == os.getpid() or not processes.process_of(int(group[1])):
            for name in tracefs.folders(group[0]):
                tracefs.remove_uprobes(f"{group[0]}/{name}")


def _find(
    name: str, binary: str, target: Target, files: ExitStack
) -> tuple[str, int, ElfFunctions, set[int]]:
    """Returns the first binary that has the function, open, and the function's addresses."""
    if not name or not (binary or target.command or target.pids):
        raise UsageError("--time-calls needs a function and its binary.", "Give FUNCTION@PATH.")
    searched = []
    for path in _candidates(binary, target):
        try:
            fd = files.enter_context(open(path, "rb")).fileno()  # noqa: SIM115
            code = ElfFunctions(partial(os.pread, fd))
        except (OSError, ValueError) as failure:
            searched.append(f"{path} ({getattr(failure, 'strerror', None) or failure})")
            continue
        if code.is_go or code.machine not in (elf.X86_64, elf.AARCH64):
            cause = "Go moves its stacks" if code.is_go else "it is not for x86-64 or AArch64"
            raise GatorpyError(f"can't time calls in {path}: {cause}.", "Use --marks.")
        code.symbols += _debug_symbols(path, fd)
        if entries := code.find(os.fsencode(name)):
            return path, fd, code, entries
        searched.append(path)
    if not searched:
        raise GatorpyError(f"--time-calls: there is no {binary}.", "Give the binary's path.")
    raise GatorpyError(
        f"there is no function {name} in {searched[0]}{' or its libraries' * (not binary)}.",
        "It may be inlined or stripped. For one of another program, give FUNCTION@PATH.",
    )


def _candidates(binary: str, target: Target) -> Iterator[str]:
    """Yields the program and then its libraries, or those of them that `binary` names."""
    if "/" in binary or os.path.isfile(binary):
        yield os.path.expanduser(binary)
        return
    for path in _workloads_binaries(target):
        file = os.path.basename(path)
        if not binary or binary in (file, file.partition(".so")[0]):
            yield path
    folders = os.get_exec_path() if binary else []
    yield from filter(os.path.isfile, (os.path.join(folder, binary) for folder in folders))


def _workloads_binaries(target: Target) -> Iterator[str]:
    for pid in target.pids:
        maps = [one for one in processes.read_maps(pid, 0) if one.is_file]
        yield from dict.fromkeys(f"/proc/{pid}/root{os.fsdecode(one.path)}" for one in maps)
    if target.command:
        import subprocess

        yield (program := os.fsdecode(target.command.path))
        with suppress(OSError):
            listed = subprocess.run(["ldd", program], capture_output=True, check=False).stdout
            yield from map(os.fsdecode, re.findall(rb"=> (/.*) \(0x", listed))


def _debug_symbols(path: str, fd: int) -> list[tuple[bytes, range]]:
    """Returns the functions that a stripped binary's debug file names."""
    read, real = partial(os.pread, fd), os.fsencode(os.path.realpath(path))
    build_id, link = elf.read_build_id(read), elf.read_debug_link(read)
    for other in elf.debug_paths(real, build_id, link[0] if link else None, with_system=True):
        with suppress(OSError, ValueError), open(other, "rb") as file:
            read = partial(os.pread, file.fileno())
            if build_id and elf.read_build_id(read) == build_id:
                return ElfFunctions(read).symbols
    return []
