"""Samples carry the right names, however brief or odd their owners."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path
from subprocess import PIPE
from unittest import mock

import pytest

from gatorpy.formats.stream.compression import decompress
from gatorpy.linux import vdso
from gatorpy.linux.processes import read_maps
from tests.support import needs, watching
from tests.support.cli import finish

pytestmark = pytest.mark.slow
ODD_NAMES = [
    os.fsdecode(name) for name in (b"a) R (b", b"two\nlines", b"bad\xff\xfe", b"\x1b[31mred")
]


def test_hundreds_of_5_ms_processes_carry_their_own_names_and_symbols(each_cli, program):
    # At a fixed address, so that a stale map would give the other program's name.
    for name in ("tick", "tock"):
        shutil.copy(program("brief", f"-DFUNCTION=in_{name}", "-no-pie"), each_cli.folder / name)
    each_cli("record", "--", "sh", "-c", "for i in $(seq 150); do ./tick; ./tock; done")
    processes = each_cli.rows("process")
    assert Counter(row["name"] for row in processes) == {
        "tick": 150,
        "tock": 150,
        "sh": 1,
        "seq": 1,
    }
    names = {row["pid"]: row["name"] for row in processes if row["name"] in ("tick", "tock")}
    samples = [sample for sample in each_cli.events("sample") if sample["pid"] in names]
    own = [(s["name"], s["stack"][0]) for s in samples if s["stack"][0] in ("in_tick", "in_tock")]
    assert set(own) == {("tick", "in_tick"), ("tock", "in_tock")}
    assert len(own) > 0.9 * 300 * 5


def test_a_32_bit_program_that_is_gone_at_once_leaves_its_vdso(each_cli, program):
    if os.uname().machine != "x86_64":
        needs.absent("an x86-64 machine")
    prompt = program("prompt32", "-m32", "-nostdlib", "-static", "-fno-pie")
    with each_cli.spawn(prompt, stdin=PIPE) as waiting:
        assert waiting.stdout.read(1) == ">"
        own = Path(f"/proc/{waiting.pid}")
        place = re.search(r"(\w+)-(\w+) .*\[vdso]", (own / "maps").read_text())
        start, end = (int(digits, 16) for digits in place.groups())
        with (own / "mem").open("rb", buffering=0) as memory:
            expected = os.pread(memory.fileno(), end - start, start)
        [mapping] = filter(vdso.is_foreign, read_maps(waiting.pid, 0))
        with mock.patch.object(os, "memfd_create", side_effect=PermissionError):
            assert vdso.read_foreign(mapping) == expected
    assert vdso.read_foreign(mapping) == expected
    each_cli("record", "--raw", "--workload-only", "--", "sh", "-c", f"{prompt}; {prompt}")
    frames = watching.frames(each_cli.folder / "capture.gpy")
    [copy] = [body for kind, body in frames if kind == "vdso_32"]
    assert decompress(copy["codec"], copy["data"]) == expected


def test_a_program_that_is_rebuilt_is_not_named_from_the_new_build(cli, program):
    cli = cli.with_env(GATORPY_CACHE_DIR=str(cli.folder / "cache"), GATORPY_CACHE_SIZE="0")
    shutil.copy(program("split"), cli.folder / "app")
    cli("record", "--raw", "--workload-only", "--", "./app", 0.2)
    shutil.copy(program("family"), cli.folder / "app")
    report = cli.json("report")
    assert not (cli.folder / "cache").exists()
    assert report["rows"][0]["function"].startswith("app+0x")
    assert any("app" in warning for warning in report["warnings"])


def check_odd_names(cli):
    names = [row["name"] for row in cli.rows("thread") if row["samples"] > 50]
    for part in ("a) R (b", "lines", "bad", "red"):
        assert sum(part in name for name in names) == 1, names
    table = cli("report", "--by", "thread", "--system", "--limit", 0, text=False).stdout.decode()
    assert "\x1b" not in table
    assert any("two" in line and "lines" in line for line in table.splitlines())
    for line in cli("dump", text=False).stdout.decode().splitlines():
        json.dumps(json.loads(line), ensure_ascii=False).encode()  # no lone surrogate either


def test_odd_names_given_during_the_run_are_shown_safely(cli, program):
    cli("record", "--", program("named"), *ODD_NAMES)
    check_odd_names(cli)


def test_odd_names_read_from_proc_are_shown_safely(cli, program):
    with cli.spawn(program("named"), *ODD_NAMES, stdin=PIPE) as target:
        target.stdout.readline()
        with cli.start("record", "-p", target.pid) as recorder:
            watching.await_frame(recorder, cli.folder, "snapshot_end")
            finish(target)
            finish(recorder)
    check_odd_names(cli)


def test_a_program_with_an_odd_path_is_named(cli, program):
    name = os.fsdecode(b"my app\n\xff")
    shutil.copy(program("split"), cli.folder / name)
    cli("record", "--workload-only", "--", f"./{name}", 0.2)
    assert cli.rows("function")[0]["function"] == "heavy"
    assert "my app" in cli("info", text=False).stdout.decode()
