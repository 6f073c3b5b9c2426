"""Usage, as root: as_user.py NAME FOLDER... -- COMMAND...

Runs COMMAND as NAME, who can reach each FOLDER. The interpreter, the checkout and pytest's folders
may lie under a private directory such as /root. In a mount namespace of our own, that directory is
replaced by an open one that holds only the FOLDERs, so no permission on the machine changes.
"""

import ctypes
import os
import pwd
import signal
import stat
import sys
from pathlib import Path

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: Path, kind: bytes | None, flags: int, data: bytes = b"") -> None:
    _check(_libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), data))


def _expose(folders: list[Path]) -> None:
    _check(_libc.unshare(_CLONE_NEWNS))
    _mount("none", Path("/"), None, _MS_REC | _MS_PRIVATE)
    umask = os.umask(0o022)
    for folder, fd in [(folder, os.open(folder, os.O_PATH)) for folder in sorted(folders)]:
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                _mount("none", parent, b"tmpfs", 0, b"mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount(f"/proc/self/fd/{fd}", folder, None, _MS_BIND | _MS_REC)
    os.umask(umask)


def main(name: str, *words: str) -> None:
    split = words.index("--")
    user = pwd.getpwnam(name)
    _expose([Path(word).resolve() for word in words[:split]])
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvp(words[split + 1], words[split + 1 :])


if __name__ == "__main__":
    main(*sys.argv[1:])
