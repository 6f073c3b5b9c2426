"""Recording at a real terminal."""

import re

import pytest

from tests.support import watching
from tests.support.cli import wait_for
from tests.support.terminal import open_terminal

pytestmark = pytest.mark.slow
STATUS = "gatorpy: recording "


@pytest.fixture
def terminal(cli):
    with open_terminal(cli) as terminal:
        yield terminal


def status_lines(terminal):
    return [line for line in terminal.lines() if re.match(STATUS + r"\d", line)]


def await_status(terminal):
    return wait_for(lambda: status_lines(terminal))[-1]


def scrolls_whole_screen(terminal):
    return terminal.tmux("display", "-p", "#{e|-:#{pane_height},#{scroll_region_lower}}") == "1\n"


def test_the_status_line_runs_until_ctrl_c_leaves_a_whole_capture(root_cli, terminal):
    terminal.gatorpy("record")
    first = await_status(terminal)
    assert re.search(r"samples?, \d+ lost", first)
    wait_for(lambda: await_status(terminal) != first)
    terminal.press("C-c")
    assert terminal.await_line("status=") == "status=0"
    assert status_lines(terminal) == []
    assert scrolls_whole_screen(terminal)
    assert "  Next: gatorpy report" in terminal.lines()
    assert root_cli.json("info")["complete"]


def test_ctrl_c_reaches_the_command_once(cli, terminal):
    script = "trap 'echo >> interrupts; n=1' INT; touch set; until [ $n ]; do sleep 0.05; done"
    (cli.folder / "script").write_text(f"{script}; sleep 0.3; exit 7")
    terminal.gatorpy("record -- sh script")
    wait_for((cli.folder / "set").exists)
    terminal.press("C-c")
    assert terminal.await_line("status=") == "status=7"
    assert (cli.folder / "interrupts").read_text() == "\n"
    assert cli.json("info")["complete"]


def test_the_command_keeps_the_keyboard_and_every_line_of_its_output(terminal):
    terminal.gatorpy(
        "record -- sh -c 'read word; for i in $(seq 40); do echo $word$i; sleep .03; done'"
    )
    await_status(terminal)
    terminal.type("line")
    assert terminal.await_line("status=") == "status=0"
    printed = [line for line in terminal.lines() if re.match(r"line\d", line)]
    assert printed == [f"line{number}" for number in range(1, 41)]


def test_ctrl_z_gives_the_shell_its_whole_screen_and_fg_resumes(cli, terminal):
    terminal.gatorpy("record -- sleep 600")
    await_status(terminal)
    terminal.press("C-z")
    terminal.await_line("status=")
    assert status_lines(terminal) == []
    assert scrolls_whole_screen(terminal)
    terminal.type("fg; echo resumed=$?")
    await_status(terminal)
    terminal.press("C-c")
    assert terminal.await_line("resumed=") == "resumed=130"
    assert cli.json("info")["complete"]


def test_the_status_line_moves_with_the_foot_of_a_resized_window(terminal):
    terminal.gatorpy("record -- sleep 600")
    await_status(terminal)
    terminal.tmux("resize-window", "-y", 30)
    wait_for(lambda: terminal.lines()[-1].startswith(STATUS) and not scrolls_whole_screen(terminal))
    assert len(status_lines(terminal)) == 1


def test_closing_the_terminal_leaves_a_whole_capture(cli, terminal):
    terminal.gatorpy("record -- sleep 600")
    await_status(terminal)
    terminal.tmux("respawn-pane", "-k", "cat")
    wait_for(lambda: "trailer" in dict(watching.frames(cli.folder / "capture.gpy")))
    assert cli.json("info")["complete"]


def test_a_capture_is_not_written_to_the_terminal(terminal):
    terminal.gatorpy("record -o - -- true")
    assert terminal.await_line("status=") == "status=2"


def test_no_color_turns_the_status_line_off(cli, terminal):
    terminal.type("export NO_COLOR=1")
    terminal.gatorpy("record -- sleep 600")
    wait_for(lambda: "flush" in dict(watching.frames(cli.folder / "capture.gpy")))
    assert status_lines(terminal) == []


def test_off_a_terminal_there_is_only_the_summary(cli):
    words = ("record", "--workload-only", "-o", "my run.gpy", "--", "sleep", 0.6)
    said = cli.with_env(TERM="xterm")(*words).stderr
    assert not re.search("[\x1b\r]", said)
    assert re.search(r"samples?, 0 lost, [\d.,]+ \w*B in my run.gpy\. .* s of CPU", said)
    assert said.endswith("Next: gatorpy report 'my run.gpy'\n")
