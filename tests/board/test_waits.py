"""Timed calls, system calls and wakers on ARM."""

import pytest

from tests.board.running import install, record, replug


def test_calls_and_their_waits_are_seen_on_a_cpu_that_has_come_back(big_little):
    install(big_little, "ping")
    script = f"{replug(big_little, 3)}; taskset -c 3 ./ping 30 tcp"
    arguments = f"-F 50 --syscalls --time-calls server@./ping -- sh -c '{script}'"
    capture = record(big_little, arguments, kernel_names=True).capture
    [phase] = capture.report("phase")["rows"]
    assert (phase["name"], phase["count"]) == ("server", 1)
    calls = {
        row["name"]: row for row in capture.filtered(during="server").report("syscall")["rows"]
    }
    assert (calls["write"]["count"], calls["clock_nanosleep"]["count"]) == (30, 30)
    waits = capture.filtered(comm=["ping", "server"]).waits()["rows"]
    wakers = [(one["name"], one["waker_name"]) for one in waits]
    assert ("ping", "server") in wakers
    assert ("server", "[timer]") in wakers
    # A slow board leaves the odd packet to ksoftirqd, and then nothing tells who sent it.
    sent = [one for one in waits if "__dev_queue_xmit" in (one["waker_stack"] or ())]
    assert {one["waker_name"] for one in sent} - {"ping"} == {"server"}


@pytest.mark.thorough
def test_calls_are_still_timed_after_a_thread_has_ended_before_linux_6_12(big_little):
    install(big_little, "joins")
    capture = record(big_little, "-F 0 --time-calls step@./joins -- sh -c './joins; :'").capture
    assert [row["count"] for row in capture.report("phase")["rows"]] == [40]


@pytest.mark.thorough
def test_a_32_bit_programs_system_calls_have_their_own_names(compat):
    install(compat, "ping", bits=32)
    rows = record(compat, "-F 0 --syscalls -- ./ping32 30 pipe").rows("syscall", "name")
    assert rows["write"]["count"] == 61
