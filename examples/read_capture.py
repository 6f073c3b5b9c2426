#!/usr/bin/env python3
"""Counts a capture's samples by thread and binary, with only msgpack and docs/format.md.

Usage: read_capture.py CAPTURE

To stay small it holds everything in memory, stops at the first damage, and takes each reading of
/proc as true from the start.
"""

import struct
import sys
import zlib
from collections import Counter, defaultdict

import msgpack

SYNC = b"\x89GPY\r\n\x1a\n"
COMM, FORK, SAMPLE, MMAP2 = 3, 7, 9, 10
HAS_IP, IS_EXEC, USER_MODE = 1, 1 << 13, 2


def frames(path):
    with open(path, "rb") as file:
        for sync, kind, sequence, checksum, body in msgpack.Unpacker(file):
            if sync != SYNC or checksum != zlib.crc32(
                b"".join(map(msgpack.packb, (kind, sequence, body)))
            ):
                sys.exit(f"frame {sequence} is damaged")
            yield kind, body


def unpacked(body):
    if body["codec"] == "zstd":
        try:
            from compression import zstd
        except ImportError:
            from backports import zstd
        return zstd.decompress(body["data"])
    return zlib.decompress(body["data"]) if body["codec"] == "zlib" else body["data"]


def records(data, events):
    """Each record's time, event, type, misc and bytes."""
    at = 0
    while at < len(data):
        kind, misc, size = struct.unpack_from("<IHH", data, at)
        record = data[at : at + size]
        if kind == SAMPLE:
            event = events[struct.unpack_from("<Q", record, 8)[0]]
            has_ip = event["attr"]["sample_type"] & HAS_IP
            (time_ns,) = struct.unpack_from("<Q", record, 32 if has_ip else 24)
        else:
            time_ns, event_id = struct.unpack_from("<QQ", record, size - 16)
            event = events[event_id]
        yield time_ns, event, kind, misc, record
        at += size


def count_samples(path):
    events, names, maps, found = {}, {}, defaultdict(list), []
    for kind, body in frames(path):
        if kind == "header" and (body["format"], body["version"]) != ("gatorpy", 1):
            sys.exit("not a capture of version 1")
        elif kind == "event":
            events.update(dict.fromkeys(body["ids"], body))
        elif kind == "process" and "since_ns" not in body:
            names.update(body["threads"])
            maps[body["pid"]] = [(start, end, path) for start, end, _, _, path in body["maps"]]
        elif kind == "data":
            found += records(unpacked(body), events)

    counts = Counter()
    for _, event, kind, misc, record in sorted(found, key=lambda entry: entry[0]):
        if kind == COMM:
            pid, tid = struct.unpack_from("<ii", record, 8)
            names[tid] = record[16:].partition(b"\0")[0]
            if misc & IS_EXEC:
                maps[pid] = []
        elif kind == FORK:
            pid, parent_pid, tid, parent_tid = struct.unpack_from("<iiii", record, 8)
            names[tid], maps[pid] = names.get(parent_tid, b"?"), maps[parent_pid].copy()
        elif kind == MMAP2:
            pid, _, start, length = struct.unpack_from("<iiQQ", record, 8)
            maps[pid].append((start, start + length, record[72:].partition(b"\0")[0]))
        elif kind == SAMPLE and event["role"] == "sampler":
            ip, pid, tid = struct.unpack_from("<Qii", record, 16)
            holders = (path for start, end, path in reversed(maps[pid]) if start <= ip < end)
            binary = next(holders, b"[unknown]") if misc & 7 == USER_MODE else b"[kernel]"
            counts[tid, names.get(tid, b"?"), binary] += 1
    return counts


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for (tid, *texts), count in count_samples(sys.argv[1]).most_common():
        print(count, tid, *(repr(text)[2:-1] for text in texts), sep="\t")
