"""Made-up captures for every export, whose names and shares are known by construction.

Their names and lines are packed into them, so they need no binary.
"""

import msgpack

from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, packed

# As a report's JSON has them. A byte that is not UTF-8 has become the text \xff by then.
ODD_FUNCTIONS = [
    "<script>",
    "</script><script>alert(1)</script>",
    "a;b",
    "=cmd()",
    "two\nlines 7",
    "\"double\" 'single' &amp;",
    "\x1b[31mred",
    "]]>",
    "bad\\xff",
    "(1) first",
    "größe 名前",
]
ODD_THREADS = [b"<script>", b"a;b", b"=cmd()", b"two\nlines", b"\"'\x1b[31m]]>", b"bad\xff"]
ODD_BINARY = b"/bin/<script>;=cmd()\n\"'\x1b[31m]]>\xff"
ODD_SOURCE = "/src/<script>;=cmd()\n\"'\x1b[31m]]>.c"
BUILD_ID = bytes(range(0xA0, 0xB4))


class Program:
    """A process, 10, that runs one binary."""

    def __init__(self, path=b"/bin/app", source="/src/app.c", threads=None, **options):
        self.made = made = MadeUp((0, 1), **options)
        self._identity = {"path": path, "build_id": BUILD_ID, "size": 1, "mtime_ns": 1}
        self._source, self._offsets, self._ms = source, {}, 3
        made.workload(10, argv=(path,))
        made.process(10, b"app", threads=threads, maps={CODE: path})
        made.add(-5, "file", inode=7, **self._identity)
        made.add(-5, "kallsyms", **packed(b"%x T do_syscall\n" % KERNEL_TEXT))
        made.add(2, "snapshot_end")
        made.clock(0)

    def sample(self, *stack, weight=1, tid=10, cpu=0):
        """Root first. A frame is `name`, `(name, line)`, or a list of such pairs: a function and
        those inlined into it. A number is an address."""
        self._ms += 0.01
        chain = [self._address(frame) for frame in reversed(stack)]
        self.made.sample(self._ms, tid, *chain, cpu=cpu, weight=weight)

    def save(self, path, **options):
        names = [
            (offset, frame[0][0], [(name, self._source, line) for name, line in reversed(frame)])
            for frame, offset in self._offsets.items()
        ]
        self.made.add(-4, "names", **self._identity, **packed(msgpack.packb(names)))
        path.write_bytes(self.made.bytes(**options))
        return path

    def _address(self, frame):
        if isinstance(frame, int):
            return frame
        frame = [(frame, 1)] if isinstance(frame, str) else frame
        frame = tuple(frame) if isinstance(frame, list) else (frame,)
        return CODE + self._offsets.setdefault(frame, 0x101 + 4 * len(self._offsets))


def odd_names():
    """Function n is called by main, in thread 11 + n % 6, and has one sample of weight n + 1."""
    program = Program(ODD_BINARY, ODD_SOURCE, dict(enumerate(ODD_THREADS, 11)))
    for number, name in enumerate(ODD_FUNCTIONS):
        program.sample("main", (name, 20), weight=number + 1, tid=11 + number % len(ODD_THREADS))
    return program


# Of `shapes`, in percent: self and total, as a report has them.
SHAPES = {
    "main": (0, 80),
    "walk": (10, 45),
    "visit": (35, 40),
    "outer": (30, 30),
    "inner": (0, 20),
    "work": (5, 20),
    "do_syscall": (20, 20),
}


def shapes(**options):
    """Recursion, inlining, two threads, two CPUs, the kernel, and periods that differ."""
    program = Program(threads={11: b"worker"}, **options)
    main, walk, visit = ("main", 5), ("walk", 12), ("visit", 22)
    program.sample(main, walk, walk, ("walk", 11), weight=10_000)
    program.sample(main, walk, visit, walk, ("visit", 21), weight=30_000)
    program.sample(main, walk, visit, KERNEL_TEXT + 8, weight=5_000)
    program.sample(("main", 6), ("visit", 21), weight=5_000)
    program.sample(("main", 7), ("outer", 31), weight=10_000)
    for weight in (1_000, 4_000, 15_000):
        program.sample(("main", 7), [("outer", 32), ("inner", 41)], weight=weight, cpu=1)
    program.sample(("work", 51), weight=5_000, tid=11, cpu=1)
    program.sample(("work", 52), KERNEL_TEXT + 8, weight=15_000, tid=11, cpu=1)
    return program
