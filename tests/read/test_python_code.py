"""What a forked child is taken to have of its parent's Python code."""

import msgpack
import numpy as np
import pytest

from gatorpy.read.python_code import PythonCode

PARENT, CHILD, GRANDCHILD, MS = 100, 101, 102, 1_000_000
OLD, NEW, ADDRESS, FORK_MS = 10, 11, 0x1000, 50


def tell(python, pid, function=None, since_ms=0, **more):
    times = since_ms * MS, since_ms * MS
    codes = [(function, "f", "f.py", *times, ADDRESS, ADDRESS + 200, 100, [0], [1])]
    data = msgpack.packb(codes if function else [])
    about = {"time_ns": 0, "pid": pid, "path": b"python", "version": [3, 11], "gone": []}
    python.read_python_code(about | {"codec": "none", "data": data} | more)


def function_at(python, pid, time_ms):
    process = python.with_inheritance(pid, time_ms * MS)
    [index] = process.locate(np.array([ADDRESS + 210]), np.array([time_ms * MS]))
    return process.codes[index].function if index >= 0 else None


@pytest.fixture
def python():
    tell(python := PythonCode(), CHILD, forked=(PARENT, FORK_MS * MS))
    return python


def test_a_new_child_and_its_own_child_have_the_parents_code(python):
    tell(python, PARENT, OLD)
    tell(python, GRANDCHILD, forked=(CHILD, 55 * MS))
    assert [function_at(python, pid, 60) for pid in (CHILD, GRANDCHILD)] == [OLD, OLD]
    assert function_at(python, CHILD, 2000) is None


def test_it_keeps_what_the_parent_frees_later(python):
    tell(python, PARENT, OLD, gone=[(ADDRESS, 55 * MS)])
    tell(python, PARENT, NEW, since_ms=56)
    assert [function_at(python, pid, 60) for pid in (PARENT, CHILD)] == [NEW, OLD]


@pytest.mark.parametrize("code", [{"since_ms": 51}, {"gone": [(ADDRESS, 49 * MS)]}], ids=str)
def test_it_lacks_what_the_parent_did_not_have_at_the_fork(python, code):
    tell(python, PARENT, OLD, **code)
    assert function_at(python, CHILD, 60) is None


def test_code_that_it_has_replaced_is_not_believed(python):
    tell(python, PARENT, OLD)
    tell(python, CHILD, NEW, since_ms=70, forked=(PARENT, FORK_MS * MS))
    assert [function_at(python, CHILD, time_ms) for time_ms in (60, 80)] == [None, NEW]


def test_an_exec_ends_the_inheritance(python):
    tell(python, PARENT, OLD)
    tell(python, CHILD)
    assert function_at(python, CHILD, 60) is None


def test_a_process_that_claims_to_be_its_own_parent_is_read(python):
    tell(python, CHILD, OLD, forked=(CHILD, FORK_MS * MS))
    assert function_at(python, CHILD, 60) == OLD
