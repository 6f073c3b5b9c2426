"""Live readers of real recordings."""

import json
import os
import re
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import msgpack
import pytest

import gatorpy
from gatorpy.errors import CaptureError
from tests.record.test_footprint import ONLY_THE_ESSENTIALS
from tests.support import needs, watching
from tests.support.cli import PATIENCE_S, Cli, finish, wait_for

pytestmark = pytest.mark.slow
TOKEN = "d41c7e09b3a85f62aa17"
STALL_S = 10


class Tap:
    """A reader written from the manual."""

    def __init__(self, place, line=b"\n"):
        self.socket = socket.socket(socket.AF_UNIX if isinstance(place, str) else socket.AF_INET)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(place)
        self.socket.sendall(line)
        self.bytes, self._unpacker = bytearray(), msgpack.Unpacker()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def until(self, wanted, test=lambda body: True):
        while True:
            for _, kind, _, _, body in self._unpacker:
                if kind == wanted and test(body):
                    return body
            piece = self.socket.recv(1 << 20)
            assert piece, f"the stream ended with no {wanted}"
            self.bytes += piece
            self._unpacker.feed(piece)

    def read_for(self, seconds):
        """Of the recording's own time."""
        start_ns = self.until("flush")["time_ns"]
        self.until("flush", lambda body: body["time_ns"] > start_ns + seconds * 1e9)

    def answer(self):
        with suppress(ConnectionResetError):
            return self.socket.recv(100)
        return b""

    def saved(self, path):
        path.write_bytes(self.bytes)
        return path


def samples(path, start_ns=0):
    events = gatorpy.open(path).events(inline=False)
    return [e for e in events if e["type"] == "sample" and e["time_ns"] >= start_ns]


def announced(recorder):
    while not (found := re.search(r"listening on (\S+)", line := recorder.stderr.readline())):
        assert line
    return found[1]


@pytest.fixture(scope="module", autouse=True)
def stalled(tmp_path_factory, program):
    """A recording of 32 MB, with two readers that take nothing. The other tests run meanwhile, and
    the last one ends it."""
    needs.perf_event(as_root=os.geteuid() == 0)
    folder = tmp_path_factory.mktemp("stalled")
    cli = Cli(folder, os.geteuid() == 0).with_env(GATORPY_TOKEN=TOKEN)
    napper = program("napper", "-DFRAME_BYTES=16384")  # which makes the samples large
    script = 'env > env; cat /proc/$PPID/environ >> env; "$0" 500 10; while echo; read more;'
    script += ' [ "$more" ]; do "$0" 100 10; done; "$0" 99999 10; :'
    bulky = (
        "--raw",
        "--workload-only",
        "--call-graph",
        "dwarf,16K",
        "-m",
        "16M",
        "--compress",
        "none",
        "-o",
        "capture.gpy",
    )
    words = ("record", *bulky, "--listen", "tcp:0", "--", "sh", "-c", script, napper)
    with cli.start(*words, stdin=PIPE) as recorder, ExitStack() as stack:
        address = announced(recorder)
        place = ("127.0.0.1", int(address.removeprefix("tcp:127.0.0.1:")))
        taps = [stack.enter_context(Tap(place, f"{TOKEN}\r\n".encode())) for _ in range(2)]
        for tap in taps:
            tap.until("flush")
        since_s, silent = time.monotonic(), []
        yield SimpleNamespace(**locals())


@pytest.mark.parametrize(("engine", "stacks"), [("perf", "none"), ("ptrace", "dwarf")])
def test_a_late_reader_sees_what_the_file_has_from_then_on(cli, program, engine, stacks):
    bare = replace(cli, entry=(sys.executable, "-c", ONLY_THE_ESSENTIALS))
    script = 'echo steady >/proc/self/fd/$GATORPY_MARK_FD; ("$0" 99999 10 &); exec cat'
    words = ("--engine", engine, "--marks", "--listen", "unix:s", "--live-rate", "100ms")
    command = (
        "--call-graph",
        stacks,
        "-o",
        "capture.gpy",
        "--",
        "sh",
        "-c",
        script,
        program("napper"),
    )
    with bare.start("record", *words, *command, stdin=PIPE) as recorder:
        assert announced(recorder) == "unix:s"
        with Tap(str(cli.folder / "s")) as early:  # and gone without a word
            early.read_for(1.2)
        with Tap(str(cli.folder / "s")) as tap:
            missed = tap.until("missed")
            tap.read_for(0.4)
            recorder.stdin.close()
            tap.until("trailer")
        assert recorder.wait(PATIENCE_S) == 0
    assert not (cli.folder / "s").exists()
    late, whole = tap.saved(cli.folder / "late.gpy"), cli.folder / "capture.gpy"

    def essence(sample):
        # The names of other programs depend on what is installed, and when it was looked for.
        stack = sample["stack"] if sample["name"] in ("napper", "cat") else None
        return sample["time_ns"], sample["tid"], sample["name"], stack

    seen, recorded = samples(late), samples(whole, missed["time_ns"])
    ours = {sample["tid"] for sample in recorded if sample["name"] in ("napper", "cat")}
    assert [sample["time_ns"] for sample in seen] == [sample["time_ns"] for sample in recorded]
    assert [essence(s) for s in seen if s["tid"] in ours] == [
        essence(s) for s in recorded if s["tid"] in ours
    ]
    assert any("work" in sample["stack"] for sample in seen)
    threads = gatorpy.open(late).report("thread")["rows"]
    assert {"napper"} <= {row["name"] for row in threads} <= {"napper", "cat"}
    *_, off = (body for kind, body in watching.frames(whole) if kind == "counting")
    duration_s = (off["time_ns"] - missed["time_ns"]) / 1e9
    assert gatorpy.open(late).info()["duration_s"] == pytest.approx(duration_s)
    assert 0 < threads[0]["cpu_s"] < duration_s
    assert [body["name"] for kind, body in watching.frames(late) if kind == "mark"] == ["steady"]


def test_with_no_output_or_token_it_writes_no_file_and_makes_a_token(cli, monkeypatch):
    with cli.start("record", "--workload-only", "--listen", "tcp:0", "cat", stdin=PIPE) as recorder:
        address = announced(recorder)
        token = Path(re.search(r"GATORPY_TOKEN_FILE=(\S+)", recorder.stderr.readline())[1])
        assert len(token.read_text().strip()) == 32
        monkeypatch.setenv("GATORPY_TOKEN_FILE", str(token))
        capture = gatorpy.open(address)
        assert "kept in no file" in finish(recorder).stderr
    assert capture.info()["complete"]
    assert not token.exists()
    assert not os.listdir(cli.folder)


def test_a_pipe_carries_events_while_the_command_runs(cli):
    words = ("record", "--workload-only", "-o", "-", "--", "sh", "-c", "/bin/true; read _; :")
    with (
        cli.start(*words, stdin=PIPE) as recorder,
        cli.start("dump", "-", stdin=recorder.stdout) as dump,
    ):
        assert any(json.loads(line).get("name") == "true" for line in dump.stdout)
        recorder.stdin.close()
        assert "cut short" not in finish(dump).stderr


def test_strangers_get_nothing_and_lock_no_reader_out(stalled, monkeypatch):
    with ExitStack() as stack:
        silent = [stack.enter_context(Tap(stalled.place, b"")) for _ in range(100)]
        for line in (b"\n", b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 5000, TOKEN[:-1].encode() + b"\n"):
            assert stack.enter_context(Tap(stalled.place, line)).answer() == b""
        stack.enter_context(Tap(stalled.place, TOKEN.encode() + b"\n")).until("header")
        assert silent[0].answer() == b""
    stalled.silent.append(stalled.stack.enter_context(Tap(stalled.place, b"")))
    monkeypatch.setenv("GATORPY_TOKEN", TOKEN.upper())
    with pytest.raises(CaptureError, match="refused the token"):
        gatorpy.open(stalled.address)


def test_one_reader_too_many_is_told_so(stalled, monkeypatch):
    monkeypatch.setenv("GATORPY_TOKEN", TOKEN)
    with ExitStack() as stack:

        def is_let_in():  # the places of earlier tests' readers come free in a moment
            return (
                stack.enter_context(Tap(stalled.place, TOKEN.encode() + b"\n")).answer()
                != b"busy\n"
            )

        for _ in range(16 - len(stalled.taps)):
            wait_for(is_let_in)
        with pytest.raises(CaptureError, match="has 16 readers"):
            gatorpy.open(stalled.address)


def test_a_reader_that_stalls_for_ten_seconds_costs_only_itself(stalled):
    def is_second(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b"napper\x0099999\x0010\x00")

    whole, recorder, (tap, _) = stalled.folder / "capture.gpy", stalled.recorder, stalled.taps
    past_all_buffers = len(tap.bytes) + (26 << 20)
    while recorder.stdout.readline() and whole.stat().st_size < past_all_buffers:
        print("more", file=recorder.stdin, flush=True)
    recorder.stdin.write("\n")  # the last napper starts
    recorder.stdin.flush()
    pids = wait_for(lambda: [p for p in watching.session_members(recorder.pid) if is_second(p)])
    time.sleep(max(0, stalled.since_s + STALL_S - time.monotonic()))
    assert not any(stranger.answer() for stranger in stalled.silent)  # dropped in the meantime
    missed = tap.until("missed", lambda body: body["cause"] == "slow")
    tap.read_for(0.3)
    recorder.terminate()
    tap.until("trailer")
    finish(recorder, status=128 + signal.SIGTERM)  # though the other reader is stalled still

    summary, recorded = gatorpy.open(whole).info(), gatorpy.open(whole).samples
    assert (summary["complete"], summary["lost"]) == (True, 0)
    assert not any(word in str(summary["warnings"]) for word in ("damaged", "missed", "joined"))
    start_ns, end_ns = missed["time_ns"], missed["time_ns"] + missed["duration_ns"]
    is_missed = (recorded.time_ns >= start_ns) & (recorded.time_ns < end_ns)
    assert is_missed.any()

    own = gatorpy.open(tap.saved(stalled.folder / "slow.gpy"))
    joined_ns = own.samples.time_ns[0]
    expected = recorded.time_ns[~is_missed & (recorded.time_ns >= joined_ns)]
    assert own.samples.time_ns.tolist() == expected.tolist()
    assert any("fell behind and missed" in warning for warning in own.warnings)
    assert not any("damaged" in warning for warning in own.warnings)
    after = samples(stalled.folder / "slow.gpy", end_ns)
    assert {(s["pid"], s["name"]) for s in after if "work" in s["stack"]} == {(*pids, "napper")}
    for path in (whole, stalled.folder / "env"):
        assert TOKEN.encode() not in path.read_bytes()
    assert b"PATH=" in (stalled.folder / "env").read_bytes()
