"""The small readers of dump's stream work with a stock msgpack library alone."""

import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

import gatorpy
from gatorpy.cli.dump import write_events
from tests.support import made_up, needs
from tests.support.cli import CHECKOUT, finish
from tests.support.made_up import CODE, MadeUp, packed

pytestmark = pytest.mark.slow
ALONE = (
    "import runpy, sys; sys.modules.update(gatorpy=None, numpy=None); runpy.run_path(sys.argv[1])"
)
YEAR_NS = 365 * 86400 * 10**9 + 1  # which a double can't hold


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    library = CHECKOUT / "tests/node_modules/@msgpack"
    if not library.exists():
        pytest.skip("needs @msgpack/msgpack: run npm ci in tests")
    folder = tmp_path_factory.mktemp("node")
    (folder / "node_modules").mkdir()
    (folder / "node_modules/@msgpack").symlink_to(library)
    script = shutil.copy(CHECKOUT / "examples/read_dump.mjs", folder)
    python = [sys.executable, "-c", ALONE, CHECKOUT / "examples/read_dump.py"]
    return [python, [needs.program("node"), script]]


@pytest.mark.parametrize("start_ns", [10**9, YEAR_NS])
def test_they_read_a_stored_capture_with_exact_times(readers, tmp_path, monkeypatch, start_ns):
    monkeypatch.setattr(made_up, "START_NS", start_ns)
    made = MadeUp(length=2000)
    made.process(10, b"app", maps={CODE: b"//anon"})
    made.add(-5, "jit", pid=10, **packed(b"%x 8 heavy\n%x 8 a\x1b[2Jb\n" % (CODE, CODE + 8)))
    made.sample(0, 10, CODE, weight=3 << 32)
    made.sample(999, 10, CODE + 8, weight=1 << 32)
    made.sample(1000, 10, CODE + 8)
    made.lost(1500, 7)
    (tmp_path / "a.gpy").write_bytes(made.bytes(every=500))
    with (tmp_path / "a.msgpack").open("wb") as out:
        write_events([list(gatorpy.open(tmp_path / "a.gpy").events())], "msgpack", out)
    for command in readers:
        with (tmp_path / "a.msgpack").open("rb") as dumped:
            assert subprocess.check_output(command, stdin=dumped, text=True).splitlines() == [
                f'{start_ns} 75.0% "heavy"',
                f'{start_ns} 25.0% "a\\u001b[2Jb"',
                f"{start_ns + 1_500_000_000} some events are missing",
                f'{start_ns + 1_000_000_000} 100.0% "a\\u001b[2Jb"',
            ]


def test_they_follow_a_live_recording_while_it_runs(readers, cli, program):
    record = ("record", "--workload-only", "--listen", "unix:live", "--", program("split"), 1000)
    with ExitStack() as stack:
        recorder, started = stack.enter_context(cli.start(*record)), []
        for command in readers:
            dump = stack.enter_context(cli.start("dump", "unix:live", "--format", "msgpack"))
            started.append(stack.enter_context(cli.spawn(*command, stdin=dump.stdout)))
        for reader in started:
            line = next(line for line in reader.stdout if "missing" not in line)
            assert line.split()[2] == '"heavy"'
        assert "heavy" in cli("top", "unix:live", "-n", 1).stdout
        assert recorder.poll() is None
        recorder.terminate()
        for reader in started:
            finish(reader)
