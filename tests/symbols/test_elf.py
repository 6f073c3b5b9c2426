"""Names from real binaries, with binutils' word for where each function lies."""

import os
import re

import numpy as np
import pytest

from gatorpy.formats.elf import read_build_id
from gatorpy.symbols.binaries import Binary
from gatorpy.symbols.table import demangle
from tests.support.made_up import MadeUp, packed
from tests.support.made_up_reading import report, stacks
from tests.symbols.building import (
    BARE,
    FUNCTIONS,
    SOURCE,
    as_recorded,
    build,
    build_id,
    extents,
    offsets,
    output,
    symbols_of,
)

BASE = 0x5555_0000


def ran(path, *chains, **options):
    """A capture of `path`, mapped as the kernel would, with samples at the file's own addresses."""
    made, status, name = MadeUp(**options), path.stat(), os.fsencode(path)
    identity = {"build_id": build_id(path), "size": status.st_size, "mtime_ns": status.st_mtime_ns}
    made.add(1, "file", path=name, inode=7, **identity)
    headers = output("readelf", "-lW", path)
    bias = 0 if "is EXEC" in headers else BASE
    for fields in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R.E", headers):
        offset, address, size = (int(field, 16) for field in fields)
        slack = offset % 4096
        made.mmap(2, 10, bias + address - slack, name, size=size + slack, offset=offset - slack)
    for number, chain in enumerate(chains):
        made.sample(3 + number, 10, *(bias + address for address in chain))
    return made


def ends_of(path, names):
    known = extents(path)
    return [[address] for name in names for address in known[name]]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return build(tmp_path_factory.mktemp("elf") / "app", "-pie", "-fPIE")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "cc -pie -fPIE",
        "cc -no-pie",
        "cc -static",
        "cc -shared -fPIC",
        "cc -fuse-ld=lld -pie -fPIE",
        "cc -fuse-ld=lld -no-pie",
        "aarch64-linux-gnu-gcc -nostdlib -e main",
        "arm-linux-gnueabihf-gcc -nostdlib -e main -mthumb",
        "arm-linux-gnueabihf-gcc -nostdlib -e main -marm",
    ],
)
def test_both_ends_of_each_function_have_its_name(tmp_path, command):
    compiler, *flags = command.split()
    path = build(tmp_path / "app", *flags, compiler=compiler)
    made = ran(path, *ends_of(path, FUNCTIONS))
    assert stacks(made) == [[name] for name in FUNCTIONS for _ in range(2)]
    data = path.read_bytes()
    assert read_build_id(lambda size, at: data[at : at + size]) == build_id(path)


def test_a_call_that_ends_a_function_is_not_given_to_the_next(app):
    known = extents(app)
    made = ran(app, [known["main"][0], known["first"][1]], machine="x86_64")
    assert stacks(made) == [["main", "first"]]


@pytest.mark.slow
def test_a_thumb_return_address_is_masked(tmp_path):
    flags = ("-nostdlib", "-e", "main", "-mthumb")
    path = build(tmp_path / "app", *flags, compiler="arm-linux-gnueabihf-gcc")
    known = extents(path)
    made = ran(path, [known["main"][0], known["first"][1] + 1], machine="armv7l")
    assert stacks(made) == [["main", "first"]]


def test_a_stripped_binary_names_its_exports_and_gives_offsets_for_the_rest(tmp_path):
    source = SOURCE.replace("int second", "static int second")
    path = build(tmp_path / "lib.so", "-shared", "-fPIC", source=source)
    known = extents(path)
    output("strip", path)
    made = ran(path, [known["first"][1]], [known["second"][0]])
    assert stacks(made) == [["first"], [f"lib.so+{known['second'][0]:#x}"]]


def test_a_stripped_binary_is_named_from_the_build_id_folder(app, tmp_path, monkeypatch):
    monkeypatch.setattr("gatorpy.symbols.search._DEBUG_FOLDER", str(tmp_path))
    name = build_id(app).hex()
    (folder := tmp_path / ".build-id" / name[:2]).mkdir(parents=True)
    output("objcopy", "--only-keep-debug", app, folder / f"{name[2:]}.debug")
    output("strip", app, "-o", tmp_path / "app")
    assert stacks(ran(tmp_path / "app", *ends_of(app, ["hidden"]))) == [["hidden"]] * 2


def test_cpp_names_are_demangled(tmp_path):
    source = 'int step(int) __asm__("_ZN4game5World4stepEi"); int step(int x) { return x; }'
    path = build(tmp_path / "a.so", "-shared", source=source)
    assert "game::World::step(int)" in output("nm", "--demangle", path)
    made = ran(path, *ends_of(path, ["_ZN4game5World4stepEi"]))
    assert stacks(made) == [["game::World::step"]] * 2


def test_the_vdso_is_named_from_the_capture_only_for_tasks_of_its_word_size(app):
    made = MadeUp()
    made.add(1, "vdso", **packed(app.read_bytes()))
    address = extents(app)["first"][0]
    for pid, base in ((10, 0x7FFF_0000_0000), (11, 0xF700_0000)):
        made.mmap(2, pid, base, b"[vdso]", size=0x10_0000)
        made.sample(pid, pid, base + address)
    assert stacks(made) == [["first"], [f"[vdso]+{address:#x}"]]


def assert_unnamed(made, reason):
    found = report(made)
    assert all(row["function"].startswith("app+0x") for row in found["rows"])
    assert re.search(rf"no names for .*app \(100.0% .*{reason}", found["warnings"][0])


@pytest.mark.parametrize("flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_a_rebuilt_binary_gives_no_names(tmp_path, flag):
    path = build(tmp_path / "app", flag)
    os.utime(path, (1, 1))
    made = ran(path, *ends_of(path, ["first"]))
    assert stacks(made) == [["first"]] * 2
    build(path, flag, source=SOURCE.replace("first", "other").replace("3", "5"))
    assert_unnamed(made, "another build")


def test_a_binary_rebuilt_between_two_runs_is_named_only_for_the_second(app):
    made = ran(app, *ends_of(app, ["first"])[:1])
    made.add(0.5, "file", path=os.fsencode(app), inode=7, build_id=b"old", size=1, mtime_ns=1)
    made.mmap(0.5, 11, BASE, os.fsencode(app))
    made.sample(0.6, 11, BASE + extents(app)["first"][0])
    assert stacks(made) == [[f"app+{extents(app)['first'][0]:#x}"], ["first"]]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (os.unlink, "not on this machine"),
        (lambda path: (os.unlink(path), os.mkfifo(path)), "no longer a regular file"),
        (lambda path: os.truncate(path, 2000), "damaged"),
    ],
    ids=["removed", "a pipe", "cut short"],
)
def test_a_binary_that_cannot_be_used_costs_only_its_names(app, tmp_path, spoil, reason):
    path = tmp_path / "app"
    path.write_bytes(app.read_bytes())
    made = ran(path, *ends_of(app, ["first"]))
    spoil(path)
    assert_unnamed(made, reason)


@pytest.mark.parametrize(
    ("mangled", "name"),
    [
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.1234", "core::fmt::write"),
        ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
        ("_Znwm@GLIBCXX_3.4", "operator new"),
        ("_Reset", "_Reset"),
    ],
)
def test_rust_names_lose_their_hash_and_others_their_version(mangled, name):
    assert demangle(mangled) == name


def assembled(path, *lines):
    return build(path, "-shared", "-nostdlib", source=f'__asm__("{";".join((".text", *lines))}");')


def function(name, size):
    return f".globl {name}; .type {name}, %function; .size {name}, {size}; {name}:"


def test_the_innermost_symbol_names_an_address_and_the_plainest_alias_is_chosen(tmp_path):
    path = assembled(
        tmp_path / "a.so",
        *(function("outer", 10), function("entry", 1), ".skip 2"),
        *(function("middle", 6), ".skip 1", "label_inside:", ".skip 1"),
        *(function("inner", 2), ".skip 7"),
        *(function("__libc_free", 2), function("cfree", 2), function("free", 2), ".skip 2"),
        *("label:", ".skip 2", function("last", 1), ".skip 2"),
    )
    expected = ["entry", "outer", "middle", "middle", "inner", "inner", "middle", "middle"]
    expected += ["outer", "outer", None, "free", "free", "label", "label", "last", None]
    start = extents(path)["outer"][0]
    symbols = symbols_of(as_recorded(path))
    assert symbols.names(offsets(path, range(start, start + len(expected)))) == expected
    assert symbols.function_start(start + 9) == start


def test_a_label_does_not_run_over_functions_that_were_stripped(tmp_path):
    local = function("local", 4).removeprefix(".globl local;")
    lines = (".globl label; label: .skip 4", local, ".skip 4", function("kept", 1), ".skip 1")
    path = assembled(tmp_path / "a.so", *lines)
    at = offsets(path, [extents(path)[name][0] for name in ("local", "kept")])
    output("strip", "-x", path)
    symbols = symbols_of(as_recorded(path))
    assert symbols.names(at) == [None, "kept"]
    assert "stripped" in symbols.problem


@pytest.mark.slow
def test_the_unwinder_is_given_thumb_starts_code_and_expanded_sections(tmp_path):
    flags = (*BARE, "-mthumb", "-g")
    path = build(tmp_path / "app", *flags, compiler="arm-linux-gnueabihf-gcc")
    objcopy = "arm-linux-gnueabihf-objcopy"
    output(objcopy, f"--dump-section=.debug_info={tmp_path}/info", path)
    start, last = extents(path)["first"]
    code = path.read_bytes()[int(offsets(path, [start])[0]) :][:8]
    for method in ("zlib", "zlib-gnu", "zstd"):
        output(objcopy, f"--compress-debug-sections={method}", path, tmp_path / method)
        assert (tmp_path / method).stat().st_size < path.stat().st_size
        symbols = symbols_of(as_recorded(tmp_path / method))
        assert symbols.section(".debug_info") == (0, (tmp_path / "info").read_bytes())
    assert symbols.function_start(last) == start + 1
    assert (symbols.read(start, 8), symbols.read(1 << 40, 8)) == (code, b"")


def test_a_vdso_function_that_is_only_a_jump_names_its_body_unless_that_is_shared(tmp_path):
    def body(name):
        return f".size {name}, 200; {name}: .cfi_startproc; .skip 200; .cfi_endproc"

    jumps = {"clock_gettime": "own", "time": "shared", "gettimeofday": "shared"}
    exports = [f"{function(name, 5)} {{disp32}} jmp {to}" for name, to in jumps.items()]
    path = assembled(tmp_path / "vdso.so", body("own"), body("other"), body("shared"), *exports)
    known = extents(path)
    at = offsets(path, [*known["own"], known["other"][0], known["shared"][0], known["time"][0]])
    output("strip", path)
    symbols = symbols_of(Binary(b"[vdso]", image=path.read_bytes()))
    assert symbols.names(at) == ["clock_gettime", "clock_gettime", None, None, "time"]
    assert symbols.names(np.zeros(0, np.uint64)) == []
