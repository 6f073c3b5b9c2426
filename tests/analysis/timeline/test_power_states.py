"""Time in each idle state, and at each frequency."""

import gatorpy
from gatorpy.cli.main import main
from tests.support.made_up import MadeUp
from tests.support.made_up_reading import events, report, rows


def board():
    made = MadeUp((0, 1))
    for cpu in (0, 1):
        made.describe_cpu(2, cpu, idle_states=["WFI", "off"], khz=600_000)
    return made


def test_a_frequency_that_never_changes_holds_throughout():
    made = board()
    assert rows(made, "cpu", "frequency_s") == {0: {"600000": 0.1}, 1: {"600000": 0.1}}
    assert [(e["cpu"], e["khz"]) for e in events(made, "frequency")] == [(0, 600000), (1, 600000)]


def test_a_change_of_frequency_is_that_of_the_cpu_that_it_names():
    made = board()
    made.frequency(25, 1_400_000, cpu=1, told_by=0)
    assert rows(made, "cpu", "frequency_s")[1] == {"600000": 0.025, "1400000": 0.075}
    assert rows(made, "cluster", "frequency_s") == {0: {"600000": 0.125, "1400000": 0.075}}


def test_a_starting_frequency_says_nothing_of_the_time_before_an_earlier_change():
    made = board()
    made.frequency(1, 600_000)
    assert rows(made, "cpu", "frequency_s")[0] == {"600000": 0.099}


def test_a_cpu_has_no_state_from_going_offline_until_it_is_read_again():
    made = board()
    made.idle(10, 0, cpu=1)
    made.hotplug(25, 1, online=False)
    made.hotplug(65, 1, online=True)
    made.describe_cpu(72, 1, idle_states=["WFI", "off"], khz=900_000)
    assert rows(made, "cpu", "frequency_s", "idle_states_s")[1] == (
        {"600000": 0.025, "900000": 0.028},
        {"WFI": 0.015},
    )


def test_idle_states_are_timed_by_name_and_by_number_where_they_have_none():
    made = board()
    for ms, state in ((5, 0), (15, None), (20, 1), (55, None), (60, 4), (62, None), (95, 0)):
        made.idle(ms, state)
    expected = {"WFI": 0.015, "off": 0.035, "state4": 0.002}
    assert rows(made, "cpu", "idle_states_s") == {0: expected, 1: None}
    assert [event["state"] for event in events(made, "idle")][:3] == [0, None, 1]


def test_a_state_does_not_outlast_a_pause_in_counting():
    made = board()
    made.idle(10, 0)
    made.counting(30, on=False)
    made.counting(70, on=True)
    assert rows(made, "cpu", "idle_states_s", "frequency_s")[0] == ({"WFI": 0.02}, {"600000": 0.03})


def test_a_cut_capture_times_states_up_to_its_last_marker():
    assert rows(board(), "cpu", "frequency_s", cut=65)[0] == {"600000": 0.06}


def test_a_loss_hides_the_idle_states_of_its_own_cpu_until_the_next():
    made = board()
    for cpu in (0, 1):
        made.idle(10, 0, cpu=cpu)
    made.sample(30, 0, cpu=1)
    made.lost(50, 1, cpu=1)
    made.idle(70, 1, cpu=1)
    assert rows(made, "cpu", "idle_states_s") == {0: {"WFI": 0.09}, 1: {"WFI": 0.02, "off": 0.03}}


def test_a_loss_that_is_dated_after_the_next_record_is_as_long_once_packed(tmp_path):
    made = board()
    made.idle(10, 0, cpu=1)
    made.sample(30, 0, cpu=1)
    made.lost(50, 1, cpu=1, event="sampler", late_ms=0.001)
    made.sample(50, 0, cpu=1)
    raw, packed = tmp_path / "raw.gpy", tmp_path / "packed.gpy"
    raw.write_bytes(made.bytes())
    assert main(["pack", str(raw), "-o", str(packed)]) == 0
    for path in (raw, packed):
        [row] = [row for row in gatorpy.open(path).report("cpu")["rows"] if row["cpu"] == 1]
        assert row["idle_states_s"] == {"WFI": 0.02}


def test_a_loss_in_the_data_ring_is_not_shortened_by_the_stack_rings_records():
    made = board()
    made.use_stack_ring("sampler")
    made.idle(10, 0, cpu=1)
    made.wake(20, 7, cpu=1)
    made.sample(40, 0, cpu=1)
    made.lost(50, 1, cpu=1, event="idle")
    assert rows(made, "cpu", "idle_states_s")[1] == {"WFI": 0.01}


def test_a_loss_hides_every_frequency_until_it_changes_or_is_read_again():
    made = board()
    made.sample(30, 0, cpu=1)
    made.frequency(40, 900_000)
    made.lost(50, 1, cpu=1)
    made.frequency(80, 1_400_000)
    made.describe_cpu(90, 1, khz=700_000)
    assert rows(made, "cpu", "frequency_s", "frequency_unknown_s") == {
        0: ({"600000": 0.03, "1400000": 0.02}, 0.05),
        1: ({"600000": 0.03, "700000": 0.05}, 0.02),
    }


def test_a_starting_frequency_is_not_stretched_where_changes_could_not_be_seen():
    made = MadeUp(tracepoints=False)
    made.describe_cpu(2, 0, khz=600_000)
    assert report(made, "cpu")["total"]["frequency_s"] is None
