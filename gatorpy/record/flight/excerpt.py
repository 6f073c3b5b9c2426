"""A stretch of a recording, made into a capture of its own. It shares nothing that changes, so
any thread can take its time over it."""

from __future__ import annotations

from collections.abc import Iterator

from gatorpy.formats.stream import compression
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.frozen import frozen
from gatorpy.record.checkpoint import descriptions
from gatorpy.record.checkpoint.descriptions import Entry
from gatorpy.record.checkpoint.state import (
    CHANGES,
    FOREVER,
    NOT_KNOWN_OF_A_PART,
    OF_THE_WHOLE_RUN,
    records_between,
)
from gatorpy.text.words import format_size

_UNSETTLED = (
    "memory filled before the last records had come, so some may be missing, with their names."
    " Raise --max-size, or record less."
)


@frozen
class Opening:
    start_ns: int
    described: list[Entry]
    state: list[Entry]
    mixed: int  # so many frames can hold what is older, and their changes are in `state`


@frozen
class Closing:
    dump: int
    end_ns: int
    last_ns: int  # when counting was last on
    later: list[Entry]  # the stretch that begins here
    state: list[Entry]


@frozen
class Excerpt:
    opening: Opening | None  # None: from the recording's start
    entries: list[Entry]
    later: list[Entry]  # those after the closing, which can hold what is older
    closing: Closing | None  # None: up to the `trailer`
    trailer: Body | None
    is_settled: bool  # all from before its end had come
    kept_s: float
    recorded_s: float
    cap_bytes: int | None  # where that, and not the time, decided its start

    @property
    def shortfall(self) -> str | None:
        if not self.cap_bytes:
            return None
        return (
            f"only the last {self.kept_s:.2f} s fitted in {format_size(self.cap_bytes)} of memory,"
            " less than --last asked for. Raise --max-size, or record less, as with a lower -F."
        )

    def frames(self) -> Iterator[Entry]:
        header, *rest = self.opening.described if self.opening else self.entries[:1]
        yield Kind.HEADER, header[1] | ({"dump": self.closing.dump} if self.closing else {})
        if self.opening:
            yield from map(descriptions.without_start, rest)
            yield from self.opening.state
            text = f"this is the last {self.kept_s:.2f} s of {self.recorded_s:,.2f} s recorded."
            notice = {"code": "last_capped" if self.cap_bytes else "last"}
            notice |= {"text": self.shortfall or text}
            yield Kind.NOTICE, {"time_ns": self.opening.start_ns, **notice}
        yield from self._stretch(rest)
        if self.trailer:
            yield Kind.TRAILER, self.trailer | (NOT_KNOWN_OF_A_PART if self.opening else {})
        elif self.closing:
            end = {"time_ns": self.closing.end_ns}
            if not self.is_settled:
                yield Kind.NOTICE, end | {"code": "loss_uncounted", "text": _UNSETTLED}
            yield from (*self.closing.state, (Kind.FLUSH, end))
            unknown = {"exit_code": None, "signal": None} | NOT_KNOWN_OF_A_PART
            yield Kind.TRAILER, end | {"reason": "signal"} | unknown

    def _stretch(self, described: list[Entry]) -> Iterator[Entry]:
        start_ns, mixed = (self.opening.start_ns, self.opening.mixed) if self.opening else (0, 0)
        end_ns = self.closing.end_ns if self.closing else FOREVER
        entries = self.entries + self.later
        events = (body for kind, body in described + entries if kind is Kind.EVENT)
        ids_with_ip = descriptions.ids_with_ip(events)
        for number, (kind, body) in enumerate(entries):
            if kind is Kind.HEADER or (kind is Kind.SNAPSHOT_END and self.opening):
                continue
            if kind in (Kind.TOTALS, Kind.PACE) and (self.opening or self.closing):
                continue
            if kind in CHANGES and number < mixed:
                continue
            is_timeless = kind in descriptions.KINDS or kind in OF_THE_WHOLE_RUN
            is_timeless |= kind is Kind.PROCESS and "since_ns" not in body
            if is_timeless or mixed <= number < len(self.entries):
                yield kind, body
            elif kind is not Kind.DATA:
                if start_ns <= body.get("time_ns", start_ns) < end_ns:
                    yield kind, body
            else:
                data = compression.decompress(body["codec"], body["data"])
                # A loss is reported by the next record that fits, so it may lie before the end.
                data = records_between(data, start_ns, end_ns, ids_with_ip, with_later_loss=True)
                if data:
                    yield kind, body | {"data": compression.compressor(body["codec"])(data)}
