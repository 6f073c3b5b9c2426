"""What `info`, `report` and `dump` print."""

import io
import json

import msgpack
import pytest

import gatorpy
from gatorpy.cli.main import main
from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, packed
from tests.support.made_up_reading import EVERY_BY, busy_board

HOSTILE = b"a) R (b\n\x1b[2J\xff\xe2\x80\xae"
AS_TEXT = "a) R (b\n\x1b[2J\\xff\u202e"
ESCAPED = r"a) R (b\n\x1b[2J\xff\u202e"


@pytest.fixture
def run(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)

    def command(made, *argv):
        (tmp_path / "capture.gpy").write_bytes(made.bytes())
        assert main(list(argv)) == 0
        return capsysbinary.readouterr()

    return command


def table(output):
    """The first, without its sampling errors."""
    lines = output.out.decode().partition("\n\n")[0].splitlines()[2:]
    return [[word for word in line.split() if not word.startswith("±")] for line in lines]


def hostile():
    made = MadeUp(hostname=AS_TEXT, rates={AS_TEXT: 1})
    made.workload(10, argv=[HOSTILE])
    made.process(10, HOSTILE)
    made.add(1, "kallsyms", **packed(b"%x T \x1b[2J\xff\n" % KERNEL_TEXT))
    made.add(2, "notice", code="any", text=AS_TEXT)
    made.sample(5, 10, CODE)
    made.sample(6, 10, KERNEL_TEXT)
    made.slices(10, 50, 0)
    return made


@pytest.mark.parametrize("argv", [["info"], *(["report", "--by", by] for by in EVERY_BY)], ids=str)
def test_names_with_line_ends_escapes_and_bad_bytes_stay_text(run, argv):
    for printed in run(hostile(), *argv):
        assert ESCAPED in printed.decode()
        assert printed.decode().replace("\n", "").isprintable()
    assert run(hostile(), *argv, "--json").out.decode("ascii").replace("\n", "").isprintable()


def test_json_and_msgpack_keep_such_names_whole(run):
    lines = run(hostile(), "dump").out.decode("ascii").splitlines()
    found = list(map(json.loads, lines))
    assert {event["name"] for event in found if event["type"] == "sample"} == {AS_TEXT}
    packed_events = run(hostile(), "dump", "--format", "msgpack").out
    assert list(msgpack.Unpacker(io.BytesIO(packed_events))) == found


def test_json_is_what_the_api_returns_with_every_row(run):
    printed = run(busy_board(), "report", "--json", "--limit", "1", "--system")
    assert json.loads(printed.out) == gatorpy.open().report(system=True)
    assert json.loads(run(busy_board(), "info", "--json").out) == gatorpy.open().info()


def test_functions_are_listed_busiest_first_up_to_the_limit(run):
    assert table(run(busy_board(), "report", "--limit", "2")) == [
        ["Self", "Total", "Samples", "Function", "Binary"],
        ["48.0%", "48.0%", "1", "app+0x18", "app"],
        ["28.0%", "28.0%", "1", "child+0xe", "child"],
        ["...", "and", "6", "more", "rows;", "see", "them", "with", "--limit", "0"],
    ]


def test_a_column_with_nothing_measured_is_left_out(run):
    assert table(run(busy_board(), "report", "--no-children"))[0][:2] == ["Self", "Samples"]


def test_cpus_are_listed_by_number_with_a_total_and_a_dash_for_what_is_unmeasured(run):
    made = MadeUp((0, 1), rates={"stalls": 10}, clusters={1: 1}, lacking=[(0, "stalls")])
    made.slices(10, 25, 0)
    made.slices(0, 40, 10, cpu=1)
    made.sample(50, 10, cpu=1)
    printed = run(made, "report", "--by", "cpu")
    assert table(printed)[1:] == [
        ["0", "0.0%", "0", "0.025", "0.075", "0.000", "0.000", "Cortex-A53"],
        ["1", "100.0%", "1", "0.060", "0.040", "0.000", "0.000", "Cortex-A72"],
        ["all", "100.0%", "1", "0.085", "0.115", "0.000", "0.000"],
    ]
    counts = [line.split()[:2] for line in printed.out.decode().split("\n\n")[1].splitlines()]
    assert counts == [["CPU", "stalls"], ["0", "-"], ["1", "1,000"], ["all", "-"]]


def test_info_names_the_machine_the_workload_and_the_pauses(run):
    text = run(busy_board(), "info").out.decode()
    for part in ("Cortex-A72", "./app (pid 10, exit status 0)", "6 of cycles", "1 time, 0.002 s"):
        assert part in text
