"""`record --rotate`, on this kernel."""

import os
import re
import signal
from itertools import pairwise

import pytest

import gatorpy
from tests.support.cli import CHECKOUT, finish, wait_for
from tests.support.stacks import plain_bytes
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
ROTATE = ("record", "--rotate", "500ms", "-o", "out")


def captures(cli):
    return sorted((cli.folder / "out").glob("*.gpy"))


def reports(cli, by):
    return [gatorpy.open(path).report(by, overview=False) for path in captures(cli)]


@pytest.mark.parametrize(
    "flags", ["-a -e cpu-clock", "--engine ptrace", *thorough("--workload-only -e cpu-clock")]
)
def test_the_captures_add_up_to_the_workloads_cpu_time_and_each_reads_alone(
    root_cli, program, flags
):
    built = root_cli.folder / "quarters"
    built.write_bytes(program("quarters").read_bytes())
    built.chmod(0o755)
    interval_s = 0.7
    root_cli("record", "--rotate", interval_s, "-o", "out", *flags.split(), "--", built, 2)
    built.unlink()
    assert sorted(os.listdir(root_cli.folder / "out")) == [p.name for p in captures(root_cli)]
    name = rf"{re.escape(os.uname().nodename.replace('.', '_'))}-\d{{8}}T\d{{6}}\.\d{{3}}Z\.gpy"
    for path in captures(root_cli):
        info = gatorpy.open(path).info()
        assert re.fullmatch(name, path.name)
        assert (info["complete"], info["packed"], info["holds_stack_bytes"]) == (True, True, False)
    found = reports(root_cli, "function")
    assert len(found) > 2 // interval_s
    for before, after in pairwise(found):
        assert before["start_ns"] + round(before["duration_s"] * 1e9) == after["start_ns"]
    assert sum(one["total_weight"] for one in found) == pytest.approx(2e9, rel=0.1)
    times = [time_ns for path in captures(root_cli) for time_ns in own_samples(path)]
    assert times == sorted(set(times))
    cpu_s = sum(row["cpu_s"] or 0 for one in reports(root_cli, "thread") for row in one["rows"])
    assert cpu_s == pytest.approx(2, rel=0.1)
    totals = {row["function"]: row["total_pct"] for row in root_cli.rows("function", "out")}
    assert totals["heavy"] / totals["main"] == pytest.approx(0.75, abs=0.07)


def own_samples(path):
    capture = gatorpy.open(path)
    samples = capture.samples
    return samples.time_ns[samples.pid == capture.info()["workload"]["pid"]].tolist()


def test_the_switches_run_on_from_one_capture_to_the_next(root_cli):
    root_cli(*ROTATE, "-a", "--duration", 1.5)
    for report in reports(root_cli, "cpu")[1:-1]:
        assert report["total"]["unknown_s"] < 0.05 * report["duration_s"] * len(report["rows"])
        assert not [text for text in report["warnings"] if re.search("lost|miss|damage", text)]


@pytest.mark.parametrize("raw", [(), ("--raw",)], ids=str)
def test_keep_deletes_only_its_own_oldest_files(cli, raw):
    (out := cli.folder / "out").mkdir()
    host = os.uname().nodename.replace(".", "_")
    others = ["notes.txt", "other-20200101T000000.000Z.gpy", f"{host}-mine.gpy"]
    old, newer = (f"{host}-2020010{day}T000000.000Z.gpy" for day in (1, 2))
    for name in (*others, old, newer):
        (out / name).write_bytes(bytes(5 << 20))
    cli(*ROTATE, *raw, "--workload-only", "--keep", "10 MB", "--", "sleep", 1)
    left = set(os.listdir(out))
    assert old not in left
    assert left > {*others, newer}


def test_sigkill_costs_only_the_last_second(root_cli, program):
    words = ("record", "--rotate", "1h", "-o", "out", "--", program("split"), 600)
    with root_cli.start(*words) as recorder:

        def seconds(pattern):
            paths = [p for p in (root_cli.folder / "out").glob(pattern) if p.stat().st_size]
            return sum(gatorpy.open(path).info()["duration_s"] or 0 for path in paths)

        before_s = wait_for(lambda: (so_far := seconds(".*.part")) > 1 and so_far)
        assert "has no captures" in root_cli("report", "out", status=1).stderr
        os.killpg(recorder.pid, signal.SIGKILL)
        wait_for(lambda: captures(root_cli))
        assert seconds("*.gpy") >= before_s
    assert root_cli.rows("function", "out")[0]["function"] == "heavy"


def test_a_restart_finishes_what_was_left_and_readers_see_it_meanwhile(cli, program):
    cli(*ROTATE, "--workload-only", "--raw", "--", program("split"), 0.2)
    first = captures(cli)[0]
    draft = first.with_name(f".{first.name}.part")
    draft.write_bytes(first.read_bytes()[:-30])
    first.unlink()
    assert f"{draft.name}: the capture is cut short" in cli("report", "out").stderr
    cli(*ROTATE, "--workload-only", "--", "true")
    assert (gatorpy.open(first).info()["packed"], draft.exists()) == (True, False)


def test_it_goes_on_after_a_full_disk(root_cli):
    """The file system is a small one in a mount namespace of its own."""
    script = """
        mkdir out; mount -t tmpfs -o size=64M none out
        cat /dev/zero > out/filler 2>/dev/null
        "$@" 2>said &
        until grep -q "No space" said; do sleep 0.1; done
        rm out/filler
        until grep -q "again" said && ls out/*.gpy >/dev/null 2>&1; do sleep 0.1; done
        kill -INT $!; kill $!; wait; cp out/*.gpy .
    """
    words = (*ROTATE, "--workload-only", "--keep", "1G", "--", "sleep", 600)
    root_cli.run("unshare", "-m", "sh", "-c", script, "-", *root_cli.entry, *words)
    assert root_cli.json("report", ".")["captures"] >= 1


def test_a_disk_that_is_full_of_drafts_gives_up_the_oldest_to_pack_the_rest(root_cli):
    root_cli(*ROTATE, "--workload-only", "--raw", "--", "true")
    raw = captures(root_cli)[0].rename(root_cli.folder / "raw")
    host = os.uname().nodename.replace(".", "_")
    names = [f"{host}-2020010{day}T000000.000Z.gpy" for day in (1, 2, 3)]
    script = f"""
        mount -t tmpfs -o size={4 * raw.stat().st_size} none out
        for name in {" ".join(names)}; do cp raw out/.$name.part; done
        cat /dev/zero > out/filler 2>/dev/null
        "$@"; ls -A out; cp out/*.gpy .
    """
    packer = ("pack", "--drafts", 1 << 30, "-o", "out")
    done = root_cli.run("unshare", "-m", "sh", "-c", script, "-", *root_cli.entry, *packer)
    assert set(done.stdout.split()) == {"filler", *names[1:]}
    assert f"{names[0]}.part, the oldest" in done.stderr
    assert all(gatorpy.open(root_cli.folder / name).info()["packed"] for name in names[1:])


@pytest.mark.alone  # it holds the whole system's switches until each cut
def test_descriptors_and_memory_stay_flat(root_cli):
    churn = ("sh", "-c", "while :; do sleep 0.02; done")
    words = ("record", "--rotate", "100ms", "-o", "out", "--raw", "-F", 99, "--", *churn)
    with root_cli.start(*words) as recorder:

        def use(count):
            wait_for(lambda: len(captures(root_cli)) >= count)
            with open(f"/proc/{recorder.pid}/status") as status:
                heap_kib = int(re.search(r"RssAnon:\s*(\d+)", status.read())[1])
            return len(os.listdir(f"/proc/{recorder.pid}/fd")), heap_kib

        early, late = use(5), use(25)
        recorder.terminate()
        finish(recorder, None)
    assert late[0] <= early[0] + 6
    assert late[1] < early[1] + 8000
    assert b"sleep" in plain_bytes(captures(root_cli)[-2].read_bytes())


def test_the_systemd_unit_has_the_documented_setting():
    [command] = re.findall(
        r"ExecStart=\S+/(.*)", (CHECKOUT / "examples/gatorpy.service").read_text()
    )
    assert command in (CHECKOUT / "docs/fleet.md").read_text()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--keep 2G", "Add: --rotate"),
        ("--rotate 1m --keep 10", "not a number of files"),
        ("--rotate 1m -o -", "Name a folder"),
        ("--rotate 1m --last 5", "can't go with --last"),
        ("--rotate 1ms", "from 100ms"),
    ],
)
def test_bad_usage_is_explained(cli, flags, said):
    assert said in cli("record", *flags.split(), "--", "true", status=2).stderr
