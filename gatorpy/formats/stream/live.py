"""What a recorder that listens and its readers agree on: addresses, and the opening line.

A reader sends its token, which is empty on a Unix socket, and a newline. Then the stream begins.
"""

from __future__ import annotations

import os

from gatorpy.frozen import frozen

TOKEN_VARIABLE, TOKEN_FILE_VARIABLE = "GATORPY_TOKEN", "GATORPY_TOKEN_FILE"
LONGEST_LINE = 1024
BUSY = b"busy\n"  # in place of the stream
MOST_READERS = 16
LOOPBACK = "127.0.0.1"


@frozen
class UnixAddress:
    path: str

    def __str__(self) -> str:
        return f"unix:{self.path}"


@frozen
class TcpAddress:
    host: str
    port: int

    def __str__(self) -> str:
        return (
            f"tcp:[{self.host}]:{self.port}" if ":" in self.host else f"tcp:{self.host}:{self.port}"
        )


Address = UnixAddress | TcpAddress


def has_scheme(text: str) -> bool:
    return text.lstrip().lower().startswith(("unix:", "tcp:"))


def parse_address(text: str) -> Address:
    """Raises ValueError."""
    scheme, _, rest = (part.strip() for part in text.partition(":"))
    if scheme.lower() == "unix" and rest and "\0" not in rest:
        # A shell leaves the ~ after a colon.
        return UnixAddress(os.path.expanduser(rest[2:] if rest.startswith("///") else rest))
    host, _, port = (part.strip() for part in rest.strip("/").rpartition(":"))
    is_port = port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16
    if scheme.lower() == "tcp" and is_port:
        return TcpAddress(host.strip("[]") or LOOPBACK, int(port))
    raise ValueError(f"{text!r} is not unix:PATH or tcp:[HOST:]PORT")


def parse_token(text: bytes) -> bytes:
    """Raises ValueError."""
    token = text.removeprefix(b"\xef\xbb\xbf").strip()
    if not token:
        raise ValueError("is empty")
    if len(token) >= LONGEST_LINE - 1 or b"\n" in token:
        raise ValueError("is not one short line")
    return token
