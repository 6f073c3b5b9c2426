"""Checks that remembering walks changes no stack."""

from unittest import mock

from gatorpy.read import reader
from gatorpy.read.stacks.chains import Chains


def stacks_either_way(capture):
    """In the smallest batches, since a walk is remembered only from one to the next."""

    def stacks():
        return [event["stack"] for event in capture.events() if event["type"] == "sample"]

    with mock.patch.object(reader, "BATCH_BYTES", 0):
        remembered = stacks()
    with mock.patch.object(Chains, "are_repeatable", False):
        assert remembered == stacks()
    return remembered
