"""Files that this machine's perf makes, read beside perf itself."""

import json
import os
import re
import shutil
import signal
import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import wait_for
from tests.support.stacks import unwind_entries

pytestmark = pytest.mark.slow
# perf otherwise waits a second for news of BPF programs.
RECORD = ("record", "-q", "--no-bpf-event", "-e", "cpu-clock", "-o", "perf.data")
_HEAD = re.compile(r" *(-?\d+) +(\d+)\.(\d{9}): +(\d+) +(\S+):(.*)")
_FRAME = re.compile(r"\s*([0-9a-f]+) (.*) \((.*)\)")


@pytest.fixture
def perf(root_cli, home):
    """Runs perf in the test's folder, which is its home too. `-o -` goes to perf.data."""

    def run(*words):
        output = root_cli.run(needs.perf(), *words, text=False).stdout
        if "-" in words:
            (home / "perf.data").write_bytes(output)
        return output.decode(errors="replace")

    return run


def perfs_samples(perf):
    """By thread, time, period and event: each frame's function, binary and address."""
    fields = "tid,time,period,event,ip,sym,dso"
    found, stack = {}, []
    for line in perf("script", "--ns", "--no-inline", "-F", fields).splitlines():
        if head := _HEAD.fullmatch(line):
            key = int(head[1]), int(head[2] + head[3]), int(head[4]), head[5]
            stack = found[key] = []
            line = head[6]
        if frame := _FRAME.fullmatch(line):
            stack.append(frame.group(2, 3, 1))
    return found


def our_samples(path):
    events = gatorpy.open(path).events(inline=False)
    return {
        (one["tid"] or -1, one["time_ns"], one["weight"], one["event"]): one["stack"]
        for one in events
        if one["type"] == "sample"
    }


def is_same_function(name, frame):
    theirs, binary, offset = frame
    if theirs == "[unknown]":  # perf gives an offset in the file, and we that of its function
        if binary == "[vdso]" or name.endswith("@plt"):
            return True
        own = (one.start for one in unwind_entries(binary) if int(offset, 16) in one)
        return name.endswith(f"+{next(own, int(offset, 16)):#x}")
    # We tell functions of one name apart by their files.
    own, theirs = name.partition("@")[0].partition(" (")[0], theirs.partition("@")[0]
    if binary == "[kernel.kallsyms]":
        # The kernel's are numbered in order of address.
        own, _, number = own.partition(" #")
        starts = kernel_addresses()[own]
        if number and int(number) != sum(int(at, 16) <= int(offset, 16) for at in starts):
            return False
        return bool(starts & kernel_addresses()[theirs])
    return own == theirs


@cache
def kernel_addresses():
    """By name: one function can have several."""
    found = defaultdict(set)
    for line in Path("/proc/kallsyms").read_text().splitlines():
        address, _, name, *module = line.split()
        if not module:
            found[name].add(address)
    return found


def functions(path):
    rows = gatorpy.open(path).report(children=False)["rows"]
    return {row["function"] for row in rows}


@pytest.mark.parametrize(
    "options",
    [
        "-g -z -m 8 --sample-cpu",
        "-g -o - -e task-clock/period=700000/ -e sched:sched_process_exec",
        "-z -o - -d -W --transaction --phys-data -I -R",
        "-g --buildid-mmap -e sched:sched_switch -k monotonic",
    ],
)
def test_every_sample_is_as_perf_reads_it(perf, program, home, options):
    split = program("split")
    perf(*RECORD, "-N", *options.split(), "--", "sh", "-c", f"{split} 0.1; sleep 0.01")
    theirs, ours = perfs_samples(perf), our_samples(home / "perf.data")
    assert ours.keys() == theirs.keys()
    own = {key: stack for key, stack in theirs.items() if stack and stack[0][1] == str(split)}
    assert {"heavy", "light"} <= {stack[0][0] for stack in own.values()}
    for key, stack in own.items():
        if stack[0][0] in ("heavy", "light"):
            assert ours[key][0] == stack[0][0]
            assert "-g" not in options or ours[key][1] == "main"
    info = gatorpy.open(home / "perf.data").info()
    assert +Counter(info["samples_by_event"]) == Counter(key[3] for key in theirs)
    assert (info["complete"], info["scope"]) == (True, "workload")
    assert info["host"]["kernel"] == os.uname().release


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_function_has_one_name_where_it_meets_our_own_capture(
    perf, root_cli, program, home, is_packed
):
    alias = "heavy_by_another_name"  # perf picks the longest
    (home / "alias.h").write_text(f'asm(".globl {alias}; .set {alias}, heavy");')
    split = program("split", f"-include{home}/alias.h")
    perf(*RECORD, "-N", "--", split, 0.1)
    root_cli("record", "--workload-only", "--", split, 0.1)
    if is_packed:
        root_cli("pack", "perf.data", "-o", "perf.data")
    theirs, ours = (gatorpy.open(home / name) for name in ("perf.data", "capture.gpy"))
    assert alias in {row["function"] for row in theirs.report()["rows"]}
    for before, after in ((theirs, ours), (ours, theirs)):
        [row] = [row for row in before.diff(after)["rows"] if row["function"].startswith("heavy")]
        assert row["function"] == "heavy"
        assert min(row[side]["samples"] for side in ("before", "after")) > 10
    both = [("heavy", row["before"]["samples"] + row["after"]["samples"])]
    sql = "select function, count(*) as samples from samples group by function"
    for words in (("report", "."), ("query", sql, ".")):
        found = [(row["function"], row["samples"]) for row in root_cli.json(*words)["rows"]]
        assert [pair for pair in found if pair[0].startswith("heavy")] == both
    root_cli("export", ".", "-o", "both.folded")
    assert alias not in (home / "both.folded").read_text()


@pytest.mark.parametrize("form", ["perf.data", "-"])
def test_standard_input_serves_as_well_as_a_path(perf, root_cli, program, home, form):
    perf(*RECORD, "-N", "--all-user", "-g", "-o", form, "--", program("split"), 0.05)
    content = (home / "perf.data").read_bytes()
    piped = root_cli("report", "--json", "-", input=content, text=False).stdout
    assert json.loads(piped)["rows"] == gatorpy.open(home / "perf.data").report()["rows"]
    assert b'"heavy"' in piped


def test_a_process_that_ran_before_perf_did_has_its_names(perf, root_cli, program, home):
    with root_cli.spawn(program("split"), 600) as running:
        wait_for(lambda: "libc" in Path(f"/proc/{running.pid}/maps").read_text())
        enough = "until [ $(stat -c %s perf.data) -gt 20000 ]; do sleep 0.02; done"
        perf(*RECORD, "-N", "--all-user", "-m", 2, "-p", running.pid, "--", "sh", "-c", enough)
    capture = gatorpy.open(home / "perf.data")
    assert capture.report()["rows"][0]["function"] == "heavy"
    assert [row["name"] for row in capture.report("thread")["rows"]] == ["split"]


def test_the_stacks_of_a_real_program_are_those_that_perf_unwinds(perf, home):
    work = (
        "import json, time\nwhile time.process_time() < 0.5: json.loads(json.dumps([*range(999)]))"
    )
    options = ("-N", "--buildid-all", "--all-user", "-F", 999, "--call-graph", "dwarf")
    perf(*RECORD, *options, "--", sys.executable, "-S", "-c", work)
    theirs, ours = perfs_samples(perf), our_samples(home / "perf.data")

    def agree(key):
        own = [name for name in ours[key] if name != "[cut]"]
        # Where its copy of the stack runs out, perf adds a frame in no binary.
        frames = [frame for frame in theirs[key] if frame[1] != "[unknown]"]
        if theirs[key][-1][1] == "[unknown]":  # and stops a frame before the last one in the copy
            own = own[: max(len(frames), len(own) - 1)]
        elif [binary for _, binary, _ in frames] == ["[vdso]"]:  # perf can't always leave that
            return own[-1] == "_start" or "[cut]" in ours[key]
        return len(own) == len(frames) and all(map(is_same_function, own, frames))

    assert len(theirs) > 100
    assert sum(map(len, theirs.values())) > 5 * len(theirs)
    assert sum(map(agree, theirs)) >= 0.99 * len(theirs)


@pytest.mark.parametrize("options", [["-N"], ["-o", "-"]], ids=["by build ID", "by this boot"])
def test_the_kernel_has_the_names_that_perf_gives_it(perf, program, home, options):
    perf(*RECORD, *options, "--", program("calls"), 300_000)
    ours = our_samples(home / "perf.data")
    theirs = {key: s[0] for key, s in perfs_samples(perf).items() if s[0][1] == "[kernel.kallsyms]"}
    assert theirs
    assert not [leaf for key, leaf in theirs.items() if not is_same_function(ours[key][0], leaf)]


def test_losses_are_counted_once(perf, program, home):
    # The workload stops its recorder for a while, so the small ring must overflow.
    script = f"kill -STOP $PPID; {program('split')} 0.1; kill -CONT $PPID; {program('split')} 0.02"
    perf(*RECORD, "-N", "-m", 1, "--", "sh", "-c", script)
    info = gatorpy.open(home / "perf.data").info()
    script = perf("script", "--show-lost-events", "-F", "tid")
    # What was lost after the last record is only in the totals.
    in_rings = sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", script)))
    totals = re.findall(r"lost samples :(\d+)", perf("report", "-D"))
    assert info["lost"] == max(in_rings, sum(map(int, totals))) > 0


@pytest.mark.parametrize("how", ["overwritten", "replaced"])
def test_without_a_build_id_only_the_very_file_gives_names(perf, program, home, how):
    shutil.copy(program("split"), home / "app")
    perf(*RECORD, "-B", "--all-user", "--", "./app", 0.05)
    assert "heavy" in functions(home / "perf.data")
    perf("buildid-cache", "--add", "app")  # as any later recording does, by a link
    assert "heavy" in functions(home / "perf.data")
    before = os.stat(home / "app")
    if how == "replaced":
        os.remove(home / "app")
    shutil.copy(program("split", "-Dheavy=other"), home / "app")
    os.utime(home / "app", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not {"heavy", "other", "light"} & functions(home / "perf.data")
    assert any("--buildid-mmap" in text for text in gatorpy.open(home / "perf.data").warnings)


@pytest.mark.parametrize("then", ["true", "./app 0.01"])
def test_a_build_id_that_perf_took_after_a_rebuild_is_not_believed(perf, program, home, then):
    shutil.copy(program("split"), home / "app")
    shutil.copy(program("split", "-Dheavy=other"), home / "new")
    perf(*RECORD, "-N", "--all-user", "--", "sh", "-c", f"./app 0.05; mv new app; {then}")
    samples = sorted(our_samples(home / "perf.data").items(), key=lambda pair: pair[0][1])
    first = next(key[0] for key, stack in samples if stack[0].startswith(("app+", "other")))
    assert not [key for key, stack in samples if key[0] == first and stack[0] == "other"]


def test_a_recording_whose_perf_was_killed_is_read(root_cli, program, home):
    path = home / "perf.data"
    words = (*RECORD, "--all-user", "-m", 2, "--", program("split"), 600)
    with root_cli.spawn(needs.perf(), *words) as recording:
        wait_for(lambda: path.exists() and path.stat().st_size > 16384)
        recording.send_signal(signal.SIGKILL)
        recording.wait()
    assert "heavy" in functions(path)
    assert any("never finished" in text for text in gatorpy.open(path).warnings)
