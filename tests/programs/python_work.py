"""Usage: python_work.py MODE [SECONDS]. Each mode has a profile that is known by construction."""

import hashlib
import itertools
import os
import sys
import threading
import time
import zlib

SECONDS = float(sys.argv[2]) if sys.argv[2:] else 1
NOISE = os.urandom(4000)
# Each forty have as many odd numbers as even ones.
ORDER = itertools.cycle(sorted(range(1200), key=lambda n: (n // 40, NOISE[n])))


def repeat(step, seconds=SECONDS):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(20):
            step()


def heavy():
    total = 0
    for i in range(1000, 4000):  # smaller numbers need no allocation
        total += (i & 7) * 3  # heavy's work
    return total


def light():
    total = 0
    for i in range(1000, 2000):
        total += (i & 7) * 3
    return total


def both():
    """In no fixed order, or the loop could fall into step with the sampler."""
    for _ in range(2):
        (heavy if next(ORDER) & 1 else light)()


def split():
    repeat(both)


def sized_to(call, seconds):
    """Returns as many bytes as `call` takes that long over."""
    data, times = NOISE * 100, []
    for _ in range(5):  # the first is slow, and an emulator can stall any
        start = time.thread_time()
        call(data)
        times.append(time.thread_time() - start)
    return data[: int(len(data) * seconds / min(times))]


def squeeze(data):
    return zlib.adler32(data)


def digest(data):
    return hashlib.sha256(data).digest()


def alternate(seconds=20e-6):
    small, large = sized_to(squeeze, seconds), sized_to(digest, seconds)

    def step():
        squeeze(small)
        digest(large)

    repeat(step)


def slowly():
    alternate(1)


def doze():
    time.sleep(SECONDS)


def sleep():
    sleeper = threading.Thread(target=doze)
    sleeper.start()
    while sleeper.is_alive():
        both()


def contend():
    rival = threading.Thread(target=repeat, args=(light,))
    rival.start()
    repeat(heavy)
    rival.join()


def numbers():
    for _ in range(5):
        yield heavy()


class Consumer:
    def drain(self):
        return sum(numbers())


def generate():
    repeat(Consumer().drain)


def ticks():
    for number in range(1000, 1003):
        yield number
        yield -number


def relay():
    for _ in range(300):
        yield from ticks()


def gather():
    return list(relay())


def delegate():
    """The interpreter's loop is entered and left so often that it is sampled doing so."""
    repeat(gather)


def on_get():
    for _ in range(10):
        heavy()


def on_put():
    for _ in range(30):
        light()


def requests():
    """Each has a thread of its own, for a few milliseconds."""
    while time.process_time() < SECONDS:
        thread = threading.Thread(target=on_get if next(ORDER) & 1 else on_put)
        thread.start()
        thread.join()


def forks():
    """Each request has a process of its own, for a few milliseconds."""
    while sum(os.times()[:4]) < SECONDS:
        handler = on_get if next(ORDER) & 1 else on_put
        if not os.fork():
            handler()
            os._exit(0)
        os.wait()


async def serve():
    import asyncio

    while time.thread_time() < SECONDS:
        for _ in range(20):
            heavy()
        await asyncio.sleep(0)


def concurrently():
    import asyncio

    asyncio.run(serve())


def in_child():
    repeat(heavy)


def children():
    import multiprocessing

    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=in_child, name=method)
        child.start()
        child.join()


def secretly():
    """Holds a value in variables and as a constant."""
    secret = "constant-hunter2" + os.environ["SECRET"]
    repeat(both)
    return secret


def forever():
    print("ready", flush=True)
    while True:
        both()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
