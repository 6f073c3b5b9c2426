"""A real terminal with a shell in it: tmux, on a socket of its own."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support import needs
from tests.support.cli import Cli, wait_for

_TMUX = ("tmux", "-u", "-f", "/dev/null", "-S", "./tmux.socket")


@dataclass(frozen=True)
class Terminal:
    cli: Cli

    def tmux(self, *words: object) -> str:
        return self.cli.run(*_TMUX, *words).stdout

    def type(self, line: str) -> None:
        self.tmux("send-keys", "-l", line, ";", "send-keys", "Enter")

    def gatorpy(self, words: str) -> None:
        """Types the command. When it ends, the shell prints `status=N`."""
        self.type(f"{shlex.join(self.cli.entry)} {words}; echo status=$?")

    def press(self, key: str) -> None:
        self.tmux("send-keys", key)

    def lines(self) -> list[str]:
        """With the history, and with wrapped lines joined."""
        return [line.rstrip() for line in self.tmux("capture-pane", "-pJ", "-S-").splitlines()]

    def await_line(self, start: str) -> str:
        return wait_for(lambda: [line for line in self.lines() if line.startswith(start)])[-1]


@contextmanager
def open_terminal(cli: Cli, columns: int = 100, rows: int = 12) -> Iterator[Terminal]:
    needs.program("tmux")
    terminal = Terminal(cli.with_env(HISTFILE=""))
    terminal.tmux(
        "new-session", "-d", "-x", columns, "-y", rows, "env", "PS1=ready$ ", "bash", "--norc"
    )
    try:
        terminal.await_line("ready$")
        yield terminal
    finally:
        terminal.tmux("kill-server")
