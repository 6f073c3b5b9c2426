"""docs/format.md is enough to write a reader from, and leaves nothing out."""

import re
import subprocess
import sys
from collections import Counter

import msgpack
import pytest

from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Role
from tests.support.cli import CHECKOUT
from tests.support.made_up_reading import busy_board, events

WITHOUT_GATORPY = (
    "import runpy, sys; sys.modules.update(gatorpy=None, numpy=None); del sys.argv[0];"
    " runpy.run_path(sys.argv[0], run_name='__main__')"
)


def undocumented(words, page="format.md"):
    text = (CHECKOUT / "docs" / page).read_text()
    return set(words) - set(re.findall(r"`(\w+)`", text))


def example(path):
    command = [sys.executable, "-c", WITHOUT_GATORPY, CHECKOUT / "examples/read_capture.py", path]
    lines = subprocess.check_output(command, text=True).splitlines()
    fields = (line.split("\t") for line in lines)
    return {(int(tid), name, binary): int(count) for count, tid, name, binary in fields}


def test_every_kind_role_and_plain_event_is_documented():
    keys = {word for event in events(busy_board()) for word in (event["type"], *event)}
    assert not undocumented(keys, "dump.md")
    assert not undocumented(member.value for member in (*Kind, *Role))


def test_the_example_reads_a_made_up_capture(tmp_path):
    (tmp_path / "a.gpy").write_bytes(busy_board().bytes())
    assert example(tmp_path / "a.gpy") == {
        (10, "app", "/bin/app"): 3,
        (10, "app", "[kernel]"): 1,
        (11, "child", "/bin/child"): 1,
        (21, "helper", "/bin/daemon"): 1,
    }


@pytest.mark.slow
@pytest.mark.parametrize("scope", [[], ["--workload-only"]], ids=["default", "workload"])
def test_a_recording_has_only_documented_keys_and_the_example_agrees_on_it(cli, scope):
    cli("record", *scope, "--", "sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done")
    path = cli.folder / "capture.gpy"
    with path.open("rb") as file:
        bodies = [frame[4] for frame in msgpack.Unpacker(file)]
    maps = [*bodies, bodies[0]["sampling"], *(body["attr"] for body in bodies if "attr" in body)]
    assert not undocumented(key for body in maps for key in body)

    report = cli.json("report", "--by", "binary")
    counts = Counter()
    for (tid, _, binary), count in example(path).items():
        counts[binary] += count * (tid == report["workload"]["pid"])
    programs = {row["binary"]: row["samples"] for row in report["rows"] if row["binary"][0] == "/"}
    assert sum(programs.values()) > 0
    assert {binary: counts[binary] for binary in programs} == programs
