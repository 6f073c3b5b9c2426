"""Writes a Perfetto trace's packets: rare ones by Perfetto's own classes, the rest in bulk."""

from __future__ import annotations

from typing import Any, BinaryIO, NamedTuple

import numpy as np
from perfetto.protos.perfetto.trace import perfetto_trace_pb2

from gatorpy.arrays.table import Array

protos: Any = perfetto_trace_pb2
_PACKET = protos.Trace.PACKET_FIELD_NUMBER
_SEQUENCE = 1
_WHOLE, _EIGHT_BYTES, _DELIMITED = range(3)


class Piece(NamedTuple):
    """Row n of `data` begins with `lengths[n]` bytes that count. One row stands for all."""

    data: Array
    lengths: Array


Fields = list[Piece]


def whole(number: int, values: Array | int) -> Fields:
    """A negative value leaves the field out."""
    values = np.atleast_1d(values)
    pieces = [_varint(number << 3 | _WHOLE), _varint(values.clip(min=0))]
    return [Piece(data, lengths * (values >= 0)) for data, lengths in pieces]


def real(number: int, values: Array) -> Fields:
    data = values.astype("<f8").view(np.uint8).reshape(-1, 8)
    return [_varint(number << 3 | _EIGHT_BYTES), Piece(data, np.array([8]))]


def text(number: int, texts: list[str], places: Array) -> Fields:
    encoded = [one.encode() for one in texts]
    lengths = np.array(list(map(len, encoded)))
    padded = b"".join(one.ljust(int(lengths.max())) for one in encoded)
    data = np.frombuffer(padded, np.uint8).reshape(len(texts), int(lengths.max()))
    return message(number, [Piece(data[places], lengths[places])])


def message(number: int, *fields: Fields) -> Fields:
    pieces = [piece for field in fields for piece in field]
    lengths = sum(piece.lengths for piece in pieces)
    return [_varint(number << 3 | _DELIMITED), _varint(lengths), *pieces]


def encoded(fields: Fields) -> bytes:
    """Encodes the rows, one after another."""
    count = max(len(piece.lengths) for piece in fields)
    shape = count, sum(piece.data.shape[1] for piece in fields)
    data, counts, start = np.empty(shape, np.uint8), np.ones(shape, bool), 0
    for piece in fields:
        end = start + piece.data.shape[1]
        data[:, start:end] = piece.data
        if piece.lengths.min() < end - start:
            counts[:, start:end] = np.arange(end - start) < piece.lengths[:, np.newaxis]
        start = end
    kept: Array = data[counts]
    return kept.tobytes()


def wrapped(number: int, body: bytes) -> bytes:
    return encoded([_varint(number << 3 | _DELIMITED), _varint(len(body))]) + body


def _varint(values: Array | int) -> Piece:
    rest = np.atleast_1d(values).astype(np.int64)
    width = max(1, -(-int(rest.max()).bit_length() // 7))
    data, lengths = np.empty((len(rest), width), np.uint8), np.ones(len(rest), np.int64)
    for place in range(width):
        has_more = rest > 0x7F
        data[:, place] = rest.astype(np.uint8) | has_more.view(np.uint8) << 7
        lengths += has_more
        rest >>= 7
    return Piece(data, lengths)


class Packets:
    """Writes the packets of one sequence, whose first packet must clear its state."""

    def __init__(self, out: BinaryIO) -> None:
        self._out = out

    def one(self, **fields: Any) -> None:
        packet = protos.TracePacket(trusted_packet_sequence_id=_SEQUENCE, **fields)
        self._out.write(protos.Trace(packet=[packet]).SerializeToString())

    def many(self, times_ns: Array, name: str, payload: Fields) -> None:
        head = fields("TracePacket", timestamp=times_ns, trusted_packet_sequence_id=_SEQUENCE)
        body = message(_number("TracePacket", name), payload)
        self._out.write(encoded(message(_PACKET, head, body)))

    def kernel_events(
        self, cpu: int, times_ns: Array, tids: Array | int, name: str, payload: Fields
    ) -> None:
        """Writes events as ftrace would. `tids` has the threads that were running."""
        head = fields("FtraceEvent", timestamp=times_ns, pid=tids)
        body = message(_number("FtraceEvent", name), payload)
        events = encoded(message(_number("FtraceEventBundle", "event"), head, body))
        bundle = protos.FtraceEventBundle(cpu=cpu).SerializeToString() + events
        packet = protos.TracePacket(trusted_packet_sequence_id=_SEQUENCE).SerializeToString()
        packet += wrapped(_number("TracePacket", "ftrace_events"), bundle)
        self._out.write(wrapped(_PACKET, packet))


def fields(message: str, **columns: Array | int | tuple[list[str], Array]) -> Fields:
    """A column is of numbers, or is some texts and each row's place among them."""
    found: Fields = []
    for name, column in columns.items():
        if isinstance(column, tuple):
            found += text(_number(message, name), *column)
        elif isinstance(column, int) or column.dtype.kind != "f":
            found += whole(_number(message, name), column)
        else:
            found += real(_number(message, name), column)
    return found


def _number(message: str, field: str) -> int:
    return int(getattr(protos, message).DESCRIPTOR.fields_by_name[field].number)
