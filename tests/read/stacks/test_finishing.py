"""What `record` does to its file at the end, and what is left when that fails."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.cli import finish

pytestmark = pytest.mark.slow
# Has the packing stop halfway, in the way that is given.
STUMBLING = """
import os, signal, sys
from gatorpy.cli import pack
from gatorpy.cli.main import run

def write(packer, *rest, real=pack.write, **options):
    def frames(real=packer.frames):
        yield next(real())
        {}
    packer.frames = frames
    return real(packer, *rest, **options)

pack.write = write
run()
"""


def test_a_finished_capture_has_its_names_and_lines_with_no_binary_or_cache(each_cli, program):
    cli = each_cli.with_env(GATORPY_CACHE_SIZE="0")
    app = shutil.copy(program("split", "-Wl,--build-id=0xf1415bed"), cli.folder)
    cli("record", "--", app, 0.4)
    annotated = cli.json("annotate", "heavy")
    (cli.folder / "split").unlink()
    report = cli.json("report")
    assert (report["rows"][0]["function"], report["warnings"]) == ("heavy", [])
    assert report["broken_stacks_pct"] < 3
    assert cli.rows("line")[0]["file"].endswith("split.c")
    assert cli.json("annotate", "heavy")["source"] == annotated["source"]


def test_a_clean_run_says_little(each_cli, program):
    said = each_cli("record", "--", program("split"), 0.3).stderr.splitlines()
    summary = next(n for n, line in enumerate(said) if "recorded" in line)
    assert said[summary + 1 :] == ["  Next: gatorpy report"]
    report = each_cli("report")
    assert report.stderr == ""
    notes = each_cli.json("info")["notes"]
    assert [f"gatorpy: {note}" for note in notes] == said[:summary]
    assert ("no PMU" in report.stdout.splitlines()[0]) == any("no PMU" in n for n in notes)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("signal.raise_signal(signal.SIGINT)", "interrupted"),
        ("raise MemoryError", "MemoryError"),
        ("raise OSError(28, os.strerror(28))", "No space left"),
    ],
)
def test_an_interruption_or_a_failure_leaves_the_raw_capture_and_the_status(
    cli, program, fault, cause
):
    stumbling = replace(cli, entry=(sys.executable, "-c", STUMBLING.format(fault)))
    script = f"{program('split')} 0.2; exit 3"
    said = stumbling("record", "--workload-only", "--", "sh", "-c", script, status=3).stderr
    assert cause in said and "left raw" in said and "gatorpy pack capture.gpy" in said
    assert [path.name for path in cli.folder.iterdir()] == ["capture.gpy"]
    assert cli.json("info")["holds_stack_bytes"]
    assert cli.rows("function")[0]["function"] == "heavy"


def test_a_run_that_ctrl_c_ends_is_finished(cli):
    with cli.start(
        "record", "--workload-only", "--", "sh", "-c", "echo; while :; do :; done"
    ) as recorder:
        recorder.stdout.readline()
        recorder.send_signal(signal.SIGINT)
        finish(recorder, status=128 + signal.SIGINT)
    assert cli.json("info")["packed"]


def test_raw_and_pack_are_refused_together(cli):
    assert "contradict" in cli("record", "--raw", "--pack", "true", status=2).stderr


def test_finishing_is_spared_the_import_of_masked_arrays(cli, program):
    cli("record", "--raw", "--", program("split"), 0.2)
    script = (
        "import sys, numpy, gatorpy.cli.main as m; before = set(sys.modules);"
        "m.main(['pack', 'capture.gpy', '-o', 'packed.gpy']); print(*set(sys.modules) - before)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], cwd=cli.folder, text=True)
    assert "gatorpy.symbols.unwind.finder" in said.split()
    assert "numpy.ma" not in said.split()
