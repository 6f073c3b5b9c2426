"""Runs SQL over Parquet files: here on DuckDB, or on Spark."""

from __future__ import annotations

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gatorpy.commands.query import tables
from gatorpy.commands.query.tables import ROWS, VIEWS, View
from gatorpy.errors import CaptureError, QueryError

_ROWS_AT_ONCE = 1 << 14
_LONGEST_CAUSE = 400
_SEE = "See the tables and their columns with: gatorpy query"


class Engine(ABC):
    failure: type[Exception]

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def execute(self, sql: str) -> Any:
        """Returns an Arrow reader of the rows."""

    @abstractmethod
    def define(self, sql: str) -> None: ...

    def tracepoints(self) -> dict[str, View]:
        rows = self.execute(tables.FIELDS).read_all().to_pylist()
        return tables.tracepoint_views(tuple(row.values()) for row in rows)

    def run(self, sql: str) -> Any:
        """Each view costs a look at the files, so only those that it names are made."""
        self._define_named(VIEWS, sql)
        try:
            return self.execute(sql)
        except self.failure as failure:
            is_missing = re.search("Catalog Error: Table|TABLE_OR_VIEW_NOT_FOUND", str(failure))
            if not (is_missing and self._define_named(self.tracepoints(), sql)):
                raise
        return self.execute(sql)

    def _define_named(self, views: dict[str, View], sql: str) -> bool:
        named = views.keys() & set(re.findall(r"\w+", sql.lower()))
        for name in named:
            self.define(views[name].definition(name))
        return bool(named)


class DuckDb(Engine):
    def __init__(self, files: list[str], resources: ExitStack) -> None:
        import duckdb

        self.failure = duckdb.Error
        spill = resources.enter_context(tempfile.TemporaryDirectory())
        settings: dict[str, Any] = {"temp_directory": spill}
        settings |= {"autoinstall_known_extensions": False, "enable_external_file_cache": False}
        self._connection = resources.enter_context(duckdb.connect(config=settings))
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._files = [re.sub(r"[*?\[]", r"[\g<0>]", path) for path in files]

    def open(self) -> None:
        self._connection.read_parquet(self._files, hive_partitioning=False).create_view(ROWS)

    def define(self, sql: str) -> None:
        self._connection.execute(sql.replace("`", '"'))

    def execute(self, sql: str) -> Any:
        result = self._connection.sql(sql)
        if result is None:  # as from COPY
            result = self._connection.sql("SELECT true AS done")
        return result.to_arrow_reader(_ROWS_AT_ONCE)


class Spark(Engine):
    def __init__(self, url: str, paths: list[str], resources: ExitStack) -> None:
        from pyspark.sql import SparkSession

        self.failure, self._paths = Exception, paths  # its own, Java's and gRPC's
        builder = SparkSession.builder.appName("gatorpy")
        settings = {"spark.sql.session.timeZone": "UTC"}
        settings["spark.sql.sources.partitionColumnTypeInference.enabled"] = "false"
        if not url.startswith("sc://"):
            scratch = resources.enter_context(tempfile.TemporaryDirectory())
            settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
            settings |= {"spark.log.level": "OFF", "spark.sql.warehouse.dir": scratch}
        if url.startswith("local"):
            settings |= dict.fromkeys(
                ("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1"
            )
            settings["spark.sql.shuffle.partitions"] = str(os.cpu_count())
        builder = builder.remote(url) if url.startswith("sc://") else builder.master(url)
        try:
            with _silenced():
                self._session = builder.config(map=dict(settings)).getOrCreate()
        except Exception as failure:
            fix = "It needs Java 17 or later, and a URL such as local[*] or spark://HOST:7077."
            raise CaptureError(f"can't start Spark at {url}: {_cause(failure)}", fix) from None

    def open(self) -> None:
        folders = [path for path in self._paths if not os.path.isfile(path)]
        files = [path for path in self._paths if os.path.isfile(path)]
        groups = [[folder] for folder in folders] + [files] * bool(files)
        whole, *others = (self._session.read.parquet(*map(_literal, some)) for some in groups)
        for other in others:
            whole = whole.unionByName(other)
        whole.createOrReplaceTempView(ROWS)

    def define(self, sql: str) -> None:
        self._session.sql(sql)

    def execute(self, sql: str) -> Any:
        return self._session.sql(sql.strip().rstrip(";")).toArrow().to_reader()


def _literal(path: str) -> str:
    return path if "://" in path else re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", os.path.abspath(path))


@contextmanager
def _silenced() -> Iterator[None]:
    """Java keeps the standard error that it starts with, and logs much there."""
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def opened(paths: list[str], spark: str | None) -> Iterator[Engine]:
    """An engine's failure inside the block becomes a `QueryError`."""
    with ExitStack() as resources:
        engine = Spark(spark, paths, resources) if spark else DuckDb(paths, resources)
        import pyarrow

        try:
            engine.open()
            yield engine
        except BrokenPipeError:
            raise
        except (engine.failure, pyarrow.ArrowException, OSError) as failure:
            raise QueryError(_cause(failure), _SEE) from None


def _cause(failure: Exception) -> str:
    """Leaves out the plan, the echo of the query and Java's stack."""
    text = re.split(r"\n\s*(?:LINE \d|== SQL|JVM stack|at \w+\.)|SQLSTATE", str(failure).strip())[0]
    return " ".join(text.split())[:_LONGEST_CAUSE]
