"""What `top` shows of made-up captures, whose every share is known."""

from itertools import product

import pytest
from pytest import approx

import gatorpy
from gatorpy.analysis.query import Query
from gatorpy.cli.main import main
from gatorpy.commands.top.text import View, draw
from gatorpy.commands.top.window import Window
from gatorpy.read.filters import Filters
from gatorpy.read.reader import Reader
from gatorpy.symbols.binaries import Places
from gatorpy.text.names import text_width
from tests.support.cli import CHECKOUT
from tests.support.made_up import CODE, MadeUp, ns, packed
from tests.support.made_up_ticks import Ticks

pytestmark = pytest.mark.slow
HEAVY, LIGHT, MAIN, ODD = (CODE + 0x100 * number + 3 for number in range(4))
NAMES = ("heavy", "light", "main", "a\x1b[2J\u202e漢字" * 9)


def board(length=400, **options):
    made = MadeUp((0, 1), length=length, **options)
    made.process(10, b"app", maps={CODE: b"//anon"}, threads={11: b"odd\n\x1b[31m"})
    made.process(20, b"daemon")
    lines = (f"{CODE + 0x100 * number:x} 100 {name}\n" for number, name in enumerate(NAMES))
    made.add(-5, "jit", pid=10, **packed("".join(lines).encode()))
    return made


@pytest.fixture
def pictures(tmp_path):
    """Of intervals of 100 ms, two to a window. How the markers fall must not matter."""

    def read(made, *, children=False, system=False, cut=None, agree_from=0, **filters):
        found = []
        for every in (1000 if cut is None else 25, 50):
            (tmp_path / "a").write_bytes(made.bytes(every=every, cut=cut))
            reader = Reader(str(tmp_path / "a"), Places(), Filters(**filters))
            question = Query("function", system, children)
            every_one = Window(reader, question, 100_000_000, 2).pictures()
            found.append([one for one in every_one if one.is_counting or one.is_last])
        coarse, fine = ([(functions(p), threads(p), loads(p)) for p in some] for some in found)
        assert coarse[agree_from:] == fine[agree_from:]
        return found[1]

    return read


def functions(picture, key="self_pct", thread=None):
    return {row["function"]: row[key] for row in picture.functions(thread)}


def threads(picture):
    return {row["thread"].tid: row["cpu_pct"] for row in picture.threads()}


def loads(picture):
    return [tuple(picture.load([cpu.info.cpu]).values()) for cpu in picture.cpus]


def text(picture, width=100, height=30, **view):
    return "\n".join(line.text for line in draw(picture, View(**view), width, height))


def test_the_window_slides_and_shares_are_by_weight(pictures):
    made = board()
    made.sample(50, 10, HEAVY, MAIN, weight=3)
    made.sample(150, 10, LIGHT, MAIN)
    made.sample(160, 0)  # cpu-clock samples idle too
    made.sample(350, 11, MAIN, HEAVY, MAIN)
    found = pictures(made)
    assert list(map(functions, found)) == [
        {"heavy": 100},
        {"heavy": 75, "light": 25},
        {"light": 100},
        {"main": 100},
    ]
    assert [text(one).split(",")[0] for one in found[:2]] == ["the last 0.1 s", "the last 0.2 s"]
    assert [one.is_last for one in found] == [False, False, False, True]
    assert functions(found[0], "error_pct")["heavy"] > 50  # of one sample
    with_callees = pictures(made, children=True)
    assert functions(with_callees[1], "total_pct") == {"heavy": 75, "light": 25, "main": 100}
    assert functions(with_callees[3], "total_pct") == {"main": 100, "heavy": 100}


def test_a_turn_counts_in_each_interval_before_any_switch_has_ended_it(pictures):
    made = board()
    made.running({0: [10]})
    made.slices(10, 250, 20, 270, 0)
    found = pictures(made)
    assert list(map(threads, found)) == [{10: 100}, {10: 100}, {10: 75, 20: 10}, {10: 25, 20: 10}]
    assert loads(found[2]) == [(85, 15, 0, 0), (0, 100, 0, 0)]


def test_lost_records_are_unknown_and_not_idle(pictures):
    made = board(length=600)
    made.slices(10, 20, 0)
    made.switch(110, 0, 10, lost=True)
    made.switch(140, 10, 0, lost=True)
    made.lost(170, 2)
    made.switch(180, 0, 20)
    made.switch(210, 20, 11, lost=True)  # with nothing after it to tell of the loss
    for ms in (290, 390, 490):
        made.reading(ms, 0, "tick")
    made.sample(510, 11)
    found = pictures(made, agree_from=5)  # until then, one large batch knows more than a stream
    assert loads(found[0])[0] == (20, 80, 0, 0)
    assert loads(found[1])[0] == (20, 0, 0, 80)
    assert "2 records LOST" in text(found[1]) and "records LOST" not in text(found[3])
    assert loads(found[2])[0] == (0, 0, 0, 100)
    assert threads(found[5]) == {11: 100}
    assert loads(found[5])[1] == (0, 0, 0, 100), "nothing ever told of CPU 1"


def test_clusters_frequency_power_and_an_offline_cpu_are_shown(pictures):
    made = board(length=200, clusters={1: 1})
    made.running({})
    made.describe_cpu(1, 0, khz=600_000)
    made.frequency(150, 1_400_000)
    made.hotplug(150, 1, online=False)
    made.add(-5, "sensor", id=0, name="rail", quantity="energy", unit="J", is_total=True)
    made.add(0, "measures", sensor=0, times_ns=[ns(10), ns(60), ns(160)], values=[5, 5.1, 5.6])
    first, last = pictures(made)
    assert (first.watts, last.watts) == approx((2, 4))
    assert loads(last)[1] == (0, 75, 25, 0)
    assert " 600        0  Cortex-A53" in text(first)
    for part in ("1400        0  Cortex-A53", "-        1  OFFLINE", "4.00 W"):
        assert part in text(last)
    made.lost(170, 1, cpu=1)
    assert "1400?" in text(pictures(made)[1])


def test_a_workload_alone_says_nothing_of_idle(pictures):
    made = board(length=200, scope="workload")
    made.workload(10)
    made.slices(0, 20, 10, 70, 0)
    made.sample(30, 11, cpu=1)  # which was running from the start, and never switches
    last = pictures(made)[-1]
    assert threads(last) == {10: 25, 11: 100}
    assert loads(last) == [(25, None, 0, 75), (100, None, 0, 0)]


def test_filters_and_the_workload_narrow_threads_and_functions_but_not_load(pictures):
    made = board(length=200)
    made.workload(10)
    made.slices(10, 50, 20, 150, 11)
    for ms, tid, place in ((10, 10, HEAVY), (60, 20, CODE), (160, 11, LIGHT)):
        made.sample(ms, tid, place)
    assert threads(pictures(made, system=True)[-1]) == {10: 25, 20: 50, 11: 25}
    last = pictures(made)[-1]
    assert functions(last) == {"heavy": 50, "light": 50} and loads(last)[0][0] == 100
    assert functions(last, thread=last.threads()[1]["thread"]) == {"light": 100}
    last = pictures(made, comms=("DAEMON",))[-1]
    assert (threads(last), functions(last)) == ({20: 50}, {"daemon+0x0": 100})
    last = pictures(made, time_s=((0.125, None),), system=True)[-1]
    assert threads(last) == approx({20: 100 / 3, 11: 200 / 3})
    assert text(last).startswith("0.075 s of the last 0.2 s")


def test_ticks_give_a_threads_time_and_no_load(pictures):
    made = Ticks()
    made.ring = lambda ms, _, data: MadeUp.ring(made, ms, 0, data)  # on a CPU that is known
    made.tick(40, 10, 0x10, 0x103, cpu_ms=30)
    made.tick(11, 11, 0x40, 0x203, state="S")
    [last] = pictures(made)
    assert (threads(last), functions(last)) == ({10: 30}, {"app+0x10": 100})
    assert loads(last) == [(None, None, 0, 70)]


def test_a_cut_capture_ends_at_its_last_marker(pictures):
    made = board()
    made.running({0: [10]})
    assert threads(pictures(made, cut=160)[-1]) == {}  # as in a report: switches may be missing
    made.reading(149.999, 0, "tick")
    last = pictures(made, cut=160)[-1]
    assert (last.time_s, threads(last)) == (0.15, approx({10: 100}, abs=0.01))
    assert "cut short" in last.warnings[0]


def test_the_window_waits_while_counting_is_off(pictures):
    made = board(length=950)
    made.counting(150, False)
    made.counting(850, True)
    made.sample(120, 10, HEAVY)
    made.sample(870, 10, LIGHT)
    assert [(one.time_s, list(functions(one))) for one in pictures(made)] == [
        (0.1, []),
        (0.2, ["heavy"]),
        (0.9, ["light"]),
        (0.95, ["light"]),
    ]


def test_a_boards_loads_agree_with_its_report():
    path = str(CHECKOUT / "tests/fixtures/format-1/big-little.gpy")
    *_, last = Window(Reader(path, Places()), Query("cpu", True, False), 10**9, 60).pictures()
    rows = gatorpy.open(path).report("cpu", system=True)["rows"]
    assert len(rows) == 4
    for row in rows:
        load_s = {state: pct / 100 * last.time_s for state, pct in last.load([row["cpu"]]).items()}
        assert (load_s["busy"], load_s["offline"]) == approx((row["busy_s"], row["offline_s"]))
        # A report also learns from idle events, which start just before a returning CPU's switches.
        assert row["idle_s"] - 0.001 < load_s["idle"] < row["idle_s"] + 1e-9


def test_every_size_is_kept_to_and_no_control_character_is_drawn(pictures):
    made = board(length=100, hostname="a\x07b")
    made.slices(11, 50, 10)
    made.sample(10, 11, ODD)
    [picture] = pictures(made)
    sizes = product((1, 7, 30, 60, 80), (1, 2, 4, 9, 16, 24))
    for (width, height), panel in product(sizes, ("all", "functions", "threads", "cpus")):
        lines = draw(picture, View(panel, picture.threads()[1]["thread"]), width, height)
        assert 0 < len(lines) <= height
        assert all(one.text.isprintable() and text_width(one.text) <= width for one in lines)
    assert "odd\\n\\x1b[31m" in text(picture)


@pytest.mark.parametrize("name", ["big-little", "packed", "ptrace"])
def test_a_stored_capture_is_printed_plainly_off_a_terminal(capsys, name):
    assert main(["top", str(CHECKOUT / f"tests/fixtures/format-1/{name}.gpy"), "-n", "1"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("the last ") == 1 and "\x1b" not in shown and "Function" in shown


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("a.gpy -- true", "can't be used together"),
        ("-p 5 -- true", "can't be used together"),
        ("--", "no command"),
        ("a.gpy -F 99", "Give it to gatorpy record"),
        ("-d 1ms", "at least 0.1 s"),
        ("-d 100ms -w 1m", "at most 300 times"),
    ],
)
def test_bad_usage_is_refused(capsys, words, told):
    assert main(["top", *words.split()]) == 2
    assert told in capsys.readouterr().err
