"""A real capture, with the newer kinds, that is cut or damaged."""

import itertools
import json
from random import Random

import msgpack
import pytest

import gatorpy
from gatorpy.cli.main import main
from gatorpy.formats.stream.framing import Decoder
from tests.faults.trial import EVERY_FAULT
from tests.support import needs
from tests.support.cli import Cli

pytestmark = pytest.mark.slow
FAULTS = 100
MENDED = "damaged, and are read from spare copies"


@pytest.fixture(scope="module")
def real(tmp_path_factory, program):
    """Each frame's kind and body, and its bytes. The kernel's symbols would only cost time."""
    needs.root()
    cli = Cli(tmp_path_factory.mktemp("spoilt"), is_root=True)
    (cli.folder / "few").write_text("ffffffff81000000 T _text\n")
    needs.namespace("mount")
    cli = cli.under("unshare", "-m", "sh", "-c", 'mount --bind few /proc/kallsyms; exec "$@"', "-")
    phase = f"echo $n > /dev/fd/$GATORPY_MARK_FD; echo touch {FAULTS} | {program('ordeal', '-O1')}"
    script = f"for n in 1 2 3; do {phase}; sleep 0.25; done"
    flags = ("--last", "1m", "--marks", "--off-cpu", *EVERY_FAULT, "--workload-only")
    cli("record", *flags, "--", "sh", "-c", script)
    data = (cli.folder / "capture.gpy").read_bytes()
    unpacker, frames, at = msgpack.Unpacker(strict_map_key=False), [], 0
    unpacker.feed(data)
    for _, kind, _, _, body in unpacker:
        frames.append((kind, body, data[at : unpacker.tell()]))
        at = unpacker.tell()
    return frames


def through_every_reader(tmp_path, capsys, data, warning):
    """Returns the samples, of which all agree on the number."""
    (path := tmp_path / "spoilt.gpy").write_bytes(data)

    def run(*words):
        assert main([*words, "--no-inline", str(path)]) == 0
        out, err = capsys.readouterr()
        assert warning in err or warning in out
        return out

    events = map(json.loads, run("dump").splitlines())
    samples = [(e["time_ns"], e["tid"]) for e in events if e["type"] == "sample"]
    run("report")
    run("report", "--tree")
    run("export", "--to", "folded", "-o", str(folded := tmp_path / "stacks.folded"))
    lines = [line for line in folded.read_text().splitlines() if "[unsampled]" not in line]
    assert sum(int(line.split()[-1]) for line in lines) == len(samples)
    info = gatorpy.open(path).info()
    assert (info["samples"], info["complete"]) == (len(samples), warning in ("", MENDED))
    return samples


def decoded(data):
    decoder = Decoder()
    return [frame.sequence for frame in (*decoder.feed(data), *decoder.finish())]


def test_a_cut_at_any_byte_costs_only_the_frame_that_it_is_in(real):
    for (*_, before), (*_, frame) in itertools.pairwise(real):
        for size in range(len(frame)) if len(frame) < 100 else (*range(40), len(frame) - 1):
            assert len(decoded(before + frame[:size])) == 1


def test_every_reader_reads_up_to_a_cut(real, tmp_path, capsys):
    data = b"".join(frame for *_, frame in real)
    whole, counts = through_every_reader(tmp_path, capsys, data, ""), []
    assert len(whole) > 3 * FAULTS
    for size in [*sorted(Random(0).sample(range(len(real[0][2]), len(data)), 3)), len(data) - 1]:
        samples = through_every_reader(tmp_path, capsys, data[:size], "cut short")
        assert set(samples) <= set(whole)
        counts.append(len(samples))
    assert counts == sorted(counts)
    assert counts[-1] == len(whole)


def test_a_damaged_frame_of_any_kind_costs_only_itself(real, tmp_path, capsys):
    random, pieces = Random(0), [frame for *_, frame in real]
    whole = through_every_reader(tmp_path, capsys, b"".join(pieces), "")
    places = {(kind, body.get("ring")): n for n, (kind, body, _) in enumerate(real[:-1])}
    assert {"mark", "running", "process", "file", "event"} <= {kind for kind, _ in places}
    for (kind, ring), place in places.items():
        spoilt = bytearray(pieces[place])
        spoilt[random.randrange(len(spoilt))] ^= 1 << random.randrange(8)
        data = b"".join([*pieces[:place], spoilt, *pieces[place + 1 :]])
        assert decoded(data) == [number for number in range(len(real)) if number != place]
        if ring == "data":
            without = through_every_reader(tmp_path, capsys, data, "damaged")
            (tmp_path / "alone.gpy").write_bytes(_with_only(real, place))
            alone = gatorpy.open(tmp_path / "alone.gpy").info()["samples"]
            assert len(without) == len(whole) - alone
        else:
            warning = "is left out" if kind in ("kallsyms", "vdso", "names") else MENDED
            assert through_every_reader(tmp_path, capsys, data, warning) == whole


def _with_only(real, place):
    others = {n for n, (_, body, _) in enumerate(real) if body.get("ring") == "data"} - {place}
    return b"".join(frame for n, (*_, frame) in enumerate(real) if n not in others)
