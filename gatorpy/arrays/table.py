"""Tables of numpy columns, and the sorts, joins and sums that the analyses share."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from gatorpy.frozen import dataclass_transform

if TYPE_CHECKING:
    from typing_extensions import Self

Array = NDArray[Any]


@dataclass_transform(kw_only_default=True, eq_default=False)
class Schema:
    """A table. A subclass declares its columns, so that mypy checks each use of them.

    `table.cpu` and `table["cpu"]` are a column; `table[mask]` and `table[names]` are tables.
    """

    def __init__(self, **columns: Array) -> None:
        self.__dict__.update(columns)

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[int]] = ()) -> Self:
        """Builds a table from tuples that have the columns in their declared order."""
        names = [n for base in cls.__mro__[::-1] for n in inspect.get_annotations(base)]
        columns = np.array(rows, np.int64).reshape(-1, len(names)).T.copy()
        return cls(**dict(zip(names, columns, strict=True)))

    def replace(self, **columns: Array) -> Self:
        return type(self)(**self.__dict__ | columns)

    def __len__(self) -> int:
        return len(next(iter(self.__dict__.values())))

    def __repr__(self) -> str:
        return f"<{len(self)} rows of {', '.join(self.__dict__)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def keys(self) -> list[str]:
        return list(self.__dict__)

    @overload
    def __getitem__(self, key: str) -> Array: ...

    @overload
    def __getitem__(self, key: list[str]) -> Table: ...

    @overload
    def __getitem__(self, key: Array | slice) -> Self: ...

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.__dict__[key]
        if isinstance(key, list) and all(isinstance(name, str) for name in key):
            return Table(**{name: self.__dict__[name] for name in key})
        if isinstance(key, np.ndarray) and key.dtype == bool and len(self.__dict__) > 1:
            key = np.flatnonzero(key)  # once, and not for each column
        if isinstance(key, np.ndarray) and key.dtype == np.intp:  # `take` is the faster
            return type(self)(**{name: one.take(key, 0) for name, one in self.__dict__.items()})
        return type(self)(**{name: one[key] for name, one in self.__dict__.items()})


class Table(Schema):
    """A table of any columns, for use inside one module."""

    def __init__(self, **columns: Array) -> None:
        super().__init__(**columns)

    def __getattr__(self, name: str) -> Array:
        raise AttributeError(f"no column {name!r}; there are {', '.join(self.__dict__)}")


_T = TypeVar("_T", bound=Schema)


def empty_table(names: str) -> Table:
    return Table(**{name: np.zeros(0, np.int64) for name in names.split()})


def joined(tables: Sequence[_T]) -> _T:
    tables = [table for table in tables if len(table)] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    return type(tables[0])(**{n: np.concatenate([table[n] for table in tables]) for n in tables[0]})


def merged(tables: Sequence[_T]) -> _T:
    """Joins tables in the order of their `row` column."""
    table = joined(tables)
    return table[np.argsort(table["row"], kind="stable")] if len(tables) > 1 else table


def ragged(starts: Array, lengths: Array) -> Array:
    """The indices `start, start + 1, …` of each run, one run after another."""
    before = np.cumsum(lengths) - lengths
    indices = np.repeat(starts - before, lengths)
    indices += np.arange(len(indices))
    return indices


def rows_at(words: Array, starts: Array, length: int) -> Array:
    """A copy of the `length` words from each start on, as a matrix."""
    return np.asarray(_every_run(words, length)[starts].view(words.dtype).reshape(-1, length))


def copy_runs(target: Array, places: Array, words: Array, starts: Array, lengths: Array) -> None:
    """Copies each run of `words` to its place in `target`."""
    for length, runs in groups(lengths):
        if length:
            _every_run(target, length)[places[runs]] = _every_run(words, length)[starts[runs]]


def _every_run(words: Array, length: int) -> Array:
    """A view in which the run from each word on is one item, which numpy copies in one go."""
    size = words.itemsize
    return np.ndarray(len(words) - length + 1, f"V{length * size}", words.data, 0, (size,))


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yields each distinct key, with the indices that have it, in their order."""
    if not len(keys):
        return
    low, high = int(keys.min()), int(keys.max())
    if low == high:
        yield low, np.arange(len(keys))
    else:
        narrow = (keys - low).astype(np.uint16) if high - low < 1 << 16 else keys  # a radix sort
        order = np.argsort(narrow, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[indices[0]]), indices


def distinct(keys: Array) -> Array:
    """Does what `np.unique` does, by sorting. Since numpy 2.3 that hashes, which is far slower,
    and imports masked arrays."""
    keys = np.sort(keys)
    return np.asarray(keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]])


def union(keys: Array, others: Array | list[int]) -> Array:
    return distinct(np.append(keys, others))


def among(keys: Array, members: Array) -> Array:
    """`np.isin` for addresses and hashes, for which that would call `np.unique`."""
    if not len(members := np.sort(members)):
        return np.zeros(keys.shape, bool)
    return np.asarray(members.take(members.searchsorted(keys), mode="clip") == keys)


def ranked(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and the place among them of every one. They are signed."""
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    if high - low > 8 * len(keys):
        found, places = np.unique(keys, return_inverse=True)
        return found, places
    above = np.subtract(keys, low, dtype=np.int64)
    ranks: Array = np.zeros(high - low + 1, np.int64)
    ranks[above] = 1
    present = np.flatnonzero(ranks)
    ranks[present] = np.arange(len(present))
    return present + low, ranks[above]


def latest(keys: Array, rows: Array, at_keys: Array, at_rows: Array) -> Array:
    """Returns, for each (key, row) asked about, the index of the last entry with that key at or
    before that row, or -1. Rows are from -1 up, and keys fit in 31 bits."""
    if not (len(keys) and len(at_keys)):
        return np.full(len(at_keys), -1)
    places = (keys.astype(np.int64) << 32) + rows + 1
    order = np.argsort(places, kind="stable")
    asked = (at_keys.astype(np.int64) << 32) + at_rows + 1
    before = np.searchsorted(places[order], asked, side="right") - 1
    return np.where((before >= 0) & (keys[order[before]] == at_keys), order[before], -1)


def latest_at(keys: Array, times_ns: Array, at_keys: Array, at_ns: Array) -> Array:
    """`latest`, by time. `times_ns` is in order."""
    return latest(keys, np.arange(len(keys)), at_keys, times_ns.searchsorted(at_ns, "right") - 1)


class Sums:
    """Totals by a small whole-number key. Integers stay exact, which `bincount` can't promise."""

    def __init__(self, dtype: type = np.int64) -> None:
        self._totals: Array = np.zeros(0, dtype)

    def add(self, keys: Array, amounts: Array | int = 1) -> None:
        if len(keys):
            self._grow(int(keys.max()) + 1)
            np.add.at(self._totals, keys, amounts)

    def first(self, count: int) -> Array:
        self._grow(count)
        return self._totals[:count]

    def keep_only(self, keys: Array) -> None:
        """Each one's key becomes its place among these."""
        self._totals = self.first(int(keys.max(initial=0)) + 1)[keys]

    def _grow(self, count: int) -> None:
        if count > len(self._totals):
            self._totals = np.concatenate((self._totals, np.zeros(count, self._totals.dtype)))
