"""`gatorpy annotate` as text."""

from __future__ import annotations

import posixpath
import textwrap
from collections.abc import Callable, Iterator
from itertools import groupby

from gatorpy.commands.report.count_fields import blur_note, count_fields
from gatorpy.model.rows import Json
from gatorpy.text.columns import percent
from gatorpy.text.names import cut, shorten, text_width
from gatorpy.text.words import count_of, printable

_CONTEXT = 3
_SHORTEST_FOLD = 4
_LEAST_INLINED_PCT = 2
_PROSE_WIDTH = 80
_SKID = (
    "These samples are not precise: one can land a few instructions after the one that took the"
    " time, and so on the next line."
)


def format_annotation(annotation: Json, full: bool, width: int | None) -> list[str]:
    """Unless `full`, long stretches with no samples are folded."""
    page = _Page(annotation, full, width)
    return [*page.title(), *page.source(), *page.instructions(), *page.notes()]


class _Page:
    def __init__(self, annotation: Json, full: bool, width: int | None) -> None:
        self._annotation, self._full, self._width = annotation, full, width
        self._has_totals = (annotation["total_pct"] or 0) > 1.01 * (annotation["self_pct"] or 0)
        self._has_folded = False
        rows = [*annotation["instructions"], *(n for b in annotation["source"] for n in b["lines"])]
        fields = count_fields(rows, annotation["weight"])[0]
        self._counts = [
            (one, max(len(printable(cell)) for cell in (one.column.title, *map(one.cell, rows))))
            for one in fields
        ]
        self._blur = blur_note(rows)
        self._indent = " " * len(self._header(""))
        self._texts = {
            (block["file"], line["line"]): line["text"]
            for block in annotation["source"]
            for line in block["lines"]
        }

    def title(self) -> list[str]:
        one = self._annotation
        remark = " (inlined)" if one["inlined"] else ""
        binary = printable(posixpath.basename(one["binary"]) or one["binary"])
        name = self._name(one["function"], len(f"{remark} in {binary}"))
        shares = f"{percent(one['self_pct'])} of {printable(one['weight'])}"
        if self._has_totals:
            shares += f", or {percent(one['total_pct'])} with callees"
        shares += f", IPC {'~' * bool(one['blurred'])}{one['ipc']:.2f}" if one.get("ipc") else ""
        filters = f", with {printable(' '.join(one['filters']))}" if one["filters"] else ""
        text = f"{count_of(one['samples'], 'sample')}: {shares}{filters}. Shares below are of that."
        return [self._clip(f"{name}{remark} in {binary}"), *textwrap.wrap(text, _PROSE_WIDTH)]

    def source(self) -> Iterator[str]:
        blocks = [one for one in self._annotation["source"] if self._full or _is_large(one)]
        for block in blocks:
            yield ""
            yield self._clip(self._header(self._block_title(block)))
            digits = len(str(block["lines"][-1]["line"]))

            def show(line: Json, digits: int = digits) -> list[str]:
                text = _source_text(line["text"] or "")
                return [self._row(line, f"{line['line']:>{digits}}  {text}")]

            if block["found_at"]:
                yield from self._folded(block["lines"], show, "line")
            else:
                yield from (text for line in filter(_is_hot, block["lines"]) for text in show(line))
        if hidden := len(self._annotation["source"]) - len(blocks):
            self._has_folded = True
            text = f"{count_of(hidden, 'inlined function')} with under {_LEAST_INLINED_PCT}% each"
            yield from ("", f"{self._indent}... {text}")

    def instructions(self) -> Iterator[str]:
        rows, last = self._annotation["instructions"], None
        if not rows:  # a Python function
            return
        digits = len(f"{rows[-1]['address']:x}")
        targets = {row["target"] for row in rows}
        ends = {row["address"] + (row["size"] or 0) for row in rows}
        has_code = any(row["text"] for row in rows)
        yield ""
        yield self._header("Instructions" if has_code else "Addresses")

        def show(row: Json) -> list[str]:
            nonlocal last
            lines = [""] * (has_code and row is not rows[0] and row["address"] not in ends)
            place = row["inlined"][-1] if row["inlined"] else row
            if place["line"] and last != (last := (place["file"], place["line"], row["line"])):
                lines.append(self._clip(self._indent + self._place(row, place)))
            mnemonic, _, operands = (row["text"] or "").partition(" ")
            text = f"{row['address']:>{digits}x}{'>' if row['address'] in targets else ' '} "
            text += f"{mnemonic:<7} {operands}"
            if target := row["target_name"]:
                own = self._annotation["function"]
                target = target.removeprefix(own) if target.startswith(f"{own}+0x") else target
                text += f" <{self._name(target, len(self._indent + text) + 5)}>"
            return [*lines, self._row(row, f"  {text}")]

        for line in self._folded(rows, show, "instruction"):
            last = None if line.startswith(f"{self._indent}...") else last
            yield line

    def notes(self) -> list[str]:
        notes = [_SKID] * bool(self._annotation["samples"] and not self._annotation["precise"])
        notes += filter(None, [self._blur])
        notes += ["--full shows what is folded."] * self._has_folded
        return ["", *textwrap.wrap(" ".join(notes), _PROSE_WIDTH)] if notes else []

    def _block_title(self, block: Json) -> str:
        path = printable(block["found_at"] or block["file"] or "?")
        if block["inlined"]:
            remark = f", inlined from {posixpath.basename(path) if self._width else path}"
            return self._name(block["function"] or "?", len(self._indent + remark)) + remark
        return cut(path, max(self._width - len(self._indent), 16)) if self._width else path

    def _place(self, row: Json, place: Json) -> str:
        name = printable(posixpath.basename(place["file"] or "?"))
        text = f"{name}:{place['line']}"
        if place is not row:
            text += f" ({self._name(place['function'] or '?', 56)}, from line {row['line']})"
        source = self._texts.get((place["file"], place["line"]))
        return f"{text}  {_source_text(source).strip()}" if source else text

    def _folded(
        self, rows: list[Json], show: Callable[[Json], list[str]], noun: str
    ) -> Iterator[str]:
        hot = (n for n, row in enumerate(rows) if _is_hot(row))
        near = {n + step for n in hot for step in range(-_CONTEXT, _CONTEXT + 1)}
        for is_near, run in groupby(enumerate(rows), lambda entry: entry[0] in near):
            some = [row for _, row in run]
            if is_near or self._full or len(some) < _SHORTEST_FOLD:
                for row in some:
                    yield from show(row)
            else:
                self._has_folded = True
                yield f"{self._indent}... {count_of(len(some), noun)} with no samples"

    def _header(self, title: str) -> str:
        titles = [printable(field.column.title) for field, _ in self._counts]
        return self._numbers("Self", "Total", "Samples", titles) + title

    def _row(self, row: Json, text: str) -> str:
        own, total = (percent(row[key]) if row[key] else "" for key in ("self_pct", "total_pct"))
        samples = f"{row['samples']:,}" if row["samples"] else ""
        counts = [field.cell(row) if field.value(row) else "" for field, _ in self._counts]
        return self._clip(self._numbers(own, total, samples, counts) + text)

    def _numbers(self, own: str, total: str, samples: str, counts: list[str]) -> str:
        cells = zip(counts, self._counts, strict=True)
        more = "".join(f"{cell:>{width}}  " for cell, (_, width) in cells)
        return f"{own:>6} {f'{total:>6} ' * self._has_totals}{samples:>7}  {more}"

    def _name(self, name: str, taken: int) -> str:
        name = printable(name)
        return shorten(name, max(self._width - taken, 12)) if self._width else name

    def _clip(self, line: str) -> str:
        line = line.rstrip()
        if not self._width or text_width(line) <= self._width:
            return line
        line = line[: self._width]
        while line and text_width(line) > self._width - 3:
            line = line[:-1]
        return f"{line}..."


def _is_large(block: Json) -> bool:
    shares = (sum(line[key] or 0 for line in block["lines"]) for key in ("self_pct", "total_pct"))
    return not block["inlined"] or max(shares) >= _LEAST_INLINED_PCT


def _is_hot(row: Json) -> bool:
    return bool(row["samples"] or row["self_pct"] or row["total_pct"])


def _source_text(text: str) -> str:
    return printable(text.expandtabs(4))
