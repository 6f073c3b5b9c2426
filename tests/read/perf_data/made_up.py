"""perf.data built by hand, from perf_event_open(2) and perf's description of its format."""

import struct

IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID, RAW = (1 << n for n in range(11))
BRANCH_STACK, REGS_USER, STACK_USER, WEIGHT, DATA_SRC, IDENTIFIER = (1 << n for n in range(11, 17))
TRANSACTION, REGS_INTR, PHYS_ADDR, AUX, CGROUP = (1 << n for n in range(17, 22))
PLAIN = IP | TID | TIME | PERIOD
SAMPLE_ID_ALL, EXCLUDE_GUEST = 1 << 18, 1 << 20
KERNEL, USER, GUEST_KERNEL = 1, 2, 4
PID, CODE = 77, 0x40_0000
ROUND = struct.pack("<IHH", 68, 0, 8)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def task(pid=PID):
    return struct.pack("<ii", pid, pid)


def padded(name):
    return name + bytes(8 - len(name) % 8)


def record(kind, body=b"", misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def attr(sample_type=PLAIN, *, config=0, flags=SAMPLE_ID_ALL, read=0, branch=0, user=0, intr=0):
    """A hardware event, `cycles` by default, with a period of 1000."""
    head = struct.pack("<II", 0, 128) + words(config, 1000, sample_type, read)
    tail = words(flags | EXCLUDE_GUEST, 0, 0, 0, branch, user, 65528 if user else 0, intr)
    return (head + tail).ljust(128, b"\0")


def sample(time_ns, ip=CODE, period=1, misc=USER, pid=PID):
    return record(9, words(ip) + task(pid) + words(time_ns, period), misc)


def trailer(time_ns, pid=PID):
    return b"" if time_ns is None else task(pid) + words(time_ns)


def comm(time_ns, name, misc=0, pid=PID):
    return record(3, task(pid) + padded(name) + trailer(time_ns, pid), misc)


def mmap(time_ns, path, start=CODE, length=0x1000, offset=0, misc=USER, pid=PID):
    place = task(pid) + words(start, length, offset)
    return record(1, place + padded(path) + trailer(time_ns, pid), misc)


def text(value):
    return struct.pack("<I", len(padded(value))) + padded(value)


def build_id(path, value, misc=USER):
    return record(0, task(-1)[:4] + value.ljust(24, b"\0") + padded(path), misc)


def piped(records, events=None, features=None):
    """`events` are pairs of an attr and its ids."""
    described = [record(64, one + words(*ids)) for one, ids in events or [(attr(), [])]]
    described += [record(80, words(bit) + data) for bit, data in (features or {}).items()]
    return b"".join([b"PERFILE2", words(16), *described, *records])


def filed(records, events=None, features=None):
    events, features = events or [(attr(), [])], dict(sorted((features or {}).items()))
    ids = table = b""
    for one, own in events:
        table += one + words(104 + len(ids), 8 * len(own))
        ids += words(*own)
    data, start = b"".join(records), 104 + len(ids) + len(table)
    places, at = b"", start + len(data) + 16 * len(features)
    for content in features.values():
        places += words(at, len(content))
        at += len(content)
    header = b"PERFILE2" + words(104, 144, 104 + len(ids), len(table), start, len(data), 0, 0)
    header += sum(1 << bit for bit in features).to_bytes(32, "little")
    return b"".join([header, ids, table, data, places, *features.values()])
