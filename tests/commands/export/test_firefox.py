"""The Firefox export, read by the Firefox Profiler's own command line."""

import json
import socket
import tempfile
from collections import Counter
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import pytest

import gatorpy
from gatorpy.commands.export import firefox
from tests.commands.export import captures, timelines
from tests.commands.export.timelines import FIXTURES, WALL_S
from tests.support import needs
from tests.support.cli import CHECKOUT, Cli, wait_for

pytestmark = pytest.mark.slow
_PROFILER = CHECKOUT / "tests/node_modules/@firefox-devtools/profiler-cli/dist/profiler-cli.js"


@contextmanager
def loaded(path):
    """Gives `ask(words)`, which returns the answer's JSON."""
    if not _PROFILER.exists():
        pytest.skip("needs the Firefox Profiler: run npm ci in tests")
    # The folder holds a Unix socket, whose path must be short.
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as symbols:
        cli = Cli(Path(folder), is_root=False).with_env(PROFILER_CLI_SESSION_DIR=folder)
        profiler, session = (needs.program("node"), _PROFILER), ("--session", "test")

        def ask(*words):
            def answered():
                answer = cli.run(*profiler, *words, *session, "--json", status=None)
                is_early = "still loading" in (answer.stdout + answer.stderr).lower()
                assert answer.returncode == 0 or is_early, answer
                return not is_early and answer.stdout

            return json.loads(wait_for(answered))

        # In the foreground, since `load` gives its daemon only half a second to start.
        server = f"http://127.0.0.1:{symbols.getsockname()[1]}"
        with cli.spawn(*profiler, "--daemon", path, *session, "--symbol-server", server):
            wait_for(Path(folder, "test.json").exists)
            yield ask
        symbols.setblocking(False)
        with pytest.raises(BlockingIOError):
            symbols.accept()  # the names are in the profile, so no one is asked for them


def functions(ask, *threads):
    """The profiler drops the weights when it merges threads."""
    handles = ",".join(f"t-{thread}" for thread in threads)
    return ask("thread", "functions", "--thread", handles, "--limit", "0")["functions"]


def read(path):
    return json.loads(path.read_bytes())


def leaves(profile, thread):
    """For each sample: its function's name and file, and its frame's line and category."""
    shared, strings = profile["shared"], profile["shared"]["stringArray"]
    frames, table = shared["frameTable"], shared["funcTable"]
    for stack in thread["samples"]["stack"]:
        frame = shared["stackTable"]["frame"][stack]
        name, source = (table[column][frames["func"][frame]] for column in ("name", "source"))
        file = None if source is None else strings[shared["sources"]["filename"][source]]
        category = profile["meta"]["categories"][frames["category"][frame]]["name"]
        yield strings[name], file, frames["line"][frame], category


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return timelines.board(tmp_path_factory.mktemp("board") / "board.gpy")


def test_the_75_25_program_has_the_reports_shares(export, split_capture):
    with loaded(export(split_capture, "firefox", "--no-inline")) as ask:
        found = functions(ask, 0)
    own = Counter()
    for row in found:  # libc and the vDSO each have a clock_gettime
        own[row["name"]] += row["selfPercentage"]
    assert dict(+own) == pytest.approx(timelines.shares(split_capture), abs=1e-3)


def test_weights_recursion_inlining_and_categories(export, shapes_capture, capsys):
    with loaded(export(shapes_capture, "firefox")) as ask:
        found = [*functions(ask, 0), *functions(ask, 1)]
        categories = ask("thread", "samples", "--thread", "t-1")["categoryBreakdown"]["categories"]
    totals = Counter()
    for row in found:
        totals[row["name"]] += 10 * row["totalSamples"]  # there are 10 samples
    assert totals == pytest.approx({name: total for name, (_, total) in captures.SHAPES.items()})
    kinds = {row["name"]: row["percentage"] for row in categories}
    assert kinds == pytest.approx({"User": 25, "Kernel": 75})
    assert "select one thread at a time" in capsys.readouterr().err


def test_odd_names_stay_text(export, odd_capture):
    with loaded(export(odd_capture, "firefox")) as ask:
        found = functions(ask, *range(len(captures.ODD_THREADS)))
        threads = ask("thread", "list")["threads"]
    assert {row["name"] for row in found} == {"main", *captures.ODD_FUNCTIONS}
    names = {name.decode(errors="backslashreplace") for name in captures.ODD_THREADS}
    assert {thread["name"] for thread in threads} == names | {"Machine"}


def test_markers_and_counters(export, board):
    path = export(board, "firefox")
    with loaded(path) as ask:
        markers = [
            ask("thread", "markers", "--list", "--thread", handle)["flatMarkers"]
            for handle in ("t-0", "t-2")
        ]
        counters = {one["name"]: one for one in ask("counter", "list")["counters"]}
        steps = ask("counter", "info", counters["soc"]["counterHandle"])["overTime"]
    slices, episodes = ([(m["start"], m["duration"], m["name"]) for m in some] for some in markers)
    assert slices == [(0, 10, "Running"), (30, 10, "Running")]
    assert [marker["data"] for marker in markers[0]] == [{"cpu": 0, "state": s} for s in "RS"]
    assert episodes == [
        (5, 30, "load"),
        (35, 55, "=cmd()"),
        (40.5, 18.5, "CPU 0 lost 3 records"),
        (50, 20, "CPU 1 offline"),
    ]
    totals = {name: one["stats"][-1]["value"] for name, one in counters.items() if one["stats"]}
    assert totals["CPU 0 cycles"] == pytest.approx(100_000)
    assert totals["meter"] == pytest.approx(0.4 / 3600 * 1e12)  # picowatt-hours
    assert [value for value, _ in groupby(step["value"] for step in steps)] == [40, 55, 0, 45]
    assert "CPU 0 frequency" in counters
    assert read(path)["meta"]["startTime"] == WALL_S * 1000


def test_frames_have_their_lines_and_a_jits_late_names(export, shapes_capture, tmp_path):
    profile = read(export(shapes_capture, "firefox", "-C", "1"))
    by_name = {thread["name"]: set(leaves(profile, thread)) for thread in profile["threads"]}
    assert by_name == {
        "app": {("inner", "/src/app.c", 41, "User")},
        "worker": {("work", "/src/app.c", 51, "User"), ("do_syscall", None, None, "Kernel")},
        "Machine": set(),
    }
    profile = read(export(timelines.late_jit(tmp_path / "jit.gpy"), "firefox"))
    assert list(leaves(profile, profile["threads"][0])) == [("hot", None, None, "JIT")]


def test_threads_that_share_an_id_stay_apart_with_their_own_cpu_time(export, tmp_path):
    threads = read(export(timelines.reused_tid(tmp_path / "reused.gpy"), "firefox"))["threads"]
    assert len({one["tid"] for one in threads}) == len({one["pid"] for one in threads}) == 4
    first, second = threads[:2]
    assert (first["name"], second["name"]) == ("first", "second")
    assert first["samples"]["threadCPUDelta"] == second["samples"]["threadCPUDelta"] == [2e6]


def test_blocked_time_is_in_milliseconds(export):
    capture = FIXTURES / "ptrace.gpy"
    waits = gatorpy.open(capture).report("function", off_cpu=True)["waits"]
    samples = [one["samples"] for one in read(export(capture, "firefox", "--off-cpu"))["threads"]]
    assert {one["weightType"] for one in samples} == {"tracing-ms"}
    total_ms = sum(sum(one["weight"]) for one in samples)
    assert total_ms == pytest.approx(1000 * sum(wait["blocked_s"] for wait in waits))


def test_too_many_turns_are_all_left_out_with_a_note(export, board, monkeypatch, capsys):
    monkeypatch.setattr(firefox, "_MOST_SLICES", 3)
    *threads, _ = read(export(board, "firefox"))["threads"]
    assert [thread["markers"]["length"] for thread in threads] == [0]
    assert "4 time slices are left out" in capsys.readouterr().err
