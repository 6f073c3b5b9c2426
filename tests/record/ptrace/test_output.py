"""The workload's bytes and statuses are what they are without gatorpy."""

import signal
import sys
from subprocess import PIPE

import pytest

from tests.support import needs, watching
from tests.support.cli import finish, wait_for

pytestmark = pytest.mark.slow
PTRACE = ("record", "--raw", "--engine", "ptrace")
LONG_LINES = "for _ in range(300): print('x' * 200_000)"


@pytest.mark.parametrize(
    ("seed", "flags", "noise"),
    [
        (1, ("--engine", "perf"), ()),
        (2, ("--engine", "ptrace"), ()),
        pytest.param(
            3, ("--engine", "ptrace", "-F", 8000, "--stop-all"), (), marks=pytest.mark.thorough
        ),
        (4, ("--engine", "ptrace"), ("noisy",)),
    ],
)
def test_a_random_mix_of_calls_has_the_results_that_it_has_alone(cli, program, seed, flags, noise):
    command = (program("transfers"), seed, 500, *noise)
    alone = cli.run(*command).stdout
    assert alone.count("\n") == 502 and "early 1" not in alone
    assert cli("record", "--raw", *flags, "--", *command).stdout == alone


@pytest.mark.parametrize(
    ("script", "size"),
    [
        ("dd if=/dev/urandom bs=1M count=100", 100 << 20),
        ("dd if=/dev/zero of=image bs=1M count=100; cat image; rm image", 100 << 20),
        (f'{sys.executable} -u -c "{LONG_LINES}"', 300 * 200_001),
    ],
    ids=["urandom", "zero", "python"],
)
def test_with_no_flags_and_no_perf_event_every_byte_is_written(user_cli, program, script, size):
    confined = user_cli.under(program("forbid"), "perf_event_open")
    done = confined("record", "--", "sh", "-c", f"({script}) | wc -c")
    assert "ptrace engine" in done.stderr
    assert int(done.stdout) == size


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_attaching_and_leaving_cut_no_transfer(cli, ending):
    with cli.spawn("dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", stdin=PIPE) as target:
        for attempt in range(3):
            with cli.start(*PTRACE, "-p", target.pid, "-o", f"{attempt}.gpy") as recorder:
                wait_for(lambda: watching.status(target.pid, "TracerPid") != "0")
                switches = int(watching.status(target.pid, "voluntary_ctxt_switches"))
                wait_for(
                    lambda n=switches: (
                        int(watching.status(target.pid, "voluntary_ctxt_switches")) > n + 40
                    )
                )
                recorder.send_signal(ending)
                finish(recorder, status=None)
            wait_for(lambda: watching.status(target.pid, "TracerPid") == "0")
        target.send_signal(signal.SIGINT)
        assert "+0 records in" in finish(target, status=None).stderr


@pytest.mark.parametrize(("body", "status"), [("", 0), ("malloc(7);", 1)], ids=["clean", "leaky"])
def test_leak_sanitizer_can_trace_its_own_process(cli, body, status):
    source = f"#include <stdlib.h>\nint main(void) {{ {body} return 0; }}"
    (cli.folder / "checked.c").write_text(source)
    cli.run(needs.program("cc"), "-w", "-fsanitize=address", "checked.c", "-o", "checked")
    said = cli(*PTRACE, "--", "./checked", status=status).stderr
    assert ("7 byte(s) leaked" in said) == bool(status)
    assert "fatal error" not in said


def test_a_debugger_in_the_workload_can_trace_its_child(cli):
    script = (
        "import ctypes, os\n"
        "if not os.fork(): os._exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0) and 1)\n"
        "print(os.wait()[1])"
    )
    assert cli(*PTRACE, "--", sys.executable, "-c", script).stdout == "0\n"
