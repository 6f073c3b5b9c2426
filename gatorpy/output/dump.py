"""`gatorpy dump`: plain events as JSON Lines or msgpack."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgpack


def write_events(batches: Iterable[list[dict[str, Any]]], form: str, out: BinaryIO) -> None:
    pack, encode = msgpack.Packer().pack, json.JSONEncoder().encode
    for events in batches:
        if form == "msgpack":
            out.writelines(map(pack, events))
        else:
            out.writelines(f"{encode(event)}\n".encode() for event in events)
        out.flush()
