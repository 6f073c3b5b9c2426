"""A board that stays booted and runs one script after another."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from tools.emulator import children

BOARD = Path(__file__).resolve().parents[2] / "tools" / "board"

# The first boot on a machine includes the build.
_BOOT_TIMEOUT_S = 540

# Between scripts this blocks in `read`, so it adds nothing to a profile. A script's output goes to
# pipes, as it would under subprocess.run, and crosses to the host only once the script has ended.
_SERVER = r"""
control=$PWD/control
mkdir /run/guest
echo ready
while read -r name id home; do
    cd /run/guest && rm -f ./* && cp "$control/script" . && mkfifo -m 666 out err || exit
    cat out >stdout &
    cat err >stderr &
    (
        cd "$control/../shared" || exit
        exec env HOME="$home" USER="$name" setsid setpriv --reuid="$id" --regid="$id" \
            --clear-groups sh -c 'echo $$ >&3; exec sh /run/guest/script 3>&-'
    ) 3>group >out 2>err </dev/null
    status=$?
    read -r group <group
    kill -KILL "-$group" 2>/dev/null
    wait
    cp stdout stderr "$control" || exit
    echo "$status"
done
"""


class Guest:
    """One flavour of the board, booted by the first `run`.

    `dir` is shared with the guest. Whatever else a script changes, such as a sysctl or a CPU's
    state, stays changed for the next script.
    """

    def __init__(self, base: Path, flavour: str, userland: str | None = None) -> None:
        self._base = base.resolve()
        self.dir = self._base / "shared"
        self._control = self._base / "control"
        self._options = ["--flavour", flavour, *(["--userland", userland] if userland else [])]
        # With no real time to wait for, an idle `exact` races from timer to timer on a host core.
        self._pause_when_idle = flavour == "exact"
        self._board: subprocess.Popen[bytes] | None = None

        self._control.mkdir(parents=True)
        self.dir.mkdir()
        self.dir.chmod(0o777)
        self._base.chmod(0o755)

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self, shell_script: str, user: bool = False, timeout: float = 180
    ) -> subprocess.CompletedProcess[str]:
        """Run a script in `dir`, as root or as `user`, then kill what it left in the background.

        Signal N gives status 128 + N. After `subprocess.TimeoutExpired` or any other interruption,
        the next run gets a fresh boot.
        """
        (self._control / "script").write_text(shell_script, encoding="utf-8")
        (self._control / "script").chmod(0o644)
        try:
            board = self._board or self._boot()
            assert board.stdin
            with contextlib.suppress(ProcessLookupError, BrokenPipeError):  # _reply says why
                os.killpg(board.pid, signal.SIGCONT)
                board.stdin.write(b"user 1000 /home/user\n" if user else b"root 0 /root\n")
            status = int(self._reply(shell_script, timeout))
        except BaseException:
            self.close()
            raise
        if self._pause_when_idle:
            os.killpg(board.pid, signal.SIGSTOP)
        return subprocess.CompletedProcess(
            shell_script, status, self._text("stdout"), self._text("stderr")
        )

    def close(self) -> None:
        board, self._board = self._board, None
        if board is not None:
            with board, contextlib.suppress(ProcessLookupError):
                board.terminate()
                os.killpg(board.pid, signal.SIGCONT)

    def _boot(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, str(BOARD), *self._options, "--timeout", "0"]
        with open(self._control / "log", "wb") as log:
            self._board = subprocess.Popen(
                children.tethered([*command, "--", "sh", "-c", _SERVER]),
                cwd=self._base,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._reply("tools/board", _BOOT_TIMEOUT_S)
        return self._board

    def _reply(self, waiting_for: str, timeout: float) -> bytes:
        assert self._board and self._board.stdout
        if not select.select([self._board.stdout], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired(waiting_for, timeout)
        if line := self._board.stdout.readline():
            return line
        raise RuntimeError(f"the board stopped:\n{self._text('log')}")

    def _text(self, name: str) -> str:
        return (self._control / name).read_bytes().decode(errors="replace")
