"""One page to attach to a bug report: overview, flame graph and table. It loads nothing."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from typing import BinaryIO

from gatorpy.analysis.query import Time
from gatorpy.analysis.weighing import Weighing
from gatorpy.commands.export import svg
from gatorpy.commands.export.sample_sums import sums_by
from gatorpy.commands.export.svg_page import FlameGraph, write_page
from gatorpy.commands.report import fields
from gatorpy.commands.report.about import about
from gatorpy.commands.report.heading import legend
from gatorpy.commands.report.overview_text import format_overview
from gatorpy.commands.report.report import plan_report
from gatorpy.model.rows import Report
from gatorpy.text.names import shorten
from gatorpy.text.words import printable

_MOST_ROWS, _LONGEST_NAME = 2000, 500
_COLUMNS, _LINES = 130, 1000  # of a screen that has room for the whole overview
_ROW_PIXELS, _HEAD_PIXELS, _TALLEST = 18, 140, 800
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 1400px; margin: 1.5em auto; padding: 0 1.5em }
h1 { font-size: 1.4em; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin: 1.6em 0 .5em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1em 1.2em }
dd { margin: 0; overflow-wrap: anywhere }
dt, small, .error { opacity: .7 }
pre { white-space: pre-wrap; margin: 0 }
ul { margin: 0; padding: .6em 2em; border-left: 4px solid #e69f00; background: #e69f0022 }
iframe { width: 100%; box-sizing: border-box; border: 1px solid #8886; background: #fff }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15em .6em; text-align: right; white-space: nowrap; vertical-align: top }
th { position: sticky; top: 0; background: Canvas; border-bottom: 1px solid #888 }
th button { all: unset; cursor: pointer; outline: revert }
th[aria-sort=descending] button::after { content: " \\25be" }
th[aria-sort=ascending] button::after { content: " \\25b4" }
tbody tr:nth-child(even) { background: #8881 }
.name { text-align: left; white-space: normal; overflow-wrap: anywhere }
"""
_SCRIPT = """
addEventListener("keydown", (event) => {
  if (event.key !== "/") return;
  event.preventDefault();
  const frame = document.querySelector("iframe");
  frame.focus();
  frame.contentWindow.postMessage("search", "*");
});
const [body] = document.querySelector("table").tBodies;
const heads = [...document.querySelectorAll("th")];
heads.forEach((head, column) => head.addEventListener("click", () => {
  const isName = head.className === "name";
  const rises = head.ariaSort ? head.ariaSort === "descending" : isName;
  const key = (row) => row.cells[column].dataset.value ?? row.cells[column].textContent;
  const compare = (a, b) => (isName ? key(a).localeCompare(key(b)) : key(a) - key(b));
  body.append(...[...body.rows].sort((a, b) => (rises ? compare(a, b) : compare(b, a))));
  for (const other of heads) other.ariaSort = null;
  head.ariaSort = rises ? "ascending" : "descending";
}));
"""
_NUMBERS = {
    "self_pct": "Self",
    "total_pct": "Total",
    "samples": "Samples",
    "running_s": "Running s",
    "blocked_s": "Blocked s",
    "joules": "Joules",
}


def write(weighing: Weighing, out: BinaryIO) -> None:
    # The overview is always that of `gatorpy report`, whatever the graph is weighed by.
    plain = replace(weighing.query, time=Time.RUNNING, by_energy=False, idle_power_w=None)
    overview = plan_report(weighing.driver, plain, True)
    table = (
        overview if plain == weighing.query else plan_report(weighing.driver, weighing.query, False)
    )
    graph = svg.graph_of(weighing, sums_by(weighing, "stack", "label"))
    report = table()
    warnings = list(dict.fromkeys([*graph.warnings, *map(printable, report["warnings"])]))
    summary = report if table is overview else overview()
    page = _page(replace(graph, warnings=()), report, summary, about(weighing.reader), warnings)
    out.writelines(f"{line}\n".encode() for line in page)


def _page(
    graph: FlameGraph,
    report: Report,
    summary: Report,
    meta: list[tuple[str, str]],
    warnings: list[str],
) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>{_text(graph.title)}</title><style>{_STYLE}</style>"
    yield f"<h1>{_text(graph.title)}</h1><dl>"
    yield from (f"<dt>{name}</dt><dd>{_text(value)}</dd>" for name, value in meta)
    yield "</dl>"
    if warnings:
        yield f"<h2>Warnings</h2><ul>{''.join(f'<li>{_text(one)}</li>' for one in warnings)}</ul>"
    # Less its title, which is above, and its last line, which is about flags.
    overview = format_overview(summary | {"rows": []}, _COLUMNS, _LINES)[0][1:-1]
    yield "<h2>Overview</h2><pre>" + "\n".join(map(_text, overview)).rstrip() + "</pre>"
    yield f"<h2>Flame graph</h2>{_frame(graph)}"
    yield "<h2>Functions</h2>"
    yield from _table(report) if report["rows"] else ["<p>There are no samples.</p>"]
    yield "</html>"


def _frame(graph: FlameGraph) -> str:
    """The graph's script takes its whole window, so it gets one of its own."""
    write_page(graph, drawn := io.BytesIO())
    inner = "<!doctype html><body style='margin:0'>" + drawn.getvalue().decode().partition("\n")[2]
    depth = max((box.depth for box in graph.boxes), default=0)
    height = min(_HEAD_PIXELS + _ROW_PIXELS * (depth + 1), _TALLEST)
    quoted = inner.replace("&", "&amp;").replace("'", "&#39;")  # its many " then cost nothing
    return (
        f'<iframe title="Flame graph" sandbox="allow-scripts" height="{height}"'
        f" srcdoc='{quoted}'></iframe>"
    )


def _table(report: Report) -> Iterator[str]:
    rows = report["rows"][:_MOST_ROWS]
    keys = [key for key in _NUMBERS if any(row.get(key) is not None for row in rows)]
    yield f"<p>{_text(legend(report))}</p><table><thead><tr>"
    for key in keys:
        order = ' aria-sort="descending"' if key == "self_pct" else ""
        yield f"<th{order}><button>{_NUMBERS[key]}</button></th>"
    yield from (f'<th class="name"><button>{one}</button></th>' for one in ("Function", "Binary"))
    yield "</tr></thead><tbody>"
    for row in rows:
        function, binary = (
            _text(shorten(row[key], _LONGEST_NAME)) for key in ("function", "binary")
        )
        function += " <small>(inlined)</small>" if row["inlined"] else ""
        names = f'<td class="name">{function}</td><td class="name">{binary}</td>'
        yield f"<tr>{''.join(_number(row, key) for key in keys)}{names}</tr>"
    yield "</tbody></table>"
    if rest := len(report["rows"]) - len(rows):
        yield f"<p>And {rest:,} more, which gatorpy report has.</p>"
    yield f"<script>{_SCRIPT}</script>"


def _number(row: fields.Fields, key: str) -> str:
    if (value := row.get(key)) is None:
        return '<td data-value="-1">-</td>'
    shown = f"{value:,}" if key == "samples" else fields.amount(value)
    if key.endswith("_pct"):
        error = fields.margin(row, key.removesuffix("_pct"))
        shown = f"{value:.1f}%" + (f' <span class="error">{error}</span>' if error else "")
    return f'<td data-value="{value}">{shown}</td>'


def _text(text: str) -> str:
    return escape(printable(text))
