"""A damaged frame that others depend on is read from its spare copy."""

import msgpack
import pytest

import gatorpy
from gatorpy.cli.main import main
from gatorpy.formats.spares import REACH_BYTES, Encoder, Mender
from gatorpy.formats.stream import Frame
from tests.support import made_up
from tests.support.made_up_reading import EVERY_BY, busy_board, info, read

FRAMES = busy_board().frames()
MENDED = "parts of the capture are damaged, but it has spare copies of them all."
DEPENDED_ON = ["header", "tracepoint", "event", "cpu", "workload", "counting", "reading", "hotplug"]
BULK = ("later", {"data": bytes(1000)})


def pieces(frames):
    encoder = Encoder()
    return [encoder.encode(kind, body) for kind, body in frames]


def spoilt(parts, *places, at=-1):
    parts = [bytearray(part) for part in parts]
    for place in places:
        parts[place][at] ^= 1
    return b"".join(parts)


def first(kind):
    return [kind for kind, _ in FRAMES].index(kind)


def everything(capture):
    found = [capture.info(), *(capture.report(by) for by in EVERY_BY)]
    warnings = [one.pop("warnings") for one in found]
    return found, list(capture.events()), warnings[0]


def test_the_copies_change_nothing_in_a_sound_capture():
    assert read(b"".join(pieces(FRAMES)), everything) == read(made_up.encode(FRAMES), everything)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [*([kind] for kind in DEPENDED_ON), DEPENDED_ON], ids="+".join)
def test_damage_to_what_others_depend_on_costs_nothing_and_is_told(kinds):
    *whole, warnings = read(made_up.encode(FRAMES), everything)
    found = read(spoilt(pieces(FRAMES), *map(first, kinds)), everything)
    assert found == (*whole, [MENDED, *warnings])


def test_a_wrong_first_byte_does_not_make_a_capture_foreign():
    found = info(spoilt(pieces(FRAMES), 0, at=0))
    assert (found["complete"], found["warnings"][0]) == (True, MENDED)


def test_records_that_are_lost_beside_a_mended_frame_are_still_told():
    found = info(spoilt(pieces(FRAMES), first("event"), first("data")))
    assert not found["complete"]
    assert "left out" in found["warnings"][0]


@pytest.mark.parametrize("size", [10, 1000, REACH_BYTES - 300, 3 * REACH_BYTES])
def test_copies_do_not_wait_for_a_flush_that_is_far_off(size):
    bulk = [("later", {"data": bytes(size)})] * (2 * REACH_BYTES // size + 2)
    frames = [FRAMES[0], *bulk[:5000], *FRAMES[1:]]
    assert info(spoilt(pieces(frames), 0))["warnings"][0] == MENDED


def test_frames_wait_no_further_for_a_copy_than_it_can_be():
    mender = Mender()
    passed = [len(mender.feed(Frame("data", n, {}), n * 1024)) for n in range(1, 100)]
    assert passed == [0] * 64 + [65] + [1] * 34


def test_copies_are_not_believed_once_the_frames_have_other_numbers():
    bodies = [msgpack.unpackb(part, strict_map_key=False)[1::3] for part in pieces(FRAMES)]
    bodies.insert(1, BULK)
    parts = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(bodies)]
    assert not info(spoilt(parts, 1 + first("event")))["complete"]


@pytest.mark.parametrize(
    "copies", [None, 7, [7], [[1]], [[True, "cpu", {}]], [[1, 2, {}]], [[1, "cpu", 3]]], ids=repr
)
def test_malformed_copies_mend_nothing(copies):
    place = first("flush")
    frames = [*FRAMES[:place], ("flush", FRAMES[place][1] | {"spares": [place, copies]})]
    frames += FRAMES[place + 1 :]
    parts = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(frames)]
    assert not info(spoilt(parts, 1))["complete"]


def test_packing_a_mended_capture_gives_a_sound_one_with_copies_of_its_own(tmp_path):
    (old := tmp_path / "old.gpy").write_bytes(spoilt(pieces(FRAMES), first("event")))
    new = tmp_path / "new.gpy"
    assert main(["pack", str(old), "-o", str(new)]) == 0
    found, whole = gatorpy.open(new).info(), info(made_up.encode(FRAMES))
    assert (found["complete"], found["samples"]) == (True, whole["samples"])
    assert MENDED not in found["warnings"]
    assert info(new.read_bytes().replace(b"board", b"bored", 1))["warnings"][0] == MENDED
