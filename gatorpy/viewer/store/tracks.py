"""Frequencies, counters' rates and sensors' readings, summed up by pixel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.counter_rates import CounterRates, SampledRates
from gatorpy.analysis.timeline.cpu_states import CpuStates
from gatorpy.analysis.timeline.sensors import SensorSpans, shown_name, shown_unit
from gatorpy.analysis.timeline.spans import Levels, inside
from gatorpy.arrays.table import Array, Table
from gatorpy.formats.stream.roles import Role
from gatorpy.frozen import frozen
from gatorpy.read.metadata import Metadata
from gatorpy.text.cpu_list import name_cpus
from gatorpy.viewer.store.pixels import levels
from gatorpy.viewer.store.spans import SpanRows, in_row

RATE_STEP_NS = 5_000_000
_SAMPLED_STEP_NS = 20_000_000
_KINDS = {"power": "power", "energy": "power", "temperature": "temperature"}
_KINDS |= dict.fromkeys(("load", "busy", "bandwidth", "throttled"), "device")
_TITLES = {"frequency_cap": "frequency cap", "device_frequency": "frequency"}
_ORDER = ("frequency", "ipc", "power", "temperature", "device", "counter", "sensor")
_Key = tuple[str, int]  # a kind or a counter's name, and a CPU or a sensor's number


@frozen
class Cluster:
    name: str
    cpus: list[int]


@frozen
class Graph:
    id: str
    kind: str
    title: str
    unit: str
    cluster: int | None
    keys: list[_Key]


def clusters(meta: Metadata) -> list[Cluster]:
    members: dict[int, list[int]] = {}
    for cpu in sorted(meta.cpus):
        members.setdefault(meta.cpus[cpu].cluster, []).append(cpu)
    groups = list(members.values())
    names = [next(filter(None, (meta.cpus[cpu].name for cpu in cpus)), "") for cpus in groups]
    sizes = [meta.cluster_sizes().get(cluster, "") for cluster in members]
    pairs = zip(names, sizes, strict=True)
    names = [name if names.count(name) == 1 else f"{name} {size}".strip() for name, size in pairs]
    return [
        Cluster(name if name and names.count(name) == 1 else f"{name} {where}".strip(), cpus)
        for name, cpus, where in zip(names, groups, map(name_cpus, groups), strict=True)
    ]


class Graphs:
    def __init__(self, driver: Driver, offline_ns: Callable[[int, Array], Array]) -> None:
        self.spans = SpanRows()
        self._reader, self._offline_ns = driver.reader, offline_ns
        self._frequency = driver.need(CpuStates, Role.FREQUENCY)
        self._sensors, self._rates = (
            driver.need(SensorSpans),
            driver.need(CounterRates, RATE_STEP_NS),
        )
        self._sampled = driver.need(SampledRates, _SAMPLED_STEP_NS)
        self._rows: dict[_Key, int] = {}
        self._from_samples: set[_Key] = set()
        self._quotas: dict[_Key, str] = {}  # each sensor's cgroup

    def add(self, now_ns: int | None) -> None:
        """Takes what the driver's latest batch ended, and what is open at `now_ns`."""
        counters, frequency = self._reader.meta.counters, self._frequency
        found = [_in_hertz(cpu, spans) for cpu, spans in frequency.closed.items()]
        found += [((f"counter {counters[n]}", cpu), spans) for cpu, n, spans in self._rates.closed]
        sampled = {(f"counter {name}", cpu): spans for cpu, name, spans in self._sampled.closed}
        self._from_samples.update(sampled)
        found += sampled.items()
        for number, sensor, spans in self._sensors.known():
            found.append((("sensor", number), spans))
            if sensor.quantity == "throttled" and len(spans):
                self._quotas["sensor", number] = sensor.name
        self.spans.add(self._in_rows(found))
        found = [_in_hertz(cpu, frequency.open(cpu, now_ns)) for cpu in frequency.closed if now_ns]
        self.spans.show_open(self._in_rows(found))

    def listed(self) -> list[Graph]:
        """Returns the graphs that have had a value."""
        meta, found = self._reader.meta, []
        every = clusters(meta)
        for number, cluster in enumerate(every):
            whose = f"{cluster.name} " if len(every) > 1 else ""
            frequency, cycles, instructions = (
                self._keys(name, cluster.cpus)
                for name in ("frequency", "counter cycles", "counter instructions")
            )
            own = [("frequency", "frequency", "frequency", "Hz", frequency)]
            own.append(("ipc", "ipc", "IPC", "", cycles and instructions and instructions + cycles))
            for place, name in enumerate(dict.fromkeys([*meta.counters, *meta.sample_counters])):
                keys = self._keys(f"counter {name}", cluster.cpus)
                own.append((f"counter{place}", "counter", name, "/s", keys))
            for name, kind, title, unit, keys in own:
                found.append(Graph(f"{name}:{number}", kind, whose + title, unit, number, keys))
        for number, sensor in self._sensors.sensors.items():
            kind, keys = _KINDS.get(sensor.quantity, "sensor"), self._keys("sensor", [number])
            title = f"{shown_name(sensor)} {_TITLES.get(sensor.quantity, '')}".strip()
            unit = "°C" if kind == "temperature" else shown_unit(sensor)
            found.append(Graph(f"sensor:{number}", kind, title, unit, None, keys))
        return sorted((one for one in found if one.keys), key=lambda one: _ORDER.index(one.kind))

    def pixels(self, tracks: list[Graph], edges_ns: Array) -> list[Table]:
        """Returns each track's `mean` and, except for rates, `low` and `high`. NaN where not
        known."""
        keys = {key for track in tracks for key in track.keys}
        of_keys = {
            key: levels(self.spans, self._rows[key], edges_ns, not key[0].startswith("counter "))
            for key in keys
        }
        with np.errstate(divide="ignore", invalid="ignore"):
            return [self._combined(track, of_keys, edges_ns) for track in tracks]

    def throttled_s(self, edges_ns: Array) -> dict[str, float]:
        """Returns how long a quota held each cgroup between two moments, if at all."""
        areas = {
            cgroup: float(levels(self.spans, self._rows[key], edges_ns, False).area[0])
            for key, cgroup in self._quotas.items()
        }
        return {cgroup: area / 100 / 1e9 for cgroup, area in areas.items() if area}

    def _combined(self, track: Graph, of_keys: dict[_Key, Table], edges_ns: Array) -> Table:
        def rate(keys: list[_Key]) -> Array:
            """Returns the rate of those CPUs together. One that is offline counts nothing."""
            total = np.zeros(len(edges_ns) - 1)
            for key in keys:
                own = of_keys[key]
                rates = own.area / (own.known_ns + self._offline_ns(key[1], edges_ns))
                # A CPU has no sampled rate until its first sample.
                total += np.nan_to_num(rates) if key in self._from_samples else rates
            return np.where(sum(of_keys[key].known_ns for key in keys), total, np.nan)

        if track.kind == "counter":
            mean = rate(track.keys)
        elif track.kind == "ipc":
            cycles = [key for key in track.keys if key[0] == "counter cycles"]
            mean = rate([key for key in track.keys if key not in cycles]) / rate(cycles)
        else:
            parts = [of_keys[key] for key in track.keys]
            return Table(
                mean=np.sum([p.area for p in parts], 0) / np.sum([p.known_ns for p in parts], 0),
                low=np.min([part.low for part in parts], axis=0),
                high=np.max([part.high for part in parts], axis=0),
            )
        return Table(mean=mean)

    def _keys(self, name: str, numbers: list[int]) -> list[_Key]:
        return [(name, number) for number in numbers if (name, number) in self._rows]

    def _in_rows(self, found: list[tuple[_Key, Levels]]) -> list[Table]:
        counted = (
            (key, inside(spans, self._reader.counting)) for key, spans in found if len(spans)
        )
        return [
            in_row(spans, self._rows.setdefault(key, len(self._rows)), spans.value)
            for key, spans in counted
        ]


def _in_hertz(cpu: int, spans: Levels) -> tuple[_Key, Levels]:
    return ("frequency", cpu), spans.replace(value=spans.value * 1e3)
