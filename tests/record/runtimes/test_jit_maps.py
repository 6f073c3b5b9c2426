"""A JIT's own names for its code are kept in the capture."""

import glob
import os
import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support import needs, watching
from tests.support.cli import finish, wait_for

pytestmark = pytest.mark.slow
RECORD = ("record", "--workload-only", "--compress", "none", "--")


def lines_by_pid(cli):
    lines = {}
    for kind, body in watching.frames(cli.folder / "capture.gpy"):
        if kind == "jit":
            lines.setdefault(body["pid"], []).extend(body["data"].decode().splitlines(True))
    return lines


def names_written(cli):
    lists = lines_by_pid(cli).values()
    return sorted([line.split(" ", 2)[2] for line in lines] for lines in lists)


def busy_functions(cli):
    return {row["function"] for row in cli.rows("function") if row["samples"] > 20}


def remove_maps(printed):
    for path in printed.split():
        Path(path).unlink(missing_ok=True)


def test_a_map_is_followed_as_it_grows_and_only_if_it_is_the_processs_own(each_cli, program):
    # Two wait for us. Once the later one's line is in, the earlier one's old map has been seen.
    script = """
        exec 3<&0
        $0 append appended <&3 | { read map; echo $map
            until grep -q rwxp /proc/$(echo $map | tr -dc 0-9)/maps; do sleep 0.01; done
            $0 late 'at exit'; $0 stale -; $0 link linked; $1 foreign foreign
            $0 early 'at once' <&3; }
    """
    jit = program("jit")
    words = (*RECORD, "sh", "-c", script, jit, jit if each_cli.is_root else "true")
    with each_cli.start(*words, stdin=PIPE) as recorder:
        wait_for(lambda: ["at once\n"] in names_written(each_cli))
        remove_maps(finish(recorder).stdout)
    written = [["appended\n"], ["at exit\n"], ["at once\n", "in two halves\n", "with no newline\n"]]
    assert names_written(each_cli) == written
    assert {"appended", "at exit", "at once"} <= busy_functions(each_cli)


def test_a_containers_map_is_found_by_its_own_pid_in_its_own_tmp(root_cli, program):
    needs.namespace("pid")
    shutil.copy(program("jit"), root_cli.folder)
    container = ("unshare", "--mount", "--pid", "--fork", "sh", "-c")
    script = "mount -t tmpfs none /tmp && exec ./jit early contained"
    with root_cli.start(*RECORD, *container, script, stdin=PIPE) as recorder:
        wait_for(lambda: names_written(root_cli))
        assert finish(recorder).stdout == "/tmp/perf-1.map\n"
    assert names_written(root_cli) == [["contained\n", "in two halves\n", "with no newline\n"]]
    assert "contained" in busy_functions(root_cli)


def test_a_last_line_needs_no_newline(cli):
    script = (
        "import mmap, os; code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7);"
        "path = f'/tmp/perf-{os.getpid()}.map';"
        "print(path); open(path, 'w').write('1000 10 first\\n2000 10 last')"
    )
    remove_maps(cli(*RECORD, sys.executable, "-c", script).stdout)
    assert names_written(cli) == [["first\n", "last\n"]]


def test_a_huge_map_is_cut_with_a_notice(cli, program):
    result = cli(*RECORD, program("jit"), "huge", "first")
    remove_maps(result.stdout)
    assert "cut short" in result.stderr
    [lines] = lines_by_pid(cli).values()
    assert 62 << 20 < sum(map(len, lines)) <= 64 << 20
    (cli.folder / "capture.gpy").unlink()


def test_nodes_functions_are_named_after_its_map_is_gone(cli):
    script = """
        function busyLoop() { let x = 0; for (let i = 0; i < 2e8; i++) x ^= i; return x }
        busyLoop(); console.log(`/tmp/perf-${process.pid}.map`)
    """
    remove_maps(cli(*RECORD, needs.program("node"), "--perf-basic-prof", "-e", script).stdout)
    assert any("busyLoop" in name for name in busy_functions(cli))


def python_with_trampolines():
    if sys.version_info >= (3, 12):
        return sys.executable
    found = glob.glob(os.path.expanduser("~/.pyenv/versions/3.1[2-9]*/bin/python"))
    return max(found) if found else needs.absent("Python 3.12 or later")


def test_pythons_map_is_kept_whole(cli):
    script = "import os\ndef busy(): sum(range(10**6))\nbusy(); print(os.getpid())"
    pid = int(cli(*RECORD, python_with_trampolines(), "-X", "perf", "-c", script).stdout)
    path = Path(f"/tmp/perf-{pid}.map")
    written = path.read_text()
    path.unlink()
    assert "py::busy:<string>" in written
    assert "".join(lines_by_pid(cli)[pid]) == written
