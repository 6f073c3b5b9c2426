"""A small program built for each architecture, with made-up samples in it."""

import os
import re
import time

import gatorpy
from tests.commands.diff.profiles import PID, saved
from tests.support.made_up import CODE, MadeUp
from tests.symbols.building import build_id, extents, offsets, output

SOURCE = """volatile unsigned sink;
__attribute__((noinline)) unsigned helper(unsigned x) { return x * sink; }
static inline __attribute__((always_inline)) unsigned mix(unsigned x) {
\treturn (x ^ sink) * 0x9e3779b1;
}
unsigned work(unsigned count) {
    unsigned sum = 0;
    while (count--) {
        sum += mix(count);
        if (sum & 4)
            sum = helper(sum) + 1; /* \x1b[2J \xe9 */
    }
    return sum + 0x12345678;
}
int main(void) { return work(sink) + 1; }
__attribute__((used)) static void spare(void) {}
"""
TARGETS = {
    "x86-64": ("x86_64-linux-gnu-",),
    "i386": ("x86_64-linux-gnu-", "-m32"),
    "aarch64": ("aarch64-linux-gnu-",),
    "arm": ("arm-linux-gnueabihf-", "-marm"),
    "thumb": ("arm-linux-gnueabihf-", "-mthumb"),
}


def compile_to(folder, target="aarch64", *flags, source=SOURCE):
    prefix, *own = TARGETS[target]
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src/work.c").write_bytes(source.encode("latin-1"))
    flags = ("-O1", "-g", "-nostdlib", "-e", "main", "-Wl,--build-id", *own, *flags)
    output(f"{prefix}gcc", folder / "src/work.c", *flags, "-o", folder / "app")
    return folder / "app"


def listed(binary, function, tool):
    """By objdump: each instruction's address, with its text."""
    first, last = extents(binary)[function]
    bounds = f"--start-address={first}", f"--stop-address={last + 1}"
    text = output(tool, "-d", "--no-show-raw-insn", *bounds, binary)
    return {int(at, 16): rest for at, rest in re.findall(r"^ +([0-9a-f]+):\s+(.*)", text, re.M)}


def sampled(binary, chains, clock=False, **header):
    made, status = MadeUp(length=len(chains) + 2, **header), binary.stat()
    made.workload(PID)
    made.process(PID, b"app", maps={CODE: os.fsencode(binary)})
    file = {"build_id": build_id(binary), "size": status.st_size, "mtime_ns": status.st_mtime_ns}
    made.add(-6.5, "file", path=os.fsencode(binary), inode=7, **file)
    if clock:
        made.add(0, "clock", monotonic_ns=1, boottime_ns=1, realtime_ns=time.time_ns())
    addresses = sorted({address for chain in chains for address in chain})
    places = dict(zip(addresses, offsets(binary, addresses).tolist(), strict=True))
    for ms, chain in enumerate(chains, 1):
        made.sample(ms, PID, *(CODE + places[address] for address in chain))
    return made


class Built:
    """The nth instruction of `work` has n % 3 samples, and `helper` has 10, called from there."""

    def __init__(self, folder, target="aarch64", *flags):
        self.binary, self.prefix = compile_to(folder, target, *flags), TARGETS[target][0]
        self.listing = listed(self.binary, "work", f"{self.prefix}objdump")
        code = [at for at, text in self.listing.items() if not text.startswith(".")]
        self.counts = {at: (n + 1) % 3 for n, at in enumerate(code)}
        [self.call] = [at for at, text in self.listing.items() if "<helper>" in text]
        chains = [(at,) for at, count in self.counts.items() for _ in range(count)]
        chains += [(extents(self.binary)["helper"][0], code[code.index(self.call) + 1] - 1)] * 10
        machine = {"aarch64": "aarch64", "arm": "armv7l"}.get(self.prefix.split("-")[0], "x86_64")
        made = sampled(self.binary, chains, clock=True, machine=machine)
        self.capture, self.source = saved(folder / "a.gpy", made), folder / "src/work.c"

    def annotate(self, function="work", **options):
        return gatorpy.open(self.capture).annotate(function, **options)

    def lines(self):
        """By addr2line: for each instruction, its lines from the outermost."""
        text = output(f"{self.prefix}addr2line", "-aie", self.binary, *map(hex, self.counts))
        blocks = re.split(r"^0x\w+\n", text, flags=re.M)[1:]
        found = [[int(line) for line in re.findall(r"\.c:(\d+)", one)][::-1] for one in blocks]
        return dict(zip(self.counts, found, strict=True))
