"""A report's `energy`, and what makes its figures less than they seem."""

from __future__ import annotations

from typing import Any

from gatorpy.analysis.code.spaces import BASELINE, IDLE_TIME, OTHERS, UNSAMPLED
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.question import BY_CODE, Question
from gatorpy.analysis.reader import Reader
from gatorpy.formats.roles import Scope
from gatorpy.formats.text import count_of

_KEYS = {
    IDLE_TIME: "idle_j",
    OTHERS: "other_processes_j",
    UNSAMPLED: "unseen_j",
    BASELINE: "baseline_j",
}
_SLOW_S = 0.1
_REPEATS = 3  # of one value, on average, from which a sensor is slower than it is read
_UNMIXED_ENOUGH = 0.8
_MUCH = 0.1
_NOTABLE = 0.01  # of the time or the energy


def has_energy(ledger: Ledger) -> bool:
    """A sensor that has never shown any is taken to be dead. A model may truly give none."""
    return ledger.total_j > 0 if ledger.meter else ledger.measured_ns > 0


def energy_summary(reader: Reader, ledger: Ledger) -> dict[str, Any]:
    sensor, measured_s = reader.facts.sensors.total, ledger.measured_ns / 1e9
    figures = {
        "total_j": ledger.total_j,
        "mean_w": ledger.total_j / measured_s if measured_s else None,
        **{key: ledger.apart.of([stand_in])[0] for stand_in, key in _KEYS.items()},
    }
    if not (ledger.sees_all and sensor):
        figures["idle_j"] = None
    if reader.facts.scope is not Scope.SYSTEM:
        figures["other_processes_j"] = None
    return (figures if has_energy(ledger) else dict.fromkeys(figures)) | {
        "source": "measured" if sensor else "estimated",
        "sensor": sensor.name if sensor else "model",
        "gap_s": _gap_ns(reader, ledger) / 1e9,
    }


def energy_warnings(reader: Reader, ledger: Ledger, question: Question) -> list[str]:
    sensor, meter = reader.facts.sensors.total, ledger.meter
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
        found += _blind_spots(reader, ledger, question)
    if meter and question.by in BY_CODE:
        found += _too_slow(name, ledger)
    sampling = reader.facts.sampling or {}
    if question.by in BY_CODE and sampling and ledger.unsampled_j > _MUCH * ledger.total_j:
        found.append(
            f"{ledger.unsampled_j / ledger.total_j:.0%} of the energy went to threads in turns too"
            " brief to be sampled, and is in [unsampled]. Raise -F, or see --by thread."
        )
    if reader.facts.scope is Scope.SYSTEM and sampling.get("event", "").startswith("cpu-clock"):
        found.append(
            "sampling on cpu-clock keeps idle CPUs awake, so they use more energy than they would."
            " Sample on cycles, lower -F, or use --workload-only."
        )
    return found


def _gap_ns(reader: Reader, ledger: Ledger) -> int:
    return max(0, reader.windows.between(0, reader.end_ns) - ledger.measured_ns)


def _blind_spots(reader: Reader, ledger: Ledger, question: Question) -> list[str]:
    facts, found = reader.facts, []
    if facts.scope is not Scope.SYSTEM or not all(map(facts.is_recorded, facts.cpus)):
        found.append(
            "the sensor sees the whole machine, and this recording does not. What it shows is given"
            " all the energy while it ran, and the rest of the time is [unsampled]."
        )
    if question.idle_power_w:
        asked_j = question.idle_power_w * ledger.measured_ns / 1e9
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
