"""Records in a guest, and reads the capture on the host."""

import itertools
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gatorpy
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.watching import frames

CPUS = "/sys/devices/system/cpu"
EXACT_INSTRUCTIONS = 1_000_004  # see programs/exact.S
_SOURCES = (Path(__file__).parent / "programs", CHECKOUT / "tests/programs", CHECKOUT / "examples")
_NUMBERS = itertools.count()
# Each run starts from the same machine. The kernel lowers its sample rate by itself under
# emulation, and that is left on, since a recording must survive it.
_RESET = f"""
for online in {CPUS}/cpu*/online; do [ ! -w $online ] || echo 1 > $online; done
echo 100000 > /proc/sys/kernel/perf_event_max_sample_rate
umount /proc/kallsyms 2>/dev/null || true
"""
# Under emulation, reading the kernel's symbols takes as long as all the rest of a recording.
_FEW_SYMBOLS = "head /proc/kallsyms > /run/kallsyms; mount --bind /run/kallsyms /proc/kallsyms"
# The recorder can fall seconds behind under emulation. These rings hold what comes meanwhile.
ROOMY = "-m 16M"


def install(guest, name, bits=64):
    """Builds a static program into the guest's directory. 32-bit ones get the suffix 32."""
    binary = guest.dir / (name if bits == 64 else f"{name}32")
    if not binary.exists():
        [source] = [path for folder in _SOURCES for path in folder.glob(f"{name}.[cS]")]
        compiler = needs.program(
            f"{'aarch64-linux-gnu' if bits == 64 else 'arm-linux-gnueabihf'}-gcc"
        )
        flags = ["-nostdlib"] if source.suffix == ".S" else ["-O0", "-pthread"]
        subprocess.run([compiler, "-static", *flags, source, "-o", binary], check=True)
        binary.chmod(0o755)
    return binary


def run(guest, script, before="", user=False, status=0):
    """`before` runs as root, whoever runs `script`."""
    prepared = guest.run(f"set -e\n{_RESET}\n{before}")
    assert prepared.returncode == 0, prepared.stderr
    done = guest.run(script, user=user, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


@dataclass
class Recorded:
    path: Path
    said: str

    def __post_init__(self):
        self.capture = gatorpy.open(self.path)
        self.info = self.capture.info()

    def rows(self, by, key, **options):
        return {row[key]: row for row in self.capture.report(by, **options)["rows"]}

    def events(self, kind):
        return [event for event in self.capture.events() if event["type"] == kind]


def record(guest, arguments, launcher="", kernel_names=False, before="", raw=True, **options):
    """Unless the board is to pack it, which is slow there, the capture is left `raw`."""
    before = before if kernel_names else f"{_FEW_SYMBOLS}\n{before}"
    # An emulated PMU interrupt is so dear that the default rate takes a quarter of every CPU.
    rate = "" if re.search(r"(^| )-[Fc] ", arguments.partition("-- ")[0]) else "-F 150"
    arguments = f"--raw {arguments}" if raw else arguments
    name = f"{next(_NUMBERS)}.gpy"
    done = run(guest, f"{launcher} gatorpy record -o {name} {rate} {arguments}", before, **options)
    return Recorded(guest.dir / name, done.stderr)


def with_own_binaries(guest, recorded):
    """Opens a capture with copies of the guest's programs."""
    paths = {body["path"].decode() for kind, body in frames(recorded.path) if kind == "file"}
    run(guest, f"for f in {' '.join(paths)}; do [ -e root$f ] || install -pD $f root$f; done")
    return gatorpy.open(recorded.path, sysroot=guest.dir / "root")


def stat(guest, arguments, launcher="", **options):
    done = run(guest, f"{launcher} gatorpy stat --json -o - {arguments}", **options)
    return json.loads(done.stdout)


def set_online(cpu, online):
    return f"echo {int(online)} > {CPUS}/cpu{cpu}/online"


def replug(guest, cpu, bits=64, meanwhile=""):
    """Shell commands that keep a CPU offline for over a second, and end once it is recorded again.
    `meanwhile` is started in the background as soon as it is online."""
    program = f"./{install(guest, 'replug', bits).name} $PPID"
    start = f"{meanwhile} &" if meanwhile else ""
    return f"before=$({program} away {cpu}); {start} {program} await $before"


def without(library):
    """A launcher for which `library` is missing."""
    hide = f"for f in /usr/lib/*/{library}.so.*; do mount --bind /dev/null $f; done"
    return f"""unshare -m sh -c '{hide}; exec "$@"' -"""
