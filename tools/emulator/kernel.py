"""A kernel image, and the few modules that the board loads."""

import lzma
import re
import shutil
from pathlib import Path

from . import cache, debian
from .errors import BoardError
from .flavours import Kernel

_MODULES = (
    "virtio_mmio",
    "virtio_blk",
    "virtio_console",
    "crc32c_generic",  # ext4 asks for it by alias, which insmod can't follow
    "ext4",
    "9pnet_virtio",
    "9p",
    "cpufreq_dt",
)


def prepare(kernel: Kernel) -> Path:
    """A directory with `image` and `modules/`, whose names sort in the order to load them."""
    return cache.part(
        kernel.package,
        lambda output, scratch: _build(kernel, output, scratch / "tree"),
        inputs=kernel,
        recipe=["kernel", "debian"],
    )


def _build(kernel: Kernel, output: Path, tree: Path) -> None:
    debian.unpack(kernel.suite, kernel.architecture, [kernel.package], tree)
    shutil.copyfile(next(tree.glob("boot/vmlinuz-*")), output / "image")
    (output / "modules").mkdir()
    for index, (name, code) in enumerate(_in_load_order(tree).items()):
        (output / "modules" / f"{index:02}-{name}.ko").write_bytes(code)


def _in_load_order(tree: Path) -> dict[str, bytes]:
    listing = next(tree.rglob("modules.builtin"))
    built_in = {_module_name(line) for line in listing.read_text().split()}
    files = {_module_name(path.name): path for path in listing.parent.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name in built_in:
            return
        if name not in files:
            raise BoardError(f"Linux {listing.parent.name} has no module {name}")
        code = files[name].read_bytes()
        if files[name].suffix == ".xz":
            code = lzma.decompress(code)
        # Reading .modinfo here saves running depmod over thousands of modules.
        if depends := re.search(rb"\0depends=([^\0]+)", code):
            for dependency in depends[1].decode().split(","):
                add(_module_name(dependency))
        ordered[name] = code

    for name in _MODULES:
        add(name)
    return ordered


def _module_name(path: str) -> str:
    return Path(path).name.partition(".")[0].replace("-", "_")
