"""Bad input gets one message that names it, the documented status, and no traceback."""

import os
import shlex

import pytest

pytestmark = pytest.mark.slow

READERS = ("report", "info", "dump")


def check_refused(cli, words, status, *named):
    before = sorted(os.listdir(cli.folder))
    done = cli(*words, status=status)
    assert done.stdout == ""
    # Whatever precedes it is a notice of what this machine or user lacks.
    message = done.stderr[done.stderr.rindex("gatorpy: ") :]
    assert all(part in message for part in named), done.stderr
    assert sorted(os.listdir(cli.folder)) == before


@pytest.mark.parametrize(
    ("line", "status", "named"),
    [
        ("recrod", 2, "Did you mean record?"),
        ("record --duraton 1", 2, "Did you mean --duration?"),
        ("report --by colour", 2, "colour"),
        ("record -e cylces -- true", 2, "cycles"),
        ("record -C 4000 -- true", 2, "4000"),
        ("record -p 999999999", 1, "999999999"),
        ("record -p firefox", 2, "firefox"),
        ("record -p 999999999 -- true", 2, "-p"),
        ("record -F 99 -c 1 -- true", 2, "-c"),
        ("record -m 8 -- true", 2, "4K"),
        ("record --", 2, "no command"),
        ("record --workload-only", 2, "needs a command"),
        ("record -a --workload-only -- true", 2, "contradict"),
        ("record --user no-such-user -- true", 2, "no-such-user"),
        ("record -- no-such-program", 127, "no-such-program"),
        ("record -- 'sleep 1'", 127, "quotes"),
        ("record -- ''", 127, "not found"),
        ("record -- /etc/passwd", 126, "permission denied"),
        ("record -o missing/out.gpy -- touch ran", 125, "missing/out.gpy"),
        ("record -o . -- touch ran", 125, "directory"),
        ("record -o '' -- touch ran", 125, "empty"),
        ("record -o /proc/out.gpy -- touch ran", 125, "/proc/out.gpy"),
        ("record -o missing/out.gpy --duration 1", 1, "missing/out.gpy"),
        ("report", 1, "gatorpy record"),
        ("info .", 1, "directory"),
    ],
)
def test_a_bad_command_line_is_refused(cli, line, status, named):
    check_refused(cli, shlex.split(line), status, named)


@pytest.mark.slow
@pytest.mark.parametrize("event", ["", ",", "cycles:zz", "{cycles", "sched:nope", "nope/x=1/", "r"])
def test_a_malformed_event_is_bad_usage(root_cli, event):
    check_refused(root_cli, ("record", "-e", event, "--", "touch", "ran"), 2)


def test_an_output_that_the_user_may_not_write_is_refused_before_the_command_runs(user_cli):
    user_cli.run("mkdir", "-m", "555", "locked")
    words = ("record", "-o", "locked/out.gpy", "--", "touch", "ran")
    check_refused(user_cli, words, 125, "locked/out.gpy", "Permission denied")


def test_a_script_whose_interpreter_is_missing_cannot_be_run(cli):
    script = cli.folder / "script"
    script.write_text("#!/bin/sh\r\necho\r\n")
    script.chmod(0o755)
    check_refused(cli, ("record", "--", "./script"), 126, "interpreter")


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("content", "named"), [(b"", "empty"), (b"hello, world\n", "not a gatorpy capture")]
)
def test_an_empty_or_foreign_capture_is_refused(cli, reader, content, named):
    (cli.folder / "odd.gpy").write_bytes(content)
    check_refused(cli, (reader, "odd.gpy"), 1, "odd.gpy", named)


@pytest.mark.slow
def test_a_cut_or_damaged_capture_reads_with_a_warning(cli, program):
    cli("record", "--", program("split"), 0.5)
    capture = cli.folder / "capture.gpy"
    whole = capture.read_bytes()
    middle = len(whole) // 2
    spoiled = {"cut": whole[:-40], "damaged": whole[:middle] + b"?" * 9 + whole[middle + 9 :]}
    for word, content in spoiled.items():
        capture.write_bytes(content)
        for reader in READERS:
            done = cli(reader)
            assert done.stdout
            assert word in done.stderr
    capture.write_bytes(whole[:30])
    check_refused(cli, ("report",), 1, "cut off")


@pytest.mark.slow
def test_a_reader_whose_pipe_closes_ends_quietly(cli):
    cli("record", "-e", "page-faults", "-c", 1, "--", "true")
    with cli.start("dump") as dump:
        dump.stdout.close()
        assert "Broken" not in dump.stderr.read()
        assert dump.wait() == 0
