"""A capture rewritten to need no binaries: its stacks unwound, and its frames named."""

from __future__ import annotations

from collections.abc import Iterator

import msgpack
import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.profile import Profiles
from gatorpy.analysis.question import Question
from gatorpy.analysis.reader import BATCH_BYTES, Reader
from gatorpy.analysis.reporting.quality import Quality
from gatorpy.analysis.samples import Depth
from gatorpy.analysis.table import Table, groups, joined
from gatorpy.formats import sideband
from gatorpy.formats.perf_abi import Record, Sample
from gatorpy.formats.records import Array, decode_samples, ragged, record_words
from gatorpy.formats.roles import CallGraph, Role
from gatorpy.formats.stream import Body, Frame, Kind

_U = np.uint64
_UNWOUND = (Role.SAMPLER, Role.SLEEP)
_NAMES_IN_A_FRAME = 2000
_WORDS_IN_A_FRAME = 1 << 20
_SIZE_SHIFT = _U(51)  # a header's top bits are the record's size in bytes
_BARE_WORDS = 5  # of a sample: its header, id, ip, task and time, and no room for a chain
_FRAME_BYTES = 256  # what a held frame is reckoned to cost besides its data


class Packer:
    """In one pass, so that it works on a pipe too."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        reader.depth = Depth.SPELT
        self._profiles = Profiles(reader, Question("function"))
        self._named = 0  # frames of stacks
        self._written = 0
        # A tick's registers are part of what it records. Otherwise they served only to unwind.
        self._dropped = Sample.STACK_USER | (0 if reader.facts.is_ptrace else Sample.REGS_USER)

    def frames(self) -> Iterator[Frame]:
        """The `data` of those that it makes is not compressed."""
        yield self._numbered(Kind.HEADER.value, self._reader.header | {"packed": True}, 0)
        held: list[tuple[str, Body, int]] = []
        held_bytes, trailer = 0, None
        for step in self._reader.steps(eagerly=True):
            if isinstance(step, Batch):
                self._profiles.add(step)
                new = [(Kind.DATA.value, body) for body in self._data(step)]
            elif step.kind == Kind.TRAILER:
                trailer, new = step, []
            else:
                new = [
                    (step.kind, self._event(step.body) if step.kind == Kind.EVENT else step.body)
                ]
            held += [(*frame, self._faults()) for frame in new]
            held_bytes += sum(_FRAME_BYTES + len(body.get("data", b"")) for _, body in new)
            # Names come before the records that need them, and are cheaper asked for in bulk.
            if held_bytes >= BATCH_BYTES:
                yield from self._release(held)
                held, held_bytes = [], 0
        for text in self._reader.unwinding_warnings():  # which no later reader can come upon
            notice = {"time_ns": self._reader.end_ns, "code": "unwinding", "text": text}
            held.append((Kind.NOTICE.value, notice, self._faults()))
        held += [(trailer.kind, trailer.body, self._faults())] if trailer else []
        yield from self._release(held)

    def warnings(self) -> list[str]:
        """What could not be put in. Call after `frames`."""
        quality = Quality(self._reader, self._profiles.chosen())
        has_stacks = self._reader.facts.stacks.call_graph is not CallGraph.NONE
        found = self._reader.faults() + quality.name_warnings()
        return found + (quality.stack_warnings() if has_stacks else [])

    def _faults(self) -> int:
        reader = self._reader
        return reader.lost_frames + reader.source.missing_symbols or int(reader.is_damaged)

    def _numbered(self, kind: str, body: Body, faults: int) -> Frame:
        """The sequence skips where the original was damaged, so that it still says so."""
        self._written += 1
        return Frame(kind, self._written - 1 + faults, body)

    def _release(self, held: list[tuple[str, Body, int]]) -> Iterator[Frame]:
        faults = held[0][2] if held else self._faults()
        for body in self._names():
            yield self._numbered(Kind.NAMES.value, body, faults)
        for frame in held:
            yield self._numbered(*frame)

    def _names(self) -> Iterator[Body]:
        lookup, stacks = self._reader.lookup, self._reader.stacks
        new = stacks.places_of(np.arange(self._named, len(stacks.frame_offsets)))
        self._named = len(stacks.frame_offsets)
        for number, indices in groups(new.binary):
            binary, offsets = lookup.binary(number), np.unique(new.offset[indices])
            if not binary.path.startswith(b"/"):  # what names the rest is in the capture already
                continue
            found = lookup.names(number, offsets), lookup.sources(number, offsets)
            entries = list(zip(offsets.tolist(), *found, strict=True))
            body = {key: getattr(binary, key) for key in ("path", "build_id", "size", "mtime_ns")}
            body |= {"problem": lookup.problem(number), "found": not lookup.is_absent(number)}
            body |= {"lines_problem": lookup.lines_problem(number)}
            for start in range(0, len(entries), _NAMES_IN_A_FRAME):
                data = msgpack.packb(entries[start : start + _NAMES_IN_A_FRAME])
                yield body | {"codec": "none", "data": data}

    def _event(self, body: Body) -> Body:
        if body["role"] not in _UNWOUND:
            return body
        attr = body["attr"] | {"stack_user": 0}
        attr["sample_type"] = int(attr["sample_type"] & ~int(self._dropped) | Sample.CALLCHAIN)
        if self._dropped & Sample.REGS_USER:
            attr["regs_user"] = 0
        return body | {"attr": {key: value for key, value in attr.items() if value}}

    def _data(self, batch: Batch) -> Iterator[Body]:
        pool, starts, counts = self._pieces(batch)
        for cpu, ring, rows in _rings(batch.block.records):
            sizes = counts[rows].sum(axis=1)
            for _, some in groups(np.cumsum(sizes) // _WORDS_IN_A_FRAME):
                words = pool[ragged(starts[rows[some]].ravel(), counts[rows[some]].ravel())]
                headers = np.cumsum(sizes[some]) - sizes[some]
                words[headers] &= (_U(1) << _SIZE_SHIFT) - _U(1)
                words[headers] |= sizes[some].astype(_U) << _SIZE_SHIFT
                yield {
                    "cpu": cpu if cpu >= 0 else None,
                    "ring": ring,
                    "codec": "none",
                    "data": words.tobytes(),
                }

    def _pieces(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Words, and for each record the starts and lengths of the five runs of them that it is:
        what comes before its chain, the chain's length, the chain, and what is kept on either
        side of the copy of the stack."""
        block, (sleeps, words) = batch.block, batch.sleeps()
        names = ["row", "event", "chain_length"]
        sleeps = Table(**sleeps[names], chain_start=sleeps.chain_start + len(batch.chains))
        samples = joined([batch.samples[[*names, "chain_start"]], sleeps])
        pool = np.concatenate((block.words, samples.chain_length.astype(_U), batch.chains, words))
        starts, ends = np.zeros((2, len(block.records), 5), np.int64)
        starts[:, 0] = block.records.start
        ends[:, 0] = starts[:, 0] + record_words(block.words[block.records.start])
        chain_starts = len(block.words) + len(samples) + samples.chain_start
        # A sample whose fields don't fit in it could read as another once the layout has changed.
        is_sampler = np.array([d.role in _UNWOUND for d in block.descriptions], bool)
        unfit = is_sampler[block.records.event] & (block.records.type == Record.SAMPLE)
        unfit[samples.row] = False
        ends[unfit, 0] = np.minimum(ends[unfit, 0], starts[unfit, 0] + _BARE_WORDS)
        for event, indices in groups(samples.event):
            attr, rows = block.descriptions[event].attr, samples.row[indices]
            fields = decode_samples(block.words, starts[rows, 0], attr)

            def has(field: Sample, fields: int = attr.sample_type) -> int:
                return int(bool(fields & field))

            kept_to = fields.user_start - has(Sample.REGS_USER)
            if not self._dropped & Sample.REGS_USER:
                kept_to = fields.user_start + (fields.user_abi != 0) * attr.regs_user.bit_count()
            runs = [
                (starts[rows, 0], fields.chain_start - has(Sample.CALLCHAIN)),
                (len(block.words) + indices, len(block.words) + indices + 1),
                (chain_starts[indices], chain_starts[indices] + samples.chain_length[indices]),
                (fields.chain_start + fields.chain_length, kept_to),
                (fields.registers_start - has(Sample.REGS_INTR), ends[rows, 0]),
            ]
            starts[rows], ends[rows] = np.array(runs).transpose(1, 2, 0)
        return pool, starts, ends - starts


def _rings(records: Table) -> Iterator[tuple[int, str, Array]]:
    """Side-band records get frames of their own, which have spare copies; but not where only
    their places among the other records give the order."""
    is_sideband = np.isin(records.type, sideband.TYPES)
    for cpu, rows in groups(records.cpu):
        own, times_ns = is_sideband[rows], records.time_ns[rows]
        if ((np.diff(times_ns) == 0) & np.diff(own)).any():
            own[:] = False
        yield from ((cpu, "sideband", rows[own]), (cpu, "data", rows[~own]))
