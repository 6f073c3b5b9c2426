"""Kernels that number their states otherwise, or leave the frequency to the hardware."""

import pytest

import gatorpy
from gatorpy.linux import machine
from tests.support.made_up import MadeUp
from tests.support.made_up_records import Tracepoints
from tests.support.sysroot import write_tree


class Linux49(Tracepoints):
    def format(self, name):
        table = ", ".join(f'{{ {1 << n}, "{letter}" }}' for n, letter in enumerate("SDTtZXxKWPN"))
        flags = f'__print_flags(REC->prev_state & (2048-1), "|", {table})'
        return f'{super().format(name)}\n\nprint fmt: "prev_state=%s", {flags}'


@pytest.mark.parametrize(("state", "is_runnable"), [(512, False), (1026, False), (2048, True)])
def test_a_state_is_read_by_the_formats_own_table(tmp_path, state, is_runnable):
    made = MadeUp(tracepoints=Linux49())
    made.process(10, b"app")
    made.switch(10, 0, 10)
    made.switch(20, 10, 0, state=state)
    made.slices(0, 90, 10, 95, 0)
    (tmp_path / "old.gpy").write_bytes(made.bytes())
    [row] = [
        r for r in gatorpy.open(tmp_path / "old.gpy").report("thread")["rows"] if r["tid"] == 10
    ]
    assert (row["runnable_s"] >= 0.07) == is_runnable


@pytest.mark.parametrize(
    ("driver", "governor", "khz"),
    [
        ("cpufreq-dt", "schedutil", 800_000),
        ("intel_cpufreq", "ondemand", 800_000),
        ("intel_cpufreq", "schedutil", None),
        ("intel_pstate", "powersave", None),
        ("amd-pstate-epp", "performance", None),
    ],
)
def test_one_instants_frequency_does_not_stand_for_a_run(
    tmp_path, monkeypatch, driver, governor, khz
):
    values = {"driver": driver, "governor": governor, "cur_freq": "800000"}
    files = {f"cpu0/cpufreq/scaling_{name}": value for name, value in values.items()}
    monkeypatch.setattr(machine, "_CPUS", write_tree(tmp_path, files))
    assert machine.announced_khz(0) == khz
