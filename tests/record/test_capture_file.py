"""The capture's file: its framing, its privacy, and what it replaces."""

import os
import stat
import sys
import threading
import time
import zlib

import msgpack
import pytest

from tests.support import watching
from tests.support.cli import finish

QUICK = ("record", "--workload-only")


def test_a_stock_msgpack_reader_walks_the_whole_capture(cli):
    before_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    cli("record", "--compress", "zlib", "--", "sleep", 0.1)
    after_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    data = (cli.folder / "capture.gpy").read_bytes()
    unpacker = msgpack.Unpacker()
    unpacker.feed(data)
    _, kinds, sequences, _, bodies = zip(*unpacker, strict=True)
    assert unpacker.tell() == len(data)
    assert (kinds[0], kinds[-1]) == ("header", "trailer")
    assert sequences == tuple(range(len(kinds)))
    assert {"cpu", "event", "workload", "data", "clock", "process", "file", "vdso"} <= set(kinds)
    assert all(zlib.decompress(body["data"]) for body in bodies if "data" in body)
    for clock in (body for kind, body in zip(kinds, bodies, strict=True) if kind == "clock"):
        assert before_ns < clock["time_ns"] < after_ns


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["zstd", "zlib", "none"])
def test_each_compression_reads_back(cli, program, codec):
    cli(*QUICK, "--compress", codec, "--", program("split"), 0.1)
    frames = watching.frames(cli.folder / "capture.gpy")
    assert {body["codec"] for _, body in frames if "data" in body} == {codec}
    assert cli.rows("function")[0]["function"] == "heavy"


def test_a_capture_is_private_and_the_one_before_is_kept(user_cli):
    capture = user_cli.folder / "capture.gpy"
    user_cli.run("sh", "-c", "umask 0; echo before > capture.gpy")
    user_cli(*QUICK, "--", "true", umask=0)
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600
    assert (user_cli.folder / "capture.gpy.old").read_text() == "before\n"
    assert sorted(os.listdir(user_cli.folder)) == ["capture.gpy", "capture.gpy.old"]


@pytest.mark.parametrize(
    ("words", "status"), [(["./missing"], 127), (["/"], 126), (["-e", "nonsense", "true"], 2)]
)
def test_a_run_that_fails_to_start_destroys_nothing(cli, words, status):
    files = {"capture.gpy": "last", "capture.gpy.old": "the one before"}
    for name, text in files.items():
        (cli.folder / name).write_text(text)
    cli("record", *words, status=status)
    assert {path.name: path.read_text() for path in cli.folder.iterdir()} == files


@pytest.mark.slow
def test_on_standard_output_the_capture_displaces_the_commands_own(cli, program):
    script = f"echo hello; {program('split')} 0.1"
    recorded = cli(*QUICK, "-o", "-", "--", "sh", "-c", script, text=False)
    assert b"hello\n" in recorded.stderr
    assert b"heavy" in cli("report", "-", input=recorded.stdout, text=False).stdout
    assert os.listdir(cli.folder) == []


@pytest.mark.slow
def test_a_named_pipe_is_written_to_and_not_replaced(cli):
    pipe, copy = cli.folder / "pipe", cli.folder / "capture.gpy"
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: copy.write_bytes(pipe.read_bytes()), daemon=True)
    reader.start()
    cli(*QUICK, "-o", pipe, "--", "true")
    reader.join()
    assert pipe.is_fifo()
    assert cli.json("info")["complete"]


def test_a_closed_standard_output_is_refused(cli):
    closed = cli.under("sh", "-c", 'exec "$@" >&-', "sh")
    assert "standard output" in closed(*QUICK, "-o", "-", "--", "true", status=125).stderr


@pytest.mark.slow
def test_a_second_signal_ends_a_run_whose_output_never_opens(cli):
    os.mkfifo(cli.folder / "pipe")
    script = "trap 'echo; exit' TERM; echo; while :; do sleep 0.05; done"
    with cli.start(*QUICK, "-o", "pipe", "--", "sh", "-c", script) as recorder:
        recorder.stdout.readline()
        recorder.terminate()
        recorder.stdout.readline()
        time.sleep(1.1)  # within a second, it would be taken for the same signal sent twice
        recorder.terminate()
        assert "stalled" in finish(recorder, status=125).stderr


def test_a_run_of_execs_takes_few_frames(cli):
    cli(*QUICK, "--raw", "--", "sh", "-c", "for n in $(seq 300); do /bin/true; done")
    frames = watching.frames(cli.folder / "capture.gpy")
    passes = sum(kind == "flush" for kind, _ in frames)
    pieces = sum(body.get("ring") == "sideband" for _, body in frames)
    assert 0 < pieces <= (passes + 8) * os.cpu_count()
    assert sum(row["name"] == "true" for row in cli.rows("process")) == 300


def test_executable_shared_memory_is_not_looked_for_as_a_file(cli):
    script = "import mmap; mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC)"
    cli(*QUICK, "--raw", "--compress", "none", "--", sys.executable, "-c", script)
    frames = watching.frames(cli.folder / "capture.gpy")
    assert any(b"/dev/zero (deleted)" in body["data"] for kind, body in frames if kind == "data")
    assert not [body for kind, body in frames if kind == "file" and b"/zero" in body["path"]]
