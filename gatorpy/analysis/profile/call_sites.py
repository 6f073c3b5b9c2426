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


def by_function(
    reader: Reader, weights: Mapping[int, int], in_own_code: bool = False
) -> list[tuple[tuple[str, str], int]]:
    """Adds up the weights of stacks by their leaves, or by their call sites; the largest first."""
    if not len(stacks := np.array(list(weights), np.int64)):
        return []
    names, found = reader.names, Counter[tuple[str, str]]()
    leaves = names.functions_of(reader.stacks.leaves_of(stacks))
    functions = call_sites(reader, stacks) if in_own_code else leaves
    for function, weight in zip(functions.tolist(), weights.values(), strict=True):
        found[names.functions[function]] += weight
    return sorted((+found).items(), key=lambda one: (-one[1], one[0]))
