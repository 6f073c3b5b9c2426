"""The distribution's own programs, stripped and without frame pointers, recorded with no flags."""

import os
import random
import re
from collections import Counter
from subprocess import DEVNULL

import numpy as np
import pytest

from gatorpy.read.filters import Filters, ShownFrames
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import FIRST_BINARY
from gatorpy.symbols.binaries import Places
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.stacks import unwind_entries
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
SQL = (
    "create table t(a, b); with recursive c(x) as (select 1 union all select x + 1 from c limit"
    " 400000) insert into t select x, hex(randomblob(16)) from c; create index i on t(b);"
)
PYTHON = "import json\nfor _ in range(200000): json.loads(json.dumps({'a': [1, 2, 3]}))"
COMMANDS = {
    "xz": ("xz", "-kfqQ", "text"),
    "gzip": ("gzip", "-9kf", "text"),
    "perl": ("perl", "-e", "my %h; $h{$_ % 5000} .= chr(65 + $_ % 26) for 1..6000000"),
    "sqlite3": ("sqlite3", ":memory:", SQL),
    "python3": ("/usr/bin/python3", "-c", PYTHON),
    "g++": ("g++", "-O2", "-c", CHECKOUT / "tests/programs/word_count.cpp"),
}


def command(cli, name):
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoin", k=chance.randint(2, 7))) for _ in range(5000)]
    (cli.folder / "text").write_text(" ".join(chance.choices(words, k=400_000)))
    os.chown(cli.folder / "text", cli.folder.stat().st_uid, -1)
    return needs.program(COMMANDS[name][0]), *COMMANDS[name][1:]


def assert_whole(cli):
    report = cli.json("report")
    assert report["samples"] > 200
    assert report["broken_stacks_pct"] <= 3
    assert not [warning for warning in report["warnings"] if "stacks" in warning]


@pytest.mark.parametrize("name", ["xz", "python3", "g++", *thorough("gzip", "perl", "sqlite3")])
def test_stacks_are_whole(each_cli, name):
    each_cli("record", "--", *command(each_cli, name))
    assert_whole(each_cli)


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_a_running_process_has_whole_stacks_on_either_engine(root_cli, engine):
    endless = "with recursive c(x) as (select 1 union all select x + 1 from c) select sum(x) from c"
    with root_cli.spawn(needs.program("sqlite3"), ":memory:", endless, stdout=DEVNULL) as target:
        root_cli("record", "--engine", engine, "-p", target.pid, "--duration", 2)
    assert_whole(root_cli)


def test_a_stripped_library_has_a_row_for_each_unwind_entry(cli):
    cli("record", "--workload-only", "--", *command(cli, "xz"))
    report = cli.json("report")
    rows = [row for row in report["rows"] if re.match(r"liblzma.*\+0x", row["function"])]
    if not rows:
        needs.absent("liblzma has its debug symbols")
    entries = [f"{one.start:x}" for one in unwind_entries(rows[0]["binary"])]
    assert {row["function"].partition("+0x")[2] for row in rows} <= set(entries)
    assert sum(row["self_pct"] for row in rows[:8]) > 70
    if os.path.isdir("/var/lib/dpkg/info"):
        assert "the package liblzma5-dbgsym" in " ".join(report["warnings"])


def our_callers(path):
    """How often each run of return addresses occurs, as files and offsets."""
    reader = Reader(str(path), Places(), Filters(frames=ShownFrames.NATIVE))
    found = Counter()
    for batch in reader.batches():
        for stack in batch.samples.stack[reader.tasks.in_workload(batch.samples.label)].tolist():
            places = reader.stacks.places_of(reader.stacks.frames_of(np.array([stack]))[0])
            places = places[places.binary >= FIRST_BINARY][1:]
            names = (os.path.realpath(reader.lookup.title(n)) for n in places.binary.tolist())
            found[tuple(zip(names, places.offset.tolist(), strict=True))] += 1
    return found


def perfs_callers(cli):
    text = cli.run(needs.perf(), "script", "--no-inline", "--max-stack", 999, "-F", "ip,dso").stdout
    found = Counter()
    for sample in text.split("\n\n"):
        frames = re.findall(r"(\w+) \((/.*)\)", sample)[1:]
        found[tuple((os.path.realpath(path), int(at, 16)) for at, path in frames)] += 1
    return found


@pytest.mark.parametrize("name", ["sqlite3", *thorough("perl", "xz", "gzip", "python3")])
def test_the_callers_are_those_that_perf_unwinds(root_cli, name):
    """Both sample one run, at their own moments. So each call path that perf finds often must be
    ours too, address for address, and as often as chance allows."""
    perf = (needs.perf(), "record", "-q", "--no-bpf-event", "-e", "cpu-clock", "-F", 600)
    perf += ("-o", "perf.data", "-m", "64M", "--call-graph", "dwarf,65528")
    root_cli("record", "--", *perf, "--", *command(root_cli, name))
    ours, theirs = our_callers(root_cli.folder / "capture.gpy"), perfs_callers(root_cli)
    root = Counter(path[-1] for path in theirs.elements() if path).most_common(1)[0][0]
    ours, theirs = (
        Counter({path: n for path, n in side.items() if path[-1:] == (root,)})
        for side in (ours, theirs)
    )
    assert min(ours.total(), theirs.total()) > 100
    common = [path for path, count in theirs.items() if count >= 12]
    assert common
    for path in common:
        share = theirs[path] / theirs.total()
        spread = (share * (1 - share) * (1 / ours.total() + 1 / theirs.total())) ** 0.5
        assert ours[path], path
        assert ours[path] / ours.total() == pytest.approx(share, abs=5 * spread + 0.01), path
