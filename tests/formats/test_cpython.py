"""CPython's layouts beside its headers, and its line tables beside its own reading of them."""

import argparse
import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatorpy.formats import cpython
from tests.fuzz.seeded import seeded
from tests.support import needs
from tests.support.cli import CHECKOUT

PYTHONS = pytest.mark.parametrize("version", needs.PYTHONS)
LINE_TABLES = """
import argparse, json, sys
def walk(code):
    lines = [[start, line] for start, end, line in code.co_lines() if line and start < end]
    yield code.co_linetable.hex(), code.co_firstlineno, lines
    for inner in code.co_consts:
        yield from walk(inner) if hasattr(inner, "co_code") else ()
code = compile(open(argparse.__file__).read(), "", "exec")
json.dump([sys.version_info[1], list(walk(code))], sys.stdout)
"""


def said_by(version, script):
    return subprocess.check_output([needs.python(version), "-c", script], text=True).strip()


@pytest.mark.slow
@PYTHONS
@pytest.mark.parametrize("compiler", ["cc", "arm-linux-gnueabihf-gcc"])
def test_the_offsets_are_those_of_the_headers(version, compiler, tmp_path):
    script = "import sysconfig as s; print(s.get_path('include'), s.get_config_var('MULTIARCH'))"
    folder, triplet = said_by(version, script).split()
    configs = Path(f"/usr/include/{triplet}/{Path(folder).name}"), Path(folder)
    config = next(path for path in configs if (path / "pyconfig.h").exists()) / "pyconfig.h"
    text = config.read_text()
    if compiler != "cc":
        sizes = r"((?:SIZE|ALIGN)OF_(?:LONG|VOID_P|SIZE_T|UINTPTR_T|PTHREAD_T)) 8"
        text = re.sub(r"#define HAVE_GCC_(ASM|UINT128).*", "", re.sub(sizes, r"\1 4", text))
    subprocess.run(["cp", "-rL", folder, tmp_path / "include"], check=True)
    (tmp_path / "include/pyconfig.h").write_text(text)
    source = CHECKOUT / "tests/programs/python_offsets.c"
    flags = ["-S", "-O1", "-w", "-o-", f"-I{tmp_path}/include", f"-I{tmp_path}/include/internal"]
    listing = subprocess.check_output([needs.program(compiler), *flags, source], text=True)
    found = {name: int(value) for name, value in re.findall(r"#@ (\w+) (\d+)", listing)}
    minor = found.pop("minor")
    layout = cpython._LAYOUTS[minor, found["word"]]
    ours = layout._asdict() | {"flags": layout.flags}
    ours |= dict(zip(cpython.Layout._fields[1:], cpython.PUBLISHED_AT.get(minor, ()), strict=False))
    assert len(found) >= 17
    assert found == {name: ours[name] for name in found}


@pytest.mark.slow
@PYTHONS
def test_lines_are_those_that_python_gives(version):
    minor, codes = json.loads(said_by(version, LINE_TABLES))
    assert len(codes) > 100
    for table, first_line, lines in codes:
        starts = cpython.line_starts(minor, bytes.fromhex(table), first_line)
        ours = list(zip(starts[::2], starts[1::2], strict=True))
        for offset, line in lines:
            assert [found for at, found in ours if at <= offset][-1] == line


@seeded(300)
@given(st.sampled_from(cpython.VERSIONS), st.binary(max_size=64), st.integers(0, 1 << 20))
def test_any_line_table_gives_offsets_in_order(minor, table, first_line):
    starts = cpython.line_starts(minor, table, first_line)
    assert starts[::2] == sorted(starts[::2])
    assert all(line > 0 for line in starts[3::2])


def test_names_from_indentation_are_those_that_later_pythons_give():
    source = Path(argparse.__file__).read_bytes()
    lines, codes, checked = source.splitlines(), [compile(source, "", "exec")], 0
    if not hasattr(codes[0], "co_qualname"):
        needs.absent("Python 3.11 or later")
    for code in codes:
        codes += [inner for inner in code.co_consts if hasattr(inner, "co_code")]
        if ">.<" not in code.co_qualname.replace("<locals>", ""):  # no indentation shows those
            checked += 1
            name = cpython.qualified_name(code.co_name, lines, code.co_firstlineno)
            assert name == code.co_qualname
    assert checked > 100


def test_a_free_threaded_build_is_refused():
    runtime = (cpython.COOKIE + bytes(8) + b"\1").ljust(cpython.PUBLISHED_BYTES, b"\0")
    with pytest.raises(ValueError, match="free-threaded"):
        cpython.layout_of(13, 8, runtime)
