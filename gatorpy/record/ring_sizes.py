"""How large each CPU's ring is where nobody has said."""

from __future__ import annotations

from gatorpy.record.options import DEFAULT_RING_BYTES

_ALL_DATA_BYTES = 128 << 20  # as far as rings of the least size allow
_LEAST_BYTES = 1 << 20


def default_ring_bytes(cpus: int, rings: int = 1) -> int:
    """Locked memory is taken from the workload, so many CPUs get smaller rings. Each CPU is to
    have `rings` times this size."""
    share = 1 << (_ALL_DATA_BYTES // max(1, cpus * rings)).bit_length() - 1
    return max(_LEAST_BYTES >> (rings - 1), min(DEFAULT_RING_BYTES, share))
