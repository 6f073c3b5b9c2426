"""The kernel's energy model, against the device tree that it is made from."""

import msgpack
import pytest

from tests.board.running import CPUS, ROOMY, install, record, run
from tools.emulator.devicetree import CLUSTERS

GOVERN = f"for p in {CPUS}/cpufreq/policy*; do echo %s > $p/scaling_governor; done"


def watts(cluster, mhz):
    """The coefficient is in µW for each MHz and V²."""
    return cluster.power_coefficient * mhz * (cluster.millivolts_by_mhz[mhz] / 1000) ** 2 / 1e6


def test_the_model_gives_each_cluster_its_own_watts(big_little):
    install(big_little, "split")
    both = "sh -c 'taskset -c 1 ./split 0.3; taskset -c 2 ./split 0.3'"
    try:
        recorded = record(
            big_little, f"{ROOMY} --sensor model -- {both}", before=GOVERN % "performance"
        )
    finally:
        mounts = run(big_little, f"{GOVERN % 'schedutil'}; cat /proc/mounts").stdout
    assert "debugfs" not in mounts

    with open(recorded.path, "rb") as file:
        [model] = [frame[4] for frame in msgpack.Unpacker(file) if frame[1] == "energy_model"]
    report = recorded.capture.report("cpu", system=True)
    rows = {row["cpu"]: row for row in report["rows"]}
    for cluster, domain in zip(CLUSTERS, model["domains"], strict=True):
        states = {mhz * 1000: watts(cluster, mhz) for mhz in cluster.millivolts_by_mhz}
        assert domain["cpus"] == list(cluster.cpus)
        assert dict(domain["states"]) == pytest.approx(states, rel=1e-4)
        joules, busy_s = (sum(rows[c][key] for c in cluster.cpus) for key in ("joules", "busy_s"))
        assert busy_s > 0.25
        assert joules == pytest.approx(max(states.values()) * busy_s, rel=0.01)
    assert report["energy"]["source"] == "estimated"
    assert any("estimate" in warning for warning in report["warnings"])
    assert report["throttled"]["duration_s"] == 0
