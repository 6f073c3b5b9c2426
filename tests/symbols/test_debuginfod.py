"""Names from a debuginfod on loopback: the real one, and servers that misbehave."""

import os
import shutil
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from gatorpy.symbols.binaries import BinarySymbols, Places
from tests.support import needs
from tests.support.cli import wait_for
from tests.symbols.building import as_recorded, build, build_id, extents, offsets, output

pytestmark = pytest.mark.slow
LOOPBACK_UP = (  # SIOCSIFFLAGS, with IFF_UP
    "import fcntl, socket, struct;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def debuginfod(cli, folder, binary):
    """It listens on every address, so it gets a network of its own, with only loopback. Gives the
    command line that is in that network too."""
    needs.namespace("net")
    server = (needs.program("debuginfod"), "-p", 8002, "-d", ":memory:", "-F", folder)
    script = f'"$0" -c "{LOOPBACK_UP}" && echo up && exec "$@" >/dev/null 2>&1'
    with cli.spawn("unshare", "--net", "sh", "-c", script, sys.executable, *server) as process:
        process.stdout.readline()
        inside = cli.under("nsenter", f"--net=/proc/{process.pid}/ns/net")
        url = f"http://127.0.0.1:8002/buildid/{build_id(binary).hex()}/debuginfo"
        ask = (sys.executable, "-c", f"import urllib.request; urllib.request.urlopen('{url}')")
        wait_for(
            lambda: (
                not inside.run("sh", "-c", '"$@" 2>/dev/null', "sh", *ask, status=None).returncode
            )
        )
        yield inside.with_env(DEBUGINFOD_URLS="http://127.0.0.1:8002/")


def test_a_stripped_program_gets_names_and_lines_and_then_needs_no_server(root_cli, program):
    cli, served = (
        root_cli.with_env(**{name: os.environ[name] for name in ("GATORPY_CACHE_DIR", "no_proxy")}),
        root_cli.folder / "served",
    )
    served.mkdir()
    full = shutil.copy(program("split", "-Wl,--build-id=0xdeb6f0d0"), served)
    output("strip", "-o", cli.folder / "app", full)
    cli("record", "--workload-only", "-o", "before.gpy", "--", "./app", 0.3)
    assert cli.rows("function", "before.gpy")[0]["function"].startswith("app+0x")
    assert "DEBUGINFOD_URLS" in cli("report", "before.gpy").stderr
    with debuginfod(cli, served, Path(full)) as served_cli:
        served_cli("record", "--workload-only", "--", "./app", 0.3)
    for reader, name in (
        (cli, "capture.gpy"),
        (cli.with_env(DEBUGINFOD_URLS=served_cli.env["DEBUGINFOD_URLS"]), "before.gpy"),
    ):
        [row, *_] = reader.rows("line", name)
        assert (row["function"], Path(row["file"] or "").name) == ("heavy", "split.c")


@pytest.fixture
def stripped(tmp_path):
    full = build(tmp_path / "full", "-g")
    output("strip", "-o", tmp_path / "app", full)
    at = offsets(full, [extents(full)["hidden"][0]])
    return full, as_recorded(tmp_path / "app"), at


@contextmanager
def serving(monkeypatch, status, body, length=None):
    """Gives the requests that it gets."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f" http://127.0.0.1:{server.server_port}/ ")
        yield asked
        server.shutdown()


def test_a_file_is_fetched_once_with_progress(stripped, monkeypatch):
    full, binary, at = stripped
    shown = []
    with serving(monkeypatch, 200, full.read_bytes()) as asked:
        for _ in range(2):
            places = Places()
            places.debuginfod.on_progress = shown.append
            assert BinarySymbols(binary, places).names(at) == ["hidden"]
    assert asked == [f"/buildid/{binary.build_id.hex()}/debuginfo"]
    assert "fetching symbols for app" in shown[-2] and shown[-1] is None


def test_a_file_that_the_server_lacks_is_not_asked_for_again_at_once(stripped, monkeypatch):
    _, binary, at = stripped
    now_s = time.time()
    monkeypatch.setattr("time.time", lambda: now_s)
    with serving(monkeypatch, 404, b"") as asked:
        for _ in range(2):
            assert BinarySymbols(binary, Places()).names(at) == [None]
    assert len(asked) == 1


@pytest.mark.parametrize("answer", ["other build", "page", "cut", "huge", "error"])
def test_a_wrong_answer_gives_no_names(stripped, tmp_path, monkeypatch, answer):
    full, binary, at = stripped
    other = full.read_bytes().replace(binary.build_id, bytes(20))
    response, cause = {
        "other build": ((200, other), "stripped"),
        "page": ((200, b"<html>Sign in</html>"), "not an ELF file"),
        "cut": ((200, other[:500], 9000), "cut short"),
        "huge": ((200, other, 1 << 40), "GATORPY_CACHE_SIZE"),
        "error": ((503, b""), "Service Unavailable"),
    }[answer]
    with serving(monkeypatch, *response):
        symbols = BinarySymbols(binary, Places())
        assert symbols.names(at) == [None]
    assert cause in symbols.problem


def test_a_silent_server_is_given_up_on_once(stripped, monkeypatch):
    _, binary, at = stripped
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        places = Places()
        for _ in range(3):
            symbols = BinarySymbols(binary, places)
            assert symbols.names(at) == [None]
            assert "timed out" in symbols.problem
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_recording_asks_only_for_the_workloads_binaries(root_cli, program, tmp_path, monkeypatch):
    ids = {}
    for number, name in enumerate(("ours", "theirs")):
        output(
            "strip", "-o", tmp_path / name, program("split", f"-Wl,--build-id=0xdeb6f0e{number}")
        )
        ids[name] = f"/buildid/deb6f0e{number}/debuginfo"
    with serving(monkeypatch, 404, b"") as asked, root_cli.spawn("./theirs", 60):
        settings = ("DEBUGINFOD_URLS", "GATORPY_CACHE_DIR", "no_proxy")
        root_cli.with_env(**{name: os.environ[name] for name in settings})("record", "./ours", 0.3)
    assert ids["ours"] in asked and ids["theirs"] not in asked
