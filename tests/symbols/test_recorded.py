"""One real recording of many programs, each of which spends its time in a function of its own."""

import os
import re
import shutil

import pytest

from tests.support import needs
from tests.support.cli import CHECKOUT, Cli
from tests.symbols.building import (
    add_mini_debug_info,
    build,
    build_id,
    extents,
    offsets,
    output,
    put,
)

pytestmark = pytest.mark.slow
SPINNER = """
#include <unistd.h>
#include "spin.h"
int exported(void) { return 0; }
static void WORK(void) { SPIN(0.04); }
int main(int count, char **words) { WORK(); return count > 1 ? execv(words[1], words + 1) : 0; }
"""
PLUGIN = """
#include "spin.h"
static void WORK(void) { SPIN(0.04); }
void run(void) { WORK(); }
void *stub;
static void *pick(void) { return stub; }
void endless(void) __attribute__((ifunc("pick")));
"""
HOST = """
#include <dlfcn.h>
#include <stdio.h>
#include <sys/time.h>
#include <signal.h>
#include <unistd.h>
#include "spin.h"
extern void *stub;
void endless(void);
static void leave(int number) { _exit(0); }
int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        void *library = dlopen(words[i], RTLD_NOW);
        void (*run)(void) = dlsym(library, "run");
        printf("%p\\n", run);
        run();
        dlclose(library);
    }
    struct timespec now;
    for (double end = cpu_seconds() + 0.1; cpu_seconds() < end;)
        for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    /* Samples can skid past a stub every time, unless it is bound to itself. */
    fflush(stdout);
    signal(SIGVTALRM, leave);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 40000}, 0);
    stub = endless;
    endless();
}
"""
LINKED = {
    "fixed": ["-no-pie"],
    "execed": ["-no-pie"],  # at the same addresses
    "pie": ["-pie", "-fPIE"],
    "static": ["-static"],
    "lld": ["-pie", "-fPIE", "-fuse-ld=lld"],
    "lld_fixed": ["-no-pie", "-fuse-ld=lld"],
}
SPLIT = ("stripped", "linked", "mini", "by_id", "rooted", "given", "pipe")


def compiled(path, source, *flags):
    # GNU ld gives one build ID to files that differ only in their symbols.
    source += f'const char identity[] = "{path.stem}";'
    common = (f"-DWORK=in_{path.stem}", f"-I{CHECKOUT}/tests/programs")
    return build(path, *common, *flags, source=source)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """With no cache, so that names can come only from where each test says."""
    needs.perf_event(as_root=os.geteuid() == 0)
    folder, full = tmp_path_factory.mktemp("ran"), tmp_path_factory.mktemp("full")
    for name, flags in LINKED.items():
        compiled(folder / name, SPINNER, *flags)
    for name in SPLIT:
        output("strip", compiled(full / name, SPINNER, "-rdynamic"), "-o", folder / name)
    for name in ("one", "two", "three"):
        compiled(folder / f"{name}.so", PLUGIN, "-shared", "-fPIC")
    compiled(
        folder / "host", HOST, folder / "three.so", "-ldl", "-fno-pic", "-no-pie", "-Wl,-z,lazy"
    )
    output("objcopy", "--only-keep-debug", full / "linked", folder / "linked.debug")
    output("objcopy", f"--add-gnu-debuglink={folder}/linked.debug", folder / "linked")
    add_mini_debug_info(full / "mini", folder / "mini")

    cli = Cli(folder, is_root=os.geteuid() == 0).with_env(GATORPY_CACHE_SIZE="0")
    cli = cli.with_env(GATORPY_CACHE_DIR=str(folder / "cache"))
    alone = [f"./{name}" for name in (*LINKED, *SPLIT) if name not in ("fixed", "execed")]
    script = "; ".join([*alone, "./fixed ./execed", "./host ./one.so ./two.so >loaded"])
    cli("record", "--raw", "--workload-only", "-F", 2000, "--", "sh", "-ec", script)

    root, digits = folder / "root", build_id(full / "by_id").hex()
    by_id = put(root / f"usr/lib/debug/.build-id/{digits[:2]}/{digits[2:]}.debug", b"")
    output("objcopy", "--only-keep-debug", full / "by_id", by_id)
    shutil.copy(full / "rooted", put(root / folder.relative_to("/") / "rooted", b""))
    shutil.copy(full / "given", put(folder / "tree/out/renamed", b""))
    for name in ("rooted", "pipe"):
        (folder / name).unlink()
    os.mkfifo(folder / "pipe")
    return cli, full


def read(cli, *flags):
    """Each binary's functions, the busiest first, and what is said of those with no names."""
    report = cli.json("report", "--no-children", "--limit", 0, *flags)
    functions = {}
    for row in report["rows"]:
        functions.setdefault(os.path.basename(row["binary"]), []).append(row["function"])
    return functions, {os.path.basename(row["binary"]): row["cause"] for row in report["unnamed"]}


@pytest.fixture(scope="module")
def plain(recorded):
    return read(recorded[0])


@pytest.mark.parametrize("name", [*LINKED, "linked", "mini", "one.so", "two.so"])
def test_each_binary_has_its_own_function_and_no_others(plain, name):
    functions, _ = plain
    own = f"in_{name.removesuffix('.so')}"
    assert functions[name][0] == own
    assert [function for function in functions[name] if function.startswith("in_")] == [own]


def test_the_second_library_did_take_the_place_of_the_first(recorded):
    first, second = (recorded[0].folder / "loaded").read_text().split()
    assert first == second


def test_the_plt_and_the_vdso_have_names(plain):
    functions, _ = plain
    assert "endless@plt" in functions["host"]
    assert functions["[vdso]"][0].endswith("clock_gettime")


def test_what_lies_past_an_export_is_an_offset_and_the_report_says_what_would_mend_it(
    recorded, plain
):
    (functions, problems), full = plain, recorded[1] / "stripped"
    first, last = offsets(full, extents(full)["in_stripped"])
    assert first <= int(functions["stripped"][0].removeprefix("stripped+"), 16) <= last
    assert re.search(r"stripped; install .*--symbols", problems["stripped"])
    assert re.search("not on this machine.*--sysroot.*pack", problems["rooted"])
    assert "no longer a regular file" in problems["pipe"]
    assert {"by_id", "given"} <= problems.keys()


def test_a_sysroot_and_a_symbols_folder_mend_it(recorded):
    functions, problems = read(recorded[0], "--sysroot", "root", "--symbols", "tree")
    for name in ("by_id", "rooted", "given", "pie"):
        assert functions[name][0] == f"in_{name}" and name not in problems
