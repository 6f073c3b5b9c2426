"""Each way of installing gives a gatorpy that records, away from the checkout."""

import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import hatch_build
from tests.support import needs
from tests.support.cli import CHECKOUT

pytestmark = pytest.mark.slow


def check_installed(cli, requirement, split):
    venv = cli.folder / "venv"
    python = venv / "bin/python"
    cli = replace(cli, env={name: text for name, text in cli.env.items() if name != "PYTHONPATH"})
    cli.run(sys.executable, "-m", "venv", "--without-pip", venv)
    cli.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    origin = cli.run(python, "-c", "import gatorpy; print(gatorpy.__file__)").stdout
    assert origin.startswith(str(venv))
    installed = replace(cli, entry=(str(venv / "bin/gatorpy"),))
    installed("record", "--", split, 0.2)
    assert installed.rows("function")[0]["function"] == "heavy"


@pytest.mark.thorough
def test_the_built_wheel_records(cli, program):
    cli.run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT)
    [wheel] = cli.folder.glob("gatorpy-*-py3-none-any.whl")
    check_installed(cli, wheel, program("split"))


def test_an_install_from_a_git_url_records(cli, program):
    needs.program("git")
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    check_installed(cli, f"git+{CHECKOUT.as_uri()}", program("split"))


@pytest.mark.thorough
def test_the_oldest_extras_that_are_declared_work(cli):
    declared = re.search(r"(?m)^all = (.*)", (CHECKOUT / "pyproject.toml").read_text())[1]
    oldest = [one.replace(">=", "==") for one in json.loads(declared)]
    cli.run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "-t", "old", *oldest
    )
    old = cli.with_env(PYTHONPATH=str(cli.folder / "old"))
    capture = CHECKOUT / "tests/fixtures/format-1/big-little.gpy"
    for name in ("perfetto", "parquet"):
        old("export", capture, "--to", name, "-o", f"out.{name}")
        assert (cli.folder / f"out.{name}").stat().st_size > 1000
    assert cli.run(*old.entry[:1], "-c", "import capstone", env=old.env).returncode == 0


@pytest.mark.parametrize(
    ("host", "word_bytes", "lacking"),
    [
        ("aarch64-unknown-linux-gnu", 8, set()),
        ("aarch64-alpine-linux-musl", 8, {"symbolic", "multi-demangle"}),
        ("arm-unknown-linux-gnueabihf", 4, {"symbolic", "multi-demangle", "numpy"}),
    ],
)
def test_a_python_with_no_wheel_for_a_package_does_without(monkeypatch, host, word_bytes, lacking):
    declared = ["trio>=0.25", "numpy>=1.24; os_name == 'posix'", "symbolic>=12", "multi-demangle"]
    monkeypatch.setattr(hatch_build, "sysconfig", SimpleNamespace(get_config_var=lambda _: host))
    monkeypatch.setattr(hatch_build, "struct", SimpleNamespace(calcsize=lambda _: word_bytes))
    hatch_build.Dependencies(".", {"dependencies": declared}).update(metadata := {})
    left_out = set(declared) - set(metadata["dependencies"])
    assert {one.partition(">")[0] for one in left_out} == lacking
