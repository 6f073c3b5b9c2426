"""What always-on recording costs, and what a query over many captures does."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from gatorpy.formats.stream import framing
from gatorpy.formats.stream.spares import Encoder

from .bench import GATORPY, Bench, BenchError
from .figures import Figure, ratio

_ALWAYS_ON = (*GATORPY, "record", "-a", "-g", "-F", 19)
_SQL = "SELECT function, sum(weight) FROM samples GROUP BY function ORDER BY 2 DESC LIMIT 20"
_INTERVAL_S, _DAY_S = 300, 86_400


def always_on(bench: Bench) -> Iterator[Figure]:
    """the always-on setting on this machine as it is, for one interval of five minutes; one run"""
    words = ("--rotate", _INTERVAL_S, "--duration", _INTERVAL_S - 1, "-o", "always")
    cost = bench.cost(*_ALWAYS_ON, *words)
    size_mb = sum(path.stat().st_size for path in (bench.folder / "always").iterdir()) / 1e6
    sql = f"SELECT count(*) / {_INTERVAL_S} AS rate FROM slices"
    [row] = json.loads(bench.gatorpy("query", "--json", sql, "always"))["rows"]
    yield Figure("switches a second", "", [row["rate"]], digits=0)
    yield Figure(
        "CPU, with start and packing", "%", [100 * cost.cpu_s / cost.wall_s], under=1, digits=2
    )
    yield Figure("a day's captures", "MB", [size_mb * _DAY_S / _INTERVAL_S], digits=0)


def queries(bench: Bench) -> Iterator[Figure]:
    """a second query over 1,000 copies of a busy minute with that setting, and over 100"""
    work = (bench.build("calls", "-O1", "-fno-omit-frame-pointer"), 600)
    bench.run(*_ALWAYS_ON, "--duration", 60, "-o", "minute.gpy", "--", *work)
    for number in range(1000):
        folder = bench.folder / "fleet" / str(number // 100)
        folder.mkdir(parents=True, exist_ok=True)
        _copy(bench.folder / "minute.gpy", folder / f"{number}.gpy", f"board-{number}")
    asked = [(*GATORPY, "query", _SQL, folder) for folder in ("fleet", "fleet/0")]
    first = bench.cost(*asked[0])
    sql = "SELECT count(DISTINCT host) AS hosts, count(*) AS samples FROM samples"
    [row] = json.loads(bench.gatorpy("query", "--json", sql, "fleet"))["rows"]
    if row["hosts"] != 1000:
        raise BenchError(f"the query saw {row['hosts']} captures.")
    many, few = bench.in_turn(*asked)
    tables = sum(path.stat().st_size for path in bench.folder.glob("cache/tables/*.parquet"))
    yield Figure("samples", "", [row["samples"]], digits=0)
    yield Figure("a capture", "kB", [(bench.folder / "minute.gpy").stat().st_size / 1e3], digits=0)
    yield Figure("its tables", "kB", [tables / 1e6], digits=0)
    yield Figure("first query", "s", [first.wall_s])
    walls = [[cost.wall_s for cost in runs] for runs in (many, few)]
    yield Figure("second query", "s", walls[0], at_most=2, digits=2)
    yield Figure("  peak memory", "MB", [cost.peak_mb for cost in many], under=1000, digits=0)
    yield Figure("  over 100", "s", walls[1], digits=2)
    yield ratio("  ratio", *walls, at_most=11)
    shutil.rmtree(bench.folder / "fleet")


def _copy(source: Path, path: Path, host: str) -> None:
    header, *rest = framing.Decoder().feed(source.read_bytes())
    encoder = Encoder()
    frames = [(header.kind, header.body | {"hostname": host}), *((f.kind, f.body) for f in rest)]
    path.write_bytes(b"".join(encoder.encode(*frame) for frame in frames))
