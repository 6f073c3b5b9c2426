"""The ring reader against a fake kernel, for what no test machine reaches: the head's wrap."""

import mmap
import os
import struct

import pytest

from gatorpy.linux.perf import ring
from gatorpy.linux.perf.ordering import Libatomic, Membarrier, Plain


@pytest.mark.parametrize("order", [Plain, Membarrier, Libatomic])
@pytest.mark.parametrize(("page_bytes", "head_bits"), [(4096, 32), (65536, 64)])
def test_bytes_come_out_in_order_across_the_end_and_the_wrap(
    monkeypatch, order, page_bytes, head_bits
):
    monkeypatch.setattr(ring, "PAGE_BYTES", page_bytes)
    monkeypatch.setattr(ring, "memory_order", order)
    size = 2 * page_bytes
    with os.fdopen(os.memfd_create("ring"), "r+b") as file:
        file.truncate(page_bytes + size)
        with mmap.mmap(file.fileno(), 0) as kernel, ring.Ring(file.fileno(), size) as reader:
            assert reader.take() == b""
            head = reader._tail = 2**32 - 3 * size + 8
            for turn in range(12):
                written = bytes([turn + 1]) * (size // 2 + 24)
                for index, byte in enumerate(written):
                    kernel[page_bytes + (head + index) % size] = byte
                head = (head + len(written)) % 2**head_bits
                struct.pack_into("=Q", kernel, ring.HEAD_OFFSET, head)
                assert reader.take() == written
                assert struct.unpack_from("=Q", kernel, ring.TAIL_OFFSET) == (head,)
