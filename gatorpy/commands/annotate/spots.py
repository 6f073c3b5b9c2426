"""Where in one function the samples are: in its own code, and in what each of its calls led to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeVar, cast

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, numbered
from gatorpy.analysis.profile.function_search import Function, find_function
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.arrays.table import Array
from gatorpy.errors import CaptureError
from gatorpy.model.rows import AnnotatedRow, Counts, Json
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import FIRST_BINARY
from gatorpy.symbols.table import SourceLine

_Key = TypeVar("_Key", bound=Hashable)


class Spots:
    """A spot is a frame of the function. A caller's is the last byte of its call."""

    def __init__(self, reader: Reader, profile: Profile, function: str | Function) -> None:
        """`function` is a name and binary, or what a user typed. The reader has been read."""
        self.reader, self.warnings = reader, list[str]()
        self._stacks = profile.stacks(len(reader.stacks))
        if not len(self._stacks):
            raise CaptureError("there are no samples to annotate.", "See why with: gatorpy report")
        frames, lengths = reader.stacks.frames_of(self._stacks.stack)
        distinct, repeats = np.unique(frames, return_inverse=True)
        self._paths = Paths(repeats, lengths)  # leaf first
        leaves = repeats[self._paths.starts]
        heat = np.bincount(leaves, self._stacks.weight, len(distinct))
        (self.function, self.title), is_ours = self._find(function, distinct, heat)

        places = reader.stacks.places_of(distinct)
        self.binary = self._busiest_build(places.binary[is_ours], heat[is_ours])
        if reader.lookup.code(self.binary):
            is_ours &= places.binary == self.binary
        self._ours = np.flatnonzero(is_ours)
        self._frame_count = len(distinct)
        self.offsets: Array = places.offset[is_ours]
        self.is_leaf: Array = np.isin(self._ours, leaves)
        self.sources = [self.within(one) for one in reader.names.sources_of(distinct[is_ours])]
        self.has_callers = bool((reader.meta.sampling or {}).get("call_chains"))
        [own], [samples], [self._total] = self._sums([[0]] * len(self._ours), 1)
        self._self, self._profile = own, profile
        self.summary: Json = {
            "samples": int(samples),
            "self_pct": profile.share(own),
            "total_pct": profile.share(self._total) if self.has_callers else None,
            **self._counts([[0]] * len(self._ours), 1, are_lines=False)[0],
        }

    def within(self, sources: Sequence[SourceLine]) -> tuple[SourceLine, ...]:
        """Outermost first, from this function's own line on. Empty if it has none there."""
        chain = tuple(sources[::-1])
        if not self.is_inlined:
            return (chain[0]._replace(function=self.function), *chain[1:]) if chain else ()
        names = [source.function for source in chain]
        return chain[names.index(self.function, 1) :] if self.function in names[1:] else ()

    def shares(self, keys: Sequence[Sequence[_Key]]) -> dict[_Key, AnnotatedRow]:
        """Given the keys of each spot: `samples`, and parts of the function's self and total."""
        distinct, numbers = numbered(key for some in keys for key in some)
        in_order = iter(numbers.tolist())
        of_spots = [[next(in_order) for _ in some] for some in keys]
        sums, counts = self._sums(of_spots, len(distinct)), self._counts(of_spots, len(distinct))
        return {
            key: self.share(*found) | cast(AnnotatedRow, counted)
            for key, counted, *found in zip(distinct, counts, *sums, strict=True)
        }

    def share(self, own: float = 0, samples: float = 0, total: float = 0) -> AnnotatedRow:
        has_total = self.has_callers and self._total
        return {
            "samples": int(samples),
            "self_pct": round(100 * own / self._self, 4) if self._self else None,
            "total_pct": round(100 * total / self._total, 4) if has_total else None,
        }

    def _counts(self, numbers: list[list[int]], count: int, are_lines: bool = True) -> list[Counts]:
        """A spot in inlined code counts on each of its lines, so each depth is summed apart."""
        found = [Counts() for _ in range(count)]
        if not (sums := self._profile.counts):
            return found
        leaves = self._paths.steps[self._paths.starts]
        for depth in reversed(range(max(map(len, numbers), default=0))):
            of_frames = np.full(self._frame_count, -1)
            of_frames[self._ours] = [some[depth] if depth < len(some) else -1 for some in numbers]
            stacks, rows = self._stacks.stack[of_frames[leaves] >= 0], of_frames[leaves]
            counted = sums.rows(stacks, rows[rows >= 0], count, are_lines)
            for number in np.unique(rows[rows >= 0]).tolist():
                found[number] = counted[number]
        return found

    def _sums(self, numbers: list[list[int]], count: int) -> list[list[float]]:
        """Self weight, samples and total weight. A stack counts once for each number."""
        lengths = np.zeros(self._frame_count, np.int64)
        lengths[self._ours] = [len(set(some)) for some in numbers]
        flat = np.array([number for some in numbers for number in set(some)], np.int64)
        of_frames, paths = Paths(flat, lengths), self._paths
        own, every = of_frames.chosen(paths.steps[paths.starts]), of_frames.chosen(paths.steps)
        pairs = np.unique(paths.owners[every.owners] * max(count, 1) + every.steps)
        stacks, steps = np.divmod(pairs, max(count, 1))
        return [
            np.bincount(own.steps, self._stacks.weight[own.owners], count).tolist(),
            np.bincount(own.steps, self._stacks.samples[own.owners], count).tolist(),
            np.bincount(steps, self._stacks.weight[stacks], count).tolist(),
        ]

    def _find(self, wanted: str | Function, frames: Array, heat: Array) -> tuple[Function, Array]:
        names = self.reader.names
        numbers = names.functions_of(frames)
        hottest = np.argsort(-np.bincount(numbers, heat), kind="stable")
        real = [names.functions[n] for n in hottest[np.isin(hottest, numbers)].tolist()]
        inlined: dict[Function, list[int]] = {}
        # Reading every binary's DWARF is slow, and needless for a function that is named in full.
        if not any(wanted in (function, function[0]) for function in real):
            for place, sources in enumerate(names.sources_of(frames)):
                for name in filter(None, (source.function for source in sources[:-1])):
                    title = names.functions[numbers[place]][1]
                    inlined.setdefault((name, title), []).append(place)
        known = [*real, *inlined]
        found = find_function(wanted, known) if isinstance(wanted, str) else wanted
        if found not in known:
            raise CaptureError(f"no samples have a function named {found[0]} in {found[1]}.")
        self.is_inlined = found not in real
        if self.is_inlined:
            return found, np.isin(np.arange(len(frames)), inlined[found])
        return found, numbers == names.functions.index(found)

    def _busiest_build(self, binaries: Array, heat: Array) -> int:
        builds, repeats = np.unique(binaries, return_inverse=True)
        weights = np.bincount(repeats, heat)
        binary = int(builds[weights.argmax()])
        if len(builds) > 1 and binary >= FIRST_BINARY and self.reader.lookup.code(binary):
            self.warnings.append(
                f"{len(builds)} builds of {self.title} ran, and this is only the busiest. Pick"
                " another with --pid or --time."
            )
        return binary
