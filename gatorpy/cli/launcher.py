"""The bundle's `__main__`. It imports from the bundle, and keeps what it compiles.

Python keeps no byte code for a zip, and compiles each of its modules twice at every start. This
file stands alone, and an old Python 3 can parse it, so as to say that it is too old.
"""

# ruff: noqa: E402
import sys

LEAST = (3, 10)  # the bundle's builder raises this if a library needs more
if tuple(sys.version_info) < LEAST:
    sys.exit(
        "gatorpy: this needs Python " + ".".join(map(str, LEAST)) + " or newer, not "
        + sys.version.split()[0] + "."
    )  # fmt: skip

import marshal
import os
import zipimport
import zlib
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType, ModuleType

_OPEN_TO_OTHERS = 0o022


class Importer:
    """Ahead of all others, so that no other gatorpy or trio on the machine is mixed in."""

    def __init__(self, archive: str) -> None:
        self._zip = zipimport.zipimporter(archive)
        self._folder = _private_folder()

    def find_spec(self, name: str, *_: object, **__: object) -> "ModuleSpec | None":
        stem = name.replace(".", "/")
        for entry in (stem + "/__init__.py", stem + ".py"):
            with suppress(OSError):
                state = (entry, self._zip.get_data(entry))
                origin = os.path.join(self._zip.archive, entry)
                spec = ModuleSpec(name, self, origin=origin, loader_state=state)  # type: ignore[arg-type]
                spec.has_location = True
                if entry.endswith("/__init__.py"):
                    spec.submodule_search_locations = [os.path.dirname(origin)]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_source(self, name: str) -> "str | None":
        spec = self.find_spec(name)
        return spec.loader_state[1].decode() if spec else None

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec
        (entry, source), spec.loader_state = spec.loader_state, None
        label = MAGIC_NUMBER + source_hash(source) + bytes([sys.flags.optimize])
        code = self._load(spec.name, label)
        if not code:
            code = compile(source, "/gatorpy.pyz/" + entry, "exec", dont_inherit=True)
            self._store(spec.name, label, marshal.dumps(code))
        exec(code, vars(module))

    def _load(self, name: str, label: bytes) -> "CodeType | None":
        if self._folder:
            with suppress(OSError), open(os.path.join(self._folder, name), "rb") as file:
                # Byte code is run, perhaps by root, so nobody else may have written it.
                kept = file.read() if _is_private(os.fstat(file.fileno())) else b""
                code = kept[len(label) + 4 :]
                if kept.startswith(label + _checksum(code)):
                    return marshal.loads(code)  # type: ignore[no-any-return]
        return None

    def _store(self, name: str, label: bytes, code: bytes) -> None:
        if self._folder:
            draft = os.path.join(self._folder, os.urandom(8).hex() + ".partial")
            with suppress(OSError):
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as out:
                    out.write(label + _checksum(code) + code)
                os.replace(draft, os.path.join(self._folder, name))
            with suppress(OSError):
                os.unlink(draft)


def _checksum(code: bytes) -> bytes:
    return zlib.crc32(code).to_bytes(4, "big")


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & _OPEN_TO_OTHERS


def _private_folder() -> "str | None":
    """Returns the folder for byte code. Under sudo it is never the invoking user's."""
    is_off = os.environ.get("GATORPY_CACHE_SIZE", "").strip().lower() in ("0", "off", "no", "none")
    if is_off or sys.platform != "linux":
        return None
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    base = os.path.expanduser(os.environ.get("GATORPY_CACHE_DIR") or caches + "/gatorpy")
    name = "code-" + sys.implementation.cache_tag + "-" + str(os.geteuid())
    with suppress(OSError):
        folder = os.path.join(os.path.abspath(base), name)
        _make(folder)
        return folder if _is_private(os.lstat(folder)) else None
    return None


def _make(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make(parent)
        if os.stat(parent).st_uid not in (0, os.geteuid()):
            raise PermissionError(parent)
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def main() -> None:
    sys.meta_path.insert(0, Importer(os.path.abspath(os.path.dirname(__file__))))
    if sys.argv[1:2] == ["--agent"]:
        from gatorpy.cli.agent import run

        sys.exit(run(sys.argv[2]))
    from gatorpy.cli import main

    sys.exit(main.main(sys.argv[1:], is_bundle=True))


if __name__ == "__main__":
    main()
