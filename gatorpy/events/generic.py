"""The events that have the same name on every machine."""

from __future__ import annotations

from gatorpy.formats.kernel.perf_abi import Attr, EventType, Software

HARDWARE = {
    name: Attr(EventType.HARDWARE, config)
    for config, name in enumerate(
        (
            "cycles",
            "instructions",
            "cache-references",
            "cache-misses",
            "branches",
            "branch-misses",
            "bus-cycles",
            "stalled-cycles-frontend",
            "stalled-cycles-backend",
            "ref-cycles",
        )
    )
}

SOFTWARE = {
    name: Attr(EventType.SOFTWARE, config)
    for name, config in {
        "cpu-clock": Software.CPU_CLOCK,
        "task-clock": Software.TASK_CLOCK,
        "page-faults": Software.PAGE_FAULTS,
        "context-switches": Software.CONTEXT_SWITCHES,
        "cpu-migrations": Software.CPU_MIGRATIONS,
        "minor-faults": Software.PAGE_FAULTS_MIN,
        "major-faults": Software.PAGE_FAULTS_MAJ,
        "alignment-faults": Software.ALIGNMENT_FAULTS,
        "emulation-faults": Software.EMULATION_FAULTS,
    }.items()
}

_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_OPERATIONS = (("loads", "load"), ("stores", "store"), ("prefetches", "prefetch"))
CACHE = {
    name: Attr(EventType.HW_CACHE, cache | operation << 8 | miss << 16)
    for cache, cache_name in enumerate(_CACHES)
    for operation, (plural, singular) in enumerate(_OPERATIONS)
    for miss, name in enumerate((f"{cache_name}-{plural}", f"{cache_name}-{singular}-misses"))
}

ALL = HARDWARE | SOFTWARE | CACHE
ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "idle-cycles-frontend": "stalled-cycles-frontend",
    "idle-cycles-backend": "stalled-cycles-backend",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}
CLOCKS = ("cpu-clock", "task-clock")
# These happen only inside the kernel, so in user space alone they would count a false zero.
KERNEL_ONLY = ("context-switches", "cpu-migrations")
