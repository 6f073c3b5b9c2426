"""A capture's stacks, and the bytes in it, for tests to look through."""

import io
import os
import re
import subprocess
from collections import Counter
from functools import cache

import msgpack

import gatorpy
from gatorpy.formats.stream.compression import decompress
from tests.support import needs

MARKS = {"[cut]", "[missing frames]"}


def through(path, *functions, pid=None):
    """The stacks that have any of those functions, without what is inlined. Other tests run the
    same programs meanwhile, so of a whole system only the command's are taken, or `pid`'s."""
    capture = gatorpy.open(path)
    if (info := capture.info())["scope"] == "system":
        capture = capture.filtered(pid=pid or info["workload"]["pid"])
    events = capture.events(inline=False)
    stacks = (event["stack"] for event in events if event["type"] == "sample")
    return [stack for stack in stacks if set(functions) & set(stack)]


def roots(stacks):
    return Counter(stack[-1] for stack in stacks)


def whole_share(stacks):
    return sum(not MARKS & set(stack) for stack in stacks) / len(stacks)


def plain_bytes(capture):
    """The bytes of a capture, and after them each compressed value, expanded."""
    bodies = [body for *_, body in msgpack.Unpacker(io.BytesIO(capture), strict_map_key=False)]
    values = (decompress(body["codec"], body["data"]) for body in bodies if "codec" in body)
    return b"".join([capture, *values])


@cache
def unwind_entries(binary):
    """By readelf: the offsets in the file that each entry of its unwind tables covers."""
    if not os.path.isfile(binary):
        return []
    command = (needs.program("readelf"), "-lW", "--debug-dump=frames,no-follow-links", binary)
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    offset, address = re.search(r"LOAD +(\w+) +(\w+) .* R E ", said).groups()
    bias = int(address, 16) - int(offset, 16)
    found = re.findall(r"FDE .* pc=(\w+)\.\.(\w+)", said)
    return [range(int(start, 16) - bias, int(end, 16) - bias) for start, end in found]
