"""A command's help and completion offer what that command takes."""

import pytest

from gatorpy.cli import record, stat
from tests.support.cli import Cli


def test_only_record_offers_the_energy_model():
    assert "model," in record.parser().format_help()
    assert "model" not in stat.parser().format_help()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rep", ["report"]),
        ("record --off", ["--off-cpu"]),
        ("report --by c", ["cgroup", "cpu", "cluster"]),
        ("report cap", ["capture.gpy"]),
    ],
)
def test_bash_completes_commands_options_choices_and_files(tmp_path, typed, offered):
    cli = Cli(tmp_path, is_root=False)
    (tmp_path / "capture.gpy").touch()
    script = (
        cli("completion", "BASH").stdout
        + f"""
        COMP_WORDS=(gatorpy {typed}); COMP_CWORD={len(typed.split())}
        _shtab_gatorpy gatorpy; echo "${{COMPREPLY[@]}}"
    """
    )
    assert cli.run("bash", input=script).stdout.split() == offered
