"""Stacks of AArch64 and 32-bit ARM programs, recorded on the board and unwound on the host."""

import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from tests.board.running import record, with_own_binaries
from tests.support import needs
from tests.support.repeats import stacks_either_way
from tests.support.stacks import plain_bytes

SOURCE = Path(__file__).parent / "programs/phases.c"
LOADERS = {
    "aarch64-linux-gnu": "ld-linux-aarch64.so.1",
    "arm-linux-gnueabihf": "ld-linux-armhf.so.3",
}
BUILDS = {
    # These CPUs have no pointer authentication, so only the tables and the code show it.
    "omitted": ("aarch64-linux-gnu", "-fomit-frame-pointer", "-mbranch-protection=pac-ret"),
    "kept": ("aarch64-linux-gnu",),
    "exidx": ("arm-linux-gnueabihf", "-mthumb", "-fomit-frame-pointer", "-funwind-tables"),
    "untabled": ("arm-linux-gnueabihf", "-mthumb"),
}
WIDE = ["omitted", "exidx", "untabled"]  # on the 64-bit kernel
EACH = pytest.mark.parametrize("name", [*WIDE, "exidx on armhf"])
FAULTS = "--sample page-faults -c 1"
TIMES = 50  # as in the program


def install(guest, name):
    """With its own C library, which the host can then read at the same path."""
    target, *flags = BUILDS[name]
    libraries = guest.dir / target
    libraries.mkdir(exist_ok=True)
    compiler = needs.program(f"{target}-gcc")
    for library in (LOADERS[target], "libc.so.6"):
        if not (libraries / library).exists():
            shutil.copy(f"/usr/{target}/lib/{library}", libraries)
    flags += [f"-Wl,--dynamic-linker={libraries / LOADERS[target]},-rpath={libraries}"]
    subprocess.run(
        [compiler, "-O2", "-static-libgcc", *flags, SOURCE, "-o", guest.dir / name], check=True
    )


def run_all(guest, options, names, argument=""):
    for name in names:
        if not (guest.dir / name).exists():
            install(guest, name)
    script = " && ".join(f"./{name} {argument}" for name in names)
    recorded = record(guest, f"--workload-only -m 8M {options} -- sh -c '{script}'")
    assert recorded.info["lost"] == 0
    return recorded


def stacks_by_program(recorded):
    stacks = defaultdict(list)
    for sample in recorded.events("sample"):
        stacks[sample["name"]].append(sample["stack"])
    return stacks


def up_to_main(stack):
    return stack[: stack.index("main") + 1]


@pytest.fixture(scope="module")
def unwound(big_little, armhf):
    wide = run_all(big_little, f"{FAULTS} --call-graph dwarf", WIDE)
    narrow = run_all(armhf, f"{FAULTS} --call-graph dwarf", ["exidx"])
    return stacks_by_program(wide) | {"exidx on armhf": stacks_by_program(narrow)["exidx"]}


@pytest.fixture(scope="module")
def by_frame_pointer(big_little):
    return run_all(big_little, f"{FAULTS} --call-graph fp", ["kept", *["exidx"] * 4])


@pytest.mark.parametrize(
    ("board", "user"),
    [
        ("big_little", False),
        pytest.param("armhf", True, marks=pytest.mark.thorough),
        pytest.param("big_little", True, marks=pytest.mark.thorough),
        pytest.param("armhf", False, marks=pytest.mark.thorough),
    ],
)
def test_the_boards_own_stripped_programs_have_whole_stacks(request, board, user):
    """An ordinary user there gets the ptrace engine. Only the rate is not the default."""
    guest = request.getfixturevalue(board)
    work = "sort -R /run/numbers | sha256sum; python3 -c 'sorted(map(str, range(400000)))'"
    before = "seq 30000 > /run/numbers; echo 3 > /proc/sys/kernel/perf_event_paranoid"
    (guest.dir / "work.sh").write_text(work)
    secret = "".join(map(str, range(200)))  # more than the vector registers that a call can save
    recorded = record(guest, "-- sh work.sh", f"env SECRET={secret}", before=before, user=user)
    assert secret.encode() not in plain_bytes(recorded.path.read_bytes())
    capture = with_own_binaries(guest, recorded)
    for name in ("sort", "python3"):
        report = capture.filtered(comm=name).report()
        assert report["samples"] > 50
        assert report["broken_stacks_pct"] <= 3


@pytest.mark.thorough
def test_99_in_100_samples_of_a_sort_reach_main(big_little):
    recorded = run_all(big_little, "-F 200 --call-graph dwarf,4K", WIDE, "2500")
    for name in WIDE:
        stacks = stacks_by_program(recorded)[name]
        sorting = [n for n, stack in enumerate(stacks) if "sorts" in stack]
        during = stacks[sorting[0] : sorting[-1] + 1]
        assert len(during) >= 100
        assert sum(s[-5:-3] == ["sorts", "main"] for s in during) >= 0.99 * len(during)


@EACH
def test_a_callback_through_qsort_reaches_the_entry_point(unwound, name):
    stacks = [stack for stack in unwound[name] if stack[0] == "compare"]
    assert len(stacks) >= TIMES
    assert all("qsort_r" in stack and stack[-1] == "_start" for stack in stacks)
    assert all(up_to_main(stack)[-2] == "sorts" for stack in stacks)


@EACH
def test_a_handler_is_traced_to_the_function_that_was_interrupted(unwound, name):
    stacks = [stack for stack in unwound[name] if stack[:2] == ["frameless", "handler"]]
    assert [up_to_main(stack)[-3:-1] for stack in stacks] == [["raise", "is_signalled"]] * 2


@EACH
def test_unwinding_passes_through_the_plt(unwound, name):
    [stack] = [stack for stack in unwound[name] if stack[0] == "pthread_getspecific@plt"]
    assert stack[1:3] == ["calls_library", "main"]


@EACH
def test_unwinding_passes_through_the_vdso(unwound, name):
    stacks = [s for s in unwound[name] if s[0].startswith(("__vdso_", "__kernel_", "[vdso]"))]
    assert stacks
    assert all(up_to_main(stack)[-3:-1] == ["clock_gettime", "reads_clock"] for stack in stacks)


@EACH
def test_a_threads_stack_is_whole(unwound, name):
    [stack] = [stack for stack in unwound[name] if stack[:2] == ["frameless", "in_thread"]]
    assert len(stack) == 4  # with start_thread and clone
    assert "[cut]" not in stack


def test_mapping_symbols_are_never_names(unwound):
    names = {frame for stacks in unwound.values() for stack in stacks for frame in stack}
    assert "frameless" in names
    assert not [name for name in names if name.startswith("$")]


def test_with_frame_pointers_a_frameless_leaf_keeps_its_caller(by_frame_pointer):
    stacks = stacks_by_program(by_frame_pointer)["kept"]
    assert sum(stack[:3] == ["frameless", "calls_leaf", "main"] for stack in stacks) >= TIMES
    callers = {stack[1] for stack in stacks if stack[0] == "frameless"}
    assert callers == {"calls_leaf", "handler", "in_thread"}


def test_with_frame_pointers_thumb_is_cut_and_the_report_names_the_flag(by_frame_pointer):
    stacks = [s for s in stacks_by_program(by_frame_pointer)["exidx"] if s[0] == "frameless"]
    assert {stack[1] for stack in stacks} == {"calls_leaf", "handler", "in_thread"}
    assert all(stack[-1] == "[cut]" for stack in stacks if "handler" in stack)
    warnings = by_frame_pointer.capture.report("function")["warnings"]
    assert any("--call-graph auto" in warning for warning in warnings)


def test_a_walk_that_is_remembered_is_the_one_that_would_be_made(by_frame_pointer):
    assert stacks_either_way(by_frame_pointer.capture)
