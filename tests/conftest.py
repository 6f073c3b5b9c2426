"""Fixtures for running gatorpy on this machine's kernel, and CI's rule on skips."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("tests.support", "tests.faults")

from tests.support import needs  # noqa: E402
from tests.support.cli import CHECKOUT, Cli  # noqa: E402

pytest_plugins = ["tests.support.steal"]
_SOURCES = (CHECKOUT / "tests/programs", CHECKOUT / "examples")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, Any]:
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report: Any) -> Any:
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if needs.EXCUSED not in reason:
            report.outcome, report.longrepr = "failed", f"CI allows no skip. {reason}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """No test reads or fills the developer's own cache, or asks their debuginfod."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATORPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DEBUGINFOD_URLS", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def _home_without_perfs_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """`perf record -a` would keep other tests' programs there, and gatorpy would find them."""
    home = tmp_path_factory.mktemp("home")
    for path in Path.home().glob("*"):
        if path.name not in (".debug", ".perfconfig"):
            (home / path.name).symlink_to(path)
    (home / ".perfconfig").write_text("[record]\nbuild-id = no-cache\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(needs.caches()))
        patch.setenv("HOME", str(home))
        yield


@pytest.fixture(scope="session")
def programs_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("programs")
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def program(programs_folder: Path) -> Callable[..., Path]:
    """`program(name, *cflags)` compiles name.c, from tests/programs or examples, once."""

    @cache
    def build(name: str, *cflags: str) -> Path:
        [source] = [path for folder in _SOURCES if (path := folder / f"{name}.c").exists()]
        binary = programs_folder / str(len(os.listdir(programs_folder))) / name
        binary.parent.mkdir()
        flags = ("-O0", "-g", "-Wall", "-pthread", "-fno-omit-frame-pointer", *cflags)
        subprocess.run([needs.program("cc"), source, *flags, "-o", binary], check=True)
        for path in (binary.parent, binary):
            path.chmod(0o755)
        return binary

    return build


@pytest.fixture
def cli(tmp_path: Path) -> Cli:
    """gatorpy in `tmp_path`, as whoever runs the tests."""
    needs.perf_event(as_root=os.geteuid() == 0)
    return Cli(tmp_path, is_root=os.geteuid() == 0)


@pytest.fixture
def root_cli(cli: Cli) -> Cli:
    needs.root()
    return cli


@pytest.fixture(scope="session")
def users_cache(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("users-cache")


@pytest.fixture
def user_cli(tmp_path: Path, programs_folder: Path, users_cache: Path) -> Cli:
    """gatorpy in `tmp_path`, as an ordinary user: `nobody`, when root runs the tests."""
    return _as_user("nobody", tmp_path, programs_folder, users_cache)


@pytest.fixture
def lone_user_cli(
    tmp_path: Path, programs_folder: Path, tmp_path_factory: pytest.TempPathFactory
) -> Cli:
    """The same as `daemon`, for a limit that the kernel shares among all of a user's processes."""
    return _as_user("daemon", tmp_path, programs_folder, tmp_path_factory.mktemp("cache"))


def _as_user(name: str, folder: Path, programs: Path, cache: Path) -> Cli:
    needs.perf_event(as_root=False)
    if os.geteuid() != 0:
        return Cli(folder, is_root=False)
    needs.namespace("mount")
    for own in (folder, cache):
        shutil.chown(own, name)
    folders = (folder, programs, cache, CHECKOUT, sys.prefix, sys.base_prefix)
    launcher = (sys.executable, "-IS", CHECKOUT / "tests/support/as_user.py")
    user = Cli(folder, is_root=False).under(*launcher, name, *folders, "--")
    return user.with_env(GATORPY_CACHE_DIR=str(cache))


@pytest.fixture(params=["root", "user"])
def each_cli(request: pytest.FixtureRequest) -> Cli:
    """Runs the test twice: as root, and as an ordinary user."""
    return request.getfixturevalue(f"{request.param}_cli")
