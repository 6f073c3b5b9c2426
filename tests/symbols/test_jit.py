"""Names from the lines of a JIT's map."""

import random

import numpy as np

from gatorpy.symbols.jit import JitSymbols


def names(symbols, *addresses):
    return symbols.names(np.array(addresses, np.uint64))


def test_each_runtimes_way_of_writing_is_read_and_rubbish_is_not():
    symbols = JitSymbols()
    assert names(symbols, 0x100) == [None]
    symbols.add(b"100 10 JS:*fib /a b.js:1:13\n0x0000000000000200 0x0000000000000008 int A.f()\r\n")
    symbols.add(b"rubbish\n\n300 10\n310 10 \n-400 10 minus\n500 0 empty\n600 zz size\n")
    symbols.add(b"ffffffffffffffff 700 wraps\nFFFFFFFFFFFF0000\t10\tbad\xff\n")
    assert names(symbols, 0xFF, 0x100, 0x10F, 0x110) == [None, *["JS:*fib /a b.js:1:13"] * 2, None]
    assert names(symbols, 0x207, 0xFFFFFFFFFFFF0001) == ["int A.f()", "bad\\xff"]
    assert names(symbols, 0, 0x300, 0x310, 0x400, 0x500, 0x600) == [None] * 6


def test_an_address_has_a_name_only_if_all_that_cover_it_agree():
    chance = random.Random(1)
    entries = [
        (chance.randrange(2000), chance.randrange(1, 30), f"f{chance.randrange(5)}")
        for _ in range(300)
    ]
    symbols = JitSymbols()
    symbols.add("".join(f"{start:x} {size:x} {name}\n" for start, size, name in entries).encode())
    covering = [
        {name for start, size, name in entries if start <= address < start + size}
        for address in range(2100)
    ]
    assert {0, 1, 2, 3} <= set(map(len, covering))
    assert names(symbols, *range(2100)) == [min(c) if len(c) == 1 else None for c in covering]


def test_a_reused_address_has_the_name_of_its_time_and_none_while_in_doubt():
    symbols, second = JitSymbols(), 10**9
    symbols.add(b"100 10 first\n", 0, second)
    symbols.add(b"100 20 next\n", 2 * second, 3 * second)
    symbols.add(b"108 10 last\n", 4 * second, 4 * second + 1000)
    times_ns = np.array([1, 2.5, 3.5, 4.5]) * second
    offsets = symbols.dated(0x108, times_ns.astype(np.int64))
    assert symbols.names(offsets) == ["first", None, "next", "last"]
