"""Files from other machines and old kernels give the figures that perf gives."""

import json
from collections import Counter

import pytest

import gatorpy
from tests.support import needs


def test_every_file_gives_its_figures():
    folder = needs.test_data() / "perf-data"
    expected = json.loads((folder / "expected.json").read_text())
    assert set(expected) == {path.name for path in folder.glob("perf.data*")}
    for name, figures in expected.items():
        capture = gatorpy.open(folder / name)
        info = capture.info()
        by_event = {event: count for event, count in info["samples_by_event"].items() if count}
        by_binary = Counter()
        for event in by_event:
            rows = capture.report("binary", children=False, event=event)["rows"]
            by_binary.update({row["binary"]: row["samples"] for row in rows})
        busiest = {path: by_binary[path] for path in figures["samples_in_busiest_user_binaries"]}
        assert info["complete"], name
        assert figures == {
            "samples": info["samples"],
            "samples_by_event": by_event,
            "samples_in_busiest_user_binaries": busiest,
        }, name


pytestmark = pytest.mark.slow
