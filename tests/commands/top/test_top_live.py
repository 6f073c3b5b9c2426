"""`top` on this kernel, and in a real terminal."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.commands.top.test_pictures import HEAVY, LIGHT, ODD, board
from tests.support import needs
from tests.support.cli import wait_for
from tests.support.made_up import encode
from tests.support.terminal import open_terminal

pytestmark = pytest.mark.slow
_TERMINAL_STATE = "#{alternate_on} #{cursor_flag} #{wrap_flag}"


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in tasks for child in path.read_text().split()]


def descendants(pid):
    return [one for child in children(pid) for one in (child, *descendants(child))]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def shows(terminal, pattern, lacking="\0"):
    def look():
        screen = terminal.tmux("capture-pane", "-p")
        return re.search(pattern, screen, re.MULTILINE) and lacking not in screen and screen

    return wait_for(look)


def await_shell(terminal):
    """Which must find the terminal as it left it."""
    wait_for(lambda: terminal.tmux("display", "-p", _TERMINAL_STATE).split() == ["0", "1", "1"])
    shows(terminal, r"^ready\$\s*\Z")


def test_a_command_is_shown_to_its_end_with_its_output_and_status(cli, program):
    script = f"echo hello >&2; {program('split')} 0.4; exit 3"
    done = cli("top", "-w", "1m", "--", "sh", "-c", script, status=3)
    last = done.stdout.rpartition("the last ")[2]
    shares = {name: float(pct) for pct, name in re.findall(r"([\d.]+)% +±.* (\w+) +split", last)}
    assert shares["heavy"] / (shares["heavy"] + shares["light"]) == pytest.approx(0.75, abs=0.1)
    assert "hello" in done.stderr and "standard output" not in done.stderr


def test_the_whole_system_is_refused_clearly(user_cli):
    if needs.paranoid_level() <= 0:
        needs.absent("a kernel that refuses users the whole system")
    done = user_cli("top", status=1)
    assert "can't record the whole system" in done.stderr and not done.stdout


def test_nothing_outlives_a_top_that_is_killed(cli):
    with cli.start("top", "-d", "0.1", "--", "sleep", 200) as top:
        assert "the last" in top.stdout.readline()
        started = descendants(top.pid)
        top.kill()
        assert len(started) >= 2
        wait_for(lambda: all(map(is_gone, started)))


def test_this_machine_is_shown_with_top_itself_until_q(root_cli, program):
    with root_cli.spawn(program("split"), 1000), open_terminal(root_cli, 100, 50) as terminal:
        terminal.gatorpy("top -d 0.2")
        shows(terminal, r"heavy +split")
        shows(terminal, r"top and its recorder: [\d.]+% of a CPU")
        [top] = children(int(terminal.tmux("display", "-p", "#{pane_pid}")))
        started = descendants(top)
        terminal.press("t")
        shows(terminal, rf"% +{top} +\d+ ")
        terminal.press("q")
        assert terminal.await_line("status=") == "status=0"
        assert started and all(map(is_gone, started))


def test_keys_sizes_and_every_way_out_in_a_terminal(cli):
    made = board(length=3000)
    made.slices(10, 600, 11, 900, 0)
    for ms, tid, place in ((100, 10, HEAVY), (200, 10, HEAVY), (700, 11, ODD), (1500, 10, LIGHT)):
        made.sample(ms, tid, place)
    begun, whole = encode(made.frames(every=1100, cut=1100)), made.bytes(every=1100)
    os.mkfifo(cli.folder / "pipe")

    def start():
        terminal.type("clear")
        terminal.type(f"{' '.join(cli.entry)} top - < pipe")
        pipe = (cli.folder / "pipe").open("wb", buffering=0)
        pipe.write(begun)
        shows(terminal, r"^the last 1 s, at 1.0 s(.|\n)*q quit")
        return pipe

    def status():
        await_shell(terminal)
        terminal.type("clear; stty -g > after; echo status=$last")
        line = shows(terminal, r"\Astatus=\d+")
        assert (cli.folder / "after").read_text() == (cli.folder / "before").read_text()
        return int(line.split()[0].removeprefix("status="))

    with open_terminal(cli, 90, 24) as terminal:
        shell = int(terminal.tmux("display", "-p", "#{pane_pid}"))
        terminal.type("stty -g > before; PROMPT_COMMAND='last=$?'")
        with start() as pipe:
            shows(terminal, r"60.0% +66.7% +10 +10 +app\n +30.0% +33.3% +10 +11 +odd\\n\\x1b\[31m")
            terminal.press("Down")
            shows(terminal, r"^> +60.0%(.|\n)*in app 10.*\n100.0% .* heavy")
            terminal.press("Escape")
            terminal.press("f")
            shows(terminal, r"66.7% .* heavy", lacking="Thread")
            terminal.press("c")
            shows(terminal, r"^0 +90.0% +#{18}\.\. +10.0%", lacking="heavy")
            terminal.press("a")

            terminal.tmux("resize-window", "-x", 24, "-y", 4)
            shows(terminal, r"\Athe last 1 s, at 1.0 s \|\n.*Function\n66.7% +heavy\n")
            terminal.tmux("resize-window", "-x", 90, "-y", 24)
            shows(terminal, r"Thread(.|\n)*q quit")

            terminal.press("C-z")
            shows(terminal, "Stopped")
            await_shell(terminal)
            terminal.type("fg")
            shows(terminal, r"Thread(.|\n)*q quit")

            terminal.press("Space")
            shows(terminal, "^PAUSED")
            pipe.write(whole[len(begun) :])
        terminal.press("f")
        shows(terminal, r"^PAUSED \| the last 1 s", lacking="Thread")
        terminal.press("Space")
        await_shell(terminal)
        shows(terminal, r"^the last 3 s(.|\n)*25.0% .* light")
        assert status() == 0
        with start():
            terminal.press("C-c")
            assert status() == 0
        with start():
            os.kill(*children(shell), signal.SIGTERM)
            assert status() == 128 + signal.SIGTERM
