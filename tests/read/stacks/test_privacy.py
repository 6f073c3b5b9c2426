"""Whose memory a capture can hold."""

import os
import signal
from dataclasses import replace
from subprocess import PIPE

import pytest

from gatorpy.events.plan import Planned
from gatorpy.formats.kernel.perf_abi import COMMON_FIELDS, DUMMY, Context, Record, Sample
from gatorpy.formats.kernel.registers import pc_and_sp_mask
from gatorpy.formats.kernel.sideband import Exit, Fork
from gatorpy.formats.stream.roles import Role
from gatorpy.linux.clocks import now_ns
from gatorpy.record.perf.stack_copies import StackCopies
from gatorpy.record.process_table import ProcessTable
from tests.support import needs
from tests.support.cli import finish
from tests.support.made_up_records import record, words
from tests.support.stacks import plain_bytes, through
from tests.symbols.building import build

pytestmark = pytest.mark.slow
WORDS, MARKER = ("hush", "4242-marker-of-a-secret"), b"hush4242"  # as much as a register holds
NAP = ("--", "sleep", 0.5)


@pytest.fixture
def bystander(user_cli, root_cli, program):
    """Another user's process, which root's recording must sample and not look into."""
    with user_cli.spawn(program("secretive", "-O2"), *WORDS, stdin=PIPE) as process:
        process.stdout.readline()
        yield process


def markers(path):
    return plain_bytes(path.read_bytes()).count(MARKER)


@pytest.mark.parametrize(
    "flags",
    [
        NAP,
        ("-g", *NAP),
        ("--regs", *NAP),
        ("-g", "--regs", *NAP),
        ("--off-cpu", *NAP),
        ("--last", 5, *NAP),
        ("--duration", 0.5),
        ("--regs", "--duration", 0.5),
    ],
    ids=str,
)
def test_a_bystanders_stack_and_registers_never_leave_the_recorder(root_cli, bystander, flags):
    stream = root_cli("record", "-o", "-", *flags, text=False).stdout
    (path := root_cli.folder / "stream.gpy").write_bytes(stream)
    assert not markers(path)
    assert len(through(path, "spin", pid=bystander.pid)) > 20


def test_nor_do_they_reach_a_raw_file_or_a_flight_recorders_dump(root_cli, bystander):
    with root_cli.start("record", "--raw", "--last", 5, "--", "cat", stdin=PIPE) as recorder:
        while "kill -USR2" not in recorder.stderr.readline():
            pass
        root_cli.run("sleep", 0.5)
        recorder.send_signal(signal.SIGUSR2)
        assert "wrote" in recorder.stderr.readline()
        finish(recorder)
    for name in ("capture.gpy", "capture-1.gpy"):
        assert not markers(root_cli.folder / name)
        assert len(through(root_cli.folder / name, "spin", pid=bystander.pid)) > 20


def test_only_dwarf_copies_a_bystanders_stack_and_the_summary_says_so(root_cli, bystander):
    said = root_cli("record", "--raw", "--call-graph", "dwarf", *NAP).stderr
    assert markers(root_cli.folder / "capture.gpy") > 20
    assert "every process's stack" in said
    assert "copies are dropped" in root_cli("record", "--call-graph", "dwarf", *NAP).stderr
    assert not markers(root_cli.folder / "capture.gpy")
    stacks = through(root_cli.folder / "capture.gpy", "spin", pid=bystander.pid)
    assert {stack[-1] for stack in stacks} == {"_start"}


def test_the_workloads_stack_is_in_a_raw_file_and_in_no_finished_one(each_cli, program):
    command = ("--", program("secretive", "-O2"), *WORDS, 0.3)
    said = each_cli("record", "--raw", "-o", "raw.gpy", *command).stderr
    assert "holds bytes of the workload's stacks" in said
    assert markers(each_cli.folder / "raw.gpy") > 20
    assert each_cli.json("info", "raw.gpy")["holds_stack_bytes"] is True

    assert "holds" not in each_cli("record", *command).stderr
    each_cli("pack", "raw.gpy", "-o", "./raw.gpy")
    assert sorted(path.name for path in each_cli.folder.iterdir()) == ["capture.gpy", "raw.gpy"]
    for name in ("capture.gpy", "raw.gpy"):
        assert not markers(each_cli.folder / name)
        assert each_cli.json("info", name)["holds_stack_bytes"] is False


SPIN = "void spin(void) { for (volatile int n = 0; n < TURNS; n++) {} }"
# Both are static, since the dynamic loader reads the environment into registers, and saves those.
FORKING = """
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    for (int left = FORKS; left--; wait(0))
        if (!fork()) spin(), usleep(100), execv(words[1], words + 1), _exit(0);
}
"""
BRIEF_32 = 'void _start(void) { spin(); __asm__ volatile("int $0x80" : : "a"(1), "b"(0)); }'


@pytest.mark.parametrize(
    "flags", [(), ("--off-cpu",), ("--call-graph", "dwarf,32K"), ("--engine", "ptrace")], ids=str
)
def test_copies_of_stacks_stop_below_the_environment_however_brief_the_process(
    cli, tmp_path, flags
):
    options = "-static", "-DFORKS=50", "-DTURNS=3000000"
    command = [build(tmp_path / "forking", *options, source=SPIN + FORKING), "absent"]
    if os.uname().machine == "x86_64":
        options += "-m32", "-nostdlib", "-fno-pie"
        command[1] = build(tmp_path / "brief", *options, source=SPIN + BRIEF_32)
    secretive = cli.with_env(SECRET="." * 64 + MARKER.decode())
    secretive("record", "--raw", "--workload-only", *flags, "--", *command)
    assert cli.json("info")["holds_stack_bytes"]
    assert not markers(cli.folder / "capture.gpy")
    stacks = [stack for stack in through(cli.folder / "capture.gpy", "spin") if "main" in stack]
    assert {stack[-1] for stack in stacks} == {"_start"}


def test_also_inside_an_exec_that_puts_the_new_stack_where_the_old_one_was(cli, tmp_path):
    source = SPIN + FORKING
    forking = build(tmp_path / "forking", "-static", "-DFORKS=2000", "-DTURNS=1", source=source)
    brief = build(tmp_path / "brief", "-static")
    unrandomised = needs.program("setarch"), "-R"
    secretive = cli.with_env(SECRET=MARKER.decode())
    secretive("record", "--raw", "--workload-only", "--", *unrandomised, forking, brief)
    assert cli.json("info")["holds_stack_bytes"]
    assert not markers(cli.folder / "capture.gpy")


def test_the_ptrace_engines_finished_file_has_no_stack_either(cli, program):
    cli("record", "--engine", "ptrace", "--", program("secretive", "-O2"), *WORDS, 0.3)
    # A tick keeps its registers, which `dump` shows. So look for more than one of them holds.
    assert "".join(WORDS).encode() not in plain_bytes((cli.folder / "capture.gpy").read_bytes())
    assert len(through(cli.folder / "capture.gpy", "spin")) > 20


def test_a_flight_recorders_dumps_are_finished_when_it_ends(cli, program):
    command = ("--", program("secretive", "-O2"), *WORDS)
    with cli.start("record", "--last", 5, *command, stdin=PIPE) as recorder:
        while "kill -USR2" not in recorder.stderr.readline():
            pass
        cli.run("sleep", 0.5)
        recorder.send_signal(signal.SIGUSR2)
        assert "wrote" in recorder.stderr.readline()
        finish(recorder)
    assert len(through(cli.folder / "capture-1.gpy", "spin")) > 20
    assert not markers(cli.folder / "capture-1.gpy") + markers(cli.folder / "capture.gpy")


def astray(folder, turns):
    """A program whose frame pointer leads to the marker."""
    source = """
    long record[] = {0, 0x3234323468737568};
    int main(void) { __asm__ volatile("mov %0, %%rbp; 1: dec %%rcx; jnz 1b; mov $60, %%eax;"
        "xor %%edi, %%edi; syscall" : : "r"(record), "c"(TURNS)); }
    """
    if os.uname().machine != "x86_64":
        needs.absent("an x86-64 machine")
    return build(folder / "astray", f"-DTURNS={turns}L", source=source)


def test_a_bystanders_data_is_not_stored_as_its_callers(root_cli, tmp_path):
    with root_cli.spawn(astray(tmp_path, 10**12)) as bystander:
        root_cli("record", "--raw", *NAP)
    assert not markers(root_cli.folder / "capture.gpy")
    assert len(through(root_cli.folder / "capture.gpy", "main", pid=bystander.pid)) > 20


@pytest.mark.parametrize(
    ("is_own", "walked", "stored"),
    [
        (False, [0x401000, 0x7F0000001000], [0x401000, 0x7F0000001000]),
        (False, [0x401000, 1 << 48, 0x402000], [0x401000, 0, 0]),
        (False, [42, 0x401000], [0, 0]),
        (True, [0x401000, 0x7F0000001000], [0, 0]),
    ],
)
def test_a_walk_is_zeroed_from_what_cannot_be_code_and_the_recorders_own_wholly(
    is_own, walked, stored
):
    def sample(callers):
        chain = Context.KERNEL, 0xFFFFFFFF81000000, Context.USER, 0x400000, *callers
        pid = os.getpid() if is_own else 1
        body = words(7, chain[1], pid << 32 | pid, 5, len(chain), *chain, 2, 0x7000, 0x400000, 0)
        return record(Record.SAMPLE, 1, body)

    fields = COMMON_FIELDS | Sample.IP | Sample.CALLCHAIN | Sample.REGS_USER | Sample.STACK_USER
    attr = replace(DUMMY, sample_type=fields, regs_user=pc_and_sp_mask("x86_64"))
    copies = StackCopies("x86_64", ProcessTable(), None, keeps_everyone=False)
    copies.expect(Planned("cycles", Role.SAMPLER, attr), [7])
    assert copies.cut([memoryview(sample(walked))])[0] == sample(stored)


def test_a_word_of_data_that_the_kernel_took_for_a_return_address_is_dropped(cli, tmp_path):
    for flags in ((), ("-g", "--regs", "ip")):
        cli("record", "--raw", "--workload-only", *flags, "--", astray(tmp_path, 500_000_000))
        assert markers(cli.folder / "capture.gpy") > 20
        cli("pack", "-o", "capture.gpy")
        assert not markers(cli.folder / "capture.gpy")


def test_a_process_that_gets_a_workloads_id_is_not_taken_for_it():
    table, start_ns = ProcessTable(), now_ns()
    table.add_workload(10)
    later_ns = now_ns() + 1000
    table.apply([Fork(start_ns, 10, 10, 1, 1), Fork(later_ns, 11, 11, 10, 10)])
    assert table.was_in_workload(10, start_ns) and table.was_in_workload(11, later_ns)
    assert not table.was_in_workload(11, later_ns - 1)
    table.apply([Exit(later_ns + 5, 11, 11)])
    assert table.was_in_workload(11, later_ns + 4) and not table.was_in_workload(11, later_ns + 6)
    table.apply([Fork(later_ns + 9, 10, 10, 1, 1)])  # the first one's exit was lost
    assert not table.was_in_workload(10, later_ns + 10)
