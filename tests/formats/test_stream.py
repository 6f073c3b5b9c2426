"""Framing: what is whole is read, and damage costs only the frames that it touches."""

import msgpack
import pytest

from gatorpy.formats.stream import framing
from tests.support import made_up

FRAMES = [
    ("header", {"format": "gatorpy"}),
    ("data", {"cpu": 300, "data": bytes(range(256)) + b"\x95\xc4"}),
    ("notice", {"text": "naïve", "list": [1, None, 2.5]}),
    ("trailer", {}),
]
PIECES = [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(FRAMES)]
WHOLE = b"".join(PIECES)
ENDS = [len(b"".join(PIECES[: count + 1])) for count in range(len(PIECES))]


def decode(data, step=1 << 20):
    decoder, frames = framing.Decoder(), []
    for start in range(0, len(data), step):
        frames += decoder.feed(data[start : start + step])
    frames += decoder.finish()
    return [(frame.kind, frame.body) for frame in frames], decoder


def test_the_encoder_writes_what_the_specification_says():
    assert [framing.encode(kind, n, body) for n, (kind, body) in enumerate(FRAMES)] == PIECES


def test_stock_msgpack_walks_the_stream():
    unpacker = msgpack.Unpacker()
    unpacker.feed(WHOLE)
    assert [(kind, body) for _, kind, _, _, body in unpacker] == FRAMES


@pytest.mark.parametrize("step", [1, 7, len(WHOLE)])
def test_frames_are_the_same_however_the_bytes_arrive(step):
    frames, decoder = decode(WHOLE, step)
    assert (frames, decoder.damaged_bytes, decoder.cut_bytes) == (FRAMES, 0, 0)


def test_a_frame_is_given_as_soon_as_its_last_byte_arrives():
    decoder = framing.Decoder()
    arrivals = [at + 1 for at in range(len(WHOLE)) for _ in decoder.feed(WHOLE[at : at + 1])]
    assert arrivals == ENDS


def test_a_stream_cut_at_any_byte_reads_up_to_its_last_whole_frame():
    for size in range(len(WHOLE)):
        frames, decoder = decode(WHOLE[:size])
        count = sum(end <= size for end in ENDS)
        assert frames == FRAMES[:count]
        assert (decoder.damaged_bytes, decoder.cut_bytes) == (0, size - [0, *ENDS][count])


@pytest.mark.parametrize("step", [50, len(WHOLE)])
def test_any_flipped_bit_costs_its_own_frame_alone(step):
    for at in range(len(WHOLE)):
        hit = sum(end <= at for end in ENDS)
        for bit in range(8):
            data = bytearray(WHOLE)
            data[at] ^= 1 << bit
            frames, decoder = decode(bytes(data), step)
            assert frames == FRAMES[:hit] + FRAMES[hit + 1 :], (at, bit)
            assert decoder.damaged_bytes + decoder.cut_bytes == len(PIECES[hit])


def test_noise_between_frames_is_skipped_and_counted():
    noise = framing.FRAME_START + b"\xdb\xff\xff\xff\xff" + bytes(100)
    frames, decoder = decode(noise.join(PIECES))
    assert (frames, decoder.damaged_bytes) == (FRAMES, 3 * len(noise))


def test_a_frame_inside_another_frames_data_is_only_data():
    outer = ("data", {"data": WHOLE})
    assert decode(made_up.encode([outer]), step=9)[0] == [outer]
