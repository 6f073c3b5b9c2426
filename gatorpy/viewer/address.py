"""The viewer's address and secret token, and how a browser is given them. It imports little, so
that the URL can be printed at once."""

from __future__ import annotations

import errno
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from gatorpy.errors import GatorpyError
from gatorpy.frozen import frozen

_LOOPBACK = "127.0.0.1"
_FORWARD = '<!doctype html><meta charset="utf-8"><meta http-equiv="refresh" content="0; url={}">'
_OPEN = "import sys, webbrowser; webbrowser.open(sys.argv[1])"


def why_no_browser() -> str | None:
    """Opens the page, without showing its token to whoever lists the processes."""
    if os.environ.get("BROWSER") or sys.platform in ("darwin", "win32"):
        return None
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "there is no display"  # and a text browser would take the terminal
    return "a browser should not run under sudo" if "SUDO_UID" in os.environ else None


def open_page(url: str) -> tempfile.TemporaryDirectory[str]:
    """The browser is given a private file that leads to the URL. Clean it up once it has come."""
    home = os.path.expanduser("~")
    # A snap, as Ubuntu's browsers are, can read neither /tmp nor a hidden folder.
    has_snaps = os.path.isdir(os.path.join(home, "snap")) and os.access(home, os.W_OK)
    folder = tempfile.TemporaryDirectory(prefix="gatorpy-view-", dir=home if has_snaps else None)
    path = Path(folder.name, "open.html")
    path.write_text(_FORWARD.format(url), "utf-8")
    # In a process of its own, so that it takes neither the capture on our input nor our Ctrl-C.
    none = subprocess.DEVNULL
    command = [sys.executable, "-I", "-c", _OPEN, path.as_uri()]
    subprocess.Popen(command, stdin=none, stdout=none, stderr=none, start_new_session=True)
    return folder


@frozen
class Address:
    listener: socket.socket
    token: str
    url: str


def listen(port: int) -> Address:
    """Port 0 is any that is free. A browser that comes before the server is ready waits."""
    listener = socket.socket()
    try:
        # To follow a viewer that has just ended. On Windows it would share a port that is in use.
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((_LOOPBACK, port))
        listener.listen()
    except OSError as failure:
        listener.close()
        cause = "it is in use" if failure.errno == errno.EADDRINUSE else failure.strerror
        fix = "Choose another with --port, or leave that out to get a free one."
        raise GatorpyError(f"can't listen on port {port}: {cause}.", fix) from None
    token = secrets.token_hex(16)
    return Address(listener, token, f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/")
