"""`gatorpy report` with no flags."""

from pathlib import Path

import pytest

from gatorpy.commands.report.overview_text import format_overview
from tests.analysis.test_energy import sensor, steady
from tests.commands.report.named import with_stacks
from tests.support.made_up import CODE, KERNEL_TEXT, PREEMPTED, MadeUp
from tests.support.made_up_reading import busy_board, read
from tests.support.made_up_ticks import NANOSLEEP, Ticks

pytestmark = pytest.mark.slow
FIXTURES = sorted((Path(__file__).parents[2] / "fixtures").glob("*/*.gpy"))


def machine(cpus=(0,), **options):
    made = MadeUp(cpus, length=1000, **options)
    made.workload(10)
    made.process(10, b"app")
    made.process(20, b"hog")
    made.process(30, b"cron")
    made.running({})
    return made


def overview(made):
    return read(made, lambda capture: capture.report()["overview"], every=100)


def findings(made):
    return {finding["code"]: finding["text"] for finding in overview(made)["findings"]}


def line(printed, label):
    [found] = [line for line in printed.out.splitlines() if line.startswith(f"{label} ")]
    return found.removeprefix(label).strip()


def check_fits(printed):
    lines = printed.out.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) + sum(-(-len(said) // 80) for said in printed.err.splitlines()) < 24


def contended():
    """It runs for 200 ms, waits for 300 while two others run, and sleeps for the rest."""
    made = machine(rates={"cycles": 1_000_000, "instructions": 1_500_000})
    made.switch(100, 10, 20, state=PREEMPTED)
    made.slices(20, 340, 30, 400, 10, 500, 0)
    made.sample(50, 10, CODE + 1, weight=200_000_000)
    return made


def test_wall_time_is_split_and_whoever_had_the_cpu_is_named(report):
    printed = report(contended())
    assert line(printed, "Time") == "20% running, 30% waiting for a CPU, 50% blocked"
    assert line(printed, "CPU").startswith("0.20 s in 1 thread, IPC 1.50")
    assert line(printed, "Others") == "hog 0.24 s, cron 60 ms; the CPUs were 50% idle"
    assert "recorder used 0.25 s of CPU" in line(printed, "Capture")
    assert findings(contended()) == {
        "blocked": "It was blocked for 50% of the time. To see where, record with --off-cpu.",
        "waited_for_cpu": "It waited 0.30 s for a CPU, behind hog (0.24 s) and cron (60 ms).",
    }


def test_time_after_the_workload_ended_is_none_of_its_own(report):
    made = machine()
    made.slices(10, 100, 0, 340, 10, 400, 0)
    made.exit(399, 10)
    printed = report(made)
    assert line(printed, "Time").startswith("40% running (0.16 s), 0% waiting")
    assert "unknown" not in line(printed, "Time")
    assert "(of the 0.40 s for which it was alive)" in printed.out
    assert findings(made)["blocked"].startswith("It was blocked for 60% of the time.")


def test_what_ran_on_another_cpu_or_at_another_time_is_not_blamed():
    made = machine((0, 1))
    made.switch(100, 10, 30, state=PREEMPTED)
    made.slices(30, 400, 10, 900, 20)
    made.slices(20, 800, 0, cpu=1)
    assert overview(made)["waited_behind"] == [{"name": "cron", "runnable_s": 0.3}]


def test_a_run_with_nothing_wrong_has_no_findings():
    made = machine(rates={"cycles": 1_000_000})
    made.describe_cpu(1, 0, khz=1_000_000)
    made.slices(10, 990, 0)
    made.sample(5, 10, KERNEL_TEXT, weight=495_000_000)  # one of two is too few to speak of
    made.sample(6, 10, CODE, weight=495_000_000)
    assert findings(made) == {}


def big_little(little_ms):
    made = machine((0, 1), rates={"cycles": 900_000}, clusters={1: 1})
    made.add(1, "cpu", cpu=0, name="Cortex-A53", capacity=400, cluster=0, khz=900_000)
    made.describe_cpu(1, 1, khz=1_800_000)
    made.slices(10, little_ms, 0)
    made.slices(0, little_ms, 10, cpu=1)
    return made


def test_clusters_have_their_share_of_time_and_their_true_frequency(report):
    made = big_little(620)
    assert findings(made) == {
        "slow_clock": "CPU 1 ran at 900 MHz by the count of cycles, below the 1,800 MHz announced.",
        "little_cores": "62% of its CPU time was on little cores.",
    }
    text = report(made).out
    assert "62% on little CPU 0 at 900 MHz, Cortex-A53" in text
    assert "38% on big CPU 1 at 900 MHz (1,800 announced), Cortex-A72" in text
    assert "little_cores" not in findings(big_little(50))


def test_caps_energy_and_phases_are_told(report):
    made = contended()
    steady(made, 2.0, step=100)
    caps = {0: 1800, 200: 600, 900: 1800}
    sensor(made, caps, "frequency_cap", number=1, name="CPU 0", normal=1800)
    made.add(100, "mark", name="load")
    printed = report(made)
    assert "* CPU 0 was capped for 0.70 s." in printed.out
    assert line(printed, "Energy") == "2.000 J at 2.000 W, measured by rail"
    assert line(printed, "Phases") == "load 0.90 s"
    check_fits(printed)


def test_a_phase_outside_the_filter_is_not_said_to_take_no_time(report):
    made = contended()
    made.add(100, "mark", name="load")
    made.add(400, "mark", name="solve")
    assert line(report(made), "Phases") == "load 0.30 s, solve 0.60 s"
    assert line(report(made, "--during", "solve"), "Phases") == "solve 0.60 s"


def test_time_in_the_kernel_is_told_only_if_the_kernel_was_sampled():
    assert findings(with_stacks((["f"], 50)))["kernel"].startswith("100% of its cycles were in")
    made = with_stacks((["f"], 50), sampler={"flags": 1 << 5})  # exclude_kernel
    assert overview(made)["kernel_pct"] is None


def test_a_program_that_mostly_sleeps_is_told_where(report):
    made = Ticks()
    for ms in range(10, 101, 10):
        if ms <= 30:
            made.tick(ms, 10, 1, 9, cpu_ms=10)
        else:
            made.tick(ms, 10, 2, 9, state="S", call=NANOSLEEP)
    assert findings(made)["blocked"].startswith(
        "It was blocked for 70% of the time, mostly in app+0x2 (70 ms)."
    )
    rows = report(made, "--tree", "--off-cpu", "--json")["rows"]
    assert [row["blocked_s"] for row in rows if row["function"] == "app+0x2"] == [0.07]


def test_without_a_workload_it_is_of_the_machine(report):
    made = MadeUp((0, 1), length=1000)
    made.process(20, b"hog")
    made.slices(20, 600, 0)
    made.slices(0, 800, 20, cpu=1)
    for ms in range(1, 41):
        made.sample(ms, 20, CODE)
        made.sample(ms, 0, KERNEL_TEXT, cpu=1)
    printed = report(made)
    assert line(printed, "Machine") == "2 CPUs: 40% busy, 60% idle"
    assert line(printed, "Busiest") == "hog 0.80 s"
    assert findings(made) == {"idle_samples": "50% of this profile is of CPUs that were idle."}


def test_a_workload_recorded_alone_claims_nothing_of_others(report):
    made = machine(scope="workload")
    made.slices(0, 0, 10, 400, 0)
    printed = report(made)
    assert line(printed, "Others") == "not recorded"
    assert "no wake-ups" in printed.out


def test_many_warnings_leave_it_on_one_screen_and_loss_comes_first(report):
    made = contended()
    for n in range(12):
        made.add(1, "notice", code=f"n{n}", text=f"notice {n} says " + "a lot " * 20)
    made.lost(990, 1234)
    printed = report(made)
    check_fits(printed)
    assert "1,234 records LOST" in printed.out
    assert "(-m)" in printed.err.splitlines()[0]
    assert "--by function" in printed.err.splitlines()[-1]
    assert "notice 11" in report(made, "--by", "function").err


@pytest.mark.parametrize(
    ("stacks", "words", "said"),
    [
        ((), (), "there are no samples"),
        (((["f"], 5),), ("--comm", "nobody"), "--comm: there is no thread"),
        (((["f"], 5),), ("--time", "0.09-"), "no sample passes"),
    ],
)
def test_why_there_is_nothing_to_show_is_not_crowded_out(report, stacks, words, said):
    """Warnings are ranked by their words, so this holds the ranking to what is really said."""
    made = with_stacks(*stacks)
    for n in range(20):
        made.add(1, "notice", code=f"n{n}", text=f"notice {n} says " + "a lot " * 20)
    printed = report(made, *words)
    check_fits(printed)
    assert said in printed.err.splitlines()[0]


def test_a_brief_rival_is_not_given_no_time():
    made = MadeUp(length=100)
    made.workload(10)
    for pid, name in ((10, b"app"), (20, b"hog"), (30, b"cron")):
        made.process(pid, name)
    made.running({})
    made.switch(10, 10, 20, state=PREEMPTED)
    made.slices(20, 26, 30, 30, 10)
    assert findings(made)["waited_for_cpu"].endswith("behind hog (16 ms) and cron (4 ms).")


def test_json_has_it_unless_speed_is_asked_for(report):
    assert report(busy_board(), "--json")["overview"]["subject"] == "tasks"
    assert "overview" not in report(busy_board(), "--json", "--no-children")


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_the_boards_captures_fit_one_screen(report, path):
    printed = report(path)
    check_fits(printed)
    assert "%" in line(printed, "Time")


@pytest.mark.parametrize(("every_ms", "missed_pct"), [(1, 0), (4, 75)])
def test_the_ticks_that_a_clock_missed_are_unsampled(every_ms, missed_pct):
    sampling = {"event": "cpu-clock", "rate_hz": 1000, "period": None, "call_chains": True}
    made = machine(sampling=sampling | {"precise": 0})
    made.slices(10, 400, 0)
    for ms in range(0, 400, every_ms):
        made.sample(ms + 0.5, 10, CODE, weight=1_000_000)
    assert read(made, lambda capture: capture.report()["unsampled_pct"], every=100) == missed_pct


@pytest.mark.parametrize("height", [5, 16, 18, 20])
def test_a_cut_is_said_however_little_room_there_is(height):
    made = contended()
    cut_short = read(made.bytes()[:-3], lambda capture: capture.report())
    assert cut_short["overview"]["findings"]
    assert "cut short" in format_overview(cut_short, 80, height)[1][0]
