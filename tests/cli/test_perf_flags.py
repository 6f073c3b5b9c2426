"""Flags that perf's users type have perf's meaning."""

import importlib
import re
from pathlib import Path
from subprocess import PIPE

import pytest

from gatorpy.cli.perf_flags import FLAGS
from gatorpy.errors import UsageError
from tests.support.cli import CHECKOUT, wait_for

pytestmark = pytest.mark.slow
CAPTURE = CHECKOUT / "tests/fixtures/format-1/packed.gpy"


def parser(command):
    return importlib.import_module(f"gatorpy.cli.{command}").parser()


def parsed(line):
    command, *words = line.split()
    given = vars(parser(command).parse_args(words))
    return {name: value for name, value in given.items() if name != "needless"}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("record -azT -N --no-bpf-event ./app -z -D 1", "record -a ./app -z -D 1"),
        ("record -D 500 --data -- ./app", "record --delay 0.5 -d -- ./app"),
        ("record -z3 -za ./app", "record -a ./app"),
        ("record -D2s ./app", "record --delay 2 ./app"),
        ("stat -B --no-aggr --timeout=1500 ./app", "stat --per-cpu --duration 1.5 ./app"),
        ("stat --interval-print 1000 -D 20 -a", "stat -I 1s --delay 0.02 -a"),
        ("report -n -g none -f a.gpy --symfs /r", "report a.gpy --sysroot /r"),
        ("report -gnone -d a,b --dsos=c -c sh", "report --binary a,b,c --comm sh"),
        ("annotate --stdio -l -d app work", "annotate --binary app work"),
        ("diff --comms sh a b", "diff --comm sh a b"),
        ("top --stdio --dsos app -- ./app", "top --plain --binary app -- ./app"),
    ],
)
def test_a_line_written_for_perf_means_the_same(theirs, ours):
    assert parsed(theirs) == parsed(ours)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("record --all-user ./app", "-e cycles:u"),
        ("record -a --overwrite -- ./app", "--last"),
        ("record -k mono ./app", "nothing like it"),
        ("record -D -1 ./app", "--paused"),
        ("record -D soon ./app", "is not a time"),
        ("record -z --duraton 1", "Did you mean --duration"),
        ("report -g graph,0.5,caller", "--tree"),
        ("report --header-only", "gatorpy info"),
        ("stat --interval-print 5 ./app", "too short"),
    ],
)
def test_one_that_can_not_says_what_to_type(line, said):
    with pytest.raises(UsageError, match=said):
        parsed(line)


@pytest.mark.parametrize(
    ("line", "guess"),
    [
        ("report --from 1 --to 2", "--time"),
        ("record --time 3", "--duration"),
        ("report --top 5", "--limit"),
        ("report --thread 5", "--tid"),
        ("record --process 5", "--pid"),
        ("export --format folded", "--to"),
        ("record --out x", "--output"),
        ("report --call main", "--callers or --callees"),
        ("report --OFF_CPU", "--off-cpu"),
        ("report --jsno", "--json"),
        ("record --since 1", None),
        ("report --color", None),
    ],
)
def test_an_unknown_flag_gets_a_guess_only_if_one_is_likely(line, guess):
    with pytest.raises(UsageError, match="unrecognized") as raised:
        parsed(line)
    assert re.findall(r"Did you mean (.*)\?", str(raised.value)) == [guess] * bool(guess)


@pytest.mark.parametrize("command", FLAGS)
def test_perfs_flags_hide_none_of_ours_and_the_advice_names_real_ones(command):
    def flags(name):
        return set(parser(name)._option_string_actions)

    table = FLAGS[command]
    theirs = [*table.spellings, *table.milliseconds, *table.needless.split()]
    assert not flags(command) & {*theirs, *" ".join(table.advice).split()}
    for flag, advice in table.advice.items():
        known = flags(command).union(*map(flags, re.findall("record|report", advice.lower())))
        assert set(re.findall(r"(?<= )--?[a-zA-Z][a-z-]*", advice)) <= known
        with pytest.raises(UsageError, match=re.escape(advice)):
            parsed(f"{command} {flag.split()[-1]}")


def test_report_takes_its_input_and_its_keys(cli):
    table = cli("report", CAPTURE, "--by", "function").stdout
    assert cli("report", "-i", CAPTURE, "--stdio", "--children").stdout == table
    for keys, by in (("comm,dso,symbol", "function"), ("DSO", "binary"), ("comm", "thread")):
        assert cli.json("report", "-i", CAPTURE, "--sort", keys)["by"] == by
    assert "srcline" in cli("report", CAPTURE, "--sort", "parent", status=2).stderr


def test_record_is_quiet_and_takes_the_highest_rate(cli):
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    assert cli("record", "-q", "--raw", "-F", "max", "--workload-only", "true").stderr == ""
    assert limit / 2 <= cli.json("info")["sampling"]["rate_hz"] <= limit
    assert "not found" in cli("record", "-q", "no-such-program", status=127).stderr


def test_stat_prints_perfs_columns_and_adds_cache_events(cli):
    lines = cli("stat", "-x,", "-d", "--", "true").stderr.splitlines()
    rows = {cells[2].partition(":")[0]: cells for cells in (line.split(",") for line in lines)}
    assert all(len(cells) == 7 for cells in rows.values())
    value, unit, _, ran_ns, pct, *_ = rows["task-clock"]
    assert (float(value), unit, pct) == (
        pytest.approx(int(ran_ns) / 1e6, abs=0.1),
        "msec",
        "100.00",
    )
    assert {"L1-dcache-load-misses", "LLC-loads"} <= rows.keys()


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_one_thread_can_be_recorded_alone(cli, program, engine):
    with cli.spawn(program("stuck"), stdin=PIPE) as target:
        target.stdout.readline()
        tasks = Path(f"/proc/{target.pid}/task")

        def running():
            return [t.name for t in tasks.iterdir() if ") R " in (t / "stat").read_text()]

        [tid] = wait_for(lambda: len(found := running()) == 1 and found)
        cli("record", "--raw", "--engine", engine, "-t", tid, "--duration", 0.2)
    assert {sample["tid"] for sample in cli.events("sample")} == {int(tid)}


def test_a_running_process_can_be_the_workload_of_the_whole_system(root_cli, program):
    with root_cli.spawn("sh", "-c", f"{program('split')} 60; exit") as target:
        wait_for(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text)
        root_cli("record", "-a", "-p", target.pid, "--duration", 0.3)
    report = root_cli.json("report")
    assert (report["rows"][0]["function"], report["broken_stacks_pct"]) == ("heavy", 0)
    assert report["overview"]["others"] is not None
