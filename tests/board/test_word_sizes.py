"""32-bit Pythons and kernels, and large pages. Each capture is read on the host."""

import re

import pytest

from gatorpy.cli.main import main
from tests.board.running import ROOMY, install, record, replug, run, without

# In place of the board's own gatorpy, and with no installed package in reach.
BY_BUNDLE = """sh -c 'exec python3 -IS gatorpy.pyz "$@"'"""


def assert_split_is_named(recorded):
    rows = recorded.rows("function", "function")
    assert rows["heavy"]["samples"] > rows["light"]["samples"] > 0
    assert recorded.info["complete"]
    assert recorded.info["lost"] == 0


def replug_then(guest, program, bits=64):
    return f"{ROOMY} -- sh -c '{replug(guest, 1, bits)}; taskset -c 1 {program} 2'"


def test_the_bundle_on_a_32_bit_kernel(armhf):
    assert main(["bundle", "-o", str(armhf.dir / "gatorpy.pyz")]) == 0
    install(armhf, "split", bits=32)
    arguments = f"--regs {replug_then(armhf, './split32', bits=32)}"
    recorded = record(armhf, arguments, BY_BUNDLE, kernel_names=True)
    assert (recorded.info["host"]["machine"], recorded.info["host"]["word_bytes"]) == ("armv7l", 4)
    assert recorded.info["cpus"][0]["name"] == "Cortex-A15"
    assert recorded.said.count("sampling on cpu-clock") == 1
    assert_split_is_named(recorded)
    assert recorded.rows("cpu", "cpu")[1]["offline_s"] > 0.7
    assert recorded.rows("process", "name")["split32"]["cpu_s"] > 1
    assert "do_idle" in recorded.rows("function", "function", system=True)
    own = next(sample for sample in recorded.events("sample") if sample["name"] == "split32")
    assert {"r0", "sp", "lr", "pc"} <= set(own["regs"])


@pytest.mark.thorough
def test_a_stack_that_ends_with_the_address_space_is_copied(armhf):
    """There the kernel cuts each copy short, to what can be half a word."""
    install(armhf, "half_word", bits=32)
    recorded = record(armhf, "-F 250 -- setarch -R ./half_word32")
    rows = recorded.rows("function", "function")
    assert rows["main"]["samples"] > 10
    assert rows["_start"]["total_pct"] >= rows["main"]["self_pct"]


def test_a_32_bit_vdso_is_the_same_once_its_process_has_gone(big_little):
    install(big_little, "split", bits=32)
    (big_little.dir / "copies.py").write_text("""
import subprocess
from gatorpy.linux import processes, vdso
child, found = subprocess.Popen(["./split32", "60"]), []
while not found:
    found = list(filter(vdso.is_foreign, processes.read_maps(child.pid, 0)))
with open(f"/proc/{child.pid}/mem", "rb", buffering=0) as memory:
    memory.seek(found[0].start)
    print(memory.read(found[0].end - found[0].start).hex())
child.kill()
child.wait()
print(vdso.read_foreign(found[0]).hex())
""")
    own, copy = map(bytes.fromhex, run(big_little, "python3 copies.py").stdout.splitlines())
    assert b"__vdso_clock_gettime" in own and copy == own


def test_reading_on_32_bit_arm_says_what_to_install(armhf):
    assert "needs numpy" in run(armhf, "gatorpy report", status=1).stderr


@pytest.mark.parametrize("launcher", ["", without("libatomic")], ids=["libatomic", "membarrier"])
@pytest.mark.thorough
def test_a_32_bit_userland_on_a_64_bit_kernel(compat, launcher):
    install(compat, "split", bits=32)
    recorded = record(compat, "-v -- ./split32 1", launcher)
    assert f"ordered by {'membarrier' if launcher else 'libatomic'}" in recorded.said
    assert (recorded.info["host"]["machine"], recorded.info["host"]["word_bytes"]) == ("aarch64", 4)
    assert_split_is_named(recorded)
    assert recorded.rows("process", "name")["split32"]["counts"]["cycles"] > 9e8


def test_pages_of_16k(pages_16k):
    install(pages_16k, "split")
    recorded = record(pages_16k, replug_then(pages_16k, "./split"))
    assert recorded.info["host"]["page_bytes"] == 16384
    assert_split_is_named(recorded)
    assert recorded.rows("cpu", "cpu")[1]["offline_s"] > 0.7
    assert recorded.rows("cpu", "cpu")[1]["samples"] > 10


def test_topdown_has_a_table_for_each_cluster_and_no_share_of_events_that_stand_still(pages_16k):
    """The emulator's A76 opens the two stall events, and never counts them."""
    said = run(pages_16k, "gatorpy stat -M topdown -a --duration 0.3").stderr
    tables = re.split(r"CPUs \d-\d, Cortex-A76:", " ".join(said.split()))[1:]
    assert len(tables) == 2
    assert all(
        re.search("backend_stalled_cycles[^:]*: the events counted nothing", one) for one in tables
    )
    assert "%" not in "".join(tables)
