"""What one boot is to do: the command, and the host's directories that it sees."""

import os
import secrets
import shlex
from dataclasses import dataclass, field
from pathlib import Path

# A share mounted on one of these, above it or inside it would hide the guest's own system.
_SYSTEM = tuple(
    map(
        Path,
        ("/bin", "/etc", "/lib", "/proc", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/sbin"),
    )
)
_SYSTEM_PARENTS = tuple(
    map(Path, ("/", "/dev", "/run", "/usr", "/usr/local", "/usr/local/bin", "/usr/local/lib"))
)


@dataclass(frozen=True)
class Share:
    tag: str
    path: Path
    writable: bool

    @property
    def guest_path(self) -> Path:
        """The same as on the host, wherever that is possible."""
        if self.path in _SYSTEM_PARENTS or any(map(self.path.is_relative_to, _SYSTEM)):
            return "/host" / self.path.relative_to("/")
        return self.path


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    directory: Path
    checkout: Path
    # Follows the last byte of each output stream: a virtio port has no end of file.
    end_mark: bytes = field(default_factory=lambda: b"\xfe" + secrets.token_hex(16).encode())

    @property
    def shares(self) -> list[Share]:
        """In the order to mount them. The last is the working directory."""
        checkout = Share("checkout", self.checkout, writable=False)
        directory = Share("directory", self.directory, writable=True)
        if checkout.guest_path.is_relative_to(directory.guest_path):
            return [directory]
        return [checkout, directory]

    def script(self) -> bytes:
        """The job as shell code, for the guest's init to source."""
        lines = [
            *(shlex.join(["share", each.tag, str(each.guest_path)]) for each in self.shares),
            shlex.join(["cd", str(self.shares[-1].guest_path)]),
            f"end_mark={shlex.quote(os.fsdecode(self.end_mark))}",
            shlex.join(["set", "--", *self.command]),
        ]
        return os.fsencode("\n".join(lines) + "\n")
