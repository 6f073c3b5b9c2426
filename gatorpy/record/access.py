"""Settles what a run may watch: its CPUs, its processes, and how much the kernel allows."""

from __future__ import annotations

from dataclasses import replace

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.events.event import USER_ONLY, Event
from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.perf_abi import DUMMY, Flag
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.linux import processes
from gatorpy.linux.machine import Machine
from gatorpy.linux.perf.perf_event import ANY, PerfEvent
from gatorpy.linux.perf.rights import Rights, probe_rights
from gatorpy.record.notices import Notices
from gatorpy.record.options import Target
from gatorpy.text.cpu_list import name_cpus


@frozen
class Access:
    target: Target  # with each thread id replaced by its process's
    scope: Scope
    rights: Rights

    def limited(self, event: Event) -> Event | None:
        """`event` in the form that is allowed, or None if it means nothing in user space."""
        if not self.rights.kernel:
            return event
        return None if event.needs_kernel else event.excluding(USER_ONLY)


def settle_access(
    target: Target, machine: Machine, notices: Notices, verb: str, flag: str = "-a"
) -> Access:
    """`flag` is what asked for the whole system, if anything did."""
    _check_cpus(target.cpus, machine)
    target = with_process_ids(target)
    rights = probe_rights(min(machine.online))
    if refusal := rights.own_tasks:
        raise GatorpyError(f"can't use perf_event: {refusal.cause}.", refusal.fix)
    # A process can join a cgroup at any time, which only the whole system's events would see.
    is_of_all = not target.pids or (target.cgroups and not rights.system)
    scope = target.scope or (Scope.SYSTEM if is_of_all else Scope.WORKLOAD)
    for pid in () if target.cgroups and scope is Scope.SYSTEM else target.pids:
        _check_attachable(pid)
    if scope is Scope.SYSTEM and (refusal := rights.system):
        if target.scope or not target.command:
            other = f"To {verb} only your command, leave out {flag}."
            raise GatorpyError(
                f"can't {verb} the whole system: {refusal.cause}.",
                refusal.fix,
                other
                if target.command or target.pids
                else f"Or {verb} one command: gatorpy ... -- COMMAND",
            )
        scope = Scope.WORKLOAD
        notices.add(
            "no_system",
            "recording only the command's own tree, not the whole system:"
            f" {refusal.cause}. {refusal.fix}",
        )
    if refusal := rights.kernel:
        notices.add(
            "no_kernel",
            f"{verb}ing user space only, not the kernel: {refusal.cause}. {refusal.fix}",
        )
    return Access(target, scope, rights)


def with_process_ids(target: Target) -> Target:
    if target.cgroups:  # those are processes already, and any may have gone by now
        return target
    return replace(target, pids=tuple(dict.fromkeys(map(_process_of, target.pids))))


def _check_cpus(cpus: frozenset[int] | None, machine: Machine) -> None:
    if missing := (cpus or frozenset()) - set(machine.cpus):
        raise UsageError(
            f"this machine has no {name_cpus(missing)}.", f"It has {name_cpus(machine.cpus)}."
        )


def _process_of(tid: int) -> Pid:
    if not processes.proc_is_ours():
        raise GatorpyError(
            "can't attach: /proc belongs to another pid namespace.",
            "Mount this namespace's own, as `unshare --mount-proc` does.",
        )
    pid = processes.process_of(tid)
    if pid is None:
        raise GatorpyError(f"there is no process {tid}.", "Find its pid with pgrep or ps.")
    return pid


def _check_attachable(pid: int) -> None:
    try:
        PerfEvent(replace(DUMMY, flags=DUMMY.flags | Flag.INHERIT), pid, ANY).close()
    except ProcessLookupError:
        pass  # its first thread has exited, and the others run on
    except PermissionError:
        raise GatorpyError(
            f"can't attach to process {pid}: it is another user's, or has raised privileges.",
            "Run with sudo.",
        ) from None
