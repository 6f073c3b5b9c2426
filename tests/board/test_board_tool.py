"""The board itself. Only what needs a boot of its own gets one."""

import contextlib
import os
import random
import shlex
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from tests.board.guest import BOARD, Guest
from tools.emulator import requirements

CHECKOUT = BOARD.parents[1]


def board(*arguments: str) -> list[str]:
    return [sys.executable, str(BOARD), *arguments]


def output(guest: Guest, script: str, user: bool = False) -> str:
    result = guest.run(script, user=user)
    assert result.returncode == 0, result.stderr
    return result.stdout


def python(code: str) -> str:
    return shlex.join(["python3", "-c", code])


def processes_in(directory: Path) -> list[str]:
    """The board and its children all keep the caller's directory."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if link.readlink() == directory.resolve():
                found.append(link.parent.name)
    return found


@pytest.mark.usefixtures("board_host")
@pytest.mark.thorough
def test_arguments_streams_and_status_pass_unchanged(tmp_path: Path) -> None:
    directory = tmp_path / "a b,c'd"
    directory.mkdir()
    arguments = ["", "--", "two  words", "$HOME `x` \\n", "'\"", "line\nbreak", "é", "*"]
    data = random.Random(0).randbytes(1_000_000) + b"\r\n\xfe"
    script = 'pwd >where; printf "%s\\0" "$@" >/dev/stderr; cat; sleep 9999 & exit 42'

    result = subprocess.run(
        board("--timeout", "120", "--", "sh", "-c", script, "sh", *arguments),
        cwd=directory,
        input=data,
        capture_output=True,
    )

    assert result.stderr == "".join(f"{argument}\0" for argument in arguments).encode()
    assert result.stdout == data
    assert result.returncode == 42
    assert (directory / "where").read_text() == f"{directory.resolve()}\n"


@pytest.mark.usefixtures("board_host")
def test_time_limit_leaves_no_process(tmp_path: Path) -> None:
    result = subprocess.run(
        board("--timeout", "1", "--", "sleep", "9999"), cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 124
    assert "time limit" in result.stderr
    assert processes_in(tmp_path) == []


@pytest.mark.usefixtures("board_host")
@pytest.mark.thorough
def test_sigkill_leaves_no_process(tmp_path: Path) -> None:
    command = board("--", "sh", "-c", "echo up; sleep 9999")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as tool:
        try:
            assert tool.stdout and tool.stdout.readline() == b"up\n"
            assert len(processes_in(tmp_path)) == 2  # the tool and QEMU
        finally:
            tool.kill()
    for _ in range(600):
        if not processes_in(tmp_path):
            break
        time.sleep(0.1)
    assert processes_in(tmp_path) == []


def test_missing_programs_are_named_by_package(tmp_path: Path) -> None:
    result = subprocess.run(
        board("--", "true"),
        env={**os.environ, "PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 125
    assert "apt-get install qemu-system-arm mmdebstrap" in result.stderr


def test_markers_are_judged_for_the_guest() -> None:
    declared = [
        "plain>=1",
        "wide; platform_machine not in 'armv6l armv7l'",
        "old; python_version < '3.9'",
        "new; python_version >= '3.9' and (os_name == 'nt' or sys_platform == 'linux')",
        "optional; extra == 'docs'",
    ]
    assert requirements.applicable(declared, "aarch64") == ["plain>=1", "wide", "new"]
    assert requirements.applicable(declared, "armv7l") == ["plain>=1", "new"]


@pytest.mark.thorough
@pytest.mark.parametrize("flavour", ["big_little", "pages_16k"])
def test_each_cluster_has_a_pmu_and_a_frequency(
    flavour: str, request: pytest.FixtureRequest
) -> None:
    guest = request.getfixturevalue(flavour)
    assert output(guest, "cd /sys/bus/event_source/devices; grep . arm*/cpus").split() == [
        "armv8_cortex_a53/cpus:0-1",
        "armv8_cortex_a72/cpus:2-3",
    ]
    policies = "/sys/devices/system/cpu/cpufreq/policy*"
    assert output(guest, f"cat {policies}/related_cpus").splitlines() == ["0 1", "2 3"]
    assert output(guest, f"cat {policies}/scaling_governor").split() == ["schedutil"] * 2


@pytest.mark.thorough
def test_16k_has_16k_pages(pages_16k: Guest) -> None:
    assert output(pages_16k, python("import mmap; print(mmap.PAGESIZE)")) == "16384\n"


@pytest.mark.parametrize(("flavour", "machine"), [("armhf", "armv7l"), ("compat", "aarch64")])
@pytest.mark.thorough
def test_32_bit_python_has_what_recording_needs(
    flavour: str, machine: str, request: pytest.FixtureRequest
) -> None:
    code = (
        "import gatorpy, msgpack, os, pyudev, sys, trio; pyudev.Context();"
        "print(sys.maxsize, os.uname().machine, msgpack.Packer.__module__)"
    )
    printed = output(request.getfixturevalue(flavour), python(code))
    assert printed.split() == [str(2**31 - 1), machine, "msgpack.fallback"]


@pytest.mark.thorough
def test_exact_counts_the_same_instructions_each_time(exact: Guest) -> None:
    script = "setarch -R perf stat -x, -e instructions:u /bin/busybox true 2>&1"
    first, second = (int(output(exact, script).split(",")[0]) for _ in range(2))
    assert first == second > 0


@pytest.mark.thorough
def test_guest_runs_the_checkouts_package(big_little: Guest) -> None:
    code = "import gatorpy, numpy, pyudev; pyudev.Context(); print(open(gatorpy.__file__).read())"
    source = CHECKOUT / "gatorpy" / "__init__.py"
    assert output(big_little, python(code), user=True) == source.read_text() + "\n"
    assert output(big_little, shlex.join(["cat", str(source)])) == source.read_text()


def test_scripts_give_their_streams_and_status(big_little: Guest) -> None:
    script = "id -un; echo a >&2; echo b >/dev/stderr; sleep 9999 & exit 3"
    for user, name in [(False, "root"), (True, "user")]:
        result = big_little.run(script, user=user)
        assert (result.stdout, result.stderr, result.returncode) == (f"{name}\n", "a\nb\n", 3)


def test_each_side_sees_the_others_files(big_little: Guest) -> None:
    source = big_little.dir / uuid.uuid4().hex
    copy = source.with_suffix(".copy")
    script = f"umask 077; cat {source.name} >{copy.name}; cat {copy.name}"
    for text in ("the first text", "the second"):
        source.write_text(text)
        assert output(big_little, script, user=True) == text
        assert copy.read_text() == text


@pytest.mark.thorough
def test_a_library_can_be_hidden(big_little: Guest) -> None:
    load = python("import ctypes; ctypes.CDLL('libatomic.so.1')")
    hide = f"mount --bind /dev/null /usr/lib/*/libatomic.so.1 && {load}"
    assert "OSError" in big_little.run(shlex.join(["unshare", "-m", "sh", "-c", hide])).stderr
    output(big_little, load)


def test_guest_has_no_network(big_little: Guest) -> None:
    assert output(big_little, "ls /sys/class/net") == "lo\n"
