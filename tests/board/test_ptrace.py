"""The ptrace engine on ARM: with both word sizes, and for a user whom perf_event refuses."""

import pytest

from tests.board.running import install, record, run

PARANOID = "echo 3 > /proc/sys/kernel/perf_event_paranoid"  # as the board boots
YAMA = "/proc/sys/kernel/yama/ptrace_scope"
PROGRAMS = ("quarters", "napper", "impatient", "signalled")


def profiled(suffix):
    return f"./quarters{suffix} 3; ./napper{suffix} 2 750 >/dev/null"


def provoked(suffix):
    waits = f"./impatient{suffix} 0.5"
    return f"{waits} >waits{suffix}; ./signalled{suffix} 20 apart >signals{suffix}"


def assert_profiled(recorded, suffix):
    samples = recorded.events("sample")
    split = [sample for sample in samples if sample["name"] == f"quarters{suffix}"]
    heavy, light = (sum(s["weight"] for s in split if f in s["stack"]) for f in ("heavy", "light"))
    # The rest is start-up, which takes long under emulation and is not part of the program's split.
    assert (heavy + light) / 1e9 == pytest.approx(3, rel=0.2)
    assert 100 * heavy / (heavy + light) == pytest.approx(75, abs=5)
    naps = [s for s in samples if s["name"] == f"napper{suffix}" and s["state"] == "S"]
    in_nap = [s for s in naps if "nanosleep" in s["syscall"] and {"nap", "main"} <= set(s["stack"])]
    assert sum(sample["wall_ns"] for sample in in_nap) / 1e9 == pytest.approx(0.9, rel=0.2)


def assert_undisturbed(guest, suffix):
    waits = [line.split() for line in (guest.dir / f"waits{suffix}").read_text().splitlines()]
    assert len(waits) == 9
    assert [(name, early) for name, made, early in waits if int(early) or not int(made)] == []
    assert (guest.dir / f"signals{suffix}").read_text().splitlines() == [
        "traps 40, others 20",
        "alarms 20, waits ended 20",
        "stopped by 19, and moved 0",
        "continued 1",
        "ended by 15",
    ]


@pytest.fixture(scope="module")
def board(big_little):
    for name in PROGRAMS:
        install(big_little, name)
        install(big_little, name, bits=32)
    return big_little


def test_at_paranoid_level_3_a_user_gets_a_profile_of_either_word_size(board):
    work = f"-F 200 -- sh -c '{profiled('')}; {profiled(32)}'"
    recorded = record(board, work, before=PARANOID, user=True)
    assert "using the ptrace engine" in recorded.said
    assert "kernel.perf_event_paranoid is 3" in recorded.said
    assert_profiled(recorded, "")
    assert_profiled(recorded, 32)


@pytest.mark.parametrize(
    ("name", "bits"), [("big_little", 64), pytest.param("armhf", 32, marks=pytest.mark.thorough)]
)
def test_no_transfer_is_cut_and_no_wait_fails(request, name, bits):
    guest = request.getfixturevalue(name)
    program = install(guest, "transfers", bits).name
    work = f"./{program} 1 40; ./{program} 2 20 noisy; dd if=/dev/urandom bs=1M count=5 | wc -c"
    (guest.dir / "transfers.sh").write_text(work)
    alone = run(guest, "sh transfers.sh", PARANOID, user=True).stdout
    done = run(
        guest, "timeout 90 gatorpy record --raw -o t.gpy -- sh transfers.sh", PARANOID, user=True
    )
    assert "using the ptrace engine" in done.stderr
    assert alone.endswith(f"\n{5 << 20}\n") and done.stdout == alone


@pytest.mark.thorough
def test_waits_and_signals_are_undisturbed_in_either_word_size(board):
    work = f"-F 200 -- sh -c '{provoked('')}; {provoked(32)}'"
    record(board, f"--engine ptrace {work}", user=True)
    assert_undisturbed(board, "")
    assert_undisturbed(board, 32)


@pytest.mark.thorough
def test_yama_is_named_when_it_forbids_attaching(board):
    script = "sleep 600 >/dev/null 2>&1 & gatorpy record --engine ptrace -p $!"
    try:
        done = run(board, script, f"echo 1 > {YAMA}", user=True, status=1)
    finally:
        run(board, f"echo 0 > {YAMA}")
    assert "kernel.yama.ptrace_scope is 1" in done.stderr


@pytest.mark.thorough
def test_on_a_32_bit_kernel(armhf):
    for name in PROGRAMS:
        install(armhf, name, bits=32)
    recorded = record(armhf, f"--engine ptrace -F 200 -- sh -c '{profiled(32)}; {provoked(32)}'")
    assert_profiled(recorded, 32)
    assert_undisturbed(armhf, 32)
