"""A damaged frame is read from its spare copy, or at least is known by its kind."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatorpy
from gatorpy.cli.main import main
from gatorpy.formats.stream.framing import Decoder, Frame
from gatorpy.formats.stream.spares import Encoder, Repairer
from tests.support import made_up
from tests.support.made_up import MadeUp, packed
from tests.support.made_up_reading import EVERY_BY, busy_board, info, read, rows
from tests.support.tiers import thorough

SECTOR = 4096
MENDED = "parts of the capture are damaged, and are read from spare copies."
LEFT_OUT = "parts of the capture are damaged, and what they held is left out."
MAY_BE_WRONG = f"{LEFT_OUT} It is not known what that was, so figures and names may be wrong."


def spared(frames):
    """All of which have copies: without symbols, and with every record in the side band."""
    frames = [frame for frame in frames if frame[0] not in ("kallsyms", "vdso")]
    return [(k, body | {"ring": "sideband"} if k == "data" else body) for k, body in frames]


FRAMES = spared(busy_board().frames())
KINDS = sorted({kind for kind, _ in FRAMES} - {"trailer"})


def filler(size):
    return "later", {"text": "x" * size}


def pieces(frames):
    encoder = Encoder()
    return [encoder.encode(kind, body) for kind, body in frames]


def spoilt(parts, *places):
    parts = [bytearray(part) for part in parts]
    for place in places:
        parts[place][-1] ^= 1
    return b"".join(parts)


def first(kind, frames=FRAMES):
    return [kind for kind, _ in frames].index(kind)


def everything(capture):
    found = [capture.info(), *(capture.report(by) for by in EVERY_BY)]
    warnings = [one.pop("warnings") for one in found]
    return found, list(capture.events()), warnings[0]


def test_the_copies_change_nothing_in_a_sound_capture():
    assert read(b"".join(pieces(FRAMES)), everything) == read(made_up.encode(FRAMES), everything)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds",
    [KINDS, *([kind] for kind in KINDS[:4]), *thorough(*([kind] for kind in KINDS[4:]))],
    ids="+".join,
)
def test_damage_to_a_frame_with_a_copy_costs_nothing_and_is_told(kinds):
    *whole, warnings = read(made_up.encode(FRAMES), everything)
    found = read(spoilt(pieces(FRAMES), *map(first, kinds)), everything)
    assert found == (*whole, [MENDED, *warnings])


@pytest.mark.slow
def test_no_sector_but_the_last_holds_both_a_frame_and_its_copy():
    frames = [one for frame in FRAMES for one in (frame, filler(700))][:-1]
    frames[-1:-1] = [filler(700)] * 100
    data = b"".join(parts := pieces(frames))
    whole = read(data, lambda capture: list(capture.events()))
    for at in range(0, len(data) - len(parts[-1]) - SECTOR, SECTOR):
        found = data[:at] + bytes(SECTOR) + data[at + SECTOR :]
        assert read(found, lambda it: (list(it.events()), it.warnings[0])) == (whole, MENDED)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.sampled_from([0, 3000, 20_000, 70_000]), st.booleans()), max_size=25))
def test_whichever_frames_go_each_is_mended_if_its_copy_is_left(plan):
    frames = [*(filler(size) for size, _ in plan), ("trailer", {})]
    parts = pieces(frames)
    left = [n for n in range(len(parts)) if n == len(plan) or not plan[n][1]]
    copied = [c[0] for n in left for c in msgpack.unpackb(parts[n])[4].get("spares", [0, []])[1]]
    decoder, mender, found = Decoder(), Repairer(), []
    for frame in decoder.feed(b"".join(parts[n] for n in left)):
        found += mender.feed(frame, decoder.newest_start)
    assert found == [Frame(frames[n][0], n, frames[n][1]) for n in sorted({*left, *copied})]


def test_frames_wait_no_further_for_a_copy_than_it_can_be():
    mender = Repairer()
    passed = [len(list(mender.feed(Frame("data", n, {}), n * 1024))) for n in range(1, 100)]
    assert passed == [0] * 32 + [33] + [1] * 66


def test_lost_records_are_told_and_so_is_a_loss_of_unknown_kind():
    frames = busy_board().frames()
    place = first("data", frames)
    known = info(spoilt(pieces(frames), first("event", frames), place))
    assert (known["complete"], known["warnings"][0]) == (False, LEFT_OUT)
    bare = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(frames)]
    assert info(spoilt(bare, place))["warnings"][0] == MAY_BE_WRONG


def test_lost_symbols_cost_no_time():
    made = MadeUp(scope="workload")
    made.add(12, "kallsyms", **packed(b"1000 T lost\n"))
    made.slices(0, 1, 10, 30, 0)
    data = spoilt(pieces(frames := made.frames()), first("kallsyms", frames))
    assert rows(data, "thread", "cpu_s") == {10: 0.029}
    assert (info(data)["complete"], info(data)["warnings"][0]) == (False, LEFT_OUT)


def test_copies_are_not_believed_once_the_frames_have_other_numbers():
    bodies = [msgpack.unpackb(part, strict_map_key=False)[1::3] for part in pieces(FRAMES)]
    bodies.insert(1, filler(1))
    parts = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(bodies)]
    assert info(spoilt(parts, 1 + first("event")))["warnings"][0] == MAY_BE_WRONG


@pytest.mark.parametrize(
    "copies", [None, 7, [7], [[1]], [[True, "cpu", {}]], [[1, 2, {}]], [[1, "cpu", 3]]], ids=repr
)
def test_malformed_copies_mend_nothing(copies):
    frames = [*FRAMES[:-1], ("trailer", FRAMES[-1][1] | {"spares": [len(FRAMES) - 1, copies]})]
    parts = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(frames)]
    assert info(spoilt(parts, 1))["warnings"][0] == MAY_BE_WRONG


def test_packing_a_mended_capture_gives_a_sound_one_whose_maps_have_copies(tmp_path):
    made = MadeUp()
    made.process(10, b"app")
    for ms, path in ((20, b"/lib/a"), (40, b"/lib/b")):
        made.mmap(ms, 10, 1 << 40, path)
        made.sample(ms + 5, 10, (1 << 40) + 1)
    old, new = tmp_path / "old.gpy", tmp_path / "new.gpy"
    old.write_bytes(spoilt(pieces(made.frames()), 0))
    assert main(["pack", str(old), "-o", str(new), "--compress", "none"]) == 0
    assert MENDED not in gatorpy.open(new).warnings

    def leaves(capture):
        found = [event["stack"][0] for event in capture.events() if event["type"] == "sample"]
        return found, capture.warnings[0]

    damaged = new.read_bytes().replace(b"/lib/b\0", b"/lib/?\0", 1)
    assert read(damaged, leaves) == (["a+0x1", "b+0x1"], MENDED)
