"""Where in a program's own code a stack is."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.read.python_code import INTERPRETER
from gatorpy.read.reader import Reader

_RUNTIME = re.compile(r"\[|(ld|libc|libpthread|libstdc\+\+|libc\+\+|libgomp)[-.]")


def distance(binary: str) -> int:
    """Ranks a binary: 0 for the program's own code, 1 for runtime libraries, 2 for the kernel."""
    if binary in ("[anon]", "[jit]", INTERPRETER):
        return 0
    return bool(_RUNTIME.match(posixpath.basename(binary))) + binary.startswith("[")


def call_sites(reader: Reader, stacks: Array) -> Array:
    """Returns each stack's innermost function outside the kernel and the C library, as a place in
    `reader.names.functions`."""
    frames, lengths = reader.stacks.frames_of(stacks)
    functions, repeats = np.unique(reader.names.functions_of(frames), return_inverse=True)
    binaries = (reader.names.functions[function][1] for function in functions.tolist())
    ranks = np.array(list(map(distance, binaries)), np.int64)[repeats]
    order = np.lexsort((ranks, np.repeat(np.arange(len(lengths)), lengths)))
    return np.asarray(functions[repeats[order[np.cumsum(lengths) - lengths]]])


def by_leaf(reader: Reader, weights: Mapping[int, int]) -> Counter[tuple[str, str]]:
    """Adds up the weights of stacks by the function that they were sampled in."""
    leaves = reader.stacks.leaves_of(np.array(list(weights), np.int64))
    found: Counter[tuple[str, str]] = Counter()
    for function, weight in zip(
        reader.names.functions_of(leaves).tolist(), weights.values(), strict=True
    ):
        found[reader.names.functions[function]] += weight
    return +found
