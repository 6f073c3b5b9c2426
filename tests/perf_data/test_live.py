"""Files that this machine's perf makes, read beside perf itself."""

import os
import re
import shutil
import signal
from collections import Counter

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import wait_for

pytestmark = pytest.mark.slow
# perf otherwise waits a second for news of BPF programs.
RECORD = ("record", "-q", "--no-bpf-event", "-e", "cpu-clock", "-o", "perf.data")
_HEAD = re.compile(r" *(-?\d+) +(\d+)\.(\d{9}): +(\d+) +(\S+):(.*)")
_FRAME = re.compile(r"\s*[0-9a-f]+ (.*) \((.*)\)")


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
    """By thread, time, period and event: each frame's function and binary."""
    fields = "tid,time,period,event,ip,sym,dso"
    found, stack = {}, []
    for line in perf("script", "--ns", "--no-inline", "-F", fields).splitlines():
        if head := _HEAD.fullmatch(line):
            key = int(head[1]), int(head[2] + head[3]), int(head[4]), head[5]
            stack = found[key] = []
            line = head[6]
        if frame := _FRAME.fullmatch(line):
            stack.append(frame.groups())
    return found


def our_samples(path):
    events = gatorpy.open(path).events(inline=False)
    return {
        (one["tid"] or -1, one["time_ns"], one["weight"], one["event"]): one["stack"]
        for one in events
        if one["type"] == "sample"
    }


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
    perf(*RECORD, *options.split(), "--", "sh", "-c", f"{split} 0.1; sleep 0.01")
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


@pytest.mark.parametrize("form", ["perf.data", "-"])
def test_standard_input_serves_as_well_as_a_path(perf, root_cli, program, home, form):
    perf(*RECORD, "-g", "-o", form, "--", program("split"), 0.05)
    content = (home / "perf.data").read_bytes()
    piped = root_cli("report", "--json", "-", input=content, text=False).stdout
    assert piped.decode() == root_cli("report", "--json", "perf.data").stdout
    assert b'"heavy"' in piped


@pytest.mark.parametrize("options", [[], ["-N"], ["-o", "-"]], ids=["cached", "running", "piped"])
def test_the_kernel_has_the_names_that_perf_gives_it(perf, program, home, options):
    perf(*RECORD, *options, "--", program("calls"), 300_000)
    ours = our_samples(home / "perf.data")
    theirs = {k: s[0][0] for k, s in perfs_samples(perf).items() if s[0][1] == "[kernel.kallsyms]"}
    with open("/proc/kallsyms") as lines:  # one function can have several names
        addresses = {(words[2], words[0]) for words in map(str.split, lines)}
    assert theirs
    for name, own in {(name, ours[key][0]) for key, name in theirs.items()}:
        places = [
            {at for one, at in addresses if one == each} for each in {name, own} if own != name
        ]
        assert name == own or set.intersection(*places), (name, own)


def test_the_whole_systems_losses_are_counted_once(perf, root_cli, program, home):
    with root_cli.spawn(program("split"), 600) as running:
        wait_for(lambda: "libc" in (home / f"/proc/{running.pid}/maps").read_text())
        perf(*RECORD, "-a", "-m", 1, "-F", 10_000, "--call-graph", "dwarf,2048", "--", "sleep", 0.2)
    capture = gatorpy.open(home / "perf.data")
    info, script = capture.info(), perf("script", "--show-lost-events", "-G", "-F", "tid")
    assert info["scope"] == "system"
    # What was lost after the last record is only in the totals.
    in_rings = sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", script)))
    totals = re.findall(r"lost samples :(\d+)", perf("report", "-D"))
    assert info["lost"] == max(in_rings, sum(map(int, totals))) > 0


@pytest.mark.parametrize("how", ["overwritten", "replaced"])
def test_without_a_build_id_only_the_very_file_gives_names(perf, program, home, how):
    shutil.copy(program("split"), home / "app")
    perf(*RECORD, "-B", "--", "./app", 0.05)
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
    perf(*RECORD, "--", "sh", "-c", f"./app 0.05; mv new app; {then}")
    samples = sorted(our_samples(home / "perf.data").items(), key=lambda pair: pair[0][1])
    first = next(key[0] for key, stack in samples if stack[0].startswith(("app+", "other")))
    assert not [key for key, stack in samples if key[0] == first and stack[0] == "other"]


def test_a_recording_whose_perf_was_killed_is_read(root_cli, program, home):
    path = home / "perf.data"
    words = (*RECORD, "-m", 2, "--", program("split"), 600)
    with root_cli.spawn(needs.perf(), *words) as recording:
        wait_for(lambda: path.exists() and path.stat().st_size > 16384)
        recording.send_signal(signal.SIGKILL)
        recording.wait()
    assert "heavy" in functions(path)
    assert any("never finished" in text for text in gatorpy.open(path).warnings)
