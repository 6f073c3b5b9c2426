"""Each layout that perf can write, in files whose contents are known by construction."""

import os
import re
import struct
import time
from pathlib import Path

import pytest

import gatorpy
from gatorpy.formats.stream.compression import zstd_module
from gatorpy.read.source.source import Source
from tests.read.perf_data import made_up as m
from tests.read.perf_data.made_up import CODE, ROUND, record, sample, task, words
from tests.support.tiers import thorough
from tests.symbols.building import build, build_id, extents, output

both_forms = pytest.mark.parametrize("form", [m.filed, m.piped])


def samples(capture, *keys):
    found = [event for event in capture.events() if event["type"] == "sample"]
    return [tuple(one[key] for key in keys) if keys[1:] else one[keys[0]] for one in found]


def warns(capture, text):
    return any(text in warning for warning in capture.warnings)


@pytest.mark.parametrize(
    ("read_format", "read"),
    [(0, [5]), (0b10111, [5, 6, 7, 8, 9]), (0b01000, [2, 5, 6]), (0b11111, [2, *range(8)])],
)
@pytest.mark.parametrize(
    ("branch_type", "branches"),
    [(0, [2, *range(6)]), (1 << 17, [1, 9, 1, 2, 3]), (1 << 17 | 1 << 19, [2, 9, *range(8)])],
)
def test_every_field_is_stepped_over(opened, read_format, read, branch_type, branches):
    fields = (1 << 24) - 1 | 1 << 40  # and one that no kernel has yet
    attr = m.attr(fields, read=read_format, branch=branch_type, user=0b111, intr=0b11)

    def full(n):
        body = words(4, CODE + n) + task() + words(100 + n, 0xDA7A + n, 4, 4, n, 10 + n, *read)
        body += words(3, 2**64 - 512, CODE + n, CODE + 0x101)
        body += (4 + 8 * n).to_bytes(4, "little") + bytes(4 + 8 * n) + words(*branches)
        body += words(0, 0) if n else words(2, 0, 0, 0, 16, 0, 0, 8)
        body += words(1, 2, 3, 2, 0xA0 + n, 0xB0 + n, 4, 5, 6, 7, 8, 0xAAAA, 0xBBBB)
        return record(9, body, m.USER)

    records = [m.mmap(None, b"/x/app"), full(0), full(1)]
    records[0] = record(1, records[0][8:] + task() + words(50, 4, 4, 0, 4), m.USER)
    capture = opened(m.filed(records, [(attr, [4])], {6: m.text(b"x86_64")}))
    assert samples(capture, "time_ns", "cpu", "weight", "data_address", "regs") == [
        (100 + n, n, 10 + n, 0xDA7A + n, {"ax": 0xA0 + n, "bx": 0xB0 + n}) for n in (0, 1)
    ]
    assert samples(capture, "stack")[1][:2] == ["app+0x1", "app+0x100"]
    assert capture.info()["complete"]


def test_a_sample_of_the_largest_size_is_kept(opened):
    attr = m.attr(m.PLAIN | m.REGS_USER | m.STACK_USER, user=1)
    room = 65528 - 9 * 8
    body = sample(5)[8:] + words(2, 0, room) + bytes(room) + words(room)
    capture = opened(m.filed([record(9, body, m.USER), record(9, body, m.USER)], [(attr, [])]))
    assert (capture.info()["samples"], capture.info()["complete"]) == (2, True)


@both_forms
def test_unknown_records_and_payloads_are_skipped(opened, form):
    decoy = sample(9) * 3
    strange = [
        *(record(kind, decoy) for kind in (40, 99, 4000, 4000)),
        record(100, b"odd"),
        record(66, words(len(decoy))) + decoy,
        record(71, words(len(decoy), 0, 0, 0, 0)) + decoy,
    ]
    capture = opened(form([sample(1), *strange, sample(2)]))
    assert samples(capture, "time_ns") == [1, 2]
    assert capture.warnings == []


@both_forms
@pytest.mark.parametrize("kind", [81, 83])
def test_records_can_span_compressed_ones(opened, form, kind):
    plain, packer = b"".join(map(sample, range(1, 101))), zstd_module().ZstdCompressor()
    records = []
    for start in range(0, len(plain), 333):
        packed = packer.compress(plain[start : start + 333], packer.FLUSH_BLOCK)
        records += [record(kind, packed if kind == 81 else words(len(packed)) + m.padded(packed))]
        records += [ROUND]
    capture = opened(form(records))
    assert samples(capture, "time_ns") == list(range(1, 101))
    assert capture.warnings == []


@pytest.mark.parametrize("field", [m.ID, m.IDENTIFIER])
def test_samples_go_to_their_events(opened, field):
    def of(event_id, time_ns):
        fields = [words(CODE), task(), words(time_ns), words(1)]
        fields.insert(3 if field == m.ID else 0, words(event_id))
        return record(9, b"".join(fields), m.USER)

    events = [(m.attr(m.PLAIN | field, config=n), ids) for n, ids in enumerate([[7, 8], [3]])]
    capture = opened(m.piped([of(3, 1), of(8, 2), of(7, 3)], events))
    assert samples(capture, "event") == ["instructions", "cycles", "cycles"]


def test_events_that_no_id_tells_apart_are_not_taken_for_the_first(opened):
    capture = opened(m.filed([sample(1)], [(m.attr(), []), (m.attr(config=1), [])]))
    assert (capture.info()["samples"], capture.info()["complete"]) == (0, False)


@pytest.mark.parametrize("has_times", [True, False])
def test_records_without_times_keep_their_order(opened, has_times):
    attr = m.attr(m.IP | m.TID | m.TIME * has_times, flags=0)

    def bare(time_ns):
        return record(9, words(CODE) + task() + words(time_ns) * has_times, m.USER)

    first = [m.comm(None, b"one"), m.mmap(None, b"/x/one"), bare(100)]
    second = [m.comm(None, b"two"), m.mmap(None, b"/x/two"), bare(200)]
    capture = opened(m.filed(first + second, [(attr, [])]))
    assert samples(capture, "name", "stack", "weight", "cpu") == [
        ("one", ["one+0x0"], 1000, None),
        ("two", ["two+0x0"], 1000, None),
    ]
    assert warns(capture, "has no times") != has_times


def test_what_perf_found_running_is_no_event_and_inherits_nothing(opened):
    fork = struct.pack("<iiiiQ", 8, m.PID, 8, m.PID, 0)
    found = [m.comm(0, b"parent"), m.mmap(0, b"/x/parent"), record(7, fork + m.trailer(0))]
    found += [m.comm(0, b"child", pid=8), m.mmap(0, b"/x/data", misc=m.USER | 1 << 13, pid=8)]
    capture = opened(m.filed([*found, sample(10**9), sample(3 * 10**9, pid=8)]))
    assert samples(capture, "name", "stack") == [
        ("parent", ["parent+0x0"]),
        ("child", ["[unknown]"]),
    ]
    assert {event["type"] for event in capture.events()} == {"sample", "counting"}
    assert capture.info()["duration_s"] == 2
    assert {row["pid"]: row["parent_pid"] for row in capture.report("process")["rows"]}[8] == m.PID


@pytest.mark.parametrize(("total", "lost"), [(30, 32), (45, 47)])
def test_a_loss_is_counted_once(opened, total, lost):
    records = [
        *(record(2, words(1, count) + m.trailer(count)) for count in (10, 20)),
        record(13, words(2) + m.trailer(25)),  # by the hardware
        record(13, words(total) + m.trailer(0)),  # perf's sum of what the rings lost
        record(13, words(500) + m.trailer(0), misc=1 << 15),  # what a filter dropped
    ]
    assert opened(m.filed(records, [(m.attr(read=1 << 4), [])])).info()["lost"] == lost


@pytest.mark.parametrize("base", [0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_9000_0000])
def test_the_kernel_is_named_from_perfs_cache_wherever_it_lay(opened, home, base):
    module, build_id = 0xFFFF_FFFF_C000_0000, bytes(range(1, 21))
    cached = home / ".debug/.build-id/01" / build_id[1:].hex() / "kallsyms"
    records = [
        m.mmap(0, b"[kernel.kallsyms]_text", base, 0x3000, base, m.KERNEL, pid=-1),
        m.mmap(0, b"/lib/modules/snd-usb.ko.xz", module, 0x40000, 0, m.KERNEL, pid=-1),
        sample(1, base + 0x1010, misc=m.KERNEL),
        sample(2, module + 0x30000, misc=m.KERNEL),
        sample(3, base + 0x1010, misc=m.GUEST_KERNEL),
    ]
    content = m.filed(records, features={2: m.build_id(b"[kernel.kallsyms]", build_id, m.KERNEL)})
    assert samples(opened(content), "stack") == [["[kernel]"], ["[snd_usb]"], ["[guest]"]]
    assert warns(opened(content), "perf archive")
    cached.parent.mkdir(parents=True)
    cached.write_text(
        "0000000000001000 A per_cpu\nffffffff81000000 T _text\nffffffff81001000 T schedule\n"
        "ffffffff81001004 d data\nffffffff81001008 t __pfx_other\nffffffff81002000 T other\n"
        f"{module + 0x30000:x} t of_another_boot\t[snd_usb]\n"
    )
    assert samples(opened(content), "stack") == [["schedule"], ["[snd_usb]"], ["[guest]"]]
    assert not warns(opened(content), "perf archive")


def test_a_jit_map_is_used_only_if_it_was_written_during_the_recording(opened):
    pid, here = 2**30 + os.getpid(), os.uname()  # no process has such an id
    now_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    features = {3: m.text(here.nodename.encode()), 4: m.text(here.release.encode())}
    records = [m.mmap(now_ns, b"//anon", pid=pid), sample(now_ns + 1, pid=pid)]
    content, path = m.filed(records, features=features), Path(f"/tmp/perf-{pid}.map")
    name = "py::a_function_that_a_jit_compiled:/home/someone/work.py"
    try:
        path.write_text(f"{CODE:x} 10 {name}\n")
        assert samples(opened(content), "stack") == [[name]]
        for date_s in (1, time.time() + 3600):
            os.utime(path, (date_s, date_s))
            assert samples(opened(content), "stack") != [[name]]
    finally:
        path.unlink()


def test_a_flush_comes_only_after_all_that_is_older(tmp_path):
    # Two rings, of which the second is always drained a round late.
    rounds = [sample(1000 * n + 900) * 15_000 + sample(1000 * n - 50) + ROUND for n in range(1, 11)]
    (tmp_path / "perf.data").write_bytes(m.filed(rounds))
    flushed_ns = flushes = 0
    for frame in Source(str(tmp_path / "perf.data")).frames():
        if frame.kind == "flush":
            flushed_ns, flushes = frame.body["time_ns"], flushes + 1
        elif frame.kind == "data":
            assert min(memoryview(frame.body["data"]).cast("Q")[4::6]) >= flushed_ns
    assert 2 <= flushes < len(rounds)


def large_rounds(count, each):
    """Two CPUs that take samples in turn, and whose rings each hold `each` of them at a round."""
    return [
        record(9, words(CODE) + task() + words(1000 + 2 * number + cpu, cpu, 1), m.USER)
        + ROUND * (cpu and number % each == each - 1)
        for first in range(0, count * each, each)
        for cpu in (0, 1)
        for number in range(first, first + each)
    ]


@pytest.mark.parametrize("is_cut", [False, *thorough(True)])
def test_a_large_round_is_passed_on_in_pieces_and_in_order(tmp_path, is_cut):
    each = 200_000  # 9.6 MB
    content = m.piped(large_rounds(3, each), [(m.attr(m.PLAIN | m.CPU), [])])
    (tmp_path / "perf.data").write_bytes(content[: -20 if is_cut else None])
    markers, times, unmarked = [0], {0: [], 1: []}, [0]
    for frame in Source(str(tmp_path / "perf.data")).frames():
        if frame.kind == "flush":
            markers.append(frame.body["time_ns"])
            unmarked.append(0)
        elif frame.kind == "data":
            own = memoryview(frame.body["data"]).cast("Q")[4::6].tolist()
            assert min(own) >= markers[-1]
            times[frame.body["cpu"]] += own
            unmarked[-1] += len(frame.body["data"])
    end_ns = 1000 + 6 * each
    assert times[0] == list(range(1000, end_ns, 2))
    assert times[1] == list(range(1001, end_ns - 2 * is_cut, 2))
    assert markers == sorted(set(markers))
    if is_cut:  # two rounds ended, so only the first is known to be whole
        assert markers[-1] == 999 + 2 * each
    else:
        assert max(unmarked) < 8 << 20


def test_what_is_not_read_is_refused_by_name(opened, tmp_path):
    with pytest.raises(gatorpy.CaptureError, match="big-endian"):
        opened(b"2ELIFREP" + bytes(200))
    with pytest.raises(gatorpy.CaptureError, match="--threads"):
        opened(m.filed([ROUND], features={24: words(1)}))
    (tmp_path / "perf.data").rename(tmp_path / "data")
    with pytest.raises(gatorpy.CaptureError, match="--threads"):
        gatorpy.open(tmp_path)


@pytest.fixture
def aarch64_program(tmp_path):
    source = """
    __attribute__((noipa)) int leaf(int x) { return x * 3; }
    __attribute__((noipa)) int caller(int x) { return leaf(x) + 1; }
    int main(int n, char **words) { return caller(n) + 1; }
    """
    (tmp_path / "root/bin").mkdir(parents=True)
    path = build(tmp_path / "root/bin/app", "-O2", compiler="aarch64-linux-gnu-gcc", source=source)
    listing = output("aarch64-linux-gnu-objdump", "-d", path)
    calls = {name: int(at, 16) for at, name in re.findall(r"(\w+):.*\tbl\t.*<(\w+)>", listing)}
    return path, extents(path)["leaf"][0], calls["leaf"] + 4, calls["caller"] + 4


def with_link_register(program, *features):
    """As `perf record -g` writes it on AArch64: one sample in the leaf, and one in its caller."""
    _, leaf, in_caller, in_main = program
    attr = m.attr(m.PLAIN | m.CALLCHAIN | m.REGS_USER, user=1 << 30)

    def chained(time_ns, pc):
        fields = words(CODE + pc) + task() + words(time_ns, 1)
        chain = words(3, 2**64 - 512, CODE + pc, CODE + in_main)
        return record(9, fields + chain + words(2, CODE + in_caller), m.USER)

    records = [m.mmap(1, b"/bin/app"), chained(2, leaf), chained(3, in_caller)]
    return m.filed(records, [(attr, [])], {6: m.text(b"aarch64"), **dict(features)})


@pytest.mark.slow
def test_the_link_register_gives_a_frameless_leafs_caller(tmp_path, aarch64_program):
    listed = m.build_id(b"/bin/app", build_id(aarch64_program[0]))
    (tmp_path / "perf.data").write_bytes(with_link_register(aarch64_program, (2, listed)))
    capture = gatorpy.open(tmp_path / "perf.data", sysroot=tmp_path / "root")
    assert samples(capture, "stack") == [["leaf", "caller", "main"], ["caller", "main"]]
    assert "unverified" not in str(capture.report()["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("place", ["sysroot", "symbols"])
def test_with_no_build_id_the_file_that_is_given_is_used_and_called_unverified(
    tmp_path, aarch64_program, place
):
    (tmp_path / "perf.data").write_bytes(with_link_register(aarch64_program))
    [row, *_] = gatorpy.open(tmp_path / "perf.data").report()["rows"]
    assert row["function"].startswith("app+0x")
    report = gatorpy.open(tmp_path / "perf.data", **{place: tmp_path / "root"}).report()
    assert {row["function"] for row in report["rows"]} == {"leaf", "caller", "main"}
    assert any("unverified" in text and "/bin/app" in text for text in report["warnings"])
