"""Python's functions, in recordings of real interpreters."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import CHECKOUT, finish
from tests.support.python_work import (
    WORK,
    check_alternation,
    check_sleep,
    check_split,
    python_rows,
)
from tests.support.stacks import plain_bytes, through
from tests.support.tiers import thorough
from tests.support.watching import frames

pytestmark = pytest.mark.slow
PYTHONS = pytest.mark.parametrize("version", needs.PYTHONS)
# For what little depends on a version's layout:
SOME_PYTHONS = pytest.mark.parametrize(
    "version", [needs.PYTHONS[0], *thorough(*needs.PYTHONS[1:-1]), needs.PYTHONS[-1]]
)
ENGINES = pytest.mark.parametrize("engine", ["perf", "ptrace"])
GIL = "[waiting for the GIL]"
# Stalls the recorder between its first poll that meets any code and the search that follows.
SEARCH_FIRST = """
import time
from gatorpy.cli.main import run
from gatorpy.record.runtimes.python_search import Search

def late(search, finder_of, _, real=Search.run):
    if any(one.finder._regions for one in finder_of.__self__._processes.values()):
        Search.run = real
        time.sleep(0.3)
    real(search, finder_of, True)

Search.run = late
run()
"""
# Has a method of the recorder take that much longer, on the calls for which a condition holds.
STALLED = """
import itertools, time
from gatorpy.cli.main import run
from gatorpy.record.perf.drain import Drain
from gatorpy.record.runtimes.python_stacks import PythonStacks

def stalled(*arguments, real={0}, calls=itertools.count()):
    if {1}:
        time.sleep({2})
    return real(*arguments)

{0} = stalled
run()
"""
STALLS = {
    "file": ("PythonStacks.note_file", "b'bin/python' in arguments[1].path", 0.3),
    "poller": ("PythonStacks._work", True, 0.3),
    "ring": ("Drain._take", "arguments[2] == 'sideband' and next(calls) % 16 == 15", 0.3),
}


def stalled(cli, *stall):
    return replace(cli, entry=(sys.executable, "-c", STALLED.format(*stall)))


def recorded(cli, *words, version="distribution", flags=(), under=()):
    cli("record", "--workload-only", *flags, "--", *under, needs.python(version), WORK, *words)
    return gatorpy.open(cli.folder / "capture.gpy")


def python_calls(cli, function):
    capture = gatorpy.open(cli.folder / "capture.gpy").filtered(frames="python")
    stacks = (event["stack"] for event in capture.events() if event["type"] == "sample")
    return Counter(tuple(stack[stack.index(function) :]) for stack in stacks if function in stack)


@PYTHONS
def test_three_quarters_and_a_quarter(cli, version):
    check_split(recorded(cli, "split", 2, version=version))
    calls = python_calls(cli, "heavy")
    assert calls["heavy", "both", "repeat", "split", "<module>"] > 0.99 * calls.total()
    stacks = through(cli.folder / "capture.gpy", "heavy")
    assert not [stack for stack in stacks if any("_PyEval_EvalFrame" in name for name in stack)]


@ENGINES
def test_an_ordinary_user_with_no_other_flag(user_cli, engine):
    user_cli("record", "--engine", engine, "--", needs.python("distribution"), WORK, "split", 3)
    check_split(gatorpy.open(user_cli.folder / "capture.gpy"))


@PYTHONS
def test_a_native_function_is_under_its_own_caller(cli, version):
    check_alternation(recorded(cli, "alternate", version=version), 0.05)


@SOME_PYTHONS
def test_a_long_native_call_is_never_under_another_caller(cli, version):
    check_alternation(recorded(cli, "slowly", version=version), 0)


@SOME_PYTHONS
@ENGINES
def test_a_sleep_is_in_the_function_that_slept(root_cli, version, engine):
    flags = ("--off-cpu",) if engine == "perf" else ("--engine", engine)
    check_sleep(recorded(root_cli, "sleep", version=version, flags=flags), 1)


def test_a_sleep_in_another_pid_namespace_has_its_function(root_cli):
    needs.namespace("pid")
    check_sleep(recorded(root_cli, "sleep", flags=["--off-cpu"], under=("unshare", "-pf")), 1)


def test_a_sleep_that_the_search_meets_before_any_poll_has_its_function(root_cli):
    late = replace(root_cli, entry=(sys.executable, "-c", SEARCH_FIRST))
    check_sleep(recorded(late, "sleep", flags=["--off-cpu"]), 1)


@SOME_PYTHONS
def test_waiting_for_the_gil_is_named(root_cli, version):
    capture = recorded(root_cli, "contend", 0.5, version=version, flags=["--off-cpu"])
    assert python_rows(capture, off_cpu=True)[GIL]["blocked_s"] > 0.5
    tree = capture.call_tree(callers=GIL, off_cpu=True)
    assert '"heavy"' in json.dumps(tree)
    assert '"light"' in json.dumps(tree)


@PYTHONS
@pytest.mark.parametrize(
    ("mode", "chain"),
    [
        ("generate", ("heavy", "numbers", "Consumer.drain", "repeat", "generate")),
        ("concurrently", ("heavy", "serve", "Handle._run", "BaseEventLoop._run_once")),
    ],
)
def test_generators_and_coroutines_are_under_what_resumed_them(cli, version, mode, chain):
    recorded(cli, mode, version=version)
    calls = python_calls(cli, "heavy")
    right = sum(count for stack, count in calls.items() if stack[: len(chain)] == chain)
    assert right > max(100, 0.95 * calls.total())


@SOME_PYTHONS
def test_a_generator_that_delegates_is_named_on_its_line(cli, version):
    capture = recorded(cli, "delegate", 1, version=version)
    calls = python_calls(cli, "ticks")
    right = sum(n for stack, n in calls.items() if stack[:3] == ("ticks", "relay", "gather"))
    assert right > max(100, 0.95 * calls.total())
    rows = capture.filtered(frames="python").report("line")["rows"]
    line = WORK.read_text().splitlines().index("        yield from ticks()") + 1
    [call] = [row for row in rows if (row["function"], row["line"]) == ("relay", line)]
    assert call["total_pct"] > python_rows(capture)["ticks"]["total_pct"]


@SOME_PYTHONS
@pytest.mark.parametrize("mode", ["requests", "forks"])
def test_threads_and_children_too_brief_to_be_polled_have_their_callers(cli, version, mode):
    capture = recorded(cli, mode, 1, version=version)
    stacks = [event["stack"] for event in capture.events() if event["type"] == "sample"]
    assert sum("_PyEval_EvalFrameDefault" in stack for stack in stacks) < 0.05 * len(stacks)
    for function, caller, other in (("heavy", "on_get", "on_put"), ("light", "on_put", "on_get")):
        callers = Counter()
        for stack, count in python_calls(cli, function).items():
            callers[stack[1]] += count
        assert callers[caller] > max(100, 0.8 * callers.total())
        assert not callers[other]


@pytest.mark.parametrize("late", STALLS)
def test_children_that_come_before_the_recorder_is_ready_have_their_functions(cli, late):
    capture = recorded(stalled(cli, *STALLS[late]), "forks", 1, flags=["--raw"], under=["env"])
    children = set(capture.samples.pid.tolist()) - {capture.info()["workload"]["pid"]}
    assert len(children) > 10
    # A reader may stop at any flush marker, and unwind what came before it.
    flushed_ns, met = 0, set()
    for kind, body in frames(cli.folder / "capture.gpy"):
        if kind == "flush":
            flushed_ns = max(flushed_ns, body["time_ns"])
        elif kind == "python_code" and "forked" in body and body["pid"] not in met:
            met.add(body["pid"])
            assert body["forked"][1] >= flushed_ns
    assert met >= children


@SOME_PYTHONS
def test_forked_and_spawned_children(cli, version):
    capture = recorded(cli, "children", 0.5, version=version)
    samples = (event for event in capture.events() if event["type"] == "sample")
    pids = Counter(one["pid"] for one in samples if {"heavy", "in_child"} <= set(one["stack"]))
    assert len(pids) == 2
    assert min(pids.values()) > 100


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_an_interpreter_in_another_program(cli, linking):
    config = [needs.program("/usr/bin/python3-config"), "--includes", "--ldflags", "--embed"]
    flags = subprocess.check_output(config, text=True).split()
    if linking == "static":
        flags = [f"-l:lib{one[2:]}.a" if one.startswith("-lpython") else one for one in flags]
        flags += ["-no-pie", "-rdynamic", "-lz", "-lexpat"]
    cli.run(needs.program("cc"), CHECKOUT / "tests/programs/embedded.c", "-o", "host", *flags)
    cli("record", "--workload-only", "--", "env", "PYTHONHOME=/usr", "./host", WORK, "split", 2)
    check_split(gatorpy.open(cli.folder / "capture.gpy"))


@ENGINES
def test_a_running_process(cli, engine):
    with cli.spawn(needs.python("distribution"), WORK, "forever") as process:
        process.stdout.readline()
        cli("record", "--engine", engine, "-p", process.pid, "--duration", 2)
    calls = python_calls(cli, "heavy")
    assert calls["heavy", "both", "forever", "<module>"] > max(20, 0.95 * calls.total())


@SOME_PYTHONS
def test_a_real_program_is_ranked_as_by_py_spy(cli, version):
    first = Path(argparse.__file__).read_text().splitlines()[:1500]
    (cli.folder / "a").write_text("\n".join(first))
    (cli.folder / "b").write_text(
        "\n".join(line[::-1] if "self" in line else line for line in first)
    )
    script = (
        "import difflib, time\na, b = (open(name).readlines() for name in 'ab')\n"
        "while time.process_time() < 3: list(difflib.ndiff(a, b))"
    )
    command = (needs.python(version), "-c", script)
    cli("record", "--workload-only", "--", *command)
    rows = python_rows(gatorpy.open(cli.folder / "capture.gpy"))
    spy = needs.program(str(Path(sys.executable).with_name("py-spy")))
    flags = ("-r", 600, "-f", "raw", "-o", "spied", "--nolineno")
    cli.run(spy, "record", *flags, "--", *command, status=None)  # which can fail as the child ends
    theirs = Counter()
    for line in (cli.folder / "spied").read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        theirs[stack.split(";")[-1].partition(" (")[0].split(".")[-1]] += int(count)
    ours = Counter()
    for name, row in rows.items():
        ours[name.split(".")[-1]] += row["self_pct"]
    shares = {name: 100 * count / theirs.total() for name, count in theirs.most_common(5)}
    assert {name: ours[name] for name in shares} == pytest.approx(shares, abs=8)
    assert shares[ours.most_common(1)[0][0]] > max(shares.values()) - 5


def test_every_reader_has_them(cli):
    recorded(cli, "split")
    [number] = [n for n, line in enumerate(WORK.read_text().splitlines(), 1) if "'s work" in line]
    hottest = max(cli.rows("line", "--frames", "python"), key=lambda row: row["self_pct"])
    assert (hottest["file"], hottest["line"], hottest["function"]) == (str(WORK), number, "heavy")
    assert "# heavy's work" in cli("annotate", "heavy").stdout
    assert "heavy" in cli("report").stdout
    assert "heavy" in cli("diff", "capture.gpy", "capture.gpy", "--json").stdout
    assert "heavy" in cli("top", "capture.gpy").stdout
    assert "heavy" not in cli("report", "--frames", "native").stdout
    for kind in ("folded", "svg", "speedscope", "callgrind", "html", "perfetto"):
        cli("export", "--to", kind, "-o", f"out.{kind}")
    assert ";split;repeat;both;heavy" in (cli.folder / "out.folded").read_text()
    for kind in ("svg", "speedscope", "callgrind"):
        assert "heavy" in (cli.folder / f"out.{kind}").read_text()


def test_a_live_reader_has_them(cli):
    words = ("--workload-only", "-o", "-", "--", needs.python("distribution"), WORK, "split")
    with cli.start("record", *words, text=False) as recorder:
        said = cli("report", "-", "--by", "function", "--frames", "python", stdin=recorder.stdout)
        finish(recorder)
    assert said.stdout.index("heavy") < said.stdout.index("light")


def test_no_value_is_stored(cli):
    recorded(cli.with_env(SECRET="variable-hunter2"), "secretly", 0.3)
    stored = plain_bytes((cli.folder / "capture.gpy").read_bytes())
    assert b"secretly" in stored
    assert b"hunter2" not in stored


def test_another_version_gets_its_native_profile_and_the_cause(cli, program):
    said = cli("record", "--workload-only", "--", program("future_python", "-rdynamic")).stderr
    [line] = [line for line in " ".join(said.split()).split("gatorpy:") if "Python" in line]
    assert "3.10 to 3.14, and it is 3.99" in line
    assert cli.rows("function")[0]["function"] == "PyEval_EvalCode"
