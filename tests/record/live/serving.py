"""Plays a made-up capture through the hub, to a reader that joins and stalls at chosen moments."""

import zlib

from gatorpy.formats.stream.framing import Kind
from gatorpy.record.live.server import Hub
from gatorpy.record.options import Cut
from tests.support.made_up import encode, ns

PASS = 100


class Taker:
    """In place of a reader's queue and socket."""

    is_closed, is_empty, is_behind = False, True, False

    def __init__(self):
        self.frames = []

    def put(self, *entries, is_checkpoint=False):
        self.frames += [(kind.value, body) for kind, body in entries]

    def end(self):
        self.is_closed = True

    def bytes(self):
        return encode(self.frames)


def feed(hub, kind, body):
    if kind == "data":  # a made-up ring has records of every kind
        hub.add(Kind.DATA, body | {"ring": "sideband"}, zlib.decompress(body["data"]))
    else:
        hub.add(Kind(kind), body)


def served(made, *, join=None, stall=None, resume=None, khz=None):
    """Each time must lie inside a pass, and passes apart from the others."""
    cuts = [ms for ms in (join, stall, resume) if ms is not None]
    for ms in cuts if made.header["scope"] == "system" else ():
        for cpu in made._cpus:
            if not any(which == cpu and at < ms for at, which, _ in made._hotplugs):
                made.reading(ms, cpu, "tick")
    asked, taker, passes = [], Taker(), 0
    hub = Hub(lambda: asked.append(True))
    if join is None:
        hub.admit(taker)
    for kind, body in made.frames(every=PASS):
        if cuts and cuts[0] // PASS == passes and kind in ("data", "flush"):
            assert asked.pop()
            at_ns = ns(cuts.pop(0))
            hub.cut(Cut(at_ns, at_ns, khz or {}))
        passes += kind == "flush"
        if kind == "flush" and cuts and cuts[0] // PASS == passes:
            taker.is_behind = cuts[0] == stall
            taker.is_empty = not taker.is_behind
            if cuts[0] == join:
                hub.admit(taker)
        feed(hub, kind, body)
    return taker
