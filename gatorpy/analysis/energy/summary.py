"""A report's `energy`, and what makes its figures less than they seem."""

from __future__ import annotations

from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.query import Query, Subject
from gatorpy.formats.stream.roles import Scope
from gatorpy.model.rows import Energy
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import BASELINE, IDLE_TIME, OTHERS, UNSAMPLED
from gatorpy.text.words import count_of

_SLOW_S = 0.1
_REPEATS = 3  # of one value, on average, from which a sensor is slower than it is read
_UNMIXED_ENOUGH = 0.8
_MUCH = 0.1
_NOTABLE = 0.01  # of the time or the energy


def has_energy(ledger: Ledger) -> bool:
    """A sensor that has never shown any is taken to be dead. A model may truly give none."""
    return ledger.total_j > 0 if ledger.meter else ledger.measured_ns > 0


def energy_summary(reader: Reader, ledger: Ledger) -> Energy:
    sensor, measured_s = reader.meta.sensors.total, ledger.measured_ns / 1e9
    is_known = has_energy(ledger)

    def apart_j(stand_in: int, can_tell: bool = True) -> float | None:
        return ledger.apart.of([stand_in])[0] if is_known and can_tell else None

    return {
        "total_j": ledger.total_j if is_known else None,
        "mean_w": ledger.total_j / measured_s if is_known and measured_s else None,
        "idle_j": apart_j(IDLE_TIME, bool(ledger.sees_all and sensor)),
        "other_processes_j": apart_j(OTHERS, reader.meta.scope is Scope.SYSTEM),
        "unseen_j": apart_j(UNSAMPLED),
        "baseline_j": apart_j(BASELINE),
        "source": "measured" if sensor else "estimated",
        "sensor": sensor.name if sensor else "model",
        "gap_s": _gap_ns(reader, ledger) / 1e9,
    }


def energy_warnings(reader: Reader, ledger: Ledger, query: Query) -> list[str]:
    sensor, meter = reader.meta.sensors.total, ledger.meter
    name = f"the sensor {sensor.name}" if sensor else "the model"
    if not has_energy(ledger):
        why = "has no frequencies to go by"
        if meter:
            is_stuck = meter.readings > 1 and not meter.has_moved
            why = "never moved" if is_stuck else "gave too few readings"
        return [f"the energy is not known: {name} {why}. See others with gatorpy list."]
    found = []
    if not meter:
        found.append(
            "the energy is an estimate, from the kernel's model of its busy CPUs. It leaves out"
            " idle power, memory and the rest of the board."
        )
    elif not meter.has_moved:
        found.append(f"{name} never moved from {meter.first:g} W, so energy only follows time.")
    if (gap_ns := _gap_ns(reader, ledger)) > _NOTABLE * ledger.measured_ns or (
        gap_ns and meter and meter.failures
    ):
        failed = (
            f" ({count_of(meter.failures, 'reading')} failed)" if meter and meter.failures else ""
        )
        found.append(f"{name} has gaps{failed}: the energy of {gap_ns / 1e9:.3f} s is left out.")
    if meter:
        found += _unseen(reader, ledger, query)
    if meter and query.subject is Subject.CODE:
        found += _too_slow(name, ledger)
    sampling = reader.meta.sampling or {}
    if query.subject is Subject.CODE and sampling and ledger.unsampled_j > _MUCH * ledger.total_j:
        found.append(
            f"{ledger.unsampled_j / ledger.total_j:.0%} of the energy went to threads in time"
            " slices too brief to be sampled, and is in [unsampled]. Raise -F, or see"
            " --by thread."
        )
    if reader.meta.scope is Scope.SYSTEM and sampling.get("event", "").startswith("cpu-clock"):
        found.append(
            "sampling on cpu-clock keeps idle CPUs awake, so they use more energy than they would."
            " Sample on cycles, lower -F, or use --workload-only."
        )
    return found


def _gap_ns(reader: Reader, ledger: Ledger) -> int:
    return max(0, reader.windows.between(0, reader.end_ns) - ledger.measured_ns)


def _unseen(reader: Reader, ledger: Ledger, query: Query) -> list[str]:
    meta, found = reader.meta, []
    if meta.scope is not Scope.SYSTEM or not all(map(meta.is_recorded, meta.cpus)):
        found.append(
            "the sensor sees the whole machine, and this recording does not. What it shows is given"
            " all the energy while it ran, and the rest of the time is [unsampled]."
        )
    if query.idle_power_w:
        asked_j = query.idle_power_w * ledger.measured_ns / 1e9
        if ledger.apart.of([BASELINE])[0] < (1 - 5 * _NOTABLE) * asked_j:
            found.append("--idle-power is often more than the sensor showed, and took only that.")
    return found


def _too_slow(name: str, ledger: Ledger) -> list[str]:
    interval_s = ledger.measured_ns / 1e9 / max(1, ledger.intervals)
    if interval_s <= _SLOW_S and ledger.unmixed_j >= _UNMIXED_ENOUGH * ledger.sampled_j:
        hold_s = ledger.measured_ns / 1e9 / max(1, ledger.holds)
        is_mixed = ledger.held_unmixed < _UNMIXED_ENOUGH * ledger.held_samples
        if not (ledger.holds > 1 and is_mixed and hold_s > _REPEATS * interval_s):
            return []
        return [
            f"{name} is too slow to tell these functions apart: its value changed only every"
            f" {hold_s * 1e3:.0f} ms, and all that ran meanwhile is shown at the same power."
            " Run each phase for longer, or have the sensor average less."
        ]
    return [
        f"{name} is too slow to tell these functions apart: it gave a value every"
        f" {interval_s * 1e3:.0f} ms, and all that ran within one is shown at the same power."
        " Raise --sensor-rate if it can go faster, or run each phase for longer."
    ]
