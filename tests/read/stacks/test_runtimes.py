"""Stacks and names under each runtime: glibc, musl, Go, V8, and code that no plain file backs."""

import os
import re
import statistics
import subprocess
from pathlib import Path

import pytest

from gatorpy.formats.stream.roles import Role
from gatorpy.linux import processes
from gatorpy.read.reader import Reader
from gatorpy.symbols.binaries import Places
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.stacks import MARKS, plain_bytes, roots, through, whole_share
from tests.support.tiers import thorough
from tests.support.watching import frames

pytestmark = pytest.mark.slow
PROGRAMS = CHECKOUT / "tests/programs"
ENGINES = pytest.mark.parametrize("engine", ["perf", "ptrace"])
PERF_FIRST = pytest.mark.parametrize("engine", ["perf", *thorough("ptrace")])


@pytest.fixture
def built(tmp_path):
    def build(compiler, source, *flags):
        output = tmp_path / Path(source).stem
        command = [needs.program(compiler), "-O2", "-g", *flags, PROGRAMS / source, "-o", output]
        subprocess.run(command, check=True)
        return output

    return build


def on_x86():
    if os.uname().machine != "x86_64":
        needs.absent("an x86-64 machine")


def shares(cli, *flags):
    return {row["function"]: row for row in cli.rows("function", *flags)}


@pytest.mark.parametrize("flags", [(), ("-g",)], ids=str)
def test_main_has_one_root(cli, built, flags):
    cli("record", "--workload-only", *flags, "--", built("g++", "word_count.cpp"))
    stacks = through(cli.folder / "capture.gpy", "main")
    assert len(stacks) > (0 if flags else 100)
    assert len({tuple(stack[stack.index("main") :]) for stack in stacks}) == 1
    assert "[cut]" not in roots(stacks)


def test_a_copy_that_ends_in_the_start_up_code_has_the_same_root(cli, program):
    depths = program("depths", "-O2", "-fomit-frame-pointer")
    cli("record", "--workload-only", "--call-graph", "dwarf,1024", "--", depths, "sweep")
    stacks = through(cli.folder / "capture.gpy", "bottom")
    assert set(roots(stacks)) == {"_start", "[cut]"}
    assert set(roots([stack for stack in stacks if "main" in stack])) == {"_start"}


def test_a_stack_deeper_than_any_copy_goes_on_by_frame_pointer_to_the_same_root(cli, program):
    cli("record", "--workload-only", "--", program("depths", "-O2"), 1, 0.3, 90, 0.3)
    stacks = through(cli.folder / "capture.gpy", "bottom")
    assert {stack.count("descend") for stack in stacks} == {2, 91}
    assert set(roots(stacks)) == {"_start"}


@PERF_FIRST
@pytest.mark.parametrize("how", [("thread",), *thorough(())], ids=str)
def test_the_copy_grows_when_the_stack_does(cli, program, engine, how):
    depths = program("depths", "-O2", "-fomit-frame-pointer")
    scope = ("--workload-only",) if engine == "perf" else ()
    cli("record", "--raw", "--engine", engine, *scope, "--", depths, *how, 1, 1.5, 45, 1.5)
    stacks = through(cli.folder / "capture.gpy", "bottom")
    assert whole_share(stacks) >= 0.9  # the recorder may be slow to notice, on a busy machine
    assert {stack.count("descend") for stack in stacks if not MARKS & set(stack)} == {2, 46}


@ENGINES
@pytest.mark.parametrize("how", [(), ("thread",)], ids=str)
def test_a_copy_is_cut_to_the_bytes_in_use(cli, program, engine, how):
    """Above the first thread's stack lies the environment, and above another's, other memory."""
    cli = cli.with_env(BULK="x" * 30_000)
    flags = ("--raw", "--compress", "none", "--engine", engine, "--workload-only")
    cli("record", *flags, "--", program("depths", "-O2"), *how, 2, 1)
    sizes = []
    for batch in Reader(str(cli.folder / "capture.gpy"), Places()).batches():
        for _, _, fields in batch.block.samples(Role.SAMPLER):
            sizes += fields.stack_bytes[fields.stack_bytes > 0].tolist()
    assert 3000 < statistics.median(sizes) < 10_000


def test_a_buffer_that_is_never_touched_does_not_cut_the_copy(each_cli, program):
    each_cli("record", "--", program("depths", "-O2", "-fomit-frame-pointer"), "hollow", 1, 1)
    assert whole_share(through(each_cli.folder / "capture.gpy", "bottom")) >= 0.9


@PERF_FIRST
@pytest.mark.parametrize("flags", [("-ldflags=-s -w",), *thorough(())], ids=str)
def test_go_has_names_lines_and_whole_stacks(cli, engine, flags, tmp_path_factory):
    on_x86()
    settings = {"GOCACHE": str(tmp_path_factory.getbasetemp() / "go"), "CGO_ENABLED": "0"}
    source = PROGRAMS / "go_callers.go"
    cli.with_env(**settings).run(needs.program("go"), "build", *flags, "-o", "app", source)
    # Go preempts by signals, the more the longer it is kept waiting, on a stack of their own.
    unsignalled = cli.with_env(GODEBUG="asyncpreemptoff=1")
    unsignalled("record", "--workload-only", "--engine", engine, "--", "./app")
    report, rows = cli.json("report"), shares(cli)
    sampled_pct = 100 - (report["unsampled_pct"] or 0)
    assert rows["main.walk"]["total_pct"] > 0.9 * sampled_pct
    # By number, since one sample of a starved sampler can weigh as much as dozens.
    every = cli.events("sample", "--no-inline")
    assert whole_share([one["stack"] for one in every if one["weight"]]) > 0.97
    assert "app" not in [os.path.basename(row["binary"]) for row in report["unnamed"]]
    stacks = through(cli.folder / "capture.gpy", "main.walk")
    assert whole_share(stacks) > 0.99
    assert {tuple(s[s.index("main.walk") :]) for s in stacks if not MARKS & set(s)} == {
        ("main.walk", "main.main", "runtime.main", "runtime.goexit")
    }
    assert not any("runtime.newproc" in stack for stack in stacks)
    [call] = [n for n, line in enumerate(source.read_text().splitlines(), 1) if "Callers(" in line]
    lines = {row["line"]: row for row in cli.rows("line") if row["file"] == str(source)}
    assert lines[call]["function"] == "main.walk"
    assert lines[call]["total_pct"] > 0.9 * sampled_pct


@pytest.mark.parametrize("flags", [(), ("-static",), ("-static", "-s")], ids=str)
def test_musls_threads_have_whole_stacks(cli, built, flags):
    on_x86()
    cli("record", "--workload-only", "--", built("musl-gcc", "musl_threads.c", *flags))
    assert cli.json("report")["broken_stacks_pct"] < 3
    if "-s" not in flags:
        for function in ("in_thread", "main"):
            assert len(roots(through(cli.folder / "capture.gpy", function))) == 1


def test_node_is_unwound_through_v8s_builtins(cli):
    script = "for (const end = Date.now() + 1500; Date.now() < end; ) fs.statSync('/')"
    broken = []
    for flags in ((), ("--call-graph", "dwarf"), ("-g",)):
        cli("record", "--workload-only", *flags, "--", needs.program("node"), "-e", script)
        broken.append(cli.json("report")["broken_stacks_pct"])
    by_default, by_tables, by_chain = broken
    assert max(by_default, by_tables) <= by_chain + 3  # which are other samples


@ENGINES
def test_code_that_is_moved_to_anonymous_memory_keeps_its_names(cli, built, engine):
    app = built("cc", "hugepage_text.c", "-fno-toplevel-reorder")
    cli("record", "--workload-only", "--engine", engine, "--", app)
    assert shares(cli, "--user")["moved_loop"]["self_pct"] > 90


def test_the_maps_of_a_running_process_give_moved_code_its_file():
    file = b" 08:01 77    /bin/app\n"
    anonymous = b" r-xp 00000000 00:00 0 \n"
    maps = b"1000-2000 r--p 00000000" + file + b"2000-4000" + anonymous
    maps += b"4000-5000 r-xp 00003000" + file + b"5000-6000" + anonymous
    maps += b"6000-7000 r--p 00004000" + file
    found = processes.parse_maps(processes.with_moved_code(maps), 1, 0)
    assert [(one.start, one.offset, one.path) for one in found] == [
        (0x2000, 0x1000, b"/bin/app"),
        (0x4000, 0x3000, b"/bin/app"),
        (0x5000, 0, b"//anon"),
    ]


@pytest.mark.parametrize("memory", ["private", "shared", "memfd"])
@pytest.mark.parametrize("recorder", ["gatorpy", "perf"])
def test_a_jits_map_names_code_in_any_memory_with_no_plain_file(root_cli, built, memory, recorder):
    on_x86()
    command = ("-o", "capture.gpy", "--", built("cc", "toy_jit.c"), memory, "jitted")
    if recorder == "perf":
        done = root_cli.run(needs.perf(), "record", "-q", "--no-bpf-event", "-ecpu-clock", *command)
    else:
        done = root_cli("record", "--workload-only", *command)
    try:
        assert shares(root_cli, "--user")["jitted"]["self_pct"] > 90
    finally:
        os.unlink(done.stdout.strip())


def test_a_bpf_program_that_never_runs_gets_no_samples(root_cli, built):
    app = built("cc", "seccomp_filter.c")
    if root_cli.run(app, "hold", "true", status=None).returncode:
        needs.absent("a kernel that loads BPF programs")
    root_cli.under(app, "hold")("record", "--", app)
    assert not [name for name in shares(root_cli) if "never_runs" in name]
    [modules] = [
        body for kind, body in frames(root_cli.folder / "capture.gpy") if kind == "modules"
    ]
    kallsyms = plain_bytes((root_cli.folder / "capture.gpy").read_bytes())
    for address in re.findall(rb"(\w{16}) t bpf_prog_\w+_never_runs", kallsyms):
        assert 0 < dict(modules["extents"])[int(address, 16)] < 100
