"""`pack --time` and `--workload-only`, against the reports of the whole capture."""

import shutil
from subprocess import DEVNULL

import pytest

import gatorpy
from tests.support.cli import CHECKOUT, Cli
from tests.support.stacks import plain_bytes
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
FIXTURES = CHECKOUT / "tests/fixtures/format-1"
TIMES = ("cpu_s", "busy_s", "idle_s", "offline_s", "switches", "samples", "self_pct")


@pytest.fixture
def reader(tmp_path):
    return Cli(tmp_path, is_root=False)


def figures(capture, by, key, names=TIMES, **options):
    rows = capture.report(by, **options)["rows"]
    return {(row[key], name): row[name] for row in rows for name in names if row.get(name)}


def counts(capture):
    rows = capture.report("thread")["rows"]
    return {(row["tid"], name): n for row in rows for name, n in row["counts"].items() if n}


def assert_as_filtered(path, cut, time_s):
    whole, cut = gatorpy.open(path).filtered(time=time_s), gatorpy.open(cut)
    assert cut.info()["complete"]
    assert cut.info()["duration_s"] == pytest.approx(whole.report()["duration_s"], abs=1e-6)
    assert cut.info()["samples"] == len(whole.samples) > 0
    # At an edge both are estimates: ours between two readings, and theirs between two switches.
    assert counts(cut) == pytest.approx(counts(whole), rel=0.05)
    for by, key in (("function", "function"), ("thread", "tid"), ("cpu", "cpu")):
        names = (*TIMES, "total_pct")
        theirs = figures(whole, by, key, names, system=True)
        assert figures(cut, by, key, names, system=True) == pytest.approx(
            theirs, rel=1e-4, abs=1e-6
        )


@pytest.mark.parametrize("name", ["big-little", "scheduling", "armhf", "exact", "ptrace", "packed"])
def test_a_stretch_reads_as_the_time_filter_does(reader, name):
    length_s = gatorpy.open(FIXTURES / f"{name}.gpy").info()["duration_s"]
    time_s = round(length_s * 0.3, 4), round(length_s * 0.8, 4)
    reader("pack", FIXTURES / f"{name}.gpy", "--time", "{}-{}".format(*time_s), "-o", "cut.gpy")
    assert_as_filtered(FIXTURES / f"{name}.gpy", reader.folder / "cut.gpy", time_s)


@pytest.mark.parametrize(
    "flags", [("-a",), *thorough(("--workload-only",), ("--engine", "ptrace"))], ids=str
)
def test_a_stretch_of_a_new_recording_has_its_sleepers_and_no_later_process(
    root_cli, program, flags
):
    script = f"sleep 1.2 & {program('split')} 0.6; wait; ./afterwards"
    shutil.copy(shutil.which("true"), root_cli.folder / "afterwards")
    root_cli("record", "--raw", *flags, "--", "sh", "-c", script.replace("afterwards", "after*"))
    root_cli("pack", "--time", "200ms-500ms", "-o", "cut.gpy")
    cut, whole = root_cli.folder / "cut.gpy", root_cli.folder / "capture.gpy"
    assert_as_filtered(whole, cut, (0.2, 0.5))
    assert "afterwards" not in [row["name"] for row in gatorpy.open(cut).report("thread")["rows"]]
    if "ptrace" in flags:
        waits = (
            one.report(off_cpu=True)["waits"]
            for one in (gatorpy.open(cut), gatorpy.open(whole).filtered(time=(0.2, 0.5)))
        )
        assert next(waits) == next(waits) != []


def test_a_stretch_past_the_end_and_a_pipe_are_refused(reader):
    fixture = FIXTURES / "exact.gpy"
    assert "leaves nothing" in reader("pack", fixture, "--time", "999-", "-o", "x", status=1).stderr
    piped = reader(
        "pack", "-", "--time", "0-1", "-o", "x", input=fixture.read_bytes(), text=False, status=2
    )
    assert b"must be a file" in piped.stderr
    assert not list(reader.folder.iterdir())


def assert_only_the_workload(path, cut):
    whole, cut = gatorpy.open(path), gatorpy.open(cut)
    names = (*TIMES, "total_pct", "runnable_s", "blocked_s", "joules")
    for by, key in (("function", "function"), ("thread", "tid")):
        assert figures(cut, by, key, names) == pytest.approx(figures(whole, by, key, names))
    assert counts(cut) == counts(whole)
    assert cut.info()["complete"]
    times = ("busy_s", "idle_s", "offline_s", "switches")
    assert figures(cut, "cpu", "cpu", times) == pytest.approx(figures(whole, "cpu", "cpu", times))
    ours = {row["tid"] for row in whole.report("thread")["rows"]}
    rows = cut.report("thread", system=True)["rows"]
    assert {row["name"] for row in rows if row["tid"] not in ours} <= {
        "[idle]",
        "[other processes]",
    }
    assert set(cut.samples.tid.tolist()) <= ours


@pytest.mark.parametrize("name", ["big-little", "scheduling", "armhf"])
def test_the_workloads_figures_stay_when_the_rest_is_left_out(reader, name):
    reader("pack", FIXTURES / f"{name}.gpy", "--workload-only", "-o", "cut.gpy")
    assert_only_the_workload(FIXTURES / f"{name}.gpy", reader.folder / "cut.gpy")


@pytest.mark.parametrize("time", [(), ("--time", "0.1-0.4")], ids=str)
def test_nothing_names_a_bystander(root_cli, program, time):
    shutil.copy(program("napper"), root_cli.folder / "covert-job")
    script = "while :; do ./covert-job 2 5; done"
    with root_cli.spawn("sh", "-c", script, stdout=DEVNULL) as bystander:
        events = ("-e", "cpu-clock,sched:sched_wakeup", "--off-cpu", "--irq")
        # Large rings, since a loss is dated from the record before it, which the cut may drop.
        root_cli("record", "-m", "32M", *events, "--", program("split"), 0.5)
    root_cli("pack", "--workload-only", *time, "-o", "cut.gpy")
    whole, cut = root_cli.folder / "capture.gpy", root_cli.folder / "cut.gpy"
    assert b"covert-job" in plain_bytes(whole.read_bytes())
    assert b"covert" not in plain_bytes(cut.read_bytes())
    events = list(gatorpy.open(cut).events())
    ids = {value for one in events for key, value in one.items() if key.endswith(("pid", "tid"))}
    others = {
        row["tid"] for row in root_cli.rows("thread", "--system") if row["name"] == "covert-job"
    }
    assert others and not ids & {bystander.pid, *others}
    if not time:
        assert_only_the_workload(whole, cut)
