"""What /proc says of processes that this test starts."""

import os
import subprocess
import threading
import time

from gatorpy.linux import processes


def test_only_the_threads_that_can_run_are_found_running(tmp_path):
    (sleep := tmp_path / "a) R 1").symlink_to("/bin/sh")  # a name that reads as a state
    with (
        subprocess.Popen([sleep, "-c", "read _"], stdin=subprocess.PIPE) as asleep,
        subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy,
    ):
        try:
            while processes.read_process(asleep.pid).state != "S" or not (
                found := processes.read_running(busy.pid)
            ):
                time.sleep(0.01)
            assert processes.read_running(asleep.pid) == []
            assert [thread.tid for thread in found] == [busy.pid]
        finally:
            busy.kill()


def test_a_thread_that_is_not_the_first_is_found_running():
    found = []
    other = threading.Thread(target=lambda: found.extend(processes.read_running(os.getpid())))
    other.start()
    other.join()
    assert other.native_id in [thread.tid for thread in found]
