"""Each thread's counts are exact, however the threads interleave."""

import pytest

COUNTS = (1000, 3000, 7000)
GETPPID = "syscalls:sys_enter_getppid"
each_scope = pytest.mark.parametrize("scope", ["-a", "--workload-only"])


def counts_by_thread(cli, event):
    return {row["name"]: row["counts"][event] for row in cli.rows("thread")}


def check_page_faults(cli, tally, *flags):
    printed = cli("record", *flags, "-F", 0, "-e", "page-faults", "--", tally, *COUNTS).stdout
    counted = counts_by_thread(cli, "page-faults")
    by_the_kernel = dict(line.split() for line in printed.splitlines())
    for count in COUNTS:
        name = f"tally-{count}"
        # A thread may fault on its way out, after it has asked the kernel.
        assert count <= counted[name] <= int(by_the_kernel[name]) + 3


@each_scope
def test_page_faults_are_counted_for_each_thread(root_cli, program, scope):
    check_page_faults(root_cli, program("tally"), scope)


@pytest.mark.slow
def test_page_faults_are_counted_for_each_thread_of_an_ordinary_user(user_cli, program):
    check_page_faults(user_cli, program("tally"))


@pytest.mark.slow
@each_scope
def test_a_tracepoint_is_counted_exactly_for_each_thread(root_cli, program, scope):
    root_cli("record", scope, "-e", f"cpu-clock,{GETPPID}", "--", program("tally"), *COUNTS)
    assert counts_by_thread(root_cli, GETPPID) == {"tally": 0} | {f"tally-{n}": n for n in COUNTS}


@pytest.mark.slow
@each_scope
def test_a_tracepoint_named_first_is_sampled_each_time_it_fires(root_cli, program, scope):
    root_cli("record", scope, "-e", GETPPID, "--", program("tally"), *COUNTS)
    samples = {row["name"]: row["samples"] for row in root_cli.rows("thread")}
    assert samples == {"tally": 0} | {f"tally-{n}": n for n in COUNTS}


@pytest.mark.slow
def test_a_threads_cpu_time_is_what_it_spent(each_cli, program):
    each_cli("record", "-F", 0, "--", program("split"), 0.5)
    [thread] = each_cli.rows("thread")
    # A hypervisor's stolen time is on the CPU, but not in the thread's own clock.
    assert 0.49 < thread["cpu_s"] <= each_cli.json("info")["duration_s"]


@pytest.mark.slow
def test_counts_written_by_exiting_threads_cost_no_samples(cli, program):
    for _ in range(3):  # it takes two CPUs writing at the same instant
        cli("record", "--workload-only", "-e", "page-faults", "-c", 1, "--", program("exits"))
        info = cli.json("info")
        assert info["samples"] + info["lost"] >= 20_000
