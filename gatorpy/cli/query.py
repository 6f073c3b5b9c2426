"""`gatorpy query`."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace

from gatorpy.cli import arguments, reading, terminal
from gatorpy.commands.many import Warnings
from gatorpy.commands.query import rows
from gatorpy.commands.query.data_set import engine_over
from gatorpy.commands.query.tables import VIEWS, View
from gatorpy.commands.report.csv import format_csv
from gatorpy.text.columns import table_width

_ROWS = 100


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "query",
        "Ask SQL of captures. With no SQL, list the tables.",
        "gatorpy query [SQL] [CAPTURE or DIR...] [options]",
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="SQL, CAPTURE, DIR", help="SQL can be - for standard input")
    add("--spark", metavar="URL", help="run it on Spark: local[*], spark://HOST:7077 or sc://HOST")
    help_text = f"rows of a table to show; 0 for all (default: {_ROWS})"
    add("--limit", type=arguments.count, default=_ROWS, metavar="N", help=help_text)
    parser.add_forms()
    reading.add_no_inline(parser)
    reading.add_weights(parser)
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    sql, paths = _split(given.words)
    if not (sql or paths or os.path.exists(arguments.DEFAULT_CAPTURE)):
        return _list(VIEWS, given)
    reading.require("query", "pyarrow", "pyspark" if given.spark else "duckdb")
    spark, warnings = given.spark and given.spark.strip(), Warnings()
    paths, progress = paths or [arguments.DEFAULT_CAPTURE], reading.counting_progress()
    try:
        with engine_over(paths, spark, reading.conversion(given), warnings, progress) as engine:
            if not sql:
                return _list(VIEWS | engine.tracepoints(), given)
            reader = engine.run(sql)
            if given.json or given.csv:
                terminal.show((rows.as_json if given.json else rows.as_csv)(reader))
            else:
                terminal.show(rows.as_table(reader, given.limit, table_width(given.wide)))
    finally:
        terminal.warn(warnings.texts())
    return 0


def _split(words: list[str]) -> tuple[str, list[str]]:
    """The SQL comes first, or else is the word with a space that names no file."""
    if words[:1] == ["-"]:
        return sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip(), words[1:]
    for place, word in enumerate(words):
        if len(word.split()) != 1 and not os.path.exists(word):
            return word.strip(), words[:place] + words[place + 1 :]
    return "", words


def _list(views: dict[str, View], given: Namespace) -> int:
    found = [{"table": name, "columns": view.columns} for name, view in views.items()]
    if given.json:
        terminal.show([terminal.json_text({"rows": found})])
    elif given.csv:
        terminal.show(format_csv(found))
    else:
        terminal.show(rows.describe(views, shutil.get_terminal_size().columns))
    return 0
