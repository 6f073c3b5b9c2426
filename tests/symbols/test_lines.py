"""Lines and inlined functions, for code whose place in the source is known."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.symbols.building import BARE, as_recorded, build, offsets, output, put, symbols_of

pytestmark = pytest.mark.slow
SOURCE = """#line 1 "/src/world.h"
#define INLINE inline __attribute__((always_inline))
static INLINE void poke(void) { __asm__ volatile("in_poke: nop"); }
#line 10 "/src/app.cc"
#ifdef __cplusplus
namespace game { INLINE void step(int) {
#else
static INLINE void step(int x) {
#endif
    poke();
}
#ifdef __cplusplus
} using game::step;
#endif
int main(void) {
    step(1);
    __asm__ volatile("in_main: nop");
    return 0;
}
"""


def expected(step="step"):
    inlined = (("poke", "/src/world.h", 2), (step, "/src/app.cc", 15), ("main", "/src/app.cc", 21))
    return [inlined, (("main", "/src/app.cc", 22),), ()]


def compiled(path, *flags, compiler="cc"):
    """And the offsets of the two labels, and of something that is not code."""
    build(path, *BARE, "-g", "-O1", *flags, compiler=compiler, source=SOURCE)
    labels = {name: int(at, 16) for at, name in re.findall(r"(\w+) t in_(\w+)", output("nm", path))}
    at = offsets(path, [labels["poke"], labels["main"], labels["main"]])
    at[2] = 1 << 30
    return as_recorded(path), at


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("lines") / "-app", "-no-pie", "-gz", compiler="g++")


def only_programs(monkeypatch, folder, *names):
    (folder / "bin").mkdir()
    for name in names:
        (folder / "bin" / name).symlink_to(needs.program(name))
    monkeypatch.setenv("PATH", str(folder / "bin"))


def test_symbolic_reads_the_dwarf_once_for_each_build(tmp_path, monkeypatch):
    padding = "-Wl,-z,max-page-size=65536,-z,separate-code"  # a small file's index is not kept
    binary, at = compiled(tmp_path / "app", "-no-pie", padding, compiler="g++")
    only_programs(monkeypatch, tmp_path)
    monkeypatch.chdir(put(tmp_path / "json.py", b"raise SystemExit(1)").parent)
    monkeypatch.syspath_prepend("")
    assert symbols_of(binary).sources(at) == expected("game::step")
    [entry] = tmp_path.glob("cache/*/line-index-*")
    inode = entry.stat().st_ino
    assert symbols_of(binary).sources(at) == expected("game::step")
    assert entry.stat().st_ino == inode
    os.truncate(entry, 40)
    assert symbols_of(binary).sources(at) == expected("game::step")


def test_a_thumb_program_has_lines_from_its_debug_file_alone(tmp_path):
    binary, at = compiled(tmp_path / "app", "-mthumb", compiler="arm-linux-gnueabihf-gcc")
    output("arm-linux-gnueabihf-objcopy", "--only-keep-debug", tmp_path / "app")
    assert symbols_of(binary).sources(at) == expected()


def test_llvm_stands_in_for_a_symbolic_that_is_missing(app, tmp_path, monkeypatch):
    binary, at = app
    monkeypatch.setitem(sys.modules, "symbolic", None)
    only_programs(monkeypatch, tmp_path, "llvm-symbolizer")
    assert symbols_of(binary).sources(at) == expected("game::step")
    shutil.rmtree(tmp_path / "bin")
    symbols = symbols_of(binary)
    assert symbols.sources(at) == [()] * 3
    assert "pip install symbolic" in symbols.lines_problem


@pytest.mark.parametrize("fault", ["os.abort()", "time.sleep(1000)"])
def test_a_crash_or_a_hang_in_symbolic_costs_only_the_lines(app, tmp_path, monkeypatch, fault):
    binary, at = app
    put(tmp_path / "modules/symbolic.py", f"import os, time; {fault}".encode())
    monkeypatch.syspath_prepend(tmp_path / "modules")
    if "sleep" in fault:
        monkeypatch.setattr("gatorpy.symbols.source.lines._LEAST_SECONDS", 0.3)
    else:
        needs.program("llvm-symbolizer")
        assert symbols_of(binary).sources(at) == expected("game::step")
    only_programs(monkeypatch, tmp_path)
    symbols = symbols_of(binary)
    assert (symbols.sources(at), symbols.names(at)) == ([()] * 3, ["main", "main", None])
    assert "DWARF is damaged" in symbols.lines_problem


def test_names_that_dwz_moved_come_only_from_the_right_shared_file(tmp_path):
    path, shared = tmp_path / "app", tmp_path / "shared"
    _, at = compiled(path, compiler="g++")
    output("dwz", "-m", shared, "-M", shared, path, shutil.copy(path, tmp_path / "twin"))
    assert b"poke\0" in shared.read_bytes()
    [found, *_] = symbols_of(as_recorded(path)).sources(at)
    [right, *_] = expected("game::step")
    assert found[0] in (right[0], (None, *right[0][1:])) and found[1:] == right[1:]

    data = shared.read_bytes().replace(b"4step", b"4oops")
    shared.write_bytes(data.replace(as_recorded(shared).build_id, bytes(20)))
    [found, *_] = symbols_of(as_recorded(path)).sources(at)
    assert found[1] == (None, *right[1][1:])


def test_a_binary_with_no_dwarf_starts_no_program(app, tmp_path, monkeypatch):
    binary, at = app
    output("objcopy", "--strip-debug", Path(os.fsdecode(binary.path)), tmp_path / "app")
    symbols = symbols_of(as_recorded(tmp_path / "app"))
    monkeypatch.delattr("subprocess.Popen")
    assert symbols.sources(at) == [()] * 3
    assert "-g" in symbols.lines_problem and "symbolic" not in sys.modules


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["cc", "clang"])
@pytest.mark.parametrize(
    "layout", [("-fPIE", "-pie"), ("-fPIE", "-pie", "-gz"), ("-no-pie",)], ids=str
)
def test_code_under_a_discarded_functions_dwarf_has_its_own_lines(tmp_path, compiler, layout):
    symbols, at = built_with_discarded_function(tmp_path, compiler, layout)
    [found] = symbols.sources(at)
    assert [(source.function, source.line) for source in found] == [("main", 1504)]
    assert symbols.lines_problem is None


@pytest.mark.slow
def test_llvm_gives_such_code_no_lines_and_says_why(tmp_path, monkeypatch):
    needs.program("llvm-symbolizer")
    monkeypatch.setitem(sys.modules, "symbolic", None)
    symbols, at = built_with_discarded_function(tmp_path, "cc", ("-fPIE", "-pie"))
    assert symbols.sources(at) == [()]
    assert "discarded" in symbols.lines_problem


def built_with_discarded_function(folder, compiler, layout):
    unused = "void unused(void) {\n" + "sink += 3 * sink;\n" * 1500 + "}\n"
    source, binary = folder / "gc.c", folder / "gc"
    source.write_text(f"volatile long sink;\n{unused}int main(void) {{ return sink; }}\n")
    flags = ("-g", "-O1", "-ffunction-sections", "-Wl,--gc-sections", source, "-o", binary)
    output(needs.program(compiler), *layout, *flags)
    [main] = re.findall(r"(\w+) T main$", output("nm", binary), re.MULTILINE)
    return symbols_of(as_recorded(binary)), offsets(binary, [int(main, 16)])
