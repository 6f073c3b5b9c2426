"""The captures that every export is tried on, and the command, run in this process."""

import os

import pytest

from gatorpy.cli.main import main
from tests.commands.export import captures
from tests.support import needs
from tests.support.browser import browser  # noqa: F401
from tests.support.cli import Cli


@pytest.fixture(scope="session")
def split_capture(tmp_path_factory, program):
    """The 75/25 program, recorded on this kernel. At -O0 nothing in it is inlined."""
    is_root = os.geteuid() == 0
    needs.perf_event(as_root=is_root)
    folder = tmp_path_factory.mktemp("split")
    Cli(folder, is_root)("record", "--", program("split"), "0.4")
    return folder / "capture.gpy"


@pytest.fixture(scope="session")
def odd_capture(tmp_path_factory):
    """Functions, threads and files whose names mean something to one format or another."""
    return captures.odd_names().save(tmp_path_factory.mktemp("odd") / "odd.gpy")


@pytest.fixture(scope="session")
def shapes_capture(tmp_path_factory):
    """Its shares are `captures.SHAPES`."""
    return captures.shapes().save(tmp_path_factory.mktemp("shapes") / "shapes.gpy")


@pytest.fixture
def export(tmp_path):
    """`export(capture, format, *flags)` gives the path of the file."""

    def run(capture, name, *flags):
        path = tmp_path / f"{len(os.listdir(tmp_path))}.{name}"
        assert main(["export", str(capture), "--to", name, "-o", str(path), *map(str, flags)]) == 0
        return path

    return run
