"""A Raspberry Pi's firmware, through its mailbox: its throttling, and a Pi 5's power rails."""

from __future__ import annotations

import fcntl
import os
import re
import struct
import threading
import time
from contextlib import suppress
from functools import partial

from gatorpy.errors import GatorpyError
from gatorpy.linux.files import read_text
from gatorpy.linux.sensors.sensor import POWER, Meter, Sensor

_DEVICES = ("vcio_gencmd", "vcio")
_PROPERTY = 0xC000_6400 | struct.calcsize("P") << 16  # _IOWR(100, 0, char *)
_GENCMD, _TEXT_BYTES = 0x0003_0080, 4096
# Its size, 0, the tag, the text's room, 0, the error, the command and then the reply, and an end.
_MESSAGE = struct.Struct(f"=6I{_TEXT_BYTES}sI")
_READING = re.compile(r"(?m)^ *(\w{1,32})_([AV]) \w+\(\d+\)=(\d{1,3}\.\d{1,12})\2")
_FLAGS = ("under-voltage", "the firmware's cap", "the firmware", "the soft temperature limit")
_STICKY_SHIFT = 16
_TRIALS = 3
_MOST_BUSY = 0.25  # the kernel changes the CPUs' frequency through the same mailbox
_NOT_THE_WHOLE = (
    "energy is that of the PMIC's rails, which is less than the whole board's: it leaves out USB"
    " devices, HATs, the fan and the PMIC's own losses."
)


def ask(root: str, command: str) -> str:
    """Raises OSError if there is no mailbox to be had, and ValueError if the firmware refuses."""
    paths = [f"{root}/dev/{name}" for name in _DEVICES]
    path = next((path for path in paths if os.access(path, os.R_OK)), paths[-1])
    fields = _MESSAGE.size, 0, _GENCMD, _TEXT_BYTES, 0, 0, command.encode(), 0
    message = bytearray(_MESSAGE.pack(*fields))
    with open(path, "rb", buffering=0) as mailbox:
        fcntl.ioctl(mailbox, _PROPERTY, message)
    *_, error, text, _ = _MESSAGE.unpack(message)
    if error:
        raise ValueError(f"the firmware does not know {command}")
    return str(text.partition(b"\0")[0].decode(errors="replace"))


def parse_rails(text: str) -> dict[str, float]:
    """Returns the watts of each rail that has both a current and a voltage."""
    values = {(rail, unit): float(value) for rail, unit, value in _READING.findall(text)}
    paired = ((rail, amps) for (rail, unit), amps in values.items() if unit == "A")
    return {rail: amps * values[rail, "V"] for rail, amps in paired if (rail, "V") in values}


class _Pmic:
    """One answer has every rail, and each is taken from it once."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._unread: dict[str, float] = {}
        self._lock = threading.Lock()
        self._last: dict[str, float] = {}
        self._answers = self._changes = 0
        self._first_s = self._last_s = 0.0

    def read_all(self) -> dict[str, float]:
        self._unread = {}
        watts = parse_rails(ask(self._root, "pmic_read_adc"))
        self._last_s = time.monotonic()
        self._first_s, self._answers = self._first_s or self._last_s, self._answers + 1
        self._changes += watts != self._last
        self._last = watts
        return watts.copy()

    def read(self, rail: str) -> float:
        with self._lock:
            if rail not in self._unread:
                self._unread = self.read_all()
            if rail not in self._unread:
                raise ValueError(f"the firmware left out {rail}")
            return self._unread.pop(rail)

    def pace(self) -> str | None:
        if not (length_s := self._last_s - self._first_s):
            return None
        read_hz, new_hz = ((count - 1) / length_s for count in (self._answers, self._changes))
        return f"the PMIC was read {read_hz:.3g} times a second, and had new values {new_hz:.3g}."


def find_meter(root: str) -> Meter | None:
    """Raises on a Pi 5 whose mailbox this user may not open."""
    trial, took_s = _Pmic(root), []
    try:
        for _ in range(_TRIALS):
            began_s = time.monotonic()
            rails = trial.read_all()
            took_s.append(time.monotonic() - began_s)
    except PermissionError:
        if "bcm2712" in read_text(f"{root}/proc/device-tree/compatible"):
            fix = "Run with sudo, or join the group video."
            raise GatorpyError("this user may not read the Pi's PMIC.", fix) from None
        return None
    except (OSError, ValueError):
        return None
    pmic, rate_hz = _Pmic(root), _MOST_BUSY / max(min(took_s), 1e-4)
    parts = tuple(Sensor(f"pi:{one}", POWER, partial(pmic.read, one), 1, rate_hz) for one in rails)
    return Meter("pi", parts, remark=_NOT_THE_WHOLE, pace=pmic.pace) if parts else None


class _Flag:
    def __init__(self, root: str, bit: int, first: int) -> None:
        self._root, self._bit, self._last = root, bit, first

    def read(self) -> float:
        """A spell that came and went between two readings shows in its sticky bit."""
        before, self._last = self._last, _throttled(self._root)
        return (self._last | (self._last & ~before) >> _STICKY_SHIFT) >> self._bit & 1


def find_throttles(root: str) -> list[Sensor]:
    with suppress(OSError, ValueError):
        first = _throttled(root)
        flags = ((name, _Flag(root, bit, first)) for bit, name in enumerate(_FLAGS))
        return [Sensor(name, "cooling_state", flag.read, normal=0) for name, flag in flags]
    return []


def _throttled(root: str) -> int:
    return int(ask(root, "get_throttled").removeprefix("throttled="), 16)
