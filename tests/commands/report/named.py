"""Made-up captures whose functions have any names: they are the kernel's."""

import itertools

from tests.support.made_up import KERNEL_TEXT, MadeUp, packed


def with_stacks(*stacks, **options):
    """Each is a list of names from the root, a number of samples, and perhaps their weight."""
    made = MadeUp(**options)
    made.workload(10)
    made.process(10, b"app")
    names = dict.fromkeys(name for stack, *_ in stacks for name in stack)
    at = dict(zip(names, itertools.count(KERNEL_TEXT, 0x100), strict=False))
    table = "".join(f"{address:x} T {name}\n" for name, address in at.items())
    made.add(-5, "kallsyms", **packed(table.encode()))
    times = itertools.count(2, 0.001)
    for stack, count, *weight in stacks:
        for _ in range(count):
            chain = [at[name] + 8 for name in reversed(stack)]
            made.sample(next(times), 10, *chain, weight=weight[0] if weight else 1)
    return made
