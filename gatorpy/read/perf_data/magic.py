"""How a perf.data is known, before anything that reads one is imported."""

import struct

from gatorpy.errors import CaptureError

MAGIC = b"PERFILE2"
PIPED_START = MAGIC + struct.pack("<Q", 16)  # the size of a header that has nothing else


def directory_refusal(name: str) -> CaptureError:
    return CaptureError(
        f"{name} is of a perf.data directory, which gatorpy can't read.",
        "Record without --threads. For one made with --kcore, name the file `data` in it.",
    )
