"""The options that say what to watch and for how long, which `record` and `stat` share."""

from __future__ import annotations

import argparse
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from gatorpy.cli import arguments
from gatorpy.errors import UsageError
from gatorpy.formats.stream.roles import Scope
from gatorpy.record.options import Reason, Target
from gatorpy.text.cpu_list import name_cpus
from gatorpy.tracer.command import Command, Output, find_program, find_user

if TYPE_CHECKING:
    from gatorpy.linux.mark_pipe import MarkPipe
    from gatorpy.tracer.messages import Exited


def add_target_options(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("what to watch").add_argument
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a command to run")
    add("-p", "--pid", type=arguments.pids, action="extend", default=[], metavar="PID[,PID]",
        help="running processes, with their threads and children")  # fmt: skip
    add("-t", "--tid", type=arguments.pids, action="extend", default=[], metavar="TID[,TID]",
        help="only these running threads, and what they start")  # fmt: skip
    add("-G", "--cgroup", type=arguments.names, action="extend", default=[], metavar="PATTERN",
        help="this container, service or cgroup")  # fmt: skip
    add("-a", "--all-cpus", action="store_true", help="the whole system, or fail")
    add("--workload-only", action="store_true", help="only the command and what it starts")
    add("-C", "--cpu", type=arguments.cpus, metavar="LIST", help="only these CPUs, as in 0,2-3")

    add = parser.add_argument_group("when").add_argument
    add("--duration", type=arguments.positive_duration_s, metavar="T",
        help="stop after T, as in 2, 500ms or 1m")  # fmt: skip
    add("--delay", type=arguments.duration_s, default=0.0, metavar="T", help="start after T")
    add("--paused", action="store_true", help="start with counting off; SIGUSR1 toggles it")

    add = parser.add_argument_group("how the command runs").add_argument
    add("--user", metavar="NAME", help="run it as this user, under sudo")
    add("--pin", type=arguments.cpus, metavar="CPUS", help="run it on these CPUs")
    add("--quiet-command", action="store_true", help="discard its output")
    add("--rusage", action="store_true", help="show its resource usage at the end")


def make_target(given: argparse.Namespace, default: Scope | None) -> Target:
    """`default` is the scope for a command when no flag gives one."""
    argv = given.command[1:] if given.command[:1] == ["--"] else given.command
    if given.tid and (given.pid or given.all_cpus):
        raise UsageError("-t can't go with -p or -a.", "To see one thread later: report --tid")
    given.pid = given.pid or given.tid
    _check(given, argv)
    if given.output in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"):
        given.output = "-"
    command = None
    if argv:
        output = Output.TO_STDERR if given.output == "-" else Output.INHERITED
        user = find_user(given.user) if given.user else None
        output = Output.DISCARDED if given.quiet_command else output
        marks = _mark_pipe() if getattr(given, "marks", False) else None
        command = Command(tuple(argv), find_program(argv[0]), user, given.pin, output, marks)
    scope = default if command and not given.cpu else None
    if given.all_cpus or given.workload_only:
        scope = Scope.SYSTEM if given.all_cpus else Scope.WORKLOAD
    # A command keeps the keyboard.
    enter_stops = not command and os.isatty(0)
    chosen = frozenset(given.tid), tuple(given.cgroup)
    rest = (given.delay, given.duration, given.paused, enter_stops, given.rusage)
    return Target(command, tuple(given.pid), scope, given.cpu, *rest, *chosen)


def with_members(target: Target) -> Target:
    """Makes the processes that are now in its cgroups the workload."""
    from gatorpy.linux import cgroups, processes

    if target.command:
        raise UsageError(
            "--cgroup and a command can't be used together.", "To limit the time, use --duration."
        )
    others = [pid for pid in processes.all_pids() if pid != os.getpid()]
    return replace(target, pids=tuple(cgroups.members(others, target.cgroups)))


@contextmanager
def helper_for(target: Target, for_pids: bool = False) -> Iterator[socket.socket | None]:
    """Enter this before anything imports trio, so that the fork is small."""
    from gatorpy.tracer.helper import start_helper

    is_needed = target.command or for_pids
    with start_helper(target.command) if is_needed else nullcontext() as helper:
        # A script may send it at once. It waits for the loop, where it would otherwise kill us.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        yield helper


def exit_status(reason: Reason, exited: Exited | None) -> int:
    return exited.exit_code if exited and reason in (Reason.EXIT, Reason.SIGNAL) else 0


def describe_exit(exited: Exited) -> str:
    if exited.signal is None:
        return f"exited with status {exited.exit_code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(exited.signal, f'signal {exited.signal}')}"


def format_usage(usage: dict[str, float | None]) -> list[str]:
    peak = (
        "peak memory {max_rss_kib:,.0f} KiB"
        if usage["max_rss_kib"]
        else "too little memory to tell"
    )
    lines = (
        "user {user_s:.3f} s, system {system_s:.3f} s, " + peak,
        "page faults: {minor_faults:,.0f} minor, {major_faults:,.0f} major",
        "switches: {voluntary_switches:,.0f} voluntary, {involuntary_switches:,.0f} involuntary",
        "blocks: {blocks_in:,.0f} in, {blocks_out:,.0f} out",
    )
    return [f"  {line.format_map(usage)}" for line in lines]


def _mark_pipe() -> MarkPipe:
    from gatorpy.linux.mark_pipe import open_mark_pipe

    return open_mark_pipe()


def _check(given: argparse.Namespace, argv: list[str]) -> None:
    if given.command and not argv:
        raise UsageError("there is no command after --.", "Name one, or leave out the --.")
    if given.pid and argv:
        raise UsageError(
            "-p and a command can't be used together.", "To limit the time, use --duration."
        )
    if given.cgroup and given.pid:
        raise UsageError("--cgroup can't go with -p or -t.", "Leave one out.")
    if given.all_cpus and given.workload_only:
        raise UsageError("-a and --workload-only contradict each other.", "Leave one out.")
    if given.workload_only and not (argv or given.pid or given.cgroup):
        raise UsageError("--workload-only needs a command or -p.", "Add: -- COMMAND")
    for flag in ("user", "pin", "quiet_command", "rusage", "marks"):
        if getattr(given, flag, None) and not argv:
            raise UsageError(f"--{flag.replace('_', '-')} needs a command.", "Add: -- COMMAND")
    if given.pin:
        from gatorpy.linux.machine import online_cpus

        if missing := given.pin - online_cpus():
            online = name_cpus(online_cpus())
            raise UsageError(f"can't pin to {name_cpus(missing)}.", f"Online here: {online}.")
