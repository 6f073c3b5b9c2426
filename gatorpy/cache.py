"""Files kept between runs, above all the executables that were recorded. Bounded, and private.

Each entry is one file, written under another name and then renamed. So there are no locks, and
nobody ever sees part of one. Its time of change says when it was last used.
"""

from __future__ import annotations

import errno
import functools
import os
import re
import stat
import sys
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from itertools import accumulate
from types import ModuleType
from typing import BinaryIO

BINARY = "binary"
DEBUG = "debug"
_DEFAULT_BYTES = 1 << 30
MOST_ENTRIES = 4096  # since a search lists them all
_SLACK = 16  # a pruning leaves room for one in so many entries, so that few stores need one
_ABANDONED_S = 600
_VERSION_DIGITS = 12
_SHELF = "kept"  # the folder itself holds other things too
_OURS = re.compile(r"[\w-]+-[0-9a-f]{32}(\.\d+|\.partial)?")
_SIZE = re.compile(r"(\d{1,20}\.?\d*|\.\d+) *(?:([kmgt])i?)?b?")
_unpruned: dict[str, tuple[int, int]] = {}  # by folder: the entries and bytes that we may yet add


def folder() -> str | None:
    return next(iter(_folders()), None)


def parse_size(text: str) -> int | None:
    """500M, 2 GB, 1.5GiB or a number of bytes. As in gatorpy's flags, a K is 1024."""
    text = text.strip().lower()
    if found := _SIZE.fullmatch(text):
        return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))
    return 0 if text in ("off", "no", "none") else None


def bound_bytes() -> int:
    size = parse_size(os.environ.get("GATORPY_CACHE_SIZE", ""))
    return _DEFAULT_BYTES if size is None else size


def build_key(path: bytes, build_id: bytes | None, size: int | None, mtime_ns: int | None) -> str:
    # A build ID is not enough: GNU ld gives the same one to builds that differ only in their names.
    code = build_id.hex() if build_id else "path " + path.removesuffix(b" (deleted)").hex()
    return f"{code}\0{size} {mtime_ns}"


def kept_files(
    path: bytes, build_id: bytes | None, size: int | None, mtime_ns: int | None
) -> list[str]:
    """Copies of that very file and then of its debug file, marked as just used. Where size and
    time are unknown, any with its build ID. With a build ID, the caller still checks it."""
    key = build_key(path, build_id, size, mtime_ns)
    prefixes = tuple(_name(kind, key) for kind in (BINARY, DEBUG))
    if build_id and (size is None or mtime_ns is None):
        prefixes = tuple(prefix[:-_VERSION_DIGITS] for prefix in prefixes)
    found = []
    for shelf in _trusted_shelves():
        with suppress(OSError):
            for name in os.listdir(shelf):
                if name.startswith(prefixes) and (length := name.partition(".")[2]).isdecimal():
                    found.append((name, os.path.join(shelf, name), int(length)))
    return [path for _, path, length in sorted(found) if _use(path, length)]


def find(kind: str, key: str, size: int | None = None) -> str | None:
    """An entry's path, marked as just used. `size` is as it was given to `put`."""
    paths = (os.path.join(shelf, _name(kind, key, size)) for shelf in _trusted_shelves())
    return next((path for path in paths if _use(path, size)), None)


def store(kind: str, key: str, write: Callable[[BinaryIO], None]) -> str | None:
    """The new entry's path, or None if it can't be stored."""
    try:
        return put(kind, key, write)
    except OSError:
        return None


def put(kind: str, key: str, write: Callable[[BinaryIO], None], size: int | None = None) -> str:
    """Stores an entry, or raises OSError. A known `size` becomes part of its name, which exposes an
    entry that a power cut has truncated."""
    base, bound, name = folder(), bound_bytes(), _name(kind, key, size)
    if not base:
        raise OSError(errno.ENOENT, "there is no home folder")
    too_large = OSError(errno.EFBIG, "it is larger than the cache")
    if not bound or (size or 0) > bound:
        raise too_large
    with _writable(os.path.join(base, _SHELF)) as shelf:
        if size and size > _unpruned.get(base, (0, 0))[1]:
            _unpruned[base] = _prune(shelf, bound - size)
        with new_entry(shelf, name) as file:
            write(file)
            file.flush()
            if (written := os.fstat(file.fileno()).st_size) > bound:
                raise too_large
        entries, left = _unpruned.get(base, (0, 0))
        is_covered = entries > 0 and written <= left
        _unpruned[base] = (
            (entries - 1, left - written) if is_covered else _prune(shelf, bound, name)
        )
    return os.path.join(base, _SHELF, name)


@contextmanager
def new_entry(shelf: str, name: str) -> Iterator[BinaryIO]:
    partial = os.path.join(shelf, f"new-{os.urandom(16).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda at, flags: os.open(at, flags, 0o600)) as file:
            _hand_over(file.fileno())
            yield file
        os.replace(partial, os.path.join(shelf, name))
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


@contextmanager
def own_shelf(name: str) -> Iterator[str]:
    """A folder that its user prunes. With no cache to write, it lasts only for the block."""
    import tempfile

    with ExitStack() as stack:
        shelf = None
        if (base := folder()) and bound_bytes():
            with suppress(OSError):
                shelf = stack.enter_context(_writable(os.path.join(base, name)))
        is_usable = shelf and os.access(shelf, os.W_OK)
        yield shelf if shelf and is_usable else stack.enter_context(tempfile.TemporaryDirectory())


def _name(kind: str, key: str, size: int | None = None) -> str:
    """Keys that differ only after a NUL get names that differ only in their last digits."""
    digits = digest(key.partition("\0")[0])[: 32 - _VERSION_DIGITS] + digest(key)[:_VERSION_DIGITS]
    return re.sub(r"\W", "-", kind) + f"-{digits}" + ("" if size is None else f".{size}")


def digest(text: str) -> str:
    return str(_hashes().sha256(text.encode(errors="backslashreplace")).hexdigest())


@functools.cache
def _hashes() -> ModuleType:
    """Python's own SHA-256, under either name, spares a recorder the 5 MB of OpenSSL."""
    for name in ("_sha2", "_sha256"):
        with suppress(ImportError):
            return import_module(name)
    return import_module("hashlib")


def _use(path: str, size: int | None) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    if not stat.S_ISREG(status.st_mode) or size not in (None, status.st_size):
        return False
    with suppress(OSError):  # a cache that can't be written can still be read
        os.utime(path, follow_symlinks=os.utime not in os.supports_follow_symlinks)
    return True


def _prune(shelf: str, room: int, spare: str = "") -> tuple[int, int]:
    """Returns the entries and bytes that may be added before the next. Both are few, since
    other runs add theirs unseen."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(shelf)):
        with suppress(OSError):  # another run may be pruning too
            status = os.lstat(os.path.join(shelf, name))
            age_s = time.time() - status.st_mtime
            # From the future means from before the clock was set back, as on many boards at boot.
            age_s = age_s if age_s > -_ABANDONED_S else float("inf")
            if not name.endswith(".partial"):
                entries.append((name != spare, age_s, status.st_size, name))
            elif age_s > _ABANDONED_S:
                os.unlink(os.path.join(shelf, name))
    entries.sort()
    totals = list(accumulate(size for _, _, size, _ in entries))
    kept = min(bisect_right(totals, room), MOST_ENTRIES)
    kept -= kept // _SLACK if kept < len(entries) else 0
    for *_, name in entries[kept:]:
        with suppress(OSError):
            os.unlink(os.path.join(shelf, name))
    left = room - totals[kept - 1] if kept else 0
    return min(kept // _SLACK, MOST_ENTRIES - kept), min(room // _SLACK, left)


def _folders() -> list[str]:
    """Returns the folder for new entries, and then others to search: sudo drops XDG_CACHE_HOME."""
    if chosen := os.environ.get("GATORPY_CACHE_DIR"):
        return [os.path.abspath(os.path.expanduser(chosen))]
    bases = [os.environ.get("XDG_CACHE_HOME", "")]
    home = os.path.expanduser("~")
    if sys.platform != "win32" and (invoker := _invoker()):
        import pwd

        try:
            home = pwd.getpwuid(invoker[0]).pw_dir
        except KeyError:
            home = ""
        if _owner(bases[0]) != invoker[0] and not (home and bases[0].startswith(home + "/")):
            bases.clear()  # root's own
    if os.path.isdir(home):
        bases.append(os.path.join(home, ".cache"))
    return [os.path.join(base, "gatorpy") for base in dict.fromkeys(bases) if os.path.isabs(base)]


def _trusted_shelves() -> list[str]:
    shelves = [os.path.join(base, _SHELF) for base in _folders()]
    return [shelf for shelf in shelves if _is_ours(shelf)]


def _is_ours(shelf: str) -> bool:
    """Whoever owns it chooses the names in our reports."""
    if sys.platform == "win32":
        return True
    invoker = _invoker()
    return _owner(shelf) == (invoker[0] if invoker else os.geteuid())


def _owner(path: str) -> int | None:
    try:
        return os.stat(path).st_uid
    except OSError:
        return None


def _invoker() -> tuple[int, int] | None:
    """The user and group that ran sudo."""
    with suppress(KeyError, ValueError):
        if sys.platform != "win32" and os.geteuid() == 0 and int(os.environ["SUDO_UID"]):
            return int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1))
    return None


def _hand_over(fd: int) -> None:
    if sys.platform != "win32" and (invoker := _invoker()):
        os.fchown(fd, *invoker)


@contextmanager
def _writable(shelf: str) -> Iterator[str]:
    with ExitStack() as descriptors:
        if invoker := _invoker():
            # By descriptor, so that what was checked can't be swapped for a link.
            shelf = f"/proc/self/fd/{_make_for(invoker[0], shelf, descriptors)}"
        else:
            os.makedirs(os.path.dirname(shelf), 0o700, exist_ok=True)
            os.makedirs(shelf, 0o700, exist_ok=True)
        if not _is_ours(shelf):
            raise OSError(errno.EACCES, "it belongs to another user")
        yield shelf


def _make_for(uid: int, path: str, descriptors: ExitStack) -> int:
    """Makes and opens a folder for the user that ran sudo. Their links may lead anywhere, so past
    a link root makes nothing except in a folder of theirs."""

    def enter(name: str, parent: int | None, flags: int = 0) -> int:
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | flags, dir_fd=parent)
        descriptors.callback(os.close, fd)
        return fd

    fd, past_link = enter("/", None), False
    for name in filter(None, path.split("/")):
        try:
            fd = enter(name, fd, os.O_NOFOLLOW)
        except FileNotFoundError:
            if past_link and os.fstat(fd).st_uid != uid:
                raise OSError(errno.EACCES, "a link leads to another user's folder") from None
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=fd)
            fd = enter(name, fd, os.O_NOFOLLOW)
            if not os.listdir(fd):  # else it is not the one just made
                _hand_over(fd)
        except OSError:
            fd, past_link = enter(name, fd), True
    return fd
