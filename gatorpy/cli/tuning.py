"""All of the tuning of Python's collector, its threads and malloc."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import time
from contextlib import suppress
from functools import cache

_LEAST_SWITCH_INTERVAL_S, _MOST_SWITCH_INTERVAL_S = 0.0005, 0.005
_RELEASE_S = 5


@cache
def for_a_quick_exit() -> None:
    """Python would look for garbage among all that was imported, to free it as the process ends."""
    atexit.register(gc.freeze)


def before_imports() -> None:
    gc.set_threshold(200_000)  # they make many objects and no garbage


def before_numpy() -> None:
    """Stops numpy's BLAS from starting a thread for each core. Don't call this before a workload
    starts, which would inherit the setting."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def for_reading() -> None:
    gc.set_threshold(50_000)  # rows and names are many, and make no cycles
    _reuse_memory(block_bytes=32 << 20, kept_bytes=256 << 20)  # the first is glibc's most


@cache
def for_endless_reading() -> None:
    """Small blocks that last come to lie among each batch's buffers. glibc's heap then grows,
    mostly free, and by itself gives back only its top."""
    if sys.platform != "linux":
        return
    with suppress(ImportError, RuntimeError):  # reading must not depend on it, or on a thread
        import threading

        from gatorpy.linux.syscalls import release_free_memory

        def release() -> None:
            while not threading.Event().wait(_RELEASE_S):
                release_free_memory()

        threading.Thread(target=release, daemon=True).start()


def before_recording_threads() -> None:
    _reuse_memory(block_bytes=2 << 20, kept_bytes=4 << 20)


def for_recording() -> None:
    gc.freeze()  # what the imports made lasts to the end, so no collection need look at it
    gc.set_threshold(2000)
    before_recording_threads()
    # Another thread can add this much to each of the drain's system calls. But a thread that waits
    # for the GIL wakes this often, which would swamp a slow machine.
    interval_s = time.process_time() / 1000
    sys.setswitchinterval(min(max(interval_s, _LEAST_SWITCH_INTERVAL_S), _MOST_SWITCH_INTERVAL_S))


def _reuse_memory(block_bytes: int, kept_bytes: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError):  # reading must not depend on it
            from gatorpy.linux.syscalls import reuse_memory

            reuse_memory(block_bytes, kept_bytes)
