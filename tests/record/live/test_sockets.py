"""Addresses, tokens, the socket's file, and the bound on a reader's queue."""

import fcntl
import json
import os
import signal
import socket
import stat
import termios
import threading
from contextlib import ExitStack

import pytest

import gatorpy
from gatorpy.cli.main import main
from gatorpy.errors import CaptureError, GatorpyError
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.live import TcpAddress, UnixAddress, parse_address
from gatorpy.read.source import connection
from gatorpy.record.live import outlet, server
from tests.support import needs
from tests.support.cli import finish, wait_for
from tests.support.made_up_reading import busy_board


@pytest.fixture
def resources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GATORPY_TOKEN", "GATORPY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("tcp:7000", TcpAddress("127.0.0.1", 7000)),
        ("tcp::7000", TcpAddress("127.0.0.1", 7000)),
        (" TCP:board:7000\r\n", TcpAddress("board", 7000)),
        ("tcp://board:7000/", TcpAddress("board", 7000)),
        ("tcp:[::1]:0", TcpAddress("::1", 0)),
        ("Unix:a:b", UnixAddress("a:b")),
        ("unix:///run/s", UnixAddress("/run/s")),
        ("unix:~/s", UnixAddress("/home/pi/s")),
    ],
)
def test_addresses_are_read_as_people_type_them(monkeypatch, typed, address):
    monkeypatch.setenv("HOME", "/home/pi")
    assert parse_address(typed) == address


@pytest.mark.parametrize(
    ("words", "token", "said"),
    [
        *((["--listen", bad], "", "tcp:[HOST:]PORT") for bad in ("7000", "tcp:65536", "unix:")),
        (["--live-rate", "100"], "", "such as 100ms"),
        (["-o", "unix:s"], "", "--listen"),
        (["--listen", "tcp:0"], "secret", "too weak"),
        (["--listen", "tcp:0"], "ab" * 20, "too weak"),
    ],
)
def test_bad_usage_is_refused_with_its_fix(resources, monkeypatch, capfd, words, token, said):
    monkeypatch.setenv("GATORPY_TOKEN", token)
    assert main(["record", *words, "--", "true"]) == 2
    assert said in capfd.readouterr().err


def test_a_socket_is_private_from_its_first_moment_and_is_removed(resources, monkeypatch):
    modes, bind = [], socket.socket.bind

    def watched(self, path):
        bind(self, path)
        modes.append(stat.S_IMODE(os.stat(path).st_mode))

    monkeypatch.setattr(socket.socket, "bind", watched)
    resources.callback(os.umask, os.umask(0))
    server.listen(UnixAddress("s"), resources)
    assert modes == [0o600]
    resources.close()
    assert not os.listdir()


def test_under_sudo_the_socket_and_the_token_are_the_invoking_users(resources, monkeypatch):
    needs.root()
    monkeypatch.setenv("SUDO_UID", "1234")
    server.listen(UnixAddress("s"), resources)
    _, path = server.make_token(resources)
    for status in map(os.stat, ("s", path)):
        assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (1234, 0o600)


def test_only_a_stale_socket_is_replaced(resources, tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("stale")
    (tmp_path / "notes").write_text("mine")
    os.symlink("stale", "link")
    for path in ("notes", "link"):
        with pytest.raises(GatorpyError, match="not a socket"):
            server.listen(UnixAddress(path), resources)
    server.listen(UnixAddress("stale"), resources)
    with pytest.raises(GatorpyError, match="another program is listening"):
        server.listen(UnixAddress("stale"), resources)
    os.replace("notes", "stale")
    resources.close()
    assert (tmp_path / "stale").read_text() == "mine"


def test_a_reader_waits_for_a_recorder_that_is_about_to_listen(resources, monkeypatch):
    def serve(listener):
        with listener.accept()[0] as reader:
            assert reader.recv(100) == b"\n"
            reader.sendall(busy_board().bytes())

    def start_meanwhile(_):
        listener, _ = server.listen(UnixAddress("s"), resources)
        threading.Thread(target=serve, args=(listener,)).start()

    monkeypatch.setattr(connection.time, "sleep", start_meanwhile)
    assert gatorpy.open("unix:s").info()["samples"] == 6


def test_a_reader_says_what_is_missing(resources, monkeypatch):
    monkeypatch.setattr(connection, "_STARTING_S", 0)
    with pytest.raises(CaptureError, match="no recorder is listening at unix:s"):
        gatorpy.open("unix:s")
    _, address = server.listen(parse_address("tcp:0"), resources)
    assert address.host == "127.0.0.1"
    with pytest.raises(CaptureError, match="needs a token"):
        gatorpy.open(str(address))


def test_a_queue_that_passes_its_last_limit_is_dropped(resources):
    ours, _ = map(resources.enter_context, socket.socketpair())
    queue, frame = outlet.Outlet(ours), (Kind.DATA, {"data": bytes(1 << 20)})
    queue.put(*[frame] * 40)
    assert queue.is_behind
    assert not queue.is_closed
    queue.put(*[frame] * 10)
    wait_for(lambda: queue.is_closed)
    assert queue.is_empty


@pytest.mark.slow
@pytest.mark.parametrize("is_pipe", [False, True])
def test_ctrl_c_gives_the_report_so_far(cli, resources, is_pipe):
    listener, _ = server.listen(UnixAddress("s"), resources)
    ours, theirs = map(resources.enter_context, socket.socketpair())
    with cli.start("report", "--json", "-" if is_pipe else "unix:s", stdin=theirs) as report:
        ours = ours if is_pipe else resources.enter_context(listener.accept()[0])
        ours.sendall(busy_board().bytes(cut=20))
        wait_for(lambda: fcntl.ioctl(ours, termios.TIOCOUTQ, bytes(4)) == bytes(4))  # all is read
        report.send_signal(signal.SIGINT)
        result = json.loads(finish(report).stdout)
    assert sum(row["samples"] for row in result["rows"]) == 3
    assert any("Ctrl-C ended the reading" in warning for warning in result["warnings"])
    assert not any("cut short" in warning for warning in result["warnings"])
