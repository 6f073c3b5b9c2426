"""Usage: gaps.py SECONDS. As gaps.c, in Python, with the clock read under ten calls."""

import sys
import time

SHORTEST_GAP_NS = 4000


def spin(seconds: float, depth: int) -> None:
    if depth:
        spin(seconds, depth - 1)
        return
    start = last = time.monotonic_ns()
    end, gaps, steps = start + seconds * 1e9, 0, 0
    while last < end:
        now = time.monotonic_ns()
        if now - last > SHORTEST_GAP_NS:
            gaps += now - last
        last, steps = now, steps + 1
    print(gaps / (last - start), steps * 1e9 / (last - start))


if __name__ == "__main__":
    spin(float(sys.argv[1]), 10)
