"""What `record --remote` brings back: names, output, status, and arguments as they were typed."""

import json
import os
import shlex
import shutil
import stat
import subprocess
import sys
from dataclasses import replace

import pytest

import gatorpy
from gatorpy.cli.main import main
from tests.remote.conftest import script
from tests.support import needs
from tests.support.cli import finish
from tests.support.python_work import WORK, check_split
from tests.support.watching import frames

pytestmark = pytest.mark.slow

ODD_WORDS = [
    *("", " ", "a b", "it's", '"', "\\", "two\nlines", "$(touch x)", "`id`", "*", "~", "!1", "%s"),
    *("--", "-o", "--remote", "é", os.fsdecode(b"\xff\xfe"), "long" * 5000),
]
# As on a Mac, where none of it would work.
OFF_LINUX = """
import sys, numpy, ctypes, subprocess
sys.platform = "darwin"
sys.modules["gatorpy.linux"] = sys.modules["pyudev.core"] = None
from gatorpy.cli.main import run
run()
"""


def heavy_and_light(rows):
    rows = {row["function"]: row for row in rows}
    assert rows["heavy"]["total_pct"] > rows["light"]["total_pct"] > 0
    return rows


def test_the_command_runs_as_typed_and_its_streams_and_status_come_back(board):
    # One that goes on printing, from the background, into the connection.
    (board.folder / "rc").write_text("(while printf noise; do sleep 0.01; done) 2>&- </dev/null &")
    typed = bytes(range(256)) * 2000
    shell = 'printf "%s\\0" "$@"; cat; echo "complaint, LC_CTYPE=$LC_CTYPE" >&2; exit 255'
    on_a_mac = replace(board, cli=replace(board.cli, entry=(sys.executable, "-c", OFF_LINUX)))
    command = ["sh", "-c", shell, "sh", *ODD_WORDS]

    flags = "-o", "my run", "-F", 20, "--call-graph", "none"  # or it fetches all that runs here
    done = on_a_mac.record(*flags, "--", *command, input=typed, text=False, status=255)

    assert done.stdout == b"".join(os.fsencode(word) + b"\0" for word in ODD_WORDS) + typed
    said = os.fsdecode(done.stderr)
    assert "complaint, LC_CTYPE=\n" in said and "Authorised users only" in said
    assert " in my run." in said and said.endswith("  Next: gatorpy report 'my run'\n")
    capture = board.cli.folder / "my run"
    found = dict(frames(capture))
    assert found["workload"]["argv"] == list(map(os.fsencode, command))
    assert found["trailer"]["exit_code"] == 255
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600
    assert os.listdir(board.folder) == ["rc"]


@pytest.mark.parametrize("asked", [(), ("--pack", "--call-graph", "dwarf")], ids=str)
def test_a_stripped_program_is_unwound_named_and_packed_here_after_it_has_gone(
    board, program, asked
):
    app, debug = board.folder / "app", board.folder / "app.debug"
    objcopy, built = needs.program("objcopy"), program("split", "-fomit-frame-pointer")
    subprocess.run([objcopy, "--only-keep-debug", built, debug], check=True)
    subprocess.run([objcopy, "-S", f"--add-gnu-debuglink={debug}", built, app], check=True)
    # Mapped, but with no code that ever runs.
    unused = board.folder / "unused.so"
    library = [needs.program("cc"), "-shared", "-nostdlib", "-xc", "-", "-o", unused]
    subprocess.run(library, input=b"void never(void) {}", check=True)
    # It is gone even before the run ends, and the board's cache is not ours.
    shell = "LD_PRELOAD=./unused.so ./app 0.3; rm app app.debug"

    flags = *asked, "--workload-only", "-F", 200
    said = board.record(*flags, "--", "sh", "-c", shell).stderr

    assert "warning" not in said
    kept = [path.read_bytes() for path in board.cli.folder.parent.glob("cache/kept/*")]
    files = [
        body["path"] for kind, body in frames(board.cli.folder / "capture.gpy") if kind == "file"
    ]
    assert os.fsencode(unused) in files and unused.read_bytes() not in kept
    shutil.rmtree(board.cli.env["GATORPY_CACHE_DIR"])
    rows = heavy_and_light(gatorpy.open(board.cli.folder / "capture.gpy").report()["rows"])
    assert rows["main"]["total_pct"] >= rows["heavy"]["total_pct"]
    assert not gatorpy.open(board.cli.folder / "capture.gpy").info()["holds_stack_bytes"]


def test_python_s_functions_come_back(board):
    board.record("--workload-only", "--", needs.python("distribution"), WORK, "split", 2)
    check_split(gatorpy.open(board.cli.folder / "capture.gpy"))


def test_a_binary_that_only_waited_is_fetched_for_off_cpu_even_with_our_output_closed(board):
    needs.root()
    closed = replace(board, cli=board.cli.under("sh", "-c", 'exec "$@" <&- >&-', "-"))
    closed.record("--workload-only", "-F", 0, "--off-cpu", "--", "sh", "-c", "echo hi; sleep 0.05")

    kept = [path.read_bytes() for path in board.cli.folder.parent.glob("cache/kept/*")]
    assert any(b"GNU C Library" in content for content in kept)
    assert frames(board.cli.folder / "capture.gpy")[-1][0] == "trailer"


def test_a_reader_on_a_pipe_has_names_and_the_command_s_output_stays_out_of_it(board, program):
    shutil.copy(program("split"), board.folder)
    shell = "echo hello; sleep 0.2; exec 3<split; rm split; /dev/fd/3 0.3"
    flags = "-o", "-", "--engine", "ptrace", "-F", 200
    with board.start(*flags, "--", "sh", "-c", shell, text=False) as recorder:
        report = board.cli("report", "--json", "--no-inline", "-", stdin=recorder.stdout)
        assert b"hello\n" in finish(recorder).stderr

    heavy_and_light(json.loads(report.stdout)["rows"])
    assert "cut short" not in report.stderr
    assert not os.listdir(board.cli.folder)


def test_the_bundle_is_sent_only_when_that_very_build_is_missing_and_a_failure_costs_nothing(board):
    (board.folder / "rc").write_text("export XDG_CACHE_HOME=$BOARD/cache")
    older = board.cli.folder / "capture.gpy"
    older.write_bytes(b"an older capture")

    def is_sent():
        said = board.record("-v", "--", "no-such-program", status=127).stderr
        assert "can't run no-such-program: command not found" in said
        return "sending the bundle" in said

    assert is_sent()
    [bundle] = board.folder.glob("cache/gatorpy/bundles/*")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (bundle, bundle.parent)] == [0o600, 0o700]
    assert not is_sent()
    whole = bundle.read_bytes()
    bundle.write_bytes(whole.replace(b"command not found", b"COMMAND NOT FOUND"))
    assert is_sent()
    assert bundle.read_bytes() == whole
    assert os.listdir(older.parent) == [older.name] and older.read_bytes() == b"an older capture"


@pytest.mark.parametrize(
    ("version", "cause"), [(None, "board has no python3, and"), ("3.9.2", "has only Python 3.9.2,")]
)
def test_a_board_without_a_python_that_will_do(board, version, cause):
    (board.folder / "rc").write_text("PATH=$BOARD/bin")
    (board.folder / "bin").mkdir()
    (board.folder / "bin/sh").symlink_to("/bin/sh")
    if version:
        script(board.folder / "bin/python3", f'#!/bin/sh\n[ "$1" = -V ] && echo Python {version}')

    said = board.record("--", "true", status=125).stderr

    assert cause in said and "needs Python 3.10 or newer" in said


def test_ssh_s_own_failure_is_not_taken_for_the_command_s(board):
    ssh = f"{board.cli.env['GATORPY_SSH_COMMAND']} -o PubkeyAuthentication=no"
    said = board.record("--ssh", ssh, "--", "true", status=125).stderr
    assert "gatorpy: can't connect to board: " in said
    assert "Permission denied" in said.partition("gatorpy:")[2]
    assert not os.listdir(board.cli.folder)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--remote=-V"], 2, "is not a host"),
        (["--remote", " "], 2, "is not a host"),
        (["--remote", "board", "--listen", "unix:live"], 2, "use -o - and a pipe"),
        (["--sudo"], 2, "--sudo needs --remote"),
        (["--remote", "board", "-o", "no/folder"], 125, "can't write no/folder"),
        (["--remote", "board", "--ssh", "./no-ssh"], 125, "can't run ./no-ssh"),
    ],
)
def test_what_is_refused_before_connecting(words, status, cause, tmp_path, monkeypatch, capsys):
    ssh = script(tmp_path / "ssh", "#!/bin/sh\ntouch ran")
    monkeypatch.setenv("GATORPY_SSH_COMMAND", shlex.quote(str(ssh)))
    monkeypatch.chdir(tmp_path)

    assert main(["record", *words, "--", "true"]) == status
    assert cause in capsys.readouterr().err
    assert os.listdir() == ["ssh"]
