"""Debian's packages, unpacked for any architecture."""

import os
from collections.abc import Iterable
from pathlib import Path

from . import children, host


def unpack(suite: str, architecture: str, packages: Iterable[str], tree: Path) -> None:
    """Unpack packages and their dependencies. No install script runs, so no privilege is needed."""
    children.run(
        [
            host.program("mmdebstrap"),
            "--variant=extract",
            "--format=directory",
            f"--mode={'root' if os.geteuid() == 0 else 'chrootless'}",
            f"--keyring={host.KEYRING}",
            f"--architectures={architecture}",
            f"--include={','.join(packages)}",
            '--aptopt=Acquire::Retries "3"',
            suite,
            tree,
        ]
    )
