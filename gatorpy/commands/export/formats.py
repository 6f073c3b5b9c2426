"""The formats that `export` writes."""

from __future__ import annotations

from typing import NamedTuple


class Format(NamedTuple):
    purpose: str
    endings: tuple[str, ...]  # of the file names that mean it; the first is for the default name
    is_binary: bool = False
    packages: tuple[str, ...] = ()  # what it imports from the extra `all`
    writer: str = ""  # its module here, if that has another name


FORMATS = {
    "svg": Format("a flame graph, for a browser", (".svg",)),
    "html": Format("an overview, a flame graph and a table, for a bug report", (".html", ".htm")),
    "folded": Format("a line for each stack, for flamegraph.pl", (".folded", ".collapsed")),
    "pprof": Format("for go tool pprof", (".pb.gz", ".pprof", ".pprof.gz"), is_binary=True),
    "speedscope": Format("a profile for each thread", (".speedscope.json", ".speedscope")),
    "callgrind": Format("for KCachegrind and callgrind_annotate", (".callgrind",)),
    "firefox": Format("for the Firefox Profiler", (".firefox.json",)),
    "perfetto": Format(
        "a timeline of each CPU",
        (".pftrace", ".perfetto-trace", ".perfetto"),
        is_binary=True,
        packages=("perfetto", "google.protobuf"),
        writer="perfetto.trace",
    ),
    "parquet": Format(
        "tables, for DuckDB or Spark", (".parquet",), is_binary=True, packages=("pyarrow",)
    ),
}
