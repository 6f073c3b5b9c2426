"""Chooses the analyses that a report needs."""

from __future__ import annotations

from dataclasses import replace

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.profile.profiles import Profiles
from gatorpy.analysis.profile.weights import is_narrowed
from gatorpy.analysis.query import Query, Subject, Time
from gatorpy.analysis.totals.cpu_times import CpuTimes, ExitCounts
from gatorpy.analysis.totals.critical_path import CriticalPath
from gatorpy.analysis.totals.interrupt_times import InterruptTimes
from gatorpy.analysis.totals.phases import Phases
from gatorpy.analysis.totals.residency import Residency
from gatorpy.analysis.totals.resources import DEVICES, Resources, Saturation
from gatorpy.analysis.totals.tick_times import TickTimes
from gatorpy.analysis.totals.waits import Rivals, Waits
from gatorpy.formats.stream.roles import Role, Scope


class Analyses:
    """Make it as the driver starts. An analysis that the report does not need stays empty."""

    def __init__(self, driver: Driver, query: Query, for_overview: bool) -> None:
        reader, meta = driver.reader, driver.reader.meta
        # A stream can name its workload after its first batch.
        may_be_narrowed = is_narrowed(reader, query) or (
            reader.source.is_stream and not query.system
        )
        of_tasks = for_overview and (may_be_narrowed or meta.scope is Scope.WORKLOAD)
        by_task, by_cpu = (
            query.subject is Subject.TASK or of_tasks,
            query.subject is Subject.CPU or for_overview,
        )
        unused = Driver(reader)

        def given(is_needed: bool) -> Driver:
            return driver if is_needed else unused

        self.profiles, self.phases = driver.need(Profiles, query), given(for_overview).need(Phases)
        self.times = given((by_task or by_cpu) and meta.sees_switches).need(CpuTimes)
        self.ticks = given(by_task and meta.is_ptrace).need(TickTimes)
        self.exits = given(by_task and not meta.is_ptrace).need(ExitCounts)
        self.waits = given(by_task and not meta.is_ptrace).need(Waits)
        self.idle = given(by_cpu).need(Residency, Role.IDLE)
        self.frequency = given(by_cpu).need(Residency, Role.FREQUENCY)
        self.interrupts = given(by_cpu).need(InterruptTimes)
        has_energy = (meta.sensors.total or meta.sensors.model) and query.time is Time.RUNNING
        self.ledger = driver.need(Ledger, query) if has_energy else None
        self.rivals = driver.need(Rivals) if of_tasks and meta.scope is Scope.SYSTEM else None
        is_timed = (meta.sees_switches or meta.is_ptrace) and not reader.selection.filters.cpus
        has_path = of_tasks and is_timed and query.time is Time.RUNNING
        self.path = driver.need(CriticalPath, query.system, stacks=False) if has_path else None
        self.resources = given(by_task or for_overview).need(Resources)
        has_devices = meta.has_role(Role.DEVICE_LOAD) or any(
            sensor.quantity in DEVICES for sensor in meta.sensors.all.values()
        )
        self.saturation = driver.need(Saturation) if has_path and has_devices else None
        blocked = replace(query, time=Time.BLOCKED)
        self.blocked = driver.need(Profiles, blocked) if of_tasks and meta.has_wait_stacks else None
