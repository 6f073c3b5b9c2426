"""Which of the kernel's symbols a capture keeps."""

import re
from pathlib import Path

import pytest

from gatorpy.formats.stream.compression import decompress
from gatorpy.linux.kernel_code import code_symbols, read_kallsyms
from gatorpy.record.binaries.kallsyms import Kallsyms

KEPT = ("T _stext", "t local", "W weak", "w weaker", "t probe\t[driver]", "T x__pfx_y")
DROPPED = ("A per_cpu", "T __pfx_read", "t $x", "D jiffies", "b zeroed\t[driver]", "r table")


@pytest.mark.parametrize("digits", [8, 16])
@pytest.mark.parametrize("rows", [DROPPED + KEPT + DROPPED, KEPT + DROPPED + KEPT, DROPPED, ()])
def test_only_code_is_kept_wherever_a_piece_begins_and_ends(digits, rows):
    def text(some):
        return "".join(f"{0xC0DE:0{digits}x} {row}\n" for row in some).encode()

    assert code_symbols(text(rows)) == text(row for row in rows if row in KEPT)


def read_ahead():
    (kallsyms := Kallsyms()).read_ahead("zlib")
    return [decompress(body.get("codec", "none"), body["data"]) for body in kallsyms.take()]


@pytest.mark.parametrize("read", [read_kallsyms, read_ahead])
def test_this_kernels_come_whole_in_pieces_of_whole_lines(read):
    def of_the_core(text):  # modules and BPF programs can come and go meanwhile
        return re.sub(rb"(?m)^.*\t.*\n", b"", text)

    pieces = list(read())
    assert all(piece.endswith(b"\n") for piece in pieces if piece)
    whole = code_symbols(Path("/proc/kallsyms").read_bytes())
    assert of_the_core(b"".join(pieces)) == of_the_core(whole) != b""
