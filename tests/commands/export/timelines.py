"""A made-up board for the formats that have a timeline, and what is true of it by construction."""

from collections import Counter

import gatorpy
from tests.commands.export.captures import Program
from tests.support.cli import CHECKOUT
from tests.support.made_up import CODE, PREEMPTED, MadeUp, ns, packed

FIXTURES = CHECKOUT / "tests/fixtures/format-1"
UNINTERRUPTIBLE = 2
WALL_S = 1_700_001_000  # as counting starts

# Of `board`: start and end in milliseconds, name, and the state that it left in.
TURNS = {
    0: [
        (0, 10, "app", "R"),
        (10, 20, "daemon", "D"),
        (20, 30, "[idle]", "R"),
        (30, 40, "app", "S"),
        (40, 60, "[lost]", None),
        (60, 100, "[idle]", None),
    ],
    1: [
        (0, 15, "[idle]", "R"),
        (15, 25, "worker", "S"),
        (25, 50, "[idle]", None),
        (50, 70, "[offline]", None),
        (70, 80, "[idle]", "R"),
        (80, 100, "worker", None),
    ],
}


def board(path):
    program = Program(threads={11: b"worker"}, rates={"cycles": 1000})
    made = program.made
    made.process(20, b"daemon")
    made.switch(10, 10, 20, state=PREEMPTED)
    made.switch(20, 20, 0, state=UNINTERRUPTIBLE)
    made.switch(30, 0, 10, state=0)
    made.switch(40, 10, 0)
    made.switch(45, 0, 20, lost=True)
    made.lost(59, 3)
    made.switch(60, 20, 0)
    for ms, prev, following in ((15, 0, 11), (25, 11, 0), (80, 0, 11)):
        made.switch(ms, prev, following, cpu=1, state=int(prev > 0))
    made.wake(14, 11, by=20)
    made.describe_cpu(1, 0, idle_states=["WFI", "sleep"], khz=600_000)
    made.frequency(12, 1_400_000, told_by=1)
    made.frequency(65, 1_000_000)
    for ms, state, cpu in ((21, 1, 0), (29, None, 0), (40.5, 0, 0), (26, 0, 1)):
        made.idle(ms, state, cpu=cpu)
    sensor(made, 1, "soc", "temperature", "C", {0: 40, 20: 55, 40: None, 60: 45})
    sensor(made, 2, "meter", "energy", "J", {0: 1, 50: 1.1, 75: 1.1, 100: 1.4}, is_total=True)
    for ms, name in ((5, "load"), (35, "=cmd()"), (90, None)):
        made.add(ms, "mark", name=name)
    program.sample("main", "parse", weight=3000)
    program.sample("main", "print", weight=1000)
    made.sample(12, 20)
    made.hotplug(50, 1, online=False)
    made.hotplug(70, 1, online=True)
    return program.save(path)


def sensor(made, number, name, quantity, unit, readings, **more):
    made.add(-3, "sensor", id=number, name=name, quantity=quantity, unit=unit, **more)
    for ms, value in readings.items():
        made.add(ms, "measures", sensor=number, times_ns=[ns(ms)], values=[value])


def late_jit(path):
    """Its one sample is in `hot`, by a map that comes last."""
    made = MadeUp()
    made.process(10, b"node", maps={CODE: b"//anon"})
    made.sample(5, 10, CODE + 4)
    made.add(95, "jit", pid=10, **packed(b"%x 10 hot\n" % CODE))
    path.write_bytes(made.bytes())
    return path


def reused_tid(path):
    """Thread 11 is `first` for 10 ms, and then `second` for 30."""
    made = MadeUp()
    made.process(10, b"sh")
    for name, start, end in ((b"first", 10, 20), (b"second", 40, 70)):
        made.fork(start - 1, 10, 11)
        made.switch(start, 10, 11)
        made.exec(start + 1, 11, name)
        made.sample(start + 2, 11)
        made.exit(end - 1, 11)
        made.switch(end, 11, 10)
    path.write_bytes(made.bytes())
    return path


def shares(path, **options):
    """The report's self shares."""
    rows = gatorpy.open(path).report("function", children=False, **options)["rows"]
    found = Counter()
    for row in rows:
        found[row["function"]] += row["self_pct"]
    return dict(+found)
