"""A flame graph as one SVG file: a still picture, and a script that draws it again on demand."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import BinaryIO, NamedTuple

from gatorpy.frozen import frozen
from gatorpy.text.names import cut, shorten
from gatorpy.text.words import printable

_WIDTH, _MARGIN, _ROW, _LINE, _LETTER = 1200, 12, 18, 17, 7.25  # pixels
_HEAD = 88  # the title, the legend and the details
_NARROWEST = 0.25
_MOST_STILL_BOXES, _MOST_STILL_ROWS = 5000, 200
_LONGEST_NAME, _SHORT_NAME = 500, 32
_ALL_NAMES = 8 << 20  # letters; up to this, the script has each name whole, to search
_SCOPE = re.compile(r"(…|\w+(<…>)?)::")
_PRUNED = "Only the {:,} widest boxes are here. Export a part, as with --time or --comm, for more."
_STYLE = """
text { font: 12px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; fill: #111;
  white-space: pre }
#head text, #notes text { font: 13px system-ui, "DejaVu Sans", sans-serif; fill: #444 }
#head #title { font-size: 17px; font-weight: 600; fill: #111 }
#head #details { fill: #111 }
#head #found { fill: #3d1f73; font-weight: 600 }
#notes text { fill: #8a3b00 }
.inlined text { font-style: italic }
.caller rect { fill-opacity: 0.45 }
.match rect { fill: #3d1f73; fill-opacity: 1 }
.match text { fill: #fff }
.live #boxes g { cursor: pointer }
#boxes g:hover rect { stroke: #111 }
input, button { font: 13px system-ui, sans-serif; box-sizing: border-box; height: 26px }
"""


class Name(NamedTuple):
    text: str
    where: str = ""
    is_inlined: bool = False
    overall: float = 0  # its part of the whole, in boxes that are left out too
    short: str = ""  # for a box that the text does not fit


class Box(NamedTuple):
    name: int
    depth: int
    start: float  # as parts of the whole
    width: float
    kind: str  # in the legend
    figures: str


@frozen
class FlameGraph:
    title: str
    caption: str
    warnings: Sequence[str]
    legend: dict[str, str]  # colours
    names: list[Name]
    boxes: list[Box]  # widest first, from the root
    is_whole: bool
    whole: str = "of the total"


def write_page(graph: FlameGraph, out: BinaryIO) -> None:
    out.writelines(f"{line}\n".encode() for line in _page(graph))


def _page(graph: FlameGraph) -> Iterator[str]:
    is_small = sum(len(name.text) for name in graph.names) <= _ALL_NAMES
    names = [_plain(name, is_small) for name in graph.names]
    notes = _notes(graph)
    top = _HEAD + _LINE * len(notes) + 6 * bool(notes)
    inner = _WIDTH - 2 * _MARGIN
    wide = [box for box in graph.boxes if box.width * inner >= _NARROWEST]
    still = [box for box in wide if box.depth < _MOST_STILL_ROWS][:_MOST_STILL_BOXES]
    bottom = top + _ROW * (max((box.depth for box in still), default=0) + 1)
    height = bottom + _MARGIN + _LINE

    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
    yield f' viewBox="0 0 {_WIDTH} {height}"><title>{_text(graph.title)}</title>'
    yield f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="#fff"/><g id="notes">'
    for number, note in enumerate(notes):
        yield f'<text x="{_MARGIN}" y="{_HEAD + 10 + _LINE * number}">{_text(note)}</text>'
    yield '</g><g id="boxes">'
    for box in still:
        x, y = _MARGIN + box.start * inner, top + box.depth * _ROW
        yield _box(box, names[box.name], graph.legend[box.kind], x, y, box.width * inner)
    if len(still) < len(wide) or not still:
        more = "There is more: open this file in a browser." if still else "There are no samples."
        yield f'<text x="{_MARGIN}" y="{bottom + 14}">{more}</text>'
    yield "</g>"
    yield from _head(graph)
    if graph.boxes:
        yield f'<script id="graph" type="application/json">{_data(graph, names, top)}</script>'
        script = files(__package__).joinpath("svg_page.js").read_text("utf-8")
        yield f"<script><![CDATA[\n{script}]]></script>"
    yield "</svg>"


def _notes(graph: FlameGraph) -> list[str]:
    notes = [f"Warning: {printable(warning)}" for warning in graph.warnings]
    notes += [] if graph.is_whole else [_PRUNED.format(len(graph.boxes))]
    return [line for note in notes for line in textwrap.wrap(note, 160, subsequent_indent="    ")]


def _box(box: Box, name: Name, fill: str, x: float, y: int, width: float) -> str:
    letters = int((width - 6) / _LETTER)
    label = escape(_label(name, letters)) if letters >= 3 else ""
    text = label and f'<text x="{x + 3:.2f}" y="{y + 13}">{label}</text>'
    tip = escape(
        "\n".join(
            filter(None, (shorten(name.text, _LONGEST_NAME), name.where, printable(box.figures)))
        )
    )
    shown = width - min(1, width / 4)
    rect = f'<rect x="{x:.2f}" y="{y}" width="{shown:.2f}" height="{_ROW - 1}" fill="{fill}"/>'
    style = ' class="inlined"' if name.is_inlined else ""
    return f"<g{style}><title>{tip}</title>{rect}{text}</g>"


def _label(name: Name, letters: int) -> str:
    label = name.short if name.short and len(name.text) > letters else name.text
    while len(label) > letters and (scope := _SCOPE.match(label)):
        label = label[scope.end() :]
    return cut(label, letters + 2).replace("...", "…") if len(label) > letters else label


def _head(graph: FlameGraph) -> Iterator[str]:
    yield f'<g id="head"><rect width="100%" height="{_HEAD - 4}" fill="#fff"/>'
    yield f'<text id="title" x="{_MARGIN}" y="26">{_text(graph.title)}</text>'
    x = _MARGIN
    for kind, fill in graph.legend.items():
        yield f'<rect x="{x}" y="39" width="13" height="13" fill="{fill}"/>'
        yield f'<text x="{x + 17}" y="50">{_text(kind)}</text>'
        x += 36 + 7 * len(kind)
    yield f'<text x="{x}" y="50">{_text(graph.caption)}</text>'
    whole = graph.boxes[0].figures if graph.boxes else ""
    yield f'<text id="details" x="{_MARGIN}" y="74">{whole and "All: " + _text(whole)}</text></g>'


def _data(graph: FlameGraph, names: list[Name], top: int) -> str:
    boxes = [
        (box.name, box.depth, round(box.start, 12), round(box.width, 12), box.kind, box.figures)
        for box in graph.boxes
    ]
    sizes = {"margin": _MARGIN, "row": _ROW, "letter": _LETTER, "narrowest": _NARROWEST, "top": top}
    data = {"names": names, "boxes": boxes, "fills": graph.legend, "sizes": sizes}
    data |= {"isWhole": graph.is_whole, "whole": graph.whole}
    text = json.dumps(data, separators=(",", ":"))
    # As JSON's own escapes, they are text whether the file is read as XML or inside HTML.
    return text.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e")


def _plain(name: Name, is_whole: bool) -> Name:
    text, where = printable(name.text), cut(printable(name.where), _LONGEST_NAME)
    text = text if is_whole else shorten(text, _LONGEST_NAME)
    short = shorten(text, _SHORT_NAME).replace("...", "…") if "::" in text else text
    return name._replace(text=text, where=where, short="" if short == text else short)


def _text(text: str) -> str:
    return escape(printable(text))
