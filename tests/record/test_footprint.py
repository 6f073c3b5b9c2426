"""What the recorder itself needs, and how it shows to others."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support import watching
from tests.support.cli import finish

ONLY_THE_ESSENTIALS = """
import sys
ALLOWED = {"gatorpy", "trio", "pyudev", "msgpack", *sys.stdlib_module_names}
ALLOWED |= {"attr", "attrs", "outcome", "sniffio", "sortedcontainers", "idna"}
ALLOWED |= {"exceptiongroup", "typing_extensions"}

class Blocker:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in ALLOWED and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Blocker())
from gatorpy.cli.main import run
run()
"""


@pytest.mark.slow
def test_recording_needs_only_trio_pyudev_and_msgpack(cli, program):
    bare = replace(cli, entry=(sys.executable, "-c", ONLY_THE_ESSENTIALS))
    bare = bare.with_env(MSGPACK_PUREPYTHON="1")
    said = bare("record", "--", program("split"), 0.2).stderr
    assert "left raw" in said and "numpy" in said and "holds bytes" in said
    assert bare.json("doctor")["checks"]
    assert "pip install numpy" in bare("report", status=1).stderr
    assert cli.rows("function")[0]["function"] == "heavy"


@pytest.mark.slow
def test_threads_are_named_and_the_snapshot_is_not_favoured_like_the_drain(root_cli):
    with root_cli.start("record", "--", "cat", stdin=PIPE) as recorder:
        watching.await_frame(recorder, root_cli.folder, "snapshot_end")
        nice = {
            (task / "comm").read_text().strip(): os.getpriority(os.PRIO_PROCESS, int(task.name))
            for task in Path(f"/proc/{recorder.pid}/task").iterdir()
        }
        finish(recorder)
    ours = os.getpriority(os.PRIO_PROCESS, 0)
    assert {"gatorpy", "gatorpy-writer", "gatorpy-snap"} <= set(nice)
    assert all(name.startswith("gatorpy") for name in nice)
    assert nice["gatorpy"] < ours == nice["gatorpy-snap"]


@pytest.mark.slow
def test_recording_mounts_nothing(root_cli):
    script = "cat /proc/self/mounts"
    before = root_cli.run("sh", "-c", f"{script} | grep -c tracefs", status=None).stdout
    during = root_cli("record", "--", "sh", "-c", f"{script} | grep -c tracefs; :").stdout
    assert during == before
