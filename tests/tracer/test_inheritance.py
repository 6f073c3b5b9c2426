"""The command starts as it would have without gatorpy."""

import os

import pytest

QUICK = ("record", "--workload-only", "--")
SURROUNDINGS = {
    "plain": (),
    "c_locale": ("env", "-i", "ONLY=this", "ODD=\udcff=x"),
    "signals": ("env", "--ignore-signal=INT,HUP,CHLD,QUIT", "--block-signal=USR2,ALRM"),
    "trapped": ("sh", "-c", 'trap "" PIPE XFSZ; "$@"; exit', "sh"),
    "limits": ("prlimit", "--nofile=200:", "--memlock=65536:", "nice", "-n", 3, "taskset", "-c", 0),
    "descriptors": ("sh", "-c", 'umask 027; exec "$@" 7</dev/null', "sh"),
    "closed_input": ("sh", "-c", 'exec "$@" <&-', "sh"),
    "closed_errors": ("sh", "-c", 'exec "$@" 2>&-', "sh"),
}


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param(launcher, id=name, marks=() if name == "plain" else pytest.mark.slow)
        for name, launcher in SURROUNDINGS.items()
    ],
)
def test_the_command_inherits_exactly_what_it_would_have(cli, program, launcher):
    command = (program("inherited"), "", "two words", "--", "-o", os.fsdecode(b"\xff"))
    surrounded = cli.under(*launcher)
    direct = surrounded.run(*command).stdout.splitlines()
    assert surrounded(*QUICK, *command).stdout.splitlines() == direct
    assert cli.json("info")["complete"]


def test_the_command_keeps_its_three_streams(cli):
    done = cli(*QUICK, "sh", "-c", "cat; echo complaint >&2", input="typed\n")
    assert done.stdout == "typed\n"
    assert "complaint" in done.stderr.splitlines()


@pytest.mark.slow
def test_closed_streams_do_not_stop_a_command_whose_output_is_discarded(cli):
    closed = cli.under("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh")
    closed("record", "--quiet-command", "--", "sh", "-c", "echo lost && exit 3", status=3)
    assert cli.json("info")["complete"]
