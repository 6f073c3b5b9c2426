"""Which transfers of bytes a signal can cut short, and what is then left of them."""

from __future__ import annotations

import os
import socket
import stat
import struct
from select import PIPE_BUF

from gatorpy.formats.kernel.traced_calls import CallKind
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.tracer.sampling.threads import Call, Remainder, Tracee

_MEMORY_DEVICES, _NULL = 1, 3  # the major number of /dev/zero and /dev/urandom; a minor one
_BLOCK_BYTES = 64  # those devices stop only at a multiple of this
_MOST_PIECES = 1024
_VECTORED = ("readv", "writev", "preadv", "preadv2", "pwritev2")
_MSG_WAITFORONE = 0x10000
_STREAMS = (b"TCP", b"TCPv6", b"MPTCP", b"MPTCPv6", b"UNIX-STREAM")
_CUT_ON_ANY_DESCRIPTOR = (
    CallKind.RECEIVES,
    CallKind.SENDS,
    CallKind.COPIES,
    CallKind.BATCH,
    CallKind.UNSAFE,
)
# The call that moves one piece of each kind of transfer.
_PLAIN = {
    CallKind.READS: "read",
    CallKind.WRITES: "write",
    CallKind.RECEIVES: "recvfrom",
    CallKind.SENDS: "sendto",
}


def can_be_cut(thread: Tracee, call: Call) -> bool:
    """Whether a signal that is pending as it starts could change its result."""
    assert call.known
    kind, (fd, _, size, *_) = call.known.kind, call.arguments
    if kind not in (CallKind.READS, CallKind.WRITES):
        return kind in _CUT_ON_ANY_DESCRIPTOR
    status = thread.files.file_status(fd & 0xFFFFFFFF)
    if not status or stat.S_ISREG(status.st_mode):
        return False
    if stat.S_ISFIFO(status.st_mode):
        return kind is CallKind.WRITES and (call.known.name != "write" or size > PIPE_BUF)
    return status.st_rdev != os.makedev(_MEMORY_DEVICES, _NULL)


def remainder(thread: Tracee, call: Call, done: int, memory: RemoteMemory) -> Remainder | None:
    """Returns what is left of a call that has moved `done` bytes, if it would have moved more."""
    assert call.known
    (name, kind, place), arguments = call.known, call.arguments
    if kind is CallKind.COPIES:
        assert place is not None
        address_at = 0 if name == "getrandom" else None
        left = Remainder(
            call.number, arguments, address_at, place, [(arguments[0], arguments[place])]
        )
        is_alike = advance(left, done) and ("sendfile" not in name or _blocks(thread, call))
        return left if is_alike else None
    flags = 0 if place is None else arguments[place] & 0xFFFFFFFF
    if kind is CallKind.BATCH:
        return _remaining_messages(thread, call, done, flags)
    if (
        kind not in _PLAIN
        or (flags and kind in (CallKind.READS, CallKind.WRITES))
        or flags & (socket.MSG_DONTWAIT | socket.MSG_PEEK)
        or (kind is CallKind.RECEIVES and not flags & socket.MSG_WAITALL)
        or (kind is CallKind.READS and done % _BLOCK_BYTES)
    ):
        return None
    left = Remainder(0, [arguments[0], 0, 0, flags, 0, 0], 1, 2, _pieces(thread, call, memory))
    if not (advance(left, done) and _goes_on(thread, call)):
        return None
    left.number = next(n for n, known in call.layout.calls.items() if known.name == _PLAIN[kind])
    return left


def advance(left: Remainder, done: int) -> bool:
    """Sets its arguments for the next piece. False if there is none."""
    left.done += done
    while left.pieces:
        address, size = left.pieces.pop()
        if size > done:
            address += done * left.unit_bytes
            left.pieces.append((address, size - done))
            left.arguments[left.size_at] = size - done
            if left.address_at is not None:
                left.arguments[left.address_at] = address
            return True
        done -= size
    return False


def _remaining_messages(thread: Tracee, call: Call, done: int, flags: int) -> Remainder | None:
    assert call.known
    fd, address, count, _, timeout, _ = call.arguments
    if (
        flags & (socket.MSG_DONTWAIT | _MSG_WAITFORONE)
        or (timeout and call.known.name != "sendmmsg")
        or thread.files.protocol(fd & 0xFFFFFFFF) in _STREAMS  # its last message may be partial
    ):
        return None
    pieces = [(address, min(count & 0xFFFFFFFF, _MOST_PIECES))]
    header_bytes = 32 if call.layout.is_32_bit else 64  # struct mmsghdr
    left = Remainder(call.number, call.arguments, 1, 2, pieces, header_bytes)
    return left if advance(left, done) and _blocks(thread, call) else None


def _goes_on(thread: Tracee, call: Call) -> bool:
    assert call.known
    fd = call.arguments[0] & 0xFFFFFFFF
    if not (status := thread.files.file_status(fd)) or stat.S_ISREG(status.st_mode):
        return False
    if call.known.kind is CallKind.READS:
        return stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == _MEMORY_DEVICES
    is_datagram = call.known.kind is CallKind.RECEIVES and thread.files.protocol(fd) not in _STREAMS
    return not is_datagram and _blocks(thread, call)


def _blocks(thread: Tracee, call: Call) -> bool:
    return thread.files.is_blocking(call.arguments[0] & 0xFFFFFFFF)


def _pieces(thread: Tracee, call: Call, memory: RemoteMemory) -> list[tuple[int, int]]:
    assert call.known
    name, (_, address, count, *_) = call.known.name, call.arguments
    pair = struct.Struct("=II" if call.layout.is_32_bit else "=QQ")

    def pairs(address: int, count: int) -> list[tuple[int, int]]:
        size = pair.size * min(count, _MOST_PIECES)
        try:
            data = memory.read(thread.tid, address, size)
        except PermissionError:
            return []
        return list(pair.iter_unpack(data)) if len(data) == size else []

    if name.endswith("msg"):
        header = pairs(address, 3)  # its peer, its pieces, and its control data
        if not header or (name == "recvmsg" and header[2][0]):  # that can end a message early
            return []
        return pairs(*header[1])[::-1]
    return pairs(address, count)[::-1] if name in _VECTORED else [(address, count)]
