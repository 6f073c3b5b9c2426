"""A damaged perf.data costs its own records, with a warning."""

import random
from contextlib import suppress

import pytest

import gatorpy
from gatorpy.formats.stream.compression import zstd_module
from gatorpy.read.perf_data import walk
from tests.read.perf_data import made_up as m
from tests.read.perf_data.made_up import ROUND, record, sample, words

SAMPLES = [sample(n) for n in range(1, 41)]
both_forms = pytest.mark.parametrize("form", [m.filed, m.piped])


def outcome(capture, warning):
    info = capture.info()
    assert not info["complete"]
    assert any(warning in text for text in info["warnings"]), info["warnings"]
    return capture.samples.time_ns.tolist()


@both_forms
def test_a_cut_file_is_read_up_to_the_cut(opened, form):
    assert outcome(opened(form(SAMPLES)[:-50]), "cut short") == list(range(1, 39))


def test_a_file_that_is_cut_among_its_features_keeps_its_records(opened):
    content = m.filed(SAMPLES, features={3: m.text(b"board"), 6: m.text(b"aarch64")})
    capture = opened(content[:-3])
    assert len(outcome(capture, "cut short")) == 40
    assert capture.info()["host"]["hostname"] == "board"


def test_a_file_that_perf_never_finished_is_read_to_its_end(opened):
    content = m.filed(SAMPLES)
    assert len(outcome(opened(content[:48] + words(0) + content[56:]), "never finished")) == 40


@both_forms
@pytest.mark.parametrize(
    "ruin",
    [
        bytes(40),
        b"\xff" * 40,
        b"\x09\0\0\0\x02\0\0\0" + sample(21)[8:],
        b"\x09\0\0\0\x02\0\x29\0" + sample(21)[8:],
        record(9, words(m.CODE), m.USER),
        sample(2**63 + 21),
        record(1, b"\x01" * 32, m.USER),
        b"odd",
    ],
    ids=["zeros", "ones", "no size", "odd size", "short", "time", "endless path", "unaligned"],
)
def test_a_damaged_record_costs_only_itself(opened, form, ruin):
    capture = opened(form([*SAMPLES[:20], ruin, *SAMPLES[21:]]))
    assert outcome(capture, "damaged") == [*range(1, 21), *range(22, 41)]


def test_a_long_run_of_records_stops_at_damage_and_at_a_payload(opened):
    many, decoy = [sample(n) for n in range(1, 3001)], sample(9999)
    trace = record(71, words(len(decoy), 0, 0, 0, 0)) + decoy
    capture = opened(m.filed([*many[:1000], trace, *many[1000:2000], bytes(16), *many[2000:]]))
    assert outcome(capture, "damaged") == list(range(1, 3001))


def test_a_size_that_swallows_the_next_record_is_noticed(opened):
    capture = opened(m.filed([record(9, SAMPLES[0][8:] + SAMPLES[1], m.USER), SAMPLES[2]]))
    assert outcome(capture, "damaged") == [1, 3]


def test_what_comes_before_damaged_compression_is_kept(opened):
    packer = zstd_module().ZstdCompressor()
    packed = packer.compress(b"".join(SAMPLES), packer.FLUSH_BLOCK)
    capture = opened(m.filed([record(81, packed), record(81, b"\xff" * 50), sample(41)]))
    assert outcome(capture, "damaged") == list(range(1, 42))


def test_a_compressed_record_can_grow_only_so_far(opened, monkeypatch):
    monkeypatch.setattr(walk, "_MAX_UNPACKED_BYTES", 1 << 20)
    packed = zstd_module().compress(record(40, bytes(65520)) * 40 + sample(2))
    with pytest.raises(gatorpy.CaptureError, match="over a limit: a record is larger than 1 MiB"):
        opened(m.filed([sample(1), record(81, packed)])).info()


def test_the_records_are_the_same_however_the_bytes_arrive():
    stream = b"".join(
        [*SAMPLES[:9], b"\xff" * 13, *SAMPLES[9:20], record(4000, b"x"), *SAMPLES[20:]]
    )
    walker = walk.Walker()
    items = [item for byte in stream for item in walker.feed(bytes([byte]))]
    items += walker.feed(b"", is_last=True)
    runs = [item.data for item in items if isinstance(item, walk.RecordRun)]
    assert b"".join(runs) == b"".join(SAMPLES)


@pytest.mark.slow
@both_forms
def test_no_damage_gets_past_the_reader(opened, form):
    fields = m.PLAIN | m.IDENTIFIER | m.CPU | m.CALLCHAIN | m.RAW | m.REGS_USER | m.STACK_USER

    def rich(n):
        head = words(1 + n % 2, m.CODE) + m.task() + words(n, n % 3, 1, 2, 2**64 - 512, m.CODE)
        return record(9, head + words(4, 2, 1, 2, 3, 16, 0, 0, 16), 1 + n % 2)

    def traced(plain):
        return record(plain[0], plain[8:] + words(0, 1), plain[4])

    events = [(m.attr(fields, config=n, user=0x1C0), [n + 1]) for n in (0, 1)]
    features = {2: m.build_id(b"/x/app", b"1" * 20), 3: m.text(b"board"), 6: m.text(b"x86_64")}
    features |= {7: words(3 | 3 << 32), 21: words(1, 9)}
    others = [m.comm(0, b"app"), m.mmap(0, b"/x/app"), m.mmap(1, b"/x/lib"), m.comm(2, b"new")]
    others += [m.mmap(0, b"[mod]", misc=m.KERNEL), record(2, words(1, 5) + m.trailer(3))]
    records = [*map(traced, others), *(rich(n) + ROUND for n in range(1, 9))]
    content, chance = form(records, events, features), random.Random(1)
    assert opened(content).info()["samples"] == 8
    for _ in range(60):
        ruined = bytearray(content)
        for _ in range(chance.choice([1, 3, 20])):
            at, size = chance.randrange(8, len(content)), chance.choice([1, 1, 2, 8])
            ruined[at : at + size] = chance.choice(
                [bytes(size), b"\xff" * size, chance.randbytes(size)]
            )
        with suppress(gatorpy.CaptureError):
            capture = opened(ruined[: chance.choice([None, None, chance.randrange(len(content))])])
            assert sum(event["type"] == "sample" for event in capture.events()) <= 8
            capture.report(chance.choice(["function", "thread", "cpu", "cluster"]))


@both_forms
def test_one_that_is_translated_on_another_core_reads_the_same(opened, form, monkeypatch):
    monkeypatch.setattr("gatorpy.read.source.source._AHEAD_BYTES", 0)
    monkeypatch.setattr("gatorpy.read.source.read_ahead._RUN_BYTES", 100)
    assert opened(form(SAMPLES)).info()["complete"]
    assert outcome(opened(form(SAMPLES)[:-50]), "cut short") == list(range(1, 39))
