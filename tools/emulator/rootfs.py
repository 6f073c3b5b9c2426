"""The guest's root, as a disk image: Python starts far faster from one than over 9p."""

import os
import shutil
from pathlib import Path

from . import bytecode, cache, children, debian, host, wheels
from .flavours import PYTHON_VERSION, SUITE, Userland

SITE_PACKAGES = f"usr/local/lib/python{PYTHON_VERSION}/dist-packages"

# busybox's sh, env and timeout would run its own applets in place of util-linux's programs, so
# those come from dash and coreutils.
_PACKAGES = (
    "busybox-static",
    "coreutils",
    "dash",
    "libatomic1",
    "libc-bin",
    "libudev1",
    "python3",
    "util-linux",
)

_UNWANTED = (
    "dev",
    "usr/share/doc",
    "usr/share/locale",
    "usr/share/man",
    "var/cache",
    "var/lib/apt",
)


def prepare(userland: Userland, checkout: Path) -> Path:
    """A directory with `root.ext4`, and a `busybox` for the initramfs."""
    specifiers = wheels.wanted(checkout / "pyproject.toml", userland)
    return cache.part(
        f"root-{userland.architecture}",
        lambda output, scratch: _build(userland, specifiers, output, scratch),
        inputs=(SUITE, PYTHON_VERSION, userland, sorted(specifiers)),
        recipe=["rootfs", "debian", "wheels", "requirements", "bytecode"],
    )


def _build(userland: Userland, specifiers: list[str], output: Path, scratch: Path) -> None:
    tree = scratch / "tree"
    debian.unpack(SUITE, userland.architecture, _PACKAGES + userland.extra_packages, tree)
    for directory in _UNWANTED:
        shutil.rmtree(tree / directory, ignore_errors=True)
    # This su needs PAM to be configured. busybox's takes its place.
    (tree / "bin/su").unlink()

    wheels.install(specifiers, userland, tree / SITE_PACKAGES)
    bytecode.compile_tree(tree, f"usr/lib/python{PYTHON_VERSION}")
    bytecode.compile_tree(tree, SITE_PACKAGES)

    shutil.copyfile(tree / "bin/busybox", output / "busybox")
    _make_image(tree, output / "root.ext4")
    if os.geteuid() != 0:
        _give_to_root(tree, output / "root.ext4", scratch / "debugfs-script")


def _make_image(tree: Path, image: Path) -> None:
    # No journal and no checksums: nothing written outlasts a boot, and both cost the guest time.
    features = "none,extent,filetype,dir_index,sparse_super,large_file,ext_attr"
    options = ["-q", "-t", "ext4", "-b", "4096", "-m", "0", "-O", features, "-E", "root_owner=0:0"]
    children.run([host.program("mke2fs"), *options, "-d", tree, image, "2G"])


def _give_to_root(tree: Path, image: Path, script: Path) -> None:
    """mke2fs copies each file's owner, who might be the guest's ordinary user."""
    script.write_text(
        "".join(
            f'set_inode_field "/{path.relative_to(tree)}" {field} 0\n'
            for path in tree.rglob("*")
            for field in ("uid", "gid")
        )
    )
    children.run([host.program("debugfs"), "-w", "-f", script, image])
