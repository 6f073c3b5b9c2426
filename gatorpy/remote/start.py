"""From a new connection to a running agent: Python, the bundle, and sudo's password."""

from __future__ import annotations

import getpass
import hashlib
import logging
import os
import shlex
import zlib

from gatorpy.remote import bundle
from gatorpy.remote.ssh import Disconnected, Ssh
from gatorpy.remote.wire import Up
from gatorpy.text.words import decode_name, printable

_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(19, 9, -1)), "python")
_STARTING_S = 300  # a slow link takes the bundle, and a slow board compiles it
_MOST_PROMPTS = 3
# In braces, so that sh has read all of it before Python reads on from the same pipe.
_SCRIPT = """{{
for python in {pythons}; do
    "$python" -I -c 'import sys; sys.exit(sys.version_info < {least})' </dev/null 2>/dev/null &&
        exec "$python" -I -c {bootstrap}
done
version=$({first} -V 2>&1 </dev/null) || version=
printf '%sN%04x%s' {mark} ${{#version}} "$version"
exit
}}
"""


def start_agent(ssh: Ssh, python: str | None, sudo: bool, patience_s: float = _STARTING_S) -> None:
    content, least = bundle.build(), bundle.least_python()
    password = _Password(ssh)
    digest = hashlib.sha256(content).hexdigest()
    bootstrap = [
        bundle.own_source("remote/bootstrap"),
        ssh.mark,
        digest,
        password.prompt if sudo else "",
    ]
    pythons = [_quoted_path(python)] if python else _PYTHONS
    script = _SCRIPT.format(
        pythons=" ".join(pythons),
        first=pythons[0],
        least=least,
        bootstrap=shlex.join(bootstrap),
        mark=ssh.mark,
    )
    if sudo:  # from the start, since standard error can overtake the messages that precede sudo
        ssh.on_error_text = password.answer
    ssh.write(os.fsencode(script))
    kind, text = ssh.receive()
    ssh.patience_s = patience_s
    if kind is Up.NO_PYTHON:
        found = f"only {decode_name(text).strip()}" if text else f"no {python or 'python3'}"
        raise Disconnected(
            f"{ssh.target} has {found}, and recording needs Python {least[0]}.{least[1]} or newer.",
            "Install that there, or say where it is with --remote-python PATH.",
        )
    if kind is Up.LACKS_BUNDLE:
        packed = zlib.compress(content)
        logging.info("sending the bundle, %d KiB", len(packed) >> 10)
        ssh.write(len(packed).to_bytes(4, "big") + packed)
        kind, text = ssh.receive()
    if kind is Up.HAS_BUNDLE:
        kind, text = _await_agent(ssh, sudo)
    if kind is Up.FAILED:
        raise Disconnected(f"can't record on {ssh.target}: {decode_name(text)}.")
    if kind is not Up.READY:
        raise ssh.garbled()


def _await_agent(ssh: Ssh, sudo: bool) -> tuple[Up, bytes]:
    try:
        return ssh.receive()
    except Disconnected:
        if not ssh.has_command_ended:
            raise
        who = "sudo or Python" if sudo else "Python"
        raise Disconnected(
            f"{who} failed to start the recorder on {ssh.target}: {ssh.last_said}."
        ) from None
    finally:
        ssh.on_error_text = bytes


def _quoted_path(path: str) -> str:
    return "~/" + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)


class _Password:
    """`sudo -S` prompts on standard error only if it must, and reads one line of its input."""

    def __init__(self, ssh: Ssh) -> None:
        self.prompt = f"[{os.urandom(8).hex()}]"
        self._ssh = ssh
        self._prompts = 0
        self._held = b""

    def answer(self, text: bytes) -> bytes:
        prompt = self.prompt.encode()
        before, found, after = (self._held + text).partition(prompt)
        start = before.rfind(b"[")
        is_begun = text and not found and start >= 0 and prompt.startswith(before[start:])
        before, self._held = (before[:start], before[start:]) if is_begun else (before, b"")
        if found:
            self._ssh.write(self._ask() + b"\n")
        return (b"" if found and self._prompts > 1 else before) + after

    def _ask(self) -> bytes:
        target = self._ssh.target
        self._prompts += 1
        try:
            with open("/dev/tty", "rb") as terminal:
                if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                    again = "Wrong password. " if self._prompts > 1 else ""
                    if self._prompts <= _MOST_PROMPTS:
                        prompt = f"{again}Password for sudo on {printable(target)}: "
                        return os.fsencode(getpass.getpass(prompt))
        except (OSError, EOFError):
            pass
        if self._prompts > 1:
            raise Disconnected(f"sudo on {target} did not accept the password.")
        raise Disconnected(
            f"sudo on {target} wants a password, and none could be read from a terminal.",
            "Run this in a terminal, give that user NOPASSWD in sudoers, or log in as root.",
        )
