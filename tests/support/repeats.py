"""Checks that remembering walks changes no stack."""

from unittest import mock

from gatorpy.read import reader
from gatorpy.read.stacks import stacker
from gatorpy.read.stacks.chains import Chains


def stacks_either_way(capture):
    """A walk is remembered from one batch to the next, and within one that has many."""

    def stacks():
        return [event["stack"] for event in capture.events() if event["type"] == "sample"]

    with mock.patch.object(reader, "BATCH_BYTES", 0):
        remembered = stacks()
    with mock.patch.object(stacker, "_MANY_NEW", 0):
        assert remembered == stacks()
    with mock.patch.object(Chains, "are_repeatable", False):
        assert remembered == stacks()
    return remembered
