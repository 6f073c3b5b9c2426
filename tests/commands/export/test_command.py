"""`gatorpy export`: which file it writes, which it leaves alone, and what it says."""

import gzip
import os
import pty
import shutil
import sys
from pathlib import Path

import pytest

from gatorpy.cli.main import main
from tests.commands.export import captures
from tests.commands.export.consumers import SHARES
from tests.read.perf_data import made_up as perf
from tests.support.cli import Cli
from tests.support.made_up import MadeUp


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_capture(tmp_path, monkeypatch, shapes_capture):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shapes_capture, "capture.gpy")


def run(*words):
    return main(["export", *words])


def text_of(path):
    content = Path(path).read_bytes()
    return (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode("latin-1")


@pytest.mark.parametrize(
    ("file", "start"),
    [
        ("a.svg", b"<?xml"),
        ("A B.SVG", b"<?xml"),
        ("a.folded", b"main;"),
        ("a.pb.gz", b"\x1f\x8b"),
        ("a.speedscope.json", b'{"$schema"'),
        ("callgrind.out.1", b"# callgrind format"),
    ],
)
def test_the_name_of_the_file_tells_the_format(file, start):
    assert run("-o", file) == 0
    assert Path(file).read_bytes().startswith(start)


def test_a_name_that_ends_in_gz_is_compressed_once():
    assert run("-o", "a.folded") == run("-o", "a.folded.gz") == run("-o", "a.pb.gz") == 0
    assert gzip.decompress(Path("a.folded.gz").read_bytes()) == Path("a.folded").read_bytes()
    assert "do_syscall" in text_of("a.pb.gz")


def test_system_says_when_there_is_only_the_workload(capsys):
    captures.shapes(scope="workload").save(Path("capture.gpy"))
    assert run("--system", "-o", "a.svg") == 0
    assert "--system shows no more" in capsys.readouterr().err


def test_the_default_name_is_the_captures_in_the_working_folder(shapes_capture, capsys):
    assert run("--to", " SVG") == run(str(shapes_capture), "--to", "pprof") == 0
    assert sorted(os.listdir()) == ["capture.gpy", "capture.svg", "shapes.pb.gz"]
    assert "wrote capture.svg" in capsys.readouterr().err


@pytest.mark.parametrize("words", [(), ("-o", "-"), ("-o", "a.json"), ("--to", "png")])
def test_without_a_format_it_lists_them(words, capsys):
    assert run(*words) == 2
    assert "speedscope" in capsys.readouterr().err
    assert os.listdir() == ["capture.gpy"]


def test_a_baseline_that_would_change_nothing_is_refused(capsys):
    assert run("--to", "svg", "--idle-power", "1W") == 2
    assert "Add --weight energy" in capsys.readouterr().err


@pytest.mark.slow
def test_it_works_between_pipes(tmp_path):
    words, capture = ("export", "-", "--to", "folded", "-o", "-"), Path("capture.gpy").read_bytes()
    done = Cli(tmp_path, is_root=False)(*words, "--tid", 11, input=capture, text=False)
    assert done.stdout == b"work 5000\nwork;do_syscall 15000\n"
    [said] = done.stderr.splitlines()
    assert b"the numbers are cycles, not samples" in said


def test_folded_stacks_count_samples_that_are_all_alike(capsys):
    program = captures.Program()
    for function in "aaab":
        program.sample("main", function, weight=1_003_009)
    program.save(Path("capture.gpy"))
    assert run("--to", "folded", "-o", "-") == 0
    assert capsys.readouterr() == ("main;a 3\nmain;b 1\n", "")


def test_text_goes_to_a_terminal_and_binary_never(monkeypatch, capsys):
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "w") as terminal:
        monkeypatch.setattr(sys, "stdout", terminal)
        for output in ("-", os.ttyname(theirs)):
            assert run("--to", "pprof", "-o", output) == 2
            assert "won't write pprof to the terminal" in capsys.readouterr().err
        assert run("--to", "folded", "-o", "-") == 0
        assert screen.read(5) == b"main;"


@pytest.mark.parametrize("words", [("missing.gpy",), ("--weight", "energy"), ("-e", "nothing")])
def test_a_failure_leaves_the_older_file_and_no_other(words):
    Path("a.svg").write_text("older")
    assert run(*words, "-o", "a.svg") == 1
    assert Path("a.svg").read_text() == "older"
    assert sorted(os.listdir()) == ["a.svg", "capture.gpy"]


@pytest.mark.parametrize("output", ["capture.gpy", "link", "perf.data"])
def test_no_capture_is_ever_replaced(output, capsys):
    os.symlink("capture.gpy", "link")
    Path("perf.data").write_bytes(perf.filed([]))
    before = Path(output).read_bytes()
    assert run("--to", "svg", "-o", output) == 2
    assert "is a capture" in capsys.readouterr().err
    assert Path(output).read_bytes() == before


@pytest.mark.parametrize("output", ["/dev/full", "nowhere/a.svg", "."])
def test_a_place_that_cant_be_written_is_named(output, capsys):
    assert run("--to", "svg", "-o", output) == 1
    assert f"can't write {output}" in capsys.readouterr().err


def test_a_missing_package_is_named_before_the_capture_is_opened(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert run("missing.gpy", "--to", "parquet") == 1
    said = capsys.readouterr().err
    assert "needs pyarrow" in said
    assert "pip install '.[all]'" in said


@pytest.mark.parametrize("name", SHARES)
def test_the_reports_warnings_are_shown_and_go_into_the_file(name, capsys):
    program = captures.shapes()
    program.made.lost(5, 42)
    program.save(Path("capture.gpy"), cut=50)
    assert main(["report"]) == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if "warning" in line]
    assert run("--to", name, "-o", "out") == 0
    own_lines = 1 + (name == "folded")  # what was written, and in which unit
    assert capsys.readouterr().err.splitlines()[:-own_lines] == warnings
    for words in ("cut short", "lost 42 records"):
        assert (words in text_of("out")) == (name != "folded")


@pytest.mark.parametrize("name", SHARES)
@pytest.mark.parametrize("options", [{}, {"sampling": None}, {"scope": "workload"}])
def test_a_capture_without_samples_gives_a_file_and_says_so(name, options, capsys):
    Path("capture.gpy").write_bytes(MadeUp(**options).bytes())
    assert run("--to", name, "-o", "out") == 0
    assert "there are no samples" in capsys.readouterr().err
    assert ("there are no samples" in text_of("out")) == (name != "folded")


@pytest.mark.parametrize("name", SHARES)
def test_perf_data_without_stacks_is_exported_with_a_warning(name, capsys):
    records = [perf.comm(1, b"app"), perf.mmap(2, b"/bin/app"), perf.sample(3, perf.CODE + 16, 7)]
    Path("perf.data").write_bytes(perf.filed(records))
    assert run("perf.data", "--to", name, "-o", "out") == 0
    assert "app+0x10" in text_of("out")
    assert "the samples have no stacks" in capsys.readouterr().err
