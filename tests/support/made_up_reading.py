"""Reads a made-up capture through the public API, in one batch and in many, which must agree."""

import tempfile
from pathlib import Path
from unittest import mock

import gatorpy
from gatorpy.read import reader
from tests.support.made_up import CODE, KERNEL_TEXT, PREEMPTED, MadeUp, packed

EVERY_BY = ("function", "binary", "thread", "process", "cpu", "cluster")


def read(made, question, **options):
    """`made` is a MadeUp, or a capture's bytes. `question` takes the open capture."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "made-up.gpy")
        path.write_bytes(made if isinstance(made, bytes) else made.bytes(**options))
        answer = question(gatorpy.open(path))
        with mock.patch.object(reader, "BATCH_BYTES", 0):
            assert question(gatorpy.open(path)) == answer, "the size of a batch changed the answer"
    return answer


def info(made, **options):
    return read(made, lambda capture: capture.info(), **options)


def report(made, by="function", *, system=False, **options):
    return read(made, lambda capture: capture.report(by, system=system), **options)


def rows(made, by, *fields, **options):
    """Each row's `fields`, or its one field, by the name, id or number that heads the row."""
    key = {"thread": "tid", "process": "pid"}.get(by, by)
    found = report(made, by, **options)["rows"]
    values = [tuple(row[field] for field in fields) for row in found]
    table = {row[key]: v if len(v) > 1 else v[0] for row, v in zip(found, values, strict=True)}
    assert len(table) == len(found), f"two rows share a {key}"
    return table


def events(made, *types, **options):
    found = read(made, lambda capture: list(capture.events()), **options)
    return [event for event in found if event["type"] in types or not types]


def stacks(made):
    return [event["stack"] for event in events(made, "sample")]


def busy_board():
    """A little of everything."""
    made = MadeUp((0, 1), length=40, rates={"cycles": 1000}, clusters={1: 1})
    made.workload(10)
    made.process(10, b"app")
    made.process(20, b"daemon", threads={21: b"helper"})
    made.add(-5, "file", path=b"/bin/app", inode=7, build_id=b"\1", size=1, mtime_ns=1)
    made.add(-5, "kallsyms", **packed(b"%x T do_syscall\n" % KERNEL_TEXT))
    made.add(-5, "modules", modules=[("wifi", KERNEL_TEXT + 0x100000, 0x1000)])
    made.add(-5, "vdso", **packed(b""))
    made.add(2, "snapshot_end")
    made.add(3, "notice", code="small_rings", text="the rings are small.")
    made.add(4, "pause", duration_ns=2_000_000, tid=10)
    made.add(41, "totals", name="cycles", values=[])
    made.running({0: [10], 1: [21]})
    made.describe_cpu(1, 0, idle_states=["WFI"], khz=600_000)
    made.clock(0)
    made.fork(5, 10, 11)
    made.wake(6, 11, by=10)
    made.switch(12, 10, 11, state=PREEMPTED)
    made.exec(13, 11, b"child")
    made.exit(22, 11)
    made.slices(11, 23, 10, 31, 0)
    made.idle(32, 0)
    made.frequency(25, 1_400_000)
    made.slices(21, 15, 20, 18, 0, cpu=1)
    made.hotplug(28, 1, online=False)
    for ms, tid in ((2, 10), (7, 10), (14, 11), (24, 10)):
        made.sample(ms, tid, CODE + ms, CODE + 0x101, weight=ms)
    made.sample(26, 10, KERNEL_TEXT + 8, CODE + 4, weight=3)
    made.sample(11, 21, cpu=1)
    return made
