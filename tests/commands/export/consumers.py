"""Each format as the program that people open it with sees it.

The readers in `SHARES` give each function's self and total share, in percent.
"""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import needs
from tests.support.cli import CHECKOUT

SVG = "{http://www.w3.org/2000/svg}"
_FLAMEGRAPH = Path("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")


def output_of(*argv, **options):
    done = subprocess.run(argv, capture_output=True, encoding="utf-8", **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def shares_of(stacks):
    """From pairs of a stack, root first, and its weight."""
    own, total, whole = Counter(), Counter(), 0
    for stack, weight in stacks:
        whole += weight
        own[stack[-1]] += weight
        total.update(dict.fromkeys(stack, weight))
    return {name: (100 * own[name] / whole, 100 * total[name] / whole) for name in total}


def shares_of_boxes(boxes):
    """From the depth, left edge, weight and name of each box, with the root's at depth 0."""
    path, stacks = [], []
    for depth, _, weight, name in sorted(boxes, key=lambda box: (box[1], box[0]))[1:]:
        path[depth - 1 :] = [name]
        stacks += [(tuple(path), weight)] + [(tuple(path[:-1]), -weight)] * (depth > 1)
    return shares_of(stacks)


def boxes_in(picture, weight_of):
    """Those of a flame graph that grows either way. The root is the one named `all`."""
    found = [
        (float(rect.get("y")), float(rect.get("x")), *weight_of(title.text, rect))
        for group in picture.iter(f"{SVG}g")
        if (title := group.find(f"{SVG}title")) is not None
        and (rect := group.find(f"{SVG}rect")) is not None
    ]
    [root] = [y for y, _, _, name in found if name == "all"]
    rows = sorted({y for y, *_ in found}, key=lambda y: abs(y - root))
    return [(rows.index(y), *rest) for y, *rest in found]


def flamegraph_pl(path):
    if not _FLAMEGRAPH.exists():
        pytest.skip("needs flamegraph.pl, from the package libdevel-nytprof-perl")

    def weight_of(title, _):
        name, weight = re.fullmatch(r"(.*) \(([\d,]+) samples, [\d.]+%\)", title).groups()
        return int(weight.replace(",", "")), name

    drawn = output_of("perl", _FLAMEGRAPH, "--minwidth=0", "--width=1000000", path)
    return shares_of_boxes(boxes_in(ElementTree.fromstring(drawn.encode()), weight_of))


def still_picture(path):
    """By the sizes of the boxes, each of which is drawn a little short to leave a gap."""

    def weight_of(title, rect):
        width = float(rect.get("width"))
        name = None if "\na process\n" in title else title.partition("\n")[0]
        return width + min(1, width / 3), name

    found = shares_of_boxes(boxes_in(ElementTree.parse(path).getroot(), weight_of))
    return {name: shares for name, shares in found.items() if name is not None}


def pprof(path, *flags):
    argv = (needs.program("go"), "tool", "pprof", "-symbolize=none", *flags, path)
    done = subprocess.run(argv, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def pprof_top(path, *flags):
    text = pprof(path, "-top", "-nodefraction=0", "-nodecount=0", "-unit=ns", *flags)
    whole = float(re.search(r"% of ([\d.]+)\w* total", text)[1])
    rows = re.findall(r"^ *([\d.]+)\w* +\S+% +\S+% +([\d.]+)\w* +\S+%  (.*)$", text, re.M)
    return {
        re.sub(r" \((partial-)?inline\)$", "", name): (
            100 * float(own) / whole,
            100 * float(total) / whole,
        )
        for own, total, name in rows
    }


def annotate(path, *flags):
    return output_of(needs.program("callgrind_annotate"), "--threshold=100", *flags, path, cwd="/")


def callgrind_annotate(path):
    def column(*flags):
        text = annotate(path, "--auto=no", "--show-percs=no", *flags).replace(",", "")
        whole, found = int(re.search(r"(\d+) +PROGRAM TOTALS", text)[1]), Counter()
        for weight, name in re.findall(r"^ *(\d+|\.) +[^:\n]*:(.*?) \[[/\[].*\]$", text, re.M):
            found[name] += 100 * int(weight.replace(".", "0")) / whole
        return found

    own, total = column(), column("--inclusive=yes")
    assert total.pop("[all]") == pytest.approx(100)
    return {name: (own[name], total[name]) for name in total}


def speedscope_folder():
    folder = CHECKOUT / "tests/node_modules/speedscope/dist/release"
    return folder if folder.exists() else pytest.skip("needs speedscope: run npm ci in tests/")


def speedscope_file(path):
    schema = json.loads((speedscope_folder() / "file-format-schema.json").read_text())
    content = json.loads(path.read_bytes())
    pytest.importorskip("jsonschema").Draft7Validator(schema).validate(content)
    return content


def speedscope_stacks(content, profile):
    names = [frame["name"] for frame in content["shared"]["frames"]]
    stacks = [[names[frame] for frame in sample] for sample in profile["samples"]]
    return list(zip(stacks, profile["weights"], strict=True))


def speedscope(path):
    content = speedscope_file(path)
    return shares_of(
        one for each in content["profiles"] for one in speedscope_stacks(content, each)
    )


SHARES = {
    "folded": flamegraph_pl,
    "svg": still_picture,
    "pprof": pprof_top,
    "speedscope": speedscope,
    "callgrind": callgrind_annotate,
}
