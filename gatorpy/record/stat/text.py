"""`gatorpy stat` as a table or as CSV."""

from __future__ import annotations

import csv
import io
import textwrap
from typing import Any

from gatorpy.model.metrics import METRICS, PERCENT, RATIO, format_value
from gatorpy.record.stat.metrics import NOTHING_RAN
from gatorpy.text.columns import Column, format_table
from gatorpy.text.cpu_list import format_cpu_list, name_cpus
from gatorpy.text.words import format_command, printable

Value = dict[str, Any]
CSV_HEADER = "time_s,event,cpu,cluster,value,unit,running_pct,stddev,status,derived,derived_value"
_DERIVED = {
    "ipc": "{:.2f} instructions a cycle",
    "ghz": "{:.3f} GHz",
    "cpus_used": "{:.3f} CPUs used",
    "miss_pct": "{:.2f}% missed",
}
_PROSE_WIDTH, _MOST_NAMED = 78, 4
_ENDINGS = {"duration": "--duration had passed", "enter": "ENTER was pressed"}


def format_stat(result: Value) -> list[str]:
    workload, spread = result["workload"] or {}, result["elapsed_stddev_s"]
    subject = "the whole system"
    if workload.get("argv"):
        command = format_command(workload["argv"])
        subject = command if result["scope"] == "workload" else f"the whole system during {command}"
    elif workload:
        subject = f"process {', '.join(map(str, workload['pids']))}"
    if any(count["cgroup"] for count in result["counts"]):
        subject = subject.replace("the whole system", "each cgroup and those below it", 1)
    runs = f", mean of {result['runs']} runs" if result["runs"] > 1 else ""
    elapsed = f"{result['elapsed_s']:.6f}" + ("" if spread is None else f" +- {spread:.6f}")
    began = result["started"][:19].replace("T", " ")
    return [
        f"Counts for {subject}{runs}:",
        "",
        *(f"  {line}" for line in _table(result, result["scope"] == "system")),
        "",
        f"  {elapsed} s counted. Began {began}; ended because {_ending(result)}.",
        *(line for cluster in result["clusters"] for line in _metric_table(result, cluster)),
        *["", result["summary"]] * bool(result["summary"]),
    ]


def _metric_table(result: Value, cluster: Value) -> list[str]:
    own = [one for one in result["metrics"] if one["cluster"] == cluster["cluster"]]
    if not own:
        return []
    rows = [_metric_row(one) for one in own if one["value"] is not None]
    columns = [Column(""), Column("", is_text=True), Column("", is_text=True)]
    lines = format_table(columns, rows)[1:] if rows else []
    causes = list(dict.fromkeys(filter(None, (one["cause"] for one in own))))
    for cause in [NOTHING_RAN] if NOTHING_RAN in causes and not rows else causes:
        names = [one["name"] for one in own if one["cause"] == cause]
        listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
        is_all = cause == NOTHING_RAN or len(names) == len(own) > 1
        lines += textwrap.wrap(f"No {'metrics' if is_all else listed}: {cause}.", _PROSE_WIDTH)
    title = ", ".join(filter(None, (name_cpus(cluster["cpus"]), cluster["name"])))
    return ["", f"{printable(title)}:", *(f"  {line}" for line in lines)]


def _metric_row(value: Value) -> list[str]:
    metric = METRICS[value["name"]]
    about = {PERCENT: "of {}", RATIO: "{}, of all"}.get(metric.unit, f"{{}} {metric.unit}")
    return [format_value(metric.name, value["value"]), metric.name, about.format(metric.about)]


def format_interval(interval: Value, is_system: bool) -> list[str]:
    lines = _table(interval, is_system, least_width=16)[1:]
    for one in interval["metrics"]:
        if one["value"] is not None:
            shown = format_value(one["name"], one["value"])
            lines.append(f"{shown:>16}  {one['name']}, cluster {one['cluster']}")
    return [f"{interval['time_s']:10.3f} s  {line}" for line in lines]


def csv_rows(result: Value) -> list[str]:
    """Formats an interval or the totals, which have no time."""
    counts, time_s, energy = result["counts"], result.get("time_s"), result["energy"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for count in counts:
        derived = next(iter(count["derived"].items()), (None, None))
        fields = (count[name] for name in CSV_HEADER.split(",")[1:-2])
        cgroup = filter(None, [count["cgroup"]])
        writer.writerow(map(_as_text, (time_s, *fields, *derived, *cgroup)))
    for one in result["metrics"]:
        status = "not counted" if one["value"] is None else "counted"
        figures = (one["value"], one["unit"], one["running_pct"], None, status)
        writer.writerow((time_s, one["name"], None, one["cluster"], *figures, None, None))
    if energy:
        status = "not counted" if energy["total_j"] is None else "counted"
        figures = (energy["total_j"], "J", None, energy["stddev_j"], status)
        writer.writerow((time_s, "energy", None, None, *figures, "mean_w", energy["mean_w"]))
        for one in energy["cgroups"]:
            figures = (one["total_j"], "J", None, None, status)
            row = (time_s, "energy", None, None, *figures, None, None, one["cgroup"])
            writer.writerow(map(_as_text, row))
    return text.getvalue().splitlines()


def perf_rows(result: Value, separator: str) -> list[str]:
    """The columns of `perf stat -x`: value, unit, event, run time, its percentage, and a metric."""
    rows = []
    for count in result["counts"]:
        value, unit, running_pct = count["value"], count["unit"] or "", count["running_pct"]
        amount = f"<{count['status']}>" if value is None else f"{value:.{2 if unit else 0}f}"
        if unit == "ns":
            amount, unit = amount if value is None else f"{value / 1e6:.2f}", "msec"
        first = [f"{result['time_s']:.9f}"] if "time_s" in result else []
        first += [] if count["cpu"] is None else [f"CPU{count['cpu']}"]
        spread = (
            [f"{(count['stddev'] or 0) / (value or 1):.2%}"] if result.get("runs", 1) > 1 else []
        )
        ran = [f"{(count['running_s'] or 0) * 1e9:.0f}", f"{running_pct or 0:.2f}"]
        metric = next(([f"{v:.3f}", name] for name, v in count["derived"].items()), ["", ""])
        names = filter(None, (count["event"], count["cgroup"]))
        cells = [*first, amount, unit, *map(printable, names), *spread, *ran, *metric]
        rows.append(separator.replace("\\t", "\t").join(cells))
    for one in (one for one in result["metrics"] if one["value"] is not None):
        first = [f"{result['time_s']:.9f}"] if "time_s" in result else []
        cells = [*first, *[""] * 5, f"{one['value']:.3f}", one["name"]]
        rows.append(separator.replace("\\t", "\t").join(cells))
    return rows


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell)


def _table(result: Value, is_system: bool, least_width: int = 0) -> list[str]:
    counts = [count for count in result["counts"] if not count["for_metrics"]]
    energy = result.get("energy")
    is_split = any(count["cpu"] is not None or count["cluster"] is not None for count in counts)
    columns = [
        Column(("CPUs" if is_split else ""), is_text=True),
        Column("Count".rjust(least_width)),
        *(Column(title, is_text=True) for title in ("", "Event", "")),
    ]
    rows = [
        [format_cpu_list(count["cpus"]), *_amount(count), count["event"], _notes(count, is_system)]
        for count in counts
    ]
    parts = energy["cgroups"] if energy else []
    rows += [["", _figure(one["total_j"]), "J", "energy", "by its CPU time"] for one in parts]
    rows += [_energy_row(energy)] if energy else []
    if any(count["cgroup"] for count in counts):
        columns.insert(1, Column("Cgroup", is_text=True))
        for row, name in zip(rows, [*(one["name"] for one in counts + parts), ""], strict=False):
            row.insert(1, name)
    first = int(not is_split)
    return format_table(columns[first:], [row[first:] for row in rows])


def _energy_row(energy: Value) -> list[str]:
    joules, notes = energy["total_j"], [f"at {energy['sensor']}"]
    if joules is None:
        return ["", "<not counted>", "", "energy", energy["sensor"]]
    if energy["stddev_j"] is not None and joules:
        notes.append(f"+- {energy['stddev_j'] / joules:.2%}")
    if energy["gap_s"] >= 0.0005:
        notes.append(f"{energy['gap_s']:.3f} s left out")
    notes.insert(0, f"{_figure(energy['mean_w'])} W on average")
    return ["", _figure(joules), "J", "energy", ", ".join(notes)]


def _figure(value: float) -> str:
    return f"{value:,.{6 if 0 < value < 0.1 else 3}f}"


def _amount(count: Value) -> tuple[str, str]:
    value, unit = count["value"], count["unit"] or ""
    if value is None:
        return f"<{count['status']}>", ""
    if unit == "ns":
        return f"{value / 1e6:,.2f}", "ms"
    return f"{value:,.2f}" if unit else f"{round(value):,}", unit


def _notes(count: Value, is_system: bool) -> str:
    notes = [_DERIVED[name].format(value) for name, value in count["derived"].items()]
    if is_system and "ghz" in count["derived"] and not count["cgroup"]:
        notes.append("idle time included")
    if count["stddev"] is not None and count["value"]:
        notes.append(f"+- {count['stddev'] / count['value']:.2%}")
    if count["partial"]:
        notes.append(f"on {name_cpus(count['cpus'])} only")
    if count["running_pct"] == 0:
        notes.append("it never had a counter")
    elif count["running_pct"] is not None and count["running_pct"] < 100:
        notes.append(f"scaled: it ran {count['running_pct']:.2f}% of the time")
    return ", ".join(notes)


def _ending(result: Value) -> str:
    if result["ended_by"] == "signal":
        return f"of {result['signal'] or 'SIGINT'}"
    argv = (result["workload"] or {}).get("argv")
    return _ENDINGS.get(result["ended_by"], f"the {'command' if argv else 'processes'} exited")
