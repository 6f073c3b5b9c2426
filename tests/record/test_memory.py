"""Each process's memory and page faults, on this kernel."""

import os

import pytest

from tests.support.sysroot import write_tree

pytestmark = pytest.mark.slow
SIZE = 300 << 20
PAGES = SIZE // os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_a_program_that_touches_300_mb_shows_that_peak(cli, program, engine):
    cli("record", "--engine", engine, "--", program("toucher"), 300)
    [row] = cli.rows("process")
    assert row["peak_is_final"]
    assert row["peak_rss_bytes"] == pytest.approx(SIZE, rel=0.02)
    assert row["minor_faults"] == pytest.approx(PAGES, rel=0.02)
    assert "peak 30" in cli("report").stdout


def test_each_child_has_its_own_peak_and_its_size_over_time(user_cli, program):
    app = program("toucher")
    user_cli("record", "--", "sh", "-c", f"{app} 300 3 & {app} 30 3; wait")
    rows = user_cli.rows("process")
    peaks = sorted(row["peak_rss_bytes"] for row in rows)
    assert peaks[1:] == pytest.approx([SIZE / 10, SIZE], abs=3 << 20)
    assert peaks[0] < 10 << 20
    sizes = [usage["rss_bytes"] for usage in user_cli.events("usage")]
    assert max(sizes) == pytest.approx(SIZE, rel=0.02)


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_the_summary_has_the_faults_of_children_too_brief_to_be_read(cli, program, engine):
    script = f"for _ in $(seq 75); do {program('toucher')} 4; done; sleep 0.1"
    cli("record", "--engine", engine, "--", "sh", "-c", script)

    def faults(*words):
        return cli.json("report", *words)["overview"]["memory"]["minor_faults"]

    assert PAGES < faults() < PAGES + 75 * 300  # each program's start takes some more
    assert f"≥{faults():,} minor faults" in cli("report").stdout
    assert faults("--comm", "sh") < PAGES / 10
    cli("pack", "capture.gpy", "--time", "0-0.01", "-o", "part.gpy")
    assert (faults("part.gpy") or 0) < PAGES / 2


def test_faults_from_before_counting_began_are_left_out(cli, program):
    script = (
        f"{program('toucher')} 300; kill -USR1 $(awk '/^PPid/ {{print $2}}' /proc/$PPID/status)"
    )
    cli("record", "--paused", "--", "sh", "-c", f"{script}; sleep 0.5")
    report = cli.json("report")
    assert report["duration_s"] > 0
    assert (report["overview"]["memory"]["minor_faults"] or 0) < PAGES / 10


def test_swapping_and_pressure_are_named(cli):
    def files(pages, stalled_us):
        return {
            "vmstat": f"pswpin {pages}\npswpout {2 * pages}\noom_kill 0\n",
            "pressure/memory": f"some avg10=0.00 total={stalled_us}\n",
        }

    write_tree(cli.folder / "proc", files(0, 0) | {"swaps": "Filename\n/dev/zram0\n"})
    write_tree(cli.folder / "later", files(PAGES, 200_000))
    script = "sleep 1.2; mv later/vmstat proc; mv later/pressure/* proc/pressure; sleep 1.2"
    cli.with_env(GATORPY_SENSOR_ROOT=str(cli.folder))("record", "--", "sh", "-c", script)
    report = cli.json("report")
    memory = report["overview"]["memory"]
    assert (memory["swapped_in_bytes"], memory["swapped_out_bytes"]) == (SIZE, 2 * SIZE)
    assert memory["pressure_pct"]["memory"] == pytest.approx(20 / report["duration_s"], rel=0.1)
    assert "swapping" in {finding["code"] for finding in report["overview"]["findings"]}
