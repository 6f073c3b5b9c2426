"""A raw capture keeps its names, whatever becomes of its programs."""

import os
import pwd
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from subprocess import PIPE

import pytest

from gatorpy.linux.executables import FoundFile, Identity, Version
from gatorpy.record.binaries import caching
from gatorpy.record.notices import Notices
from tests.support import needs
from tests.support.cli import wait_for

pytestmark = pytest.mark.slow
NO_ID = "-Wl,--build-id=none"
OWN = "work_of_build_"  # how no function of the kernel or of a library begins
# `kept FILE | ./FILE wait` lasts until there is a copy, so that a busy machine changes nothing.
KEPT = """
set -e
kept() {
    for try in $(seq 1500); do
        for copy in "$GATORPY_CACHE_DIR"/kept/binary*; do cmp -s "$1" "$copy" && return; done
        sleep 0.02
    done
}
"""


@pytest.fixture
def build(program):
    return lambda name, *cflags: program("lasting", f"-DFUNCTION={OWN}{name}", *cflags)


def with_own_cache(cli):
    return cli.with_env(GATORPY_CACHE_DIR=str(cli.folder / "cache"))


def place(cli, **programs):
    for name, source in programs.items():
        shutil.copy(source, cli.folder / name)
        shutil.chown(cli.folder / name, cli.folder.owner())


def named(cli):
    """The programs' own functions, for those of which most samples have a name."""
    rows, unnamed = cli.rows("function", "--limit", 0), Counter()
    for row in rows:
        unnamed[row["binary"]] += row["samples"] if "+0x" in row["function"] else 0
    mostly_named = (row["function"] for row in rows if row["samples"] > unnamed[row["binary"]])
    return {name.removeprefix(OWN) for name in mostly_named if name.startswith(OWN)}


def entries(cli):
    return {path.name: path.stat().st_ino for path in (cli.folder / "cache/kept").iterdir()}


@pytest.mark.parametrize("who", ["root", "user", "sudo"])
def test_names_outlast_a_rebuild_but_never_come_from_it(request, who, build):
    reader = with_own_cache(request.getfixturevalue("root_cli" if who == "root" else "user_cli"))
    recorder = reader
    if who == "sudo":
        user = pwd.getpwnam("nobody")
        recorder = with_own_cache(request.getfixturevalue("root_cli"))
        recorder = recorder.with_env(SUDO_UID=str(user.pw_uid), SUDO_GID=str(user.pw_gid))
    place(reader, a=build("a"), b=build("b"), c=build("c", NO_ID), d=build("d", NO_ID))
    place(reader, e=build("e"), f=build("f", NO_ID))
    split = "objcopy --only-keep-debug $0 $0.debug; objcopy -S --add-gnu-debuglink=$0.debug $0"
    for name in "ef":
        reader.run("sh", "-ec", split, name)
    said = recorder("record", "--raw", "--", "sh", "-c", "./a; ./b; ./c; ./d; ./e; ./f").stderr
    assert "keep" not in said
    for name in "bd":
        (reader.folder / name).unlink()
    place(reader, **dict.fromkeys(["a", "b", "e", "e.debug"], build("new")))
    place(reader, **dict.fromkeys(["c", "d", "f", "f.debug"], build("new", NO_ID)))
    assert named(reader) == set("abcdef")
    if who == "root":
        shutil.rmtree(reader.folder / "cache")
        assert named(reader) == set()


def test_each_build_within_one_recording_has_its_own_names(cli, build):
    cli = with_own_cache(cli)
    same_id = "-Wl,--build-id=0x" + "12" * 20  # as GNU ld makes it, if only a name changes
    place(cli, a=build("a", same_id), b=build("b", same_id), new=build("z", same_id))
    place(cli, c=build("c", NO_ID), d=build("d", NO_ID))
    script = "for next in a b c d; do cp $next app; kept app | ./app wait; done; cp new app"
    cli("record", "--raw", "--workload-only", "--", "sh", "-c", KEPT + script)
    assert named(cli) == set("abcd")


def test_programs_in_a_chroot_a_mount_namespace_or_a_memfd_are_kept(root_cli, build):
    needs.namespace("mount")
    cli = with_own_cache(root_cli)
    place(cli, a=build("a", "-static"), b=build("b", "-static"), c=build("c"), d=build("d"))
    script = """
        mkdir jail private; mv a b jail
        kept jail/a | chroot jail /a wait
        chroot jail /b
        kept jail/b
        kept c | unshare --mount sh -c 'mount -t tmpfs x private; cp c private; private/c wait'
        kept d | /proc/self/fd/$0 wait
        rm -r jail c d
    """
    with open(os.memfd_create("d"), "wb") as file:
        file.write(build("d").read_bytes())
        memfd = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
    cli("record", "--raw", "--", "sh", "-c", KEPT + script, memfd, pass_fds=[memfd])
    os.close(memfd)
    assert named(cli) == set("abcd")


def test_an_attached_tree_is_kept_but_of_others_only_what_is_hidden(root_cli, build):
    cli = with_own_cache(root_cli)
    place(cli, a=build("a"), b=build("b"), c=build("c"))
    with (
        cli.spawn("sh", "-c", "./a wait; :", stdin=PIPE) as tree,
        cli.spawn("./b", "wait", stdin=PIPE),
        cli.spawn("./c", "wait", stdin=PIPE),
    ):
        (cli.folder / "c").unlink()
        cli("record", "--raw", "-p", tree.pid, "--duration", 0.1)
        first = entries(cli)
        cli("record", "--raw", "--", "sh", "-c", ":")
    assert first.items() <= entries(cli).items()  # sh and libc were not copied again
    kept = [path.read_bytes() for path in (cli.folder / "cache/kept").iterdir()]
    assert [name for name in "abc" if build(name).read_bytes() in kept] == ["a", "c"]


def test_a_cache_that_is_too_small_or_unusable_costs_one_notice(cli, build):
    cli = with_own_cache(cli)
    place(cli, a=build("a"))
    words = ("record", "--raw", "--workload-only", "--", "./a")
    said = cli.with_env(GATORPY_CACHE_SIZE="100 kB")(*words).stderr
    [notice] = [line for line in said.splitlines() if "can't keep" in line]
    assert "raw capture" in notice
    assert "GATORPY_CACHE_SIZE" in notice
    sizes = [path.stat().st_size for path in (cli.folder / "cache/kept").iterdir()]
    assert sizes == [build("a").stat().st_size]

    said = cli.with_env(GATORPY_CACHE_DIR="a/cache", GATORPY_CACHE_SIZE="lots")(*words).stderr
    [notice] = [line for line in said.splitlines() if "can't keep" in line]
    assert "GATORPY_CACHE_DIR" in notice
    assert "'lots'" in said


def offer(binaries, path, is_workloads=True):
    version = Version.of(path.stat())
    identity = Identity(None, version.size, version.mtime_ns)
    found = FoundFile(bytes(path), b"", version, identity, is_elf=True, is_hidden=not is_workloads)
    binaries.offer(bytes(path), found, is_workloads)


@pytest.mark.parametrize(
    "how", ["installed", "new", "on another mount", "in the working folder", "just put", "endless"]
)
def test_a_large_program_is_copied_only_at_the_end_if_it_is_installed(monkeypatch, tmp_path, how):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    place = {"on another mount": "/dev/shm", "in the working folder": tmp_path / "work"}

    def is_kept(size):
        return any(tmp_path.glob(f"cache/kept/binary*.{size}"))

    with tempfile.TemporaryDirectory(dir=place.get(how, tmp_path)) as folder:
        large, other = Path(folder, "large"), Path(folder, "other")
        large.write_bytes(bytes(9_000_000))
        other.write_bytes(bytes(9_000_001))
        built = (time.time() - (12 if how == "new" else 48) * 3600,) * 2
        os.utime(large, built)
        (binaries := caching.BinaryCache()).is_endless = how == "endless"
        if how == "just put":
            time.sleep(0.05)  # a file's clock moves in steps
            os.utime(large, built)
        offer(binaries, large)
        offer(binaries, other, is_workloads=False)  # which comes last in the queue
        wait_for(lambda: is_kept(9_000_001))
        assert is_kept(9_000_000) == (how != "installed")
    binaries.finish()
    assert is_kept(9_000_000)


def offer_new_programs(binaries, folder, numbers):
    """Each is 1,000 bytes of its own number. Returns the numbers that the cache then has."""
    for number in numbers:
        (path := folder / f"new{number}").write_bytes(bytes([number]) * 1000)
        offer(binaries, path)
        binaries.finish()
    return {copy.read_bytes()[0] for copy in (folder / "cache/kept").iterdir()}


@pytest.mark.parametrize("is_endless", [False, True])
def test_a_full_cache_takes_new_programs_again_only_in_an_endless_recording(
    monkeypatch, tmp_path, is_endless
):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GATORPY_CACHE_SIZE", "3500")
    (binaries := caching.BinaryCache()).is_endless = is_endless
    assert offer_new_programs(binaries, tmp_path, range(5)) == {0, 1, 2}
    monkeypatch.setattr(caching, "_RENEWAL_S", 0)
    assert (5 in offer_new_programs(binaries, tmp_path, [5])) == is_endless


def test_the_recorder_lists_only_so_many_programs_that_it_could_not_keep(monkeypatch, tmp_path):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GATORPY_CACHE_SIZE", "1500")
    monkeypatch.setattr(caching, "_MOST_LISTED", 10)
    binaries, said = caching.BinaryCache(), []
    assert offer_new_programs(binaries, tmp_path, range(45)) == {40}
    binaries.tell(Notices(said.append))
    assert "new1 and at least 9 other files" in said[0].text
