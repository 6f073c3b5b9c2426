"""Made-up captures of a program whose functions have known names, lines and numbers of samples."""

import itertools

import msgpack

import gatorpy
from tests.support.made_up import CODE, MadeUp, packed

PID = 10
MS = 1_000_000
_APART = 0x10000
USUAL = {"parse<main": 400, "encode<main": 400, "store<main": 200}
SLOWER = USUAL | {"encode<main": 800}


def times(counts, factor):
    return {stack: round(count * factor) for stack, count in counts.items()}


def interleaved(counts):
    """Each key as often as it is counted, spread evenly."""
    slices = [((n + 0.5) / count, key) for key, count in counts.items() for n in range(count)]
    return [key for _, key in sorted(slices, key=lambda turn: turn[0])]


def program(
    counts, *, path="/bin/app", build=1, every_ms=1, weight=None, event="cpu-clock", **more
):
    """A key is a stack, leaf first, as in "leaf<main". A frame is NAME, or ?N for one that has no
    name, and then perhaps @PATH, and :LINE. "inner^outer" is a function inlined into another."""
    stacks = interleaved(counts) if isinstance(counts, dict) else counts
    sampling = {"event": event, "rate_hz": 1000 / every_ms, "call_chains": True}
    made = MadeUp(length=len(stacks) * every_ms + 2, **{"sampling": sampling} | more)
    for _, kind, body in made._timed:
        body |= {"name": event} if kind == "event" and body["role"] == "sampler" else {}
    made.workload(PID, argv=[path.encode()])
    starts, entries, addresses = {path: CODE}, {path: []}, {}
    frames = sorted(set(itertools.chain(*(stack.split("<") for stack in set(stacks)))))
    for place, frame in enumerate(frames):
        name, _, line = (
            frame.rpartition(":") if frame.rpartition(":")[2].isdigit() else (frame, 0, 0)
        )
        name, _, binary = name.partition("@")
        binary = binary or path
        start = starts.setdefault(binary, CODE + _APART * len(starts))
        offset = int(name[1:]) if name.startswith("?") else 0x1003 + 16 * (place + build)
        addresses[frame], names = start + offset, name.split("^")
        sources = [(one, f"/src{build}/app.c", int(line)) for one in names] if line else []
        entry = offset, None if name.startswith("?") else names[-1], sources
        entries.setdefault(binary, []).append(entry)
    name = path.rpartition("/")[2].encode()
    made.process(PID, name, maps={start: binary.encode() for binary, start in starts.items()})
    for binary, own in entries.items():
        file = {"path": binary.encode(), "build_id": bytes([build] * 20), "size": 1, "mtime_ns": 1}
        made.add(-6.5, "file", inode=7, **file)
        made.add(-6.5, "names", **file, **packed(msgpack.packb(own)))
    for number, stack in enumerate(stacks):
        chain = [addresses[frame] for frame in stack.split("<")]
        ms = 1 + number * every_ms
        made.sample(ms, PID, *chain, weight=weight or round(every_ms * MS))
        if weight == MS and every_ms > 1:  # it sleeps between its samples
            made.switch(ms - 0.5, 0, PID)
            made.switch(ms + 0.5, PID, 0)
    return made


def saved(path, made, **options):
    path.write_bytes(made if isinstance(made, bytes) else made.bytes(every=500, **options))
    return path


def compare(folder, before, after, *by, **options):
    """Each is a MadeUp, its bytes, or the counts for a `program`."""
    old, new = (
        gatorpy.open(saved(folder / name, program(one) if isinstance(one, dict) else one))
        for name, one in (("before.gpy", before), ("after.gpy", after))
    )
    return old.diff(new, *by, **options)


def by_name(diff, field, key="function"):
    found = {row[key]: row[field] for row in diff["rows"]}
    assert len(found) == len(diff["rows"]), f"two rows share a {key}"
    return found


def flagged(diff, key="function"):
    return {row[key]: row["verdict"] for row in diff["rows"] if row["changed"]}
