"""Leaves out the compiled dependencies that have no wheel for the Python that is installing.

Environment markers can't: they don't tell musl from glibc, and they call a 32-bit userland on a
64-bit kernel aarch64.
"""

import re
import struct
import sysconfig

from hatchling.metadata.plugin.interface import MetadataHookInterface

_ONLY_GLIBC = {"symbolic", "multi-demangle"}
_ONLY_64_BIT = _ONLY_GLIBC | {"numpy", "backports.zstd"}


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        host = sysconfig.get_config_var("HOST_GNU_TYPE") or ""
        lacking = _ONLY_GLIBC if "musl" in host else set()
        if struct.calcsize("P") == 4:
            lacking = _ONLY_64_BIT if host.startswith("arm") else _ONLY_GLIBC
        declared = self.config["dependencies"]
        metadata["dependencies"] = [
            one for one in declared if re.split(r"[^\w.-]", one)[0] not in lacking
        ]
