"""Small files that ask for much. Each is read in a child, under a cap on memory and CPU time."""

import os
import subprocess
import sys
import zlib

import msgpack
import pytest

from gatorpy.formats.stream.compression import zstd_module
from gatorpy.formats.stream.framing import FRAME_START
from tests.fuzz import spoiling
from tests.fuzz.consumers import run
from tests.read.perf_data import made_up as perf_data
from tests.support.cli import CHECKOUT
from tests.support.made_up import CODE, MadeUp, encode, frame

pytestmark = pytest.mark.slow
MIB = 1 << 20
# The caps count from what loading takes, which varies between machines.
_CAPPED = """
import resource, sys, time
import gatorpy.api
from gatorpy.cli.main import main
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (640 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20,) * 2)
{first}
sys.exit(max(main([*command.split(), sys.argv[1]]) for command in sys.argv[2:]))
"""


def capped(tmp_path, content, *commands, first=""):
    (path := tmp_path / "capture").write_bytes(content)
    child = subprocess.run(
        [sys.executable, "-c", _CAPPED.format(first=first), path, *(commands or ["report"])],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(CHECKOUT)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    path.unlink()
    assert "Traceback" not in child.stderr
    return child.returncode, child.stderr


def around(*parts):
    """Frames numbered from 1, between a sound header and a sound trailer."""
    header, *_, trailer = MadeUp().frames()
    return b"".join([encode([header]), *parts, frame(trailer[0], len(parts) + 1, trailer[1])])


def holding(value):
    """`value` is already msgpack."""
    return around(spoiling.framed("later", 1, b"\x81\xa1v" + value))


def array(count, item=b""):
    return b"\xdd" + count.to_bytes(4, "big") + item * count


def squeezed(kind, data, count=1, **body):
    body |= {"codec": "zstd", "data": zstd_module().compress(data)}
    return around(*(frame(kind, 1 + number, body) for number in range(count)))


def many_counts():
    header = MadeUp(rates=dict.fromkeys(map(str, range(4096)), 1), cpus=()).header
    cpus = [("cpu", {"time_ns": 1, "cpu": cpu, "cluster": 0}) for cpu in range(8192)]
    return encode([("header", header), *cpus])


def perf_bomb():
    packer, records = zstd_module().ZstdCompressor(), perf_data.record(70, bytes(65520)) * 16
    packed = b"".join(packer.compress(records) for _ in range(260)) + packer.flush()
    return perf_data.filed([perf_data.sample(1), perf_data.record(81, packed)])


OVER = {
    "a frame is larger than 64 MiB": lambda: holding(msgpack.packb(bytes(64 * MIB))),
    "larger than 64 MiB once decompressed": lambda: squeezed("data", bytes(65 * MIB), 500, cpu=0),
    "more than 1,048,576 items": lambda: squeezed("names", array(30 * MIB, b"\x90"), path=b"/a"),
    "more than 4,194,304 values": lambda: holding(array(MIB) * 5 + b"\x80" * (5 * MIB - 4)),
    "nested more than 32 deep": lambda: holding(b"\x91" * 100_000 + b"\0"),
    "symbols take more than 128 MiB": lambda: squeezed("kallsyms", bytes(8 * MIB), 1000),
    "more than 2,097,152 symbols": lambda: squeezed("kallsyms", b"1 T a\n" * 5 * MIB),
    "inside more than 1,024 functions": lambda: squeezed(
        "names", msgpack.packb([[0, "f", [["f", "a.c", 1]] * 1025]]), path=b"/a"
    ),
    "counters on its CPUs come to more than 524,288": many_counts,
    "a record is larger than 256 MiB once decompressed": perf_bomb,
}


@pytest.mark.parametrize("limit", OVER)
def test_a_capture_over_a_limit_is_refused_by_that_limits_name(tmp_path, limit):
    status, said = capped(tmp_path, OVER[limit]())
    assert status == 1
    assert said.startswith("gatorpy: the capture is over a limit: ")
    assert limit in said
    assert "damaged" not in said


def test_records_that_no_marker_releases_are_refused(tmp_path):
    content = squeezed("data", bytes(8 * MIB), 1000, cpu=0)
    lowered = "gatorpy.read.ordering.MAX_HELD_BYTES = 128 << 20"  # the true one is over the cap
    status, said = capped(tmp_path, content, first=lowered)
    assert (status, "over a limit: more than 128 MiB of records" in said) == (1, True)


def verdict(tmp_path, content):
    (path := tmp_path / "capture").write_bytes(content)
    status, out, err = run(path, "info")
    path.unlink()
    return status, "over a limit" in err, "damaged" in err + out.decode()


@pytest.mark.parametrize(
    ("within", "over"),
    [
        (b"\x91" * 31 + b"\0", b"\x91" * 32 + b"\0"),
        (b"\x91" * 31 + b"\0", b"\x91" * 5000 + b"\0"),
        (b"\0", array(MIB + 1, b"\0")),
    ],
    ids=["deep", "deeper than msgpack goes", "long"],
)
def test_only_the_checksum_tells_a_limit_from_damage(tmp_path, within, over):
    assert verdict(tmp_path, holding(within)) == (0, False, False)
    assert verdict(tmp_path, holding(over)) == (1, True, False)
    assert verdict(tmp_path, holding(over).rpartition(FRAME_START)[0]) == (1, True, False)
    assert verdict(tmp_path, holding(over).replace(b"\x81\xa1v", b"\x81\xa1w")) == (0, False, True)


def test_a_damaged_length_of_over_64_mib_is_damage(tmp_path):
    content = holding(msgpack.packb(bytes(64 * MIB))).replace(b"\x81\xa1v", b"\x81\xa1w", 1)
    assert verdict(tmp_path, content) == (0, False, True)


def test_a_value_of_exactly_the_limit_is_read(tmp_path):
    body = {"codec": "zlib", "data": zlib.compress(bytes(64 * MIB), 1)}
    assert verdict(tmp_path, around(frame("vdso", 1, body))) == (0, False, False)


@pytest.mark.parametrize(
    "lie",
    [
        (FRAME_START + b"\xc6\x03\0\0\0").ljust(1024, b"\0") * 16384,
        (FRAME_START + array(MIB) * 500) * 100,
    ],
    ids=["long values", "arrays in arrays"],
)
def test_lengths_that_lie_cost_no_more_than_their_bytes(tmp_path, lie):
    status, said = capped(tmp_path, around(lie))
    assert (status, "damaged" in said) == (0, True)


EVERY_WAY = ["report --tree --json", "report --by cpu", "dump", "pack -o packed"]
EVERY_WAY += ["export -o out.svg", "export -o out.firefox.json"]


def test_the_deepest_stack_and_longest_time_that_a_capture_can_hold_are_read(tmp_path):
    made = MadeUp((0, 8191), length=10)
    made.process(10, b"app")
    made.sample(1, 10, *range(CODE, CODE + 8180))
    frames = made.frames()
    for kind, body in frames:
        if (
            kind in ("counting", "reading", "trailer")
            and body["time_ns"] > frames[1][1]["time_ns"] + 10**7
        ):
            body["time_ns"] = 2**62 - 1
    status, said = capped(tmp_path, encode(frames), *EVERY_WAY)
    assert (status, "damaged" in said) == (0, False), said


def test_a_tracepoints_format_of_blank_lines_is_read_in_one_pass(tmp_path):
    blank = frame("tracepoint", 1, {"name": "a:b", "format": "ID: 1" + "\n" * MIB})
    assert capped(tmp_path, around(blank), "info")[0] == 0
