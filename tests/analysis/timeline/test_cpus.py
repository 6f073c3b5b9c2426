"""A CPU's time adds up, and its cycles tell its true frequency."""

import pytest

from tests.support.made_up_reading import events, read, report, rows
from tests.support.made_up_traced import RESCHEDULING, Traced

KHZ = ("announced_khz", "true_khz", "workload_khz", "workload_true_khz")
SOFTIRQ, TIMER, NET_RX = "irq:softirq", "irq_vectors:local_timer", 3


def throttled(counter="cycles", **options):
    """It counts 500 MHz, idle or not, while it announces 600 and then 1,400."""
    made = Traced(rates={counter: 500_000}, **options)
    made.describe_cpu(2, 0, idle_states=["WFI"], khz=600_000)
    made.process(20, b"daemon")
    made.slices(0, 10, 10, 50, 20, 60, 0)
    if made.header["scope"] == "system":
        made.frequency(40, 1_400_000)
    return made


def test_the_true_frequency_leaves_out_idle_cycles_and_stands_beside_the_announced():
    announced = (30 * 600_000 + 20 * 1_400_000) // 50, (30 * 600_000 + 10 * 1_400_000) // 40
    assert rows(throttled(), "cluster", *KHZ)[0] == (announced[0], 500_000, announced[1], 500_000)


def test_cycles_of_the_user_alone_tell_no_frequency():
    assert rows(throttled("cycles:u"), "cpu", "true_khz", "workload_true_khz")[0] == (None, None)


@pytest.mark.parametrize(("flags", "expected"), [(0, 400_000), (1 << 5, None)])
def test_a_workload_alone_has_its_frequency_unless_the_kernel_was_left_out(flags, expected):
    made = Traced(scope="workload", rates={"cycles": 0})
    made.slices(0, 10, 10, 60, 0)
    made.add(101, "totals", name="cycles", values=[(10, 0, 20_000_000)])
    for _, kind, body in made._timed:
        if kind == "event" and body["role"] == "counter":
            body["attr"] = body["attr"] | {"flags": flags}
    assert rows(made, "cpu", "workload_true_khz") == {0: expected}


def test_frequencies_follow_the_filter_on_time():
    [row] = read(throttled(), lambda c: c.filtered(time=(0.045, 0.08)).report("cpu")["rows"])
    assert [row[name] for name in KHZ] == [1_400_000, 500_000] * 2
    assert row["frequency_s"] == {"1400000": 0.035}


def test_every_kind_of_time_adds_up_to_the_length_through_a_loss_and_a_hotplug():
    made = Traced()
    made.describe_cpu(2, 0, idle_states=["WFI"], khz=600_000)
    made.slices(10, 10, 0)
    made.idle(11, 0)
    made.idle(20, None)
    made.switch(21, 0, 10, lost=True)
    made.lost(40, 2)
    made.slices(10, 50, 0)
    made.idle(52, 0)
    made.describe_cpu(60, 0, khz=900_000)
    made.hotplug(90, 0, online=False)
    total = report(made, "cpu")["total"]
    times = [total[f"{name}_s"] for name in ("busy", "idle", "offline", "unknown")]
    assert times == [0.01, 0.049, 0.01, 0.031]
    assert (total["idle_states_s"], total["idle_unknown_s"]) == ({"WFI": 0.047}, 0.002)
    assert total["frequency_s"] == {"600000": 0.02, "900000": 0.05}
    assert total["frequency_unknown_s"] == 0.02


@pytest.mark.slow
def test_a_turn_of_many_batches_has_every_frequency_that_it_ran_at():
    made = Traced(length=9000)
    made.describe_cpu(2, 0, khz=600_000)
    made.slices(0, 1000, 10, 8000, 0, 8500, 11)
    for ms in range(2000, 9000, 1000):
        made.frequency(ms, 1_000_000 if ms % 2000 else 2_000_000)
    total = report(made, "cpu", every=500)["total"]
    assert total["frequency_s"] == {"600000": 2, "1000000": 3, "2000000": 4}
    assert total["workload_khz"] == round((600_000 + 3_000_000 + 3.5 * 2_000_000) / 7.5)


def handlers(made, by="cpu"):
    return {
        key: {(row["kind"], row["name"]): (row["count"], row["time_s"]) for row in found}
        for key, found in rows(made, by, "interrupts").items()
    }


def test_a_softirq_does_not_get_the_time_of_the_interrupts_within_it():
    made = Traced((0, 1), irq=True)
    made.interrupt(5, 25, SOFTIRQ, NET_RX)
    made.handler(8, 12, b"eth0")
    made.interrupt(19, 21, TIMER, 236)
    made.handler(50, 51, b"eth0", cpu=1)
    made.handler(51.5, 52, b"eth0-long-name-of-a-queue", cpu=1)
    found = handlers(made)
    assert found[0] == {
        ("softirq", "NET_RX"): (1, 0.014),
        ("irq", "eth0"): (1, 0.004),
        ("irq", "local_timer"): (1, 0.002),
    }
    assert found[1] == {
        ("irq", "eth0"): (1, 0.001),
        ("irq", "eth0-long-name-of-a-queue"): (1, 5e-4),
    }
    assert rows(made, "cluster", "irq_s", "softirq_s") == {0: (0.0075, 0.014)}


def test_an_ipi_has_its_own_name_and_counts_once():
    made = Traced(irq=True)
    made.handler(10, 14, b"IPI")
    made.interrupt(11, 13, "ipi:ipi", RESCHEDULING)
    assert handlers(made) == {0: {("irq", "Rescheduling interrupts"): (1, 0.002)}}
    assert [(e["name"], e["entry"]) for e in events(made, "interrupt")] == [
        ("Rescheduling interrupts", True),
        ("Rescheduling interrupts", False),
    ]


def test_a_handler_is_not_timed_across_a_loss_or_a_switch():
    made = Traced(irq=True)
    made.handler(10, None, b"mmc0")
    made.lost(30, 2)
    made.handler(None, 31, b"mmc0")
    made.interrupt(50, 80, SOFTIRQ, NET_RX)
    made.slices(10, 52, 11, 79, 10)
    assert handlers(made) == {0: {("irq", "mmc0"): (1, 0), ("softirq", "NET_RX"): (1, 0.002)}}


def test_interrupts_that_were_not_recorded_are_null():
    assert rows(Traced(), "cpu", "irq_s", "softirq_s", "interrupts") == {0: (None, None, None)}
