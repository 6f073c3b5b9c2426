"""`doctor --self-test`: records and counts a known workload on each cluster, as a user would.

It reads the capture without numpy, which a 32-bit board lacks.
"""

from __future__ import annotations

import json
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

import msgpack

from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Role
from gatorpy.linux import known_workload
from gatorpy.linux.machine import Machine
from gatorpy.record.perf.probing import Prober

_SECONDS = 1.0
_SAMPLE = struct.Struct("=I2xHQQ16xQ")  # its type, size, id, ip and period
_TIMES = ("cpu-clock", "cpu-time")
Result = dict[str, Any]


class _Failed(Exception):
    pass


def self_test(machine: Machine, gatorpy: list[str]) -> list[Result]:
    """Checks each cluster. A result has the `cpu`, a `name`, what was `expected` and `measured`,
    and whether that `agrees`. That is None if nothing could be measured, and `cause` says why."""
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="gatorpy-") as folder:
        for cpu in Prober(machine).one_cpu_per_cluster():
            place = {"cpu": cpu, "cluster": machine.cpus[cpu].cluster}
            results += [place | result for result in _Trial(gatorpy, cpu, folder).results()]
    return results


class _Trial:
    def __init__(self, gatorpy: list[str], cpu: int, folder: str) -> None:
        self._gatorpy, self._cpu, self._path = gatorpy, cpu, os.path.join(folder, f"{cpu}")
        self._cycles_each: float | None = None  # for an iteration of the loop, as counted

    def results(self) -> Iterator[Result]:
        try:
            yield from self._counts()
        except _Failed as failure:  # as where only the ptrace engine is allowed
            yield _unmeasured("counts", str(failure))
        try:
            yield from self._samples()
        except _Failed as failure:
            yield _unmeasured("samples", str(failure)) | {"agrees": False}

    def _counts(self) -> Iterator[Result]:
        (idle, before), (busy, after) = map(self._stat, (0, _SECONDS))
        iterations = sum(loop["iterations"] for loop in busy["loops"])
        rise = {name: after[name] - before[name] for name in after.keys() & before.keys()}
        for name, event, expected, tolerance in (
            ("CPU time, in ns", "task-clock", (busy["cpu_s"] - idle["cpu_s"]) * 1e9, 0.1),
            ("page faults", "page-faults", known_workload.PAGES_TOUCHED, 0.05),
            ("instructions", "instructions", iterations * known_workload.LOOP_INSTRUCTIONS, 0.05),
        ):
            if event in rise:
                yield _compared(name, expected, rise[event], tolerance * expected)
            else:
                yield _unmeasured(name, f"{event} is not counted here")
        self._cycles_each = rise["cycles"] / iterations if "cycles" in rise else None

    def _samples(self) -> Iterator[Result]:
        said = self._run("record", _SECONDS, "--raw", "--compress", "none")
        event, samples = _read_samples(self._path)
        weights = [
            sum(period for ip, period in samples if 0 <= ip - loop["address"] < said["code_bytes"])
            for loop in said["loops"]
        ]
        if not sum(weights):
            raise _Failed(f"no sample of {event} fell in the loops")
        times_s = [loop["cpu_s"] for loop in said["loops"]]
        expected, measured = (100 * one[0] / sum(one) for one in (times_s, weights))
        yield _compared(f"share of the longer loop, in % of {event}", expected, measured, 6)
        whole = sum(times_s) * 1e9
        if event not in _TIMES and self._cycles_each:
            whole = self._cycles_each * sum(loop["iterations"] for loop in said["loops"])
        if event in _TIMES or self._cycles_each:
            yield _compared(f"sampled {event} in all", whole, sum(weights), 0.2 * whole)

    def _stat(self, seconds: float) -> tuple[Result, dict[str, float]]:
        said = self._run("stat", seconds, "--json", "-e", "task-clock,faults,cycles,instructions")
        with open(self._path, encoding="utf-8") as file:
            counts = [count for count in json.load(file)["counts"] if count["value"] is not None]
        names = {"faults": "page-faults"}
        return said, {names.get(c["event"], c["event"]): c["value"] for c in counts}

    def _run(self, subcommand: str, seconds: float, *options: str) -> Result:
        if not (workload := known_workload.command(seconds)):
            raise _Failed("there is no known workload for this kind of CPU")
        words = [subcommand, *options, "-o", self._path, "--pin", str(self._cpu), "--", *workload]
        done = subprocess.run([*self._gatorpy, *words], capture_output=True, text=True, check=False)
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if not line.startswith(" ")]
            raise _Failed((lines or ["it failed"])[-1].removeprefix("gatorpy: ").rstrip("."))
        return dict(json.loads(done.stdout))


def _read_samples(path: str) -> tuple[str, list[tuple[int, int]]]:
    """The sampled event, and each sample's ip and period."""
    event, ids, samples = "", set[int](), []
    with open(path, "rb") as file:
        for _, kind, _, _, body in msgpack.Unpacker(file, strict_map_key=False):
            if kind == Kind.EVENT.value and body["role"] == Role.SAMPLER.value:
                event, ids = body["name"], ids | set(body["ids"])
            data, at = body["data"] + bytes(_SAMPLE.size) if kind == Kind.DATA.value else b"", 0
            while at < len(data) - _SAMPLE.size:
                record_type, size, identifier, ip, period = _SAMPLE.unpack_from(data, at)
                if record_type == Record.SAMPLE and identifier in ids:
                    samples.append((ip, period))
                at += size
    return event, samples


def _compared(name: str, expected: float, measured: float, tolerance: float) -> Result:
    agrees = abs(measured - expected) <= tolerance
    return {
        "name": name,
        "expected": expected,
        "measured": measured,
        "agrees": agrees,
        "cause": None,
    }


def _unmeasured(name: str, cause: str) -> Result:
    return {"name": name, "expected": None, "measured": None, "agrees": None, "cause": cause}
