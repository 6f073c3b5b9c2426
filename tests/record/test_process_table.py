"""What the recorder remembers of a workload's processes follows those that are alive."""

import tracemalloc

from gatorpy.formats.kernel.sideband import Exit, Fork
from gatorpy.linux.clocks import now_ns
from gatorpy.record.process_table import ProcessTable

SECOND = 10**9


def test_a_workload_that_forks_for_ever_takes_no_more_memory():
    table, start_ns, sizes = ProcessTable(), now_ns(), []
    table.add_workload(1)
    tracemalloc.start()
    try:
        for pid in range(10, 6011):
            time_ns = start_ns + pid * SECOND // 10
            thread = pid + 100_000
            forks = [Fork(time_ns, pid, pid, 1, 1), Fork(time_ns, pid, thread, pid, pid)]
            table.apply([*forks, Exit(time_ns + 1, pid, thread), Exit(time_ns + 2, pid, pid)])
            table.forget_dead(time_ns)
            sizes += [tracemalloc.get_traced_memory()[0]] * (pid in (1010, 6010))
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 5000 * 10  # each took some 800 bytes while it was remembered


def test_the_dead_are_known_until_their_records_are_written_and_a_reused_id_stays():
    table, start_ns = ProcessTable(), now_ns() + SECOND
    table.add_workload(1)
    for pid in (2, 3):
        table.apply([Fork(start_ns, pid, pid, 1, 1), Exit(start_ns + 9, pid, pid)])
    table.apply([Fork(start_ns + 100 * SECOND, 3, 3, 1, 1)])
    table.forget_dead(start_ns)  # the output has stalled
    assert table.was_in_workload(2, start_ns + 5) and table.was_workloads_thread(2, start_ns + 5)
    table.forget_dead(later_ns := start_ns + 101 * SECOND)
    assert not table.is_in_workload(2)
    assert table.was_in_workload(3, later_ns) and table.was_workloads_thread(3, later_ns)
