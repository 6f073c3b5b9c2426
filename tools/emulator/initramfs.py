"""One boot's initramfs: modules, the job, and a fresh copy of the checkout's package.

`/overlay` in it is copied over the guest's root. The package goes that way, compiled, because
importing over 9p is slow and a copy made at each boot can't be stale.
"""

import shutil
import tempfile
from pathlib import Path

from . import bytecode
from .job import Job
from .rootfs import SITE_PACKAGES

_SCRIPTS = Path(__file__).with_name("guest")

_OVERLAY = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
    "etc/hostname": "board\n",
    "etc/hosts": "127.0.0.1 localhost board\n::1 localhost\n",
}

# -P keeps the working directory off the module path, as an installed script would.
_GATORPY = '#!/bin/sh\nexec python3 -P -m gatorpy "$@"\n'


def build(job: Job, busybox: Path, modules: Path) -> bytes:
    with tempfile.TemporaryDirectory(prefix="board-") as directory:
        tree = Path(directory)
        _write(tree / "init", (_SCRIPTS / "mount-root.sh").read_bytes(), 0o755)
        _write(tree / "bin/busybox", busybox.read_bytes(), 0o755)
        shutil.copytree(modules, tree / "modules")
        _fill_overlay(tree / "overlay", job)
        return _cpio(tree)


def _fill_overlay(overlay: Path, job: Job) -> None:
    for name, text in _OVERLAY.items():
        _write(overlay / name, text.encode())
    _write(overlay / "sbin/init", (_SCRIPTS / "run-job.sh").read_bytes(), 0o755)
    _write(overlay / "etc/board-job", job.script())
    _write(overlay / "usr/local/bin/gatorpy", _GATORPY.encode(), 0o755)
    for path in (job.checkout / "gatorpy").rglob("*"):
        relative = path.relative_to(job.checkout)
        if path.is_file() and "__pycache__" not in relative.parts:
            _write(overlay / SITE_PACKAGES / relative, path.read_bytes())
    bytecode.compile_tree(overlay, SITE_PACKAGES)


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


def _cpio(tree: Path) -> bytes:
    """A tree of files and directories in the "newc" format, all owned by root."""
    entries = [
        _entry(
            bytes(path.relative_to(tree)),
            path.stat().st_mode,
            path.read_bytes() if path.is_file() else b"",
        )
        for path in sorted(tree.rglob("*"))
    ]
    return b"".join([*entries, _entry(b"TRAILER!!!", 0, b"")])


def _entry(name: bytes, mode: int, content: bytes) -> bytes:
    # inode, mode, uid, gid, links, mtime, size, four device numbers, name size, checksum
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name + b"\0"
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)
