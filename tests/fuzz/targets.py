"""Each target takes any two bytes or more, and raises only if gatorpy is at fault."""

from collections.abc import Callable
from typing import NamedTuple

import msgpack

from gatorpy.errors import CaptureError
from gatorpy.formats.stream import framing
from gatorpy.read.perf_data import walk
from tests.fuzz import binaries, boards, kernel_files, spoiling, texts
from tests.fuzz.consumers import COMMANDS, consume
from tests.support.made_up import encode
from tests.support.made_up_records import Tracepoints

SHORTEST = 2
# Numbers are parsed in C, where coverage can't lead a fuzzer to these.
PIECES = [b"\0", b"\xff", b"\n", b" ", b"-", b",", b":", b"/", b"=", b"9" * 20, b"nan", b"\xc2\xb2"]


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    runs_commands: bool = False


def decoded(data, step):
    decoder, frames = framing.Decoder(), []
    try:
        for at in range(0, len(data), step):
            frames += decoder.feed(data[at : at + step])
        frames += decoder.finish()
    except CaptureError as refusal:
        return str(refusal)
    return frames, decoder.damaged_bytes + decoder.cut_bytes


def split_frames(data):
    assert repr(decoded(data, len(data))) == repr(decoded(data, data[-1] + 1))  # repr, for NaN


def bodies(data):
    """A command, a frame, and any bytes for its body, under a true checksum."""
    frames = spoiling.frames_of(0)
    place = data[1] % len(frames)
    parts = [framing.encode(kind, number, body) for number, (kind, body) in enumerate(frames)]
    parts[place] = spoiling.framed(frames[place][0], place, data[2:])
    consume(b"".join(parts), COMMANDS[data[0] % len(COMMANDS)])


def _body_seeds():
    bodies = [msgpack.packb(body) for _, body in spoiling.frames_of(0)]
    return [bytes([number, number]) + body for number, body in enumerate(bodies)]


def _scripted(spoil, count):
    """A command, one of `count` sound inputs, and a script that spoils it."""

    def run(data):
        consume(spoil(data[1] % count, data[2:]), COMMANDS[data[0] % len(COMMANDS)])

    seeds = [bytes([n, n % count, n, 0, 0, n]) for n in range(len(COMMANDS))]
    return Target(run, lambda: seeds, runs_commands=True)


def walked(data, step):
    walker = walk.Walker()
    items = [item for at in range(0, len(data), step) for item in walker.feed(data[at : at + step])]
    items += walker.feed(b"", is_last=True)
    return b"".join(item.data for item in items), walker.is_damaged


def perf_walk(data):
    assert walked(data, len(data)) == walked(data, data[-1] + 1)


def _perf_data(number, script):
    return spoiling.with_wrong_words(boards.perf_files()[number], script)


TARGETS = {
    "framing": Target(split_frames, lambda: [encode(spoiling.frames_of(4)[-4:])]),
    "bodies": Target(bodies, _body_seeds, runs_commands=True),
    "values": _scripted(spoiling.with_wrong_values, boards.CAPTURES),
    "records": _scripted(spoiling.with_wrong_records, boards.CAPTURES),
    "perf-data": _scripted(_perf_data, boards.PERF_FILES),
    "perf-walk": Target(perf_walk, lambda: [boards.perf_files()[1][16:]]),
    "tracepoints": Target(
        texts.tracepoint_format,
        lambda: [Tracepoints().format(name).encode() for name in Tracepoints().layouts],
    ),
    "unwind": Target(binaries.unwind, binaries.table_seeds),
    "expressions": Target(
        binaries.expression, lambda: [bytes.fromhex("7708 8000 3f1a 3b2a 3324 2206")]
    ),
    "elf": Target(binaries.elf, binaries.elf_seeds),
    "go": Target(binaries.go_table, binaries.go_seeds),
    "proc": Target(kernel_files.proc_files, lambda: kernel_files.PROC_FILES),
    "machine": Target(
        kernel_files.machine_files, lambda: kernel_files.seeds_of(kernel_files.MACHINE)
    ),
    "sensors": Target(
        kernel_files.sensor_files, lambda: kernel_files.seeds_of(kernel_files.SENSORS)
    ),
    "events": Target(texts.event_names, lambda: texts.EVENT_LISTS),
    "jit": Target(texts.jit_map, lambda: [b"1000 20 a b\n0x1010 0x8 c\r\n"]),
    "python": Target(texts.python_lines, lambda: [b"\1\3\x80\0\xe8\2\nclass A:\n def f():"]),
    "kallsyms": Target(
        texts.kallsyms, lambda: [b"1000 T _stext\n1000 t _ZN1a1bEv\n2000 t b\t[wifi]\n"]
    ),
    "marks": Target(texts.mark_lines, lambda: [b"load\r\n@999999999 run\n\n" + b"x" * 300]),
}
