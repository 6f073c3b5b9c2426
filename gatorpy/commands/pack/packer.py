"""A capture rewritten to need no binaries: its stacks unwound, and its frames named."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import msgpack
import numpy as np

from gatorpy.arrays.table import Array, Table, among, distinct, groups, joined
from gatorpy.commands.pack.time_cut import TimeCut
from gatorpy.commands.pack.trimming import Needs
from gatorpy.commands.pack.workload_cut import WorkloadCut
from gatorpy.formats.kernel import sideband
from gatorpy.formats.kernel.perf_abi import Record, Sample
from gatorpy.formats.stream import compression
from gatorpy.formats.stream.framing import Body, Frame, Kind
from gatorpy.formats.stream.roles import WITH_STACKS, Role, Scope
from gatorpy.formats.stream.spares import Encoder
from gatorpy.formats.stream.ticks import FLAGS_AT, TickFlag
from gatorpy.read.batches import Batch
from gatorpy.read.filters import Filters, ShownFrames
from gatorpy.read.reader import BATCH_BYTES, Reader
from gatorpy.read.records import decode_samples, record_words, runs_at
from gatorpy.read.samples import Depth
from gatorpy.read.spaces import PYTHON
from gatorpy.read.tables import Records, Samples
from gatorpy.symbols.source.lines import expect_requests
from gatorpy.symbols.table import SourceLine

_U = np.uint64
_NAMES_IN_A_FRAME = 2000
_WORDS_IN_A_FRAME = 1 << 17
_SIZE_SHIFT = _U(51)  # a header's top bits are the record's size in bytes
_BARE_WORDS = 5  # of a sample: its header, id, ip, task and time, and no room for a chain
_THOROUGH_BYTES = 8 << 20  # so that a large capture is not kept waiting for a tenth of its size
_NEEDED, _NAMED = 1, 2
_FRAME_BYTES = 256  # what a held frame is reckoned to cost besides its data
_HELD_BYTES, _HELD_OF_A_PIPE_BYTES = 48 << 20, 1 << 20


Cut = TimeCut | WorkloadCut
_Held = tuple[str, Body, int]  # a frame, and how many had been lost before it


def plan_cuts(
    reader: Reader, time_s: tuple[tuple[float, float | None], ...], is_workload_only: bool
) -> list[Cut]:
    """Reads the whole capture, for what must be known before any of it is written."""
    reader.depth, reader.selection.filters = Depth.LEAVES, Filters(time_s)
    time_cut = TimeCut(reader) if time_s else None
    for batch in reader.batches():
        if time_cut:
            time_cut.add(batch)
    cuts: list[Cut] = [time_cut] if time_cut else []
    if is_workload_only and (
        reader.meta.scope is Scope.SYSTEM or reader.meta.has_role(Role.WAKEUP)
    ):
        cuts.append(WorkloadCut(reader))
    for cut in cuts:
        cut.finish()
    return cuts


class Packer:
    """Packs a capture in one pass, so that it works on a pipe too."""

    def __init__(self, reader: Reader, cuts: Sequence[Cut] = (), is_thorough: bool = True) -> None:
        """Unless it `is_thorough`, other processes than the workload get no lines, and nothing
        from debuginfod. Both can be slow, and can still be had when the capture is read."""
        self._reader, self._cuts, self._is_thorough = reader, cuts, is_thorough
        reader.depth, reader.lookup.fetches_for_all = Depth.WITH_CHAINS, is_thorough
        reader.selection.filters = Filters(frames=ShownFrames.ALL)
        self._hider = next((cut for cut in cuts if isinstance(cut, WorkloadCut)), None)
        if self._hider:
            self._hider.follow(reader)
        self.on_batch: list[Callable[[Batch], None]] = []
        self._frames: Array = np.zeros(0, np.int8)  # of stacks: `_NEEDED`, `_NAMED` or 0
        self._omitted_chains: dict[int, Array] = {}  # by thread: its last, if that was left out
        self._written = 0
        # A tick's registers are part of what it records. Otherwise they served only to unwind.
        self._dropped = Sample.STACK_USER | (0 if reader.meta.is_ptrace else Sample.REGS_USER)

    def encoded(self, codec: str | None) -> Iterator[bytes]:
        codec = codec or compression.best_codec()
        compressors = [compression.compressor(codec, is_thorough) for is_thorough in (False, True)]
        encoder, size = Encoder(compresses=codec != "none"), 0

        def compressed(frame: Frame) -> Frame:
            nonlocal size
            if (body := frame.body).get("codec") != "none":
                return frame
            compress = compressors[(size := size + len(body["data"])) < _THOROUGH_BYTES]
            return replace(frame, body=body | {"codec": codec, "data": compress(body["data"])})

        for frame in self._trimmed(compressed):
            yield encoder.encode(frame.kind, frame.body, frame.sequence)

    def frames(self) -> Iterator[Frame]:
        """The `data` of those that it makes is not compressed."""
        expect_requests()
        header = self._reader.header | {"packed": True}
        yield self._numbered(
            Kind.HEADER.value, header | ({"workload_only": True} if self._hider else {}), 0
        )
        opening = [f for cut in self._cuts if isinstance(cut, TimeCut) for f in cut.opening()]
        held = [(kind, kept, 0) for kind, body in opening if (kept := self._hidden(kind, body))]
        reader, held_bytes, trailer = self._reader, 0, None
        waiting: list[_Held] = []  # for the batch that has the records among them
        for step in reader.steps(eagerly=reader.source.is_stream, with_all_markers=True):
            if isinstance(step, Batch):
                if reader.on_progress:
                    reader.on_progress(reader)
                for listener in self.on_batch:
                    listener(step)
                new, waiting = list(self._among(step, waiting)), []
                held += new
                held_bytes += sum(_FRAME_BYTES + len(body.get("data", b"")) for _, body, _ in new)
            elif (body := self._kept(step)) and step.kind == Kind.TRAILER:
                trailer = Frame(step.kind, step.sequence, body)
            elif body:
                waiting.append((step.kind, body, self._faults()))
            # Names come before the records that need them, and are cheaper asked for in bulk.
            if held_bytes >= BATCH_BYTES:
                yield from self._release(held)
                held, held_bytes = [], 0
        for text in self._reader.unwinding_warnings():  # which no later reader can come upon
            notice = {"time_ns": self._reader.end_ns, "code": "unwinding", "text": text}
            held.append((Kind.NOTICE.value, notice, self._faults()))
        held += [(trailer.kind, trailer.body, self._faults())] if trailer else []
        yield from self._release(held)
        if self._reader.on_progress:
            self._reader.on_progress(None)

    def _kept(self, frame: Frame) -> Body | None:
        body: Body | None = self._event(frame.body) if frame.kind == Kind.EVENT else frame.body
        for cut in self._cuts:
            body = body and cut.frame(frame.kind, body)
        if body and frame.kind == Kind.PYTHON_STACKS:  # the chains have its frames now
            return body | {"codec": "none", "data": msgpack.packb([])}
        return None if frame.kind in (Kind.NAMES, Kind.PYTHON_CODE) else body  # named anew

    def _trimmed(self, compressed: Callable[[Frame], Frame]) -> Iterator[Frame]:
        """Trimming is possible only where the whole capture can be held."""
        reader, frames, needs = self._reader, self.frames(), Needs(self._reader)
        self.on_batch.append(needs.note_batch)
        room = _HELD_OF_A_PIPE_BYTES if reader.source.is_stream else _HELD_BYTES
        held = list[Frame]()
        for frame in frames:
            if frame.kind == Kind.DATA:
                needs.note_data(frame.body["data"])
            if frame.kind != Kind.KALLSYMS:
                frame = compressed(frame)
                room -= _FRAME_BYTES + len(frame.body.get("data", b""))
            held.append(frame)
            if room < needs.size_bytes:
                self.on_batch.remove(needs.note_batch)
                break
        else:
            if not (self._faults() or reader.meta.code.kallsyms_gaps):
                held = needs.trimmed(held)
        yield from map(compressed, chain(held, frames))

    def _hidden(self, kind: str, body: Body) -> Body | None:
        return self._hider.frame(kind, body) if self._hider else body

    def _faults(self) -> int:
        reader = self._reader
        return reader.lost_frames + reader.source.missing_symbols or int(reader.is_damaged)

    def _numbered(self, kind: str, body: Body, faults: int) -> Frame:
        """The sequence skips where the original was damaged, so that it still says so."""
        self._written += 1
        return Frame(kind, self._written - 1 + faults, body)

    def _release(self, held: list[_Held]) -> Iterator[Frame]:
        faults = held[0][2] if held else self._faults()
        for body in self._names():
            yield self._numbered(Kind.NAMES.value, body, faults)
        for frame in held:
            yield self._numbered(*frame)

    def _names(self) -> Iterator[Body]:
        lookup, stacks = self._reader.lookup, self._reader.stacks
        needed = np.flatnonzero(self._frames == _NEEDED)
        new, self._frames[needed] = stacks.places_of(needed), _NAMED
        for number, indices in groups(new.binary):
            binary, offsets = lookup.binary(number), distinct(new.offset[indices])
            if not (binary.path.startswith(b"/") or number == PYTHON):  # the capture names the rest
                continue
            names = lookup.names(number, offsets)
            sources: list[tuple[SourceLine, ...]] = [()] * len(offsets)
            body = {key: getattr(binary, key) for key in ("path", "build_id", "size", "mtime_ns")}
            is_workloads = number == PYTHON or lookup.is_workloads(number)
            if self._is_thorough or is_workloads or not self._reader.meta.workload:
                sources = lookup.sources(number, offsets)
                body["lines_problem"] = lookup.lines_problem(number)
            body |= {"problem": lookup.problem(number), "found": not lookup.is_absent(number)}
            body |= {"unverified": True} if lookup.is_unverified(number) else {}
            entries = list(zip(offsets.tolist(), names, sources, strict=True))
            for start in range(0, len(entries), _NAMES_IN_A_FRAME):
                some = entries[start : start + _NAMES_IN_A_FRAME]
                unnamed = np.array(
                    [offset for offset, name, _ in some if not name and number != PYTHON], _U
                )
                pairs = zip(unnamed.tolist(), lookup.starts(number, unnamed), strict=True)
                starts = [pair for pair in pairs if body["found"]]
                yield body | {"starts": starts, "codec": "none", "data": msgpack.packb(some)}

    def _event(self, body: Body) -> Body:
        if body["role"] not in WITH_STACKS:
            return body
        attr = body["attr"] | {"stack_user": 0}
        attr["sample_type"] = int(attr["sample_type"] & ~int(self._dropped) | Sample.CALLCHAIN)
        if self._dropped & Sample.REGS_USER:
            attr["regs_user"] = 0
        return body | {"attr": {key: value for key, value in attr.items() if value}}

    def _among(self, batch: Batch, frames: list[_Held]) -> Iterator[_Held]:
        """The frames, with the batch's records before the markers that they were before. So a cut
        or damage costs a packed capture no more than it would the original."""
        records = batch.block.records
        is_kept: Array = np.ones(len(records), bool)
        for cut in self._cuts:
            is_kept &= cut.records(batch)
        pieces, first = self._pieces(batch, is_kept), 0
        for frame in (*frames, None):
            if not frame or frame[0] == Kind.FLUSH:
                end = (
                    int(records.time_ns.searchsorted(frame[1]["time_ns"]))
                    if frame
                    else len(records)
                )
                rows, first = first + np.flatnonzero(is_kept[first:end]), max(first, end)
                faults = frame[2] if frame else self._faults()
                yield from (
                    (Kind.DATA.value, body, faults) for body in _data(records[rows], *pieces)
                )
            if frame:
                yield frame

    def _pieces(self, batch: Batch, is_kept: Array) -> tuple[Array, Array, Array, Array]:
        """Words, and for each record the starts and lengths of the five runs of them that it is:
        what comes before its chain, the chain's length, the chain, and what is kept on either
        side of the copy of the stack. Last comes each record's whole length."""
        block, names = batch.block, ["row", "event", "stack", "chain_length"]
        parts, chains, restated = list[Table](), batch.chains[:0], list[int]()
        decoded = batch.sleeps(), batch.wakers(), batch.event_samples()
        for some, words in ((batch.samples, batch.chains), *decoded):
            # In a perf.data, a sample of the profile can be a sleep or a wake-up too.
            some = some[~among(some.row, batch.samples.row)] if parts and len(some) else some
            parts.append(Table(**some[names], chain_start=some.chain_start + len(chains)))
            chains = np.append(chains, words)
        samples = joined(parts)
        self._need_names(samples.stack[is_kept[samples.row]])
        if self._cuts and self._reader.meta.is_ptrace:
            chains, restated = self._restate(batch.samples, is_kept, samples, chains)
        pool = np.concatenate((block.words, samples.chain_length.astype(_U), chains))
        if self._hider:
            self._hider.scrub(batch, pool)
        starts, ends = np.zeros((2, len(block.records), 5), np.int64)
        starts[:, 0] = block.records.start
        ends[:, 0] = starts[:, 0] + record_words(block.words[block.records.start])
        chain_starts = len(block.words) + len(samples) + samples.chain_start
        # A sample whose fields don't fit in it could read as another once the layout has changed.
        is_sampler = np.array([d.role in WITH_STACKS for d in block.descriptions], bool)
        unfit = is_sampler[block.records.event] & (block.records.type == Record.SAMPLE)
        unfit[samples.row] = False
        ends[unfit, 0] = np.minimum(ends[unfit, 0], starts[unfit, 0] + _BARE_WORDS)
        for event, indices in groups(samples.event):
            attr, rows = block.descriptions[event].attr, samples.row[indices]
            fields = decode_samples(block.words, starts[rows, 0], attr)
            flags_at = fields.raw_start[np.isin(rows, restated)] + FLAGS_AT
            pool.view(np.uint8)[flags_at] &= ~np.uint8(TickFlag.STILL)
            at = {field: start for field, (start, _) in fields.spans.items()}
            kept_to = at[
                Sample.REGS_USER if self._dropped & Sample.REGS_USER else Sample.STACK_USER
            ]
            runs = [
                (starts[rows, 0], at[Sample.CALLCHAIN]),
                (len(block.words) + indices, len(block.words) + indices + 1),
                (chain_starts[indices], chain_starts[indices] + samples.chain_length[indices]),
                (at[Sample.RAW], kept_to),
                (at[Sample.REGS_INTR], ends[rows, 0]),
            ]
            starts[rows], ends[rows] = np.array(runs).transpose(1, 2, 0)
        ends -= starts
        return pool, starts, ends, np.einsum("ij->i", ends)  # faster than `sum`, along so few

    def _need_names(self, stacks: Array) -> None:
        interned = self._reader.stacks
        more = np.zeros(len(interned.frame_offsets) - len(self._frames), np.int8)
        self._frames, frames = (
            np.append(self._frames, more),
            interned.frames_of(distinct(stacks))[0],
        )
        self._frames[frames] = self._frames[frames].clip(min=_NEEDED)

    def _restate(
        self, ticks: Samples, is_kept: Array, samples: Table, chains: Array
    ) -> tuple[Array, list[int]]:
        """Gives a still thread's sample its own chain, where the one that it repeats is left out.
        Returns the chains with those added, and the rows of those samples."""
        parts, size, rows = [chains], len(chains), []
        columns = ticks.tid, ticks.flags & TickFlag.STILL, is_kept[ticks.row]
        for index, (tid, is_still, kept) in enumerate(
            zip(*(c.tolist() for c in columns), strict=True)
        ):
            if not (is_still or kept):
                start = samples.chain_start[index]
                self._omitted_chains[tid] = chains[
                    start : start + samples.chain_length[index]
                ].copy()
            elif kept and (chain := self._omitted_chains.pop(tid, None)) is not None and is_still:
                samples.chain_start[index], samples.chain_length[index] = size, len(chain)
                parts.append(chain)
                size += len(chain)
                rows.append(int(ticks.row[index]))
        return np.concatenate(parts), rows


def _data(
    records: Records, pool: Array, starts: Array, counts: Array, totals: Array
) -> Iterator[Body]:
    for cpu, ring, indices in _rings(records):
        rows = records.row[indices]
        sizes = totals[rows]
        for _, some in groups(np.cumsum(sizes) // _WORDS_IN_A_FRAME):
            places, lengths = (one.take(rows[some], 0).ravel() for one in (starts, counts))
            words = runs_at(pool, places[real := np.flatnonzero(lengths)], lengths[real])
            headers = np.cumsum(sizes[some]) - sizes[some]
            words[headers] &= (_U(1) << _SIZE_SHIFT) - _U(1)
            words[headers] |= sizes[some].astype(_U) << _SIZE_SHIFT
            body = {"cpu": cpu if cpu >= 0 else None, "ring": ring, "codec": "none"}
            yield body | {"data": words.tobytes()}


def _rings(records: Records) -> Iterator[tuple[int, str, Array]]:
    """Side-band records get frames of their own, which have spare copies; but not where only
    their places among the other records give the order."""
    is_sideband = np.isin(records.type, sideband.TYPES)
    for cpu, rows in groups(records.cpu):
        own, times_ns = is_sideband[rows], records.time_ns[rows]
        if ((np.diff(times_ns) == 0) & np.diff(own)).any():
            own[:] = False
        yield from ((cpu, "sideband", rows[own]), (cpu, "data", rows[~own]))
