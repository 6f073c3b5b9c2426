"""Distinct types for ids, so that mypy refuses one in place of another."""

from typing import NewType

Tid = NewType("Tid", int)
Pid = NewType("Pid", Tid)  # the tid of a process's first thread
Label = NewType("Label", int)  # one thread under one name: an index into `Tasks.labels`


def as_pid(number: int) -> Pid:
    return Pid(Tid(number))
