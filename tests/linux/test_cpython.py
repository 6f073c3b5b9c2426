"""Reading the code objects of a real interpreter, which waits while we look."""

import struct
import subprocess

import pytest

from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.linux import processes
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.cpython import Interpreter, Torn, find_build
from gatorpy.linux.executables import ExecutableFinder
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.record.runtimes.python_search import Finder, Search
from tests.support import needs
from tests.support.cli import wait_for

pytestmark = pytest.mark.slow
SINCE_3_11 = [version for version in needs.PYTHONS if version != "3.10"]
# For each line: runs it, and prints the address of `code`.
SERVER = """
import sys
def wait():
    print(id(globals().get("code")), flush=True)
    return sys.stdin.readline()
def made(source, file="made.py"):
    return compile(source, file, "exec").co_consts[0]
while line := wait():
    exec(line)
"""


class Subject:
    def __init__(self, process):
        self._process, self.codes = process, []
        process.stdout.readline()
        for mapping in processes.read_maps(process.pid, now_ns()):
            found = mapping.is_file and ExecutableFinder().find(mapping)
            if found and (build := find_build(found)):
                base = mapping.start - mapping.offset
                self.interpreter = Interpreter(process.pid, build, base, RemoteMemory())
        self.finder = Finder(self.interpreter)
        self.interpreter.on_code = self._note
        assert self.poll() == ["wait", "<module>"]

    def _note(self, code):
        self.codes.append(code)
        self.finder.note_code(code)

    def do(self, line):
        print(line, file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())

    def poll(self):
        [(_, segments)] = self.interpreter.stacks(1)
        return [code.name for segment in segments for code, _ in segment]

    def names_from(self, pointer):
        """What the search finds in a sample that has this word."""
        known, search = len(self.codes), Search(poll=lambda _: None)
        search.offer(struct.pack("=I2xH16xi4xQQ", Record.SAMPLE, 48, self._process.pid, 0, pointer))
        search.run({self._process.pid: self.finder}.get, has_spare_cpu=True)
        return [code.name for code in self.codes[known:]]


@pytest.fixture
def subject(version):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([needs.python(version), "-ISc", SERVER], **pipes) as process:
        yield Subject(process)


def bytecode(subject, address):
    return address + subject.interpreter._layout.bytecode


@pytest.mark.parametrize("version", SINCE_3_11)
def test_a_function_that_no_poll_met_is_found_from_a_sample(subject):
    start = bytecode(subject, subject.do("code = made('def brief(a): return a + 1')"))
    assert subject.names_from(start + 202) == []
    assert subject.names_from(start + 2) == ["brief"]
    assert (subject.codes[-1].file, subject.codes[-1].is_body) == ("made.py", False)


@pytest.mark.parametrize("version", needs.PYTHONS)
def test_a_freed_code_object_is_not_read_though_its_header_is_intact(subject):
    source = "def brief(): return " + "+".join("a" * 20)  # too large for its place to be taken soon
    address = subject.do(f"code = made({source!r}); kept = code.co_name, code.co_linetable")
    subject.do("kept += code.co_filename, getattr(code, 'co_qualname', 0); del code")
    with pytest.raises(Torn):
        subject.interpreter._load_code(address, 1)


@pytest.mark.parametrize("version", needs.PYTHONS)
def test_a_body_in_the_place_of_another_has_its_own_name(subject):
    run = "code = 0; code = made('class %s: exec(wait())'); exec(code, globals(), {})"
    subject.do("kept = []")
    for name in ("First", "Other") * 3:
        subject.do(run % name)
        assert subject.poll()[:2] == ["wait", name]
        subject.do("kept.append(code.co_linetable)")
    bodies = [code for code in subject.codes if code.name in ("First", "Other")]
    assert len({code.address for code in bodies}) < len(bodies)


@pytest.mark.parametrize("version", ["distribution"])
def test_each_new_thread_is_known_without_a_listing_of_them_all(subject, monkeypatch):
    pid = subject.interpreter.pid
    subject.do("import threading; never = threading.Event()")
    subject.do("for _ in range(20): threading.Thread(target=never.wait, daemon=True).start()")
    tids = set(processes.thread_ids(pid))
    monkeypatch.delattr(processes, "thread_ids")
    wait_for(lambda: {tid for tid, _ in subject.interpreter.stacks(1)} == tids)
    assert len(tids) == 21
