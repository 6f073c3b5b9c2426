"""Each way of installing gives a gatorpy that records, away from the checkout."""

import sys
from dataclasses import replace

import pytest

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


def test_the_built_wheel_records(cli, program):
    cli.run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT)
    [wheel] = cli.folder.glob("gatorpy-*-py3-none-any.whl")
    check_installed(cli, wheel, program("split"))


def test_an_install_from_a_git_url_records(cli, program):
    needs.program("git")
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    check_installed(cli, f"git+{CHECKOUT.as_uri()}", program("split"))
