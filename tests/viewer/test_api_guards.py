"""Who is let in, which files are served, and what a bad request gets."""

import os
import socket
from urllib.parse import urlencode

import pytest

from gatorpy.viewer.api import source_files
from tests.support.made_up_reading import busy_board
from tests.viewer.asking import saved, viewing

SELECTION = {"start": 0, "end": 1, "threads": 4, "cpus": 0, "system": 1, "weight": "cpu"}
FUNCTION = SELECTION | {"function": "do_syscall", "binary": "[kernel]"}
ROUTES = {
    "capture": {},
    "timeline": {"start": 0, "end": 1, "width": 9, "threads": 4, "cpus": 0, "tracks": "ipc:0"},
    "slice": {"cpu": 0, "time": 0.01},
    "threads": {"end": 0.02, "system": 1, "search": "a", "offset": 0, "limit": 5, "ids": 4},
    "functions": SELECTION
    | {"sort": "total", "reverse": 1, "search": "a", "limit": 5, "letters": 20},
    "flame": SELECTION | {"inverted": 1, "search": "a", "zoom": "1f", "width": 9},
    "calls": FUNCTION,
    "source": FUNCTION,
}
ODD = [
    "",
    "0",
    "-1",
    "nan",
    "1e9",
    "-1e9",
    "1e-300",
    "9" * 9,
    "9" * 5000,
    ",",
    "²",
    b"\xff\0",
    "f" * 16,
]


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    with viewing(saved(busy_board(), tmp_path_factory.mktemp("guards"))) as client:
        yield client


def test_only_the_token_lets_a_request_in(ask):
    token = ask.url.path.strip("/")
    assert ask.url.hostname == "127.0.0.1" and len(token) >= 32
    for target in ("/", "/api/capture", "/main.js", f"/{token[:-1]}/", f"/{token}0/", f"/?{token}"):
        assert ask.request(target).status == 403
    assert ask.request("/%ff%00/", "POST").status == 403
    assert b"<html" in ask.request(f"/{token}/").body
    assert ask.request(f"/{token}").getheader("Location") == f"/{token}/"


def test_the_host_must_be_loopback_by_name_on_any_port(ask):
    for host, status in {
        "localhost:9": 200,
        "127.0.0.1": 200,
        "example.test": 403,
        "127.0.0.1.example.test": 403,
        "localhost:1@example.test": 403,
    }.items():
        assert ask.request(ask.url.path, Host=host).status == status


def test_every_answer_forbids_other_origins_referrers_and_sniffing(ask):
    for target in ("/", ask.url.path, f"{ask.url.path}api/capture", f"{ask.url.path}none"):
        response = ask.request(target)
        policy = response.getheader("Content-Security-Policy")
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert response.getheader("Referrer-Policy") == "no-referrer"
        assert response.getheader("X-Content-Type-Options") == "nosniff"


def test_no_file_is_served_but_the_pages(ask):
    assert ask.request(f"{ask.url.path}main.js").getheader("Content-Type").startswith("text/javas")
    for name in ("../server.py", "%2e%2e/server.py", "..%2fserver.py", __file__, "styles", "%00"):
        assert ask.request(ask.url.path + name).status == 404
    assert ask.request(ask.url.path, "POST").status == 405


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_a_bad_parameter_is_never_the_servers_fault(ask, route):
    good = ROUTES[route]
    ask(route, **good)
    assert "colour" in ask(route, 400, colour=1, **good)["error"]
    for name in [name for name in good if route != "calls" or name not in SELECTION]:
        for value in ODD if route in ("timeline", "flame") or name not in SELECTION else ():
            query = urlencode(good | {name: value})
            assert ask.request(f"{ask.url.path}api/{route}?{query}").status in (200, 400), query


def test_too_much_is_refused(ask):
    ask("timeline", 400, start=0, end=1, width=10**6)
    ask("timeline", 400, start=0, end=1, width=9, threads=list(range(201)))
    ask("timeline", 400, start=1, end=0, width=9)
    ask("nothing", 404)
    for request in (b"GET /" + b"a" * 140_000, b"\xff\0 rubbish\r\n\r\n"):
        with socket.create_connection((ask.url.hostname, ask.url.port)) as connection:
            connection.sendall(request)
            assert connection.recv(10) == b"HTTP/1.1 4"


def test_a_source_is_shown_only_if_it_is_a_plain_file_inside_the_folder(tmp_path):
    inside, beside = tmp_path / "src", tmp_path / "src-private"
    for folder in (inside, beside):
        folder.mkdir()
    (inside / "a.c").write_bytes(b"one\r\ntwo\r\n")
    (beside / "secret.c").write_text("secret\n")
    (inside / "link.c").symlink_to(beside / "secret.c")
    (inside / "out").symlink_to(beside)
    (inside / "same.c").symlink_to("a.c")
    os.mkfifo(inside / "fifo.c")
    with open(inside / "huge.c", "wb") as file:
        file.truncate(1 << 32)

    def shown(name, line=1, ran_ns=None):
        row = {"file": str(name), "line": line, "samples": 1, "self_pct": 100, "total_pct": 100}
        row["function"] = "one"
        [found] = source_files([row], [str(inside)], ran_ns, None)
        return [one["text"] for one in found["lines"]], bool(found["message"])

    for name in (inside / "a.c", inside / "same.c", "/build/elsewhere/a.c", "a.c"):
        assert shown(name) == (["one", "two"], False)
    assert shown("a.c", ran_ns=1) == (["one", "two"], True)
    assert shown("a.c", line=3) == ([None], True)
    names = ("link.c", "out/secret.c", "../src-private/secret.c", "fifo.c", "huge.c", "a\0.c", ".")
    for name in (beside / "secret.c", *names, *(inside / name for name in names)):
        assert shown(name) == ([None], True), name
