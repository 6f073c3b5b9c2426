"""The cache is bounded and private, and never gives out part of an entry."""

import os
import pwd
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gatorpy import cache
from tests.support import needs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("SUDO_UID", "SUDO_GID", "GATORPY_CACHE_SIZE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def invoker(monkeypatch):
    needs.root()
    user = pwd.getpwnam("nobody")
    monkeypatch.setenv("SUDO_UID", str(user.pw_uid))
    monkeypatch.setenv("SUDO_GID", str(user.pw_gid))
    return user


def store(key, size=1000):
    return cache.store("test", key, lambda file: file.write(bytes(size)))


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *{"500M": 500 << 20, "2 GB": 2 << 30, " 1.5gib\n": 3 << 29, "64k": 65536}.items(),
        *{"0": 0, "off": 0, "123": 123, "": 1 << 30, "lots": 1 << 30, "-1": 1 << 30}.items(),
    ],
)
def test_the_bound_is_read_as_people_type_it(monkeypatch, text, size):
    monkeypatch.setenv("GATORPY_CACHE_SIZE", text)
    assert cache.bound_bytes() == size


def test_the_folder_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("GATORPY_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    assert cache.folder() is None
    assert store("a") is None
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.folder() == f"{tmp_path}/.cache/gatorpy"
    stored = store("a")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.folder() == f"{tmp_path}/xdg/gatorpy"
    assert cache.find("test", "a") == stored  # as sudo, which drops the variable, left it


def test_the_least_recently_used_goes_first_and_nothing_else_is_touched(monkeypatch, folder):
    monkeypatch.setenv("GATORPY_CACHE_SIZE", "3000")
    for key, seconds in (("a", 30), ("b", 20), ("c", 10)):
        age(store(key), seconds)
    others = [folder / "board", folder / "kept/notes.txt"]
    for other in others:
        other.write_bytes(bytes(5000))
        age(other, 10**6)
    assert cache.find("test", "a")
    assert store("../d")
    assert store("too large", 3001) is None
    kept = [key for key in ("a", "b", "c", "../d", "too large") if cache.find("test", key)]
    assert kept == ["a", "c", "../d"]
    assert all(other.exists() for other in others)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "kept")} == {0o700}


@pytest.mark.parametrize(("bound", "most"), [("1G", 300), ("200000", 200)])
def test_a_full_cache_keeps_its_bounds_without_a_listing_at_each_store(
    monkeypatch, folder, bound, most
):
    monkeypatch.setenv("GATORPY_CACHE_SIZE", bound)
    monkeypatch.setattr(cache, "MOST_ENTRIES", 300)
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    for number in range(900):
        store(str(number))
        assert 0.9 * min(number, most) < len(listdir(folder / "kept")) <= most
    assert len(listed) < 900 / 4
    assert all(cache.find("test", str(number)) for number in range(800, 900))


def test_a_killed_writer_leaves_no_entry_and_its_remains_are_pruned(folder):
    write = "lambda file: (file.write(bytes(99999)), os.kill(os.getpid(), 9))"
    script = f"import os; from gatorpy import cache; cache.store('test', 'a', {write})"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert cache.find("test", "a") is None
    [remains] = (folder / "kept").iterdir()
    store("b")
    assert remains.exists()  # for all we know, it is still being written
    age(remains, 3600)
    store("c")
    assert not remains.exists()


def test_writers_at_once_each_store_a_whole_entry(monkeypatch, folder):
    monkeypatch.setenv("GATORPY_CACHE_SIZE", "50000")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda number: store(str(number % 7), 10000), range(60)))
    sizes = [path.stat().st_size for path in (folder / "kept").iterdir()]
    assert set(sizes) == {10000}
    assert len(sizes) <= 5


def test_kept_files_are_that_builds_and_whole():
    def keep(kind, build_id, size):
        key = cache.build_key(b"/app", build_id, size, 7)
        return cache.put(kind, key, lambda file: file.write(bytes(size)), size)

    debug, same, other = keep("debug", b"1", 3), keep("binary", b"1", 3), keep("binary", b"1", 9)
    assert cache.kept_files(b"/moved", b"1", 3, 7) == [same, debug]
    assert cache.kept_files(b"/app", b"1", 3, 8) == cache.kept_files(b"/app", b"2", 3, 7) == []
    assert set(cache.kept_files(b"/app", b"1", None, None)) == {same, other, debug}
    plain = keep("binary", None, 3)
    assert cache.kept_files(b"/app", None, 3, 7) == [plain]
    assert cache.kept_files(b"/app", None, 3, 8) == cache.kept_files(b"/b", None, 3, 7) == []
    Path(plain).write_bytes(b"")  # as a power cut may leave it
    assert cache.kept_files(b"/app", None, 3, 7) == []


def test_under_sudo_all_is_the_invoking_users(invoker, folder):
    assert store("a") == cache.find("test", "a") is not None
    owners = {(path.stat().st_uid, path.stat().st_gid) for path in (folder, *folder.rglob("*"))}
    assert owners == {(invoker.pw_uid, invoker.pw_gid)}


def test_under_sudo_a_link_is_followed_only_to_the_users_own_folder(invoker, folder, tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    folder.symlink_to(target)
    assert store("a") is None
    assert not list(target.iterdir())
    (target / "kept").mkdir()
    assert store("a") is None
    assert not list((target / "kept").iterdir())
    (target / "kept").rmdir()
    os.chown(target, invoker.pw_uid, invoker.pw_gid)
    assert store("a")
