"""The build that ran is found wherever people keep it, and no other build is ever used."""

import os
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gatorpy import cache
from tests.symbols.building import (
    BARE,
    SOURCE,
    add_mini_debug_info,
    as_recorded,
    build,
    extents,
    offsets,
    output,
    put,
    symbols_of,
)

PATH = "opt/nowhere/bin/app"
NAMES, NONE = ["hidden", "first"], [None, None]


def prepare(folder, *flags):
    full = build(folder / "full", *BARE, "-g", *flags)
    output("objcopy", "--only-keep-debug", full, folder / "app.symbols")
    output("objcopy", "-S", f"--add-gnu-debuglink={folder}/app.symbols", full, folder / "app")
    os.utime(folder / "app", ns=(0, 1_700_000_001_123_456_789))
    other = build(folder / "other", *BARE, "-g", *flags, source=SOURCE.replace("first", "wrong"))
    binary = replace(as_recorded(folder / "app"), path=f"/{PATH}".encode())
    digits = (binary.build_id or b"").hex()
    return SimpleNamespace(
        folder=folder,
        binary=binary,
        id=f".build-id/{digits[:2]}/{digits[2:]}",
        at=offsets(full, [extents(full)[name][0] for name in NAMES]),
        full=full.read_bytes(),
        stripped=(folder / "app").read_bytes(),
        debug=(folder / "app.symbols").read_bytes(),
        other=other.read_bytes(),
    )


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("app"), "-Wl,--build-id=md5")


@pytest.fixture(scope="module")
def no_id(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("no-id"), "-Wl,--build-id=none")


@pytest.mark.parametrize(
    "place",
    [
        "opt/nowhere/bin/app.symbols",
        "opt/nowhere/bin/.debug/app.symbols",
        "usr/lib/debug/opt/nowhere/bin/app.symbols",
    ],
)
@pytest.mark.parametrize("kind", ["app", "no_id"])
def test_a_debuglink_is_followed_only_to_the_same_build(request, tmp_path, kind, place):
    built = request.getfixturevalue(kind)
    put(tmp_path / PATH, b"")
    shutil.copy2(built.folder / "app", tmp_path / PATH)
    for data, names in ((built.other, NONE), (built.debug, NAMES)):
        put(tmp_path / place, data)
        symbols = symbols_of(built.binary, sysroot=tmp_path)
        assert symbols.names(built.at) == names
        assert symbols.problem is None if names == NAMES else "debug symbols" in symbols.problem


@pytest.mark.parametrize(
    "place", ["app", "out/a/b/c/d/e/app", PATH, "{id}.debug", "app.debug", "x/renamed-1.2"]
)
@pytest.mark.parametrize("kind", ["full", "debug"])
def test_a_symbols_folder_may_be_laid_out_in_any_way(app, tmp_path, place, kind):
    put(tmp_path / "root" / PATH, app.stripped)
    put(tmp_path / "given/a/app", app.other)
    path = put(tmp_path / "given" / place.format(id=app.id), getattr(app, kind))
    for given in (tmp_path / "given", path):
        for sysroot in (None, tmp_path / "root"):
            symbols = symbols_of(app.binary, given, sysroot=sysroot)
            assert symbols.names(app.at) == NAMES
            assert symbols.is_found == (kind == "full" or sysroot is not None)


def test_links_in_a_sysroot_stay_inside_it(app, tmp_path):
    root = tmp_path / "root"
    put(root / "real/app", app.stripped)
    put(root / "real/debug", app.debug)
    (root / "opt/nowhere").mkdir(parents=True)
    (root / "opt/nowhere/bin").symlink_to("../../../../real")
    link = root / "usr/lib/debug" / f"{app.id}.debug"
    link.parent.mkdir(parents=True)
    link.symlink_to("/real/debug")
    symbols = symbols_of(app.binary, sysroot=root)
    assert symbols.is_found and symbols.names(app.at) == NAMES
    for target in (app.folder / "full", link.name):
        link.unlink()
        link.symlink_to(target)
        assert symbols_of(app.binary, sysroot=root).names(app.at) == NONE


def test_a_padded_build_id_finds_perfs_cache_and_ours(app, tmp_path, monkeypatch):
    binary = replace(app.binary, build_id=app.binary.build_id + bytes(4), size=None, mtime_ns=None)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    assert "not on this machine" in symbols_of(binary).problem
    perfs = put(tmp_path / ".debug" / app.id / "elf", app.full)
    assert symbols_of(binary).names(app.at) == NAMES
    perfs.unlink()
    key = app.binary.build_id.hex()
    kept = cache.put(cache.BINARY, key, lambda file: file.write(app.full), len(app.full))
    symbols = symbols_of(binary)
    assert symbols.is_found
    os.utime(kept, (1, 1))  # as another reader's use of it does
    assert symbols.names(app.at) == NAMES


def test_a_rebuild_that_only_renames_keeps_its_build_id_but_not_its_say(app, tmp_path, monkeypatch):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    os.utime(path := put(tmp_path / "app", app.full), (1, 1))
    before = as_recorded(path)
    key = cache.build_key(before.path, before.build_id, before.size, before.mtime_ns)
    cache.put(cache.BINARY, key, lambda file: file.write(app.full), before.size)
    after = as_recorded(put(path, app.full.replace(b"hidden", b"veiled")))
    assert after.build_id == before.build_id
    assert symbols_of(before).names(app.at) == NAMES
    assert symbols_of(after).names(app.at) == ["veiled", "first"]


def test_a_deleted_path_is_looked_for_without_that_word(app):
    binary = replace(app.binary, path=bytes(app.folder / "full") + b" (deleted)")
    assert symbols_of(binary).names(app.at) == NAMES


@pytest.mark.parametrize(
    ("time_ns", "extra", "is_same"),
    [
        (1_700_000_001_123_456_789, b"", True),
        (1_700_000_001_123_456_700, b"", True),
        (1_700_000_001_000_000_000, b"", True),
        (1_700_000_001_923_456_789, b"", False),
        (1_700_000_002_000_000_000, b"", False),
        (1_700_000_001_123_456_789, b"x", False),
    ],
)
def test_with_no_build_id_a_copy_may_lose_only_a_fraction_of_a_second(
    no_id, tmp_path, time_ns, extra, is_same
):
    os.utime(put(tmp_path / "app", no_id.stripped + extra), ns=(0, time_ns))
    symbols = symbols_of(no_id.binary, tmp_path)
    assert symbols.is_found == is_same
    assert is_same or "another build" in symbols.problem


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "cc -no-pie",
        "cc -pie -Wl,-z,max-page-size=0x200000",
        "cc -pie -fuse-ld=lld",
        "cc -no-pie -fuse-ld=lld -Wl,-z,separate-code",
        "cc -pie -fuse-ld=gold",
        "cc -m32 -no-pie",
        "aarch64-linux-gnu-gcc -pie",
        "aarch64-linux-gnu-gcc -no-pie -fuse-ld=lld",
        "arm-linux-gnueabihf-gcc -no-pie",
        "cc -no-pie -Wl,-Ttext=0x900000 unusual",
        "cc -no-pie -Wl,-N unusual",
    ],
)
def test_a_debug_file_alone_gives_the_right_names_or_none(tmp_path, command):
    compiler, *flags = command.removesuffix(" unusual").split()
    source = SOURCE + "const char constant[9000] = {1}; int variable = 1;"
    path = build(tmp_path / "app", *BARE, *flags, compiler=compiler, source=source)
    known, binary = extents(path), as_recorded(path)
    at = offsets(path, [address for name in NAMES for address in known[name]])
    objcopy = "objcopy" if compiler == "cc" else compiler.replace("gcc", "objcopy")
    output(objcopy, "--only-keep-debug", path)
    symbols = symbols_of(binary)
    right = [name for name in NAMES for _ in range(2)]
    assert symbols.names(at) in ([right, [None] * 4] if "unusual" in command else [right])
    assert not symbols.is_found and "debug file is not enough" in symbols.problem


def test_mini_debug_info_is_merged_with_the_exports(tmp_path, monkeypatch):
    full = build(tmp_path / "full", "-shared", "-nostdlib", "-fPIC")
    at = offsets(full, [extents(full)[name][0] for name in NAMES])
    add_mini_debug_info(full, tmp_path / "app")
    binary = as_recorded(tmp_path / "app")
    symbols = symbols_of(binary)
    assert (symbols.names(at), symbols.problem) == (NAMES, None)
    monkeypatch.setitem(sys.modules, "lzma", None)
    symbols = symbols_of(binary)
    assert symbols.names(at) == [None, "first"] and "lzma" in symbols.problem


def test_a_huge_or_looping_folder_is_searched_only_so_far(app, tmp_path, monkeypatch):
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "app")
    put(tmp_path / "a/b/c/app", app.full)
    assert symbols_of(app.binary, tmp_path).names(app.at) == NAMES
    monkeypatch.setattr("gatorpy.symbols.places.MOST_ENTRIES", 4)
    assert f"files of {tmp_path} were searched" in symbols_of(app.binary, tmp_path).problem


@pytest.mark.parametrize("change", ["rewritten", "a pipe"])
def test_a_file_that_changes_between_reads_gives_no_names(app, tmp_path, change):
    path = put(tmp_path / "app", app.full)
    os.utime(path, (1, 1))
    descriptors = os.listdir("/dev/fd")
    symbols = symbols_of(replace(app.binary, path=bytes(path)))
    assert symbols.is_found and os.listdir("/dev/fd") == descriptors
    if change == "rewritten":
        path.write_bytes(app.full.replace(b"first", b"wrong"))
    else:
        path.unlink()
        os.mkfifo(path)
    assert symbols.names(app.at) == NONE and symbols.read(int(app.at[0]), 4) == b""
    assert "changed while" in symbols.problem
