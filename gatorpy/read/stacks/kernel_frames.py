"""What the kernel's part of a stack says, at a sleep or a wake-up."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import cache

import numpy as np

from gatorpy.arrays.table import Array, Table, among, distinct, ragged
from gatorpy.formats.kernel.perf_abi import Context
from gatorpy.formats.kernel.syscall_names import syscall_name
from gatorpy.read.spaces import KERNEL
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.read.stacks.stacks import Stacks

NO_CALL = -1
_U = np.uint64
# Every sleep ends in these, so they tell nothing of what was waited for.
_SWITCHING = re.compile(
    r"(_*perf_\w+|_*trace\w+|_*schedule|schedule_(hr)?timeout\w*|context_switch)(\.\w+)*"
)
_MOST_SWITCHING = 8
_CALL = re.compile(r"_*(?:\w+?_)??(?:k?sys|SyS)_(\w+?)(?:_time32|_time64)?(?:\.\w+)*")
_MOST_CALLS = 512


class Source(IntEnum):
    """What woke a thread."""

    TASK = 0
    INTERRUPT = 1  # of some other kind, or of any if there is no stack
    TIMER = 2
    DISK = 3
    NETWORK = 4


_BACKLOG, _SENDING, _ENTRY = range(len(Source), len(Source) + 3)
_MARKERS = {
    Source.TIMER: r"hrtimer_wakeup|process_timeout|__hrtimer_run_queues|call_timer_fn",
    Source.DISK: r"bio_endio|blk_(update_request|mq_end_request\w*|mq_complete\w*|done_softirq)",
    Source.NETWORK: r"net_rx_action|__napi_poll|__netif_receive_skb\w*|(tcp_v[46]|udp\w*)_rcv",
    _BACKLOG: r"process_backlog",  # where loopback's packets are delivered
    _SENDING: r"_*dev_queue_xmit|netif_rx\w*|ip6?_(finish_output2?|output)",
    _ENTRY: r"_*irq_exit\w*|_*(asm_)?(sysvec_\w+|common_interrupt)"
    r"|(gic|el[01]t?h?)_\w*(irq|interrupt)\w*",
}
_MARKER = re.compile("|".join(rf"(?P<m{int(kind)}>{text})" for kind, text in _MARKERS.items()))


def sources(words: Array, starts: Array, lengths: Array, lookup: Lookup) -> Array:
    """Returns the `Source` of wake-ups that came from an interrupt, given their chains. A packet
    that a task sends over loopback is delivered by a softirq inside that very send."""
    addresses, repeats = np.unique(words[ragged(starts, lengths)], return_inverse=True)
    # Less one, since nearly all are return addresses.
    names = lookup.kernel.names(addresses - _U(1)) if len(addresses) else []
    kinds = np.array([_marker(name) for name, _ in names], np.int64)[repeats]
    marked, owners = np.flatnonzero(kinds)[::-1], np.repeat(np.arange(len(starts)), lengths)
    firsts = np.full((len(starts), _ENTRY + 1), len(kinds))  # where each kind is, innermost
    firsts[owners[marked], kinds[marked]] = marked
    named = firsts[:, Source.TIMER : len(Source)]
    found = np.where(named.min(1) < firsts[:, _ENTRY], Source.TIMER + named.argmin(1), 1)
    is_sent = (firsts[:, _BACKLOG] < firsts[:, _SENDING]) & (
        firsts[:, _SENDING] < firsts[:, _ENTRY]
    )
    return np.where(is_sent, Source.TASK, found)


def of_the_interrupt(names: list[str]) -> list[str]:
    """Cuts a stack where the code that was interrupted begins."""
    return names[: next((n + 1 for n, name in enumerate(names) if _marker(name) == _ENTRY), None)]


@cache
def _marker(function: str) -> int:
    found = _MARKER.fullmatch(function.partition(".")[0])
    return int((found.lastgroup or "m0")[1:]) if found else 0


def without_switching(words: Array, chains: Table, lookup: Lookup) -> tuple[Array, Table]:
    """Trims each of `chains` to begin in the function that chose to sleep."""
    lengths = chains.chain_length
    starts = np.cumsum(lengths) - lengths
    words = np.append(words[ragged(chains.chain_start, lengths)], _U(0))
    places = np.arange(_MOST_SWITCHING + 1)
    tops = words.take(starts[:, None] + 1 + places, mode="clip")
    is_frame = (1 + places < lengths[:, None]) & (tops < _U(Context.MAX))
    is_frame &= (words[starts] == _U(Context.KERNEL))[:, None]
    is_frame = np.logical_and.accumulate(is_frame, axis=1)
    tops = tops - (places > 0).astype(_U)  # all but the first are return addresses
    addresses = distinct(tops[is_frame])
    names = lookup.kernel.names(addresses) if len(addresses) else []
    switching = addresses[np.array([bool(_SWITCHING.fullmatch(n)) for n, _ in names], bool)]
    drops = is_frame[:, 1:] & among(tops[:, :-1], switching)
    dropped = np.logical_and.accumulate(drops, axis=1).sum(axis=1)

    some = np.flatnonzero(is_frame[:, 0])
    starts, ips = starts + dropped, chains.ip.copy()
    words[starts[some]] = Context.KERNEL
    words[starts[some] + 1] = ips[some] = tops[some, dropped[some]]
    changed = {"chain_start": starts, "chain_length": lengths - dropped, "ip": ips}
    return words, Table(**dict(chains) | changed)


def system_calls(stacks: Array, interned: Stacks, lookup: Lookup, machine: str) -> Array:
    """The number of the call that each stack is in, in the kernel's own ABI, or NO_CALL."""
    kinds, repeats = np.unique(stacks, return_inverse=True)
    frames, lengths = interned.frames_of(kinds)
    places = interned.places_of(frames)
    in_kernel = np.flatnonzero(places.binary == KERNEL)
    addresses, which = np.unique(places.offset[in_kernel], return_inverse=True)
    names = lookup.kernel.names(addresses) if len(addresses) else []
    numbers = np.array([_call(name, machine) for name, _ in names], np.int64)[which]
    owners = np.repeat(np.arange(len(kinds)), lengths)[in_kernel]
    calls = np.full(len(kinds), NO_CALL)
    calls[owners[numbers >= 0]] = numbers[numbers >= 0]  # the outermost is written last
    return np.asarray(calls[repeats])


def _call(function: str, machine: str) -> int:
    match = _CALL.fullmatch(function)
    return _numbers(machine).get(match[1], NO_CALL) if match else NO_CALL


@cache
def _numbers(machine: str) -> dict[str | None, int]:
    return {syscall_name(machine, False, number): number for number in range(_MOST_CALLS)}
