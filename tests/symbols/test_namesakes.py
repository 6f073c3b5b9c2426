"""Different functions with one name."""

import re

import numpy as np
import pytest

from gatorpy.symbols.kernel import KernelSymbols
from tests.support import needs
from tests.symbols.building import as_recorded, offsets, output, symbols_of

KEEP = "__attribute__((noipa))"
STATIC = (
    KEEP + " static int work(int x) {{ return x * {0}; }} int call{0}(int x) {{ return work(x); }}"
)
OVERLOADS = f"""
struct Table {{ int at(int); int at(int) const; int size(); Table(); virtual ~Table(); }};
int Table::at(int x) {{ return x; }}
int Table::at(int x) const {{ return -x; }}
int Table::size() {{ return 7; }}
Table::Table() {{}}
Table::~Table() {{}}
{KEEP} int scale(int x) {{ if (x == 77) throw x; return 2 * x; }}
{KEEP} double scale(double x) {{ return 3 * x; }}
{KEEP} static int scale(char *x) {{ return *x; }}
{KEEP} int lone(int x) {{ if (x == 77) throw x; return x; }}
int main(int n, char **words) {{ return scale(*words); }}
"""


def names_by_symbol(binary, pattern):
    found = re.findall(rf"(\w+) [tT] ({pattern})$", output("nm", "-n", binary), re.MULTILINE)
    at = offsets(binary, [int(address, 16) for address, _ in found])
    return symbols_of(as_recorded(binary)).names(at)


def test_static_functions_are_told_apart_by_file_and_else_by_number(tmp_path):
    sources = [tmp_path / name for name in ("a.c", "one/util.c", "two/util.c", "main.c")]
    for number, source in enumerate(sources):
        source.parent.mkdir(exist_ok=True)
        source.write_text(STATIC.format(number + 2))
    sources[-1].write_text("int work(int x) { return x; } int main(void) {}")
    output("cc", "-O1", *sources, "-o", tmp_path / "app")
    assert names_by_symbol(tmp_path / "app", "work") == [
        *("work (a.c)", "work (util.c) #1", "work (util.c) #2", "work")
    ]


@pytest.mark.slow
def test_only_overloads_have_their_parameters(tmp_path):
    (tmp_path / "a.cpp").write_text(OVERLOADS)
    output(needs.program("g++"), "-O2", tmp_path / "a.cpp", "-o", tmp_path / "app")
    assert set(names_by_symbol(tmp_path / "app", r"_Z\S+")) == {
        *("Table::at(int)", "Table::at(int) const", "Table::size", "Table::Table", "Table::~Table"),
        *("scale(int)", "scale(double)", "scale(char*)", "lone"),
    }


@pytest.mark.slow
def test_each_has_a_row_of_its_own(cli):
    spin = KEEP + " static void work(long n) {{ for (volatile long i = 0; i < n; i++); }}"
    (cli.folder / "a.c").write_text(spin.format() + "void a(void) { work(3000000); }")
    main = "void a(void); int main(void) { for (int i = 0; i < 200; i++) a(), work(2000000); }"
    (cli.folder / "b.c").write_text(spin.format() + main)
    cli.run("cc", "-O2", "-falign-functions=64", "a.c", "b.c", "-o", "app")
    cli("record", "--workload-only", "--", "./app")
    rows = cli.rows("function")
    assert {row["function"] for row in rows[:2]} == {"work (a.c)", "work (b.c)"}
    assert "work (a.c)" in cli("report", "--callers", "work", status=1).stderr
    assert cli.json("report", "--callers", "work (b.c)")["rows"][1]["function"] == "main"


def test_the_kernels_static_functions_are_numbered():
    lines = b"1000 t show\n1100 t other\n1200 t show\n1300 t show\t[wifi]\n1400 T last\n"
    found = KernelSymbols(lines, {}).names(np.array([0x1010, 0x1110, 0x1210, 0x1310], np.uint64))
    assert [name for name, _ in found] == ["show #1", "other", "show #2", "show"]


def test_generated_code_has_a_name_only_within_its_extent():
    lines = b"1000 t bpf_prog_a\t[bpf]\n2000 t bpf_prog_b\t[bpf]\n"
    kernel = KernelSymbols(lines, {}, extents={0x1000: 0x20})
    found = kernel.names(np.array([0x101F, 0x1020, 0x2000], np.uint64))
    assert [name for name, _ in found] == ["bpf_prog_a", "[kernel]", "[kernel]"]
