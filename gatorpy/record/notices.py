"""Everything that a run could not do: said once, at once, and kept with its results."""

from __future__ import annotations

from collections.abc import Callable

from gatorpy.frozen import frozen
from gatorpy.linux.clocks import now_ns
from gatorpy.text.cpu_list import name_cpus


@frozen
class Notice:
    time_ns: int
    code: str
    text: str


class Notices:
    def __init__(self, *listeners: Callable[[Notice], None]) -> None:
        self.given: list[Notice] = []
        self._listeners = list(listeners)
        self._by_cpu: dict[tuple[str, str], set[int]] = {}

    def also_report(self, listener: Callable[[Notice], None]) -> None:
        """Beginning with what has been said already."""
        self._listeners.append(listener)
        for notice in self.given:
            listener(notice)

    def add(self, code: str, text: str) -> None:
        if all(text != notice.text for notice in self.given):
            self.given.append(Notice(now_ns(), code, text))
            for listener in self._listeners:
                listener(self.given[-1])

    def add_for_cpu(self, code: str, text: str, cpu: int) -> None:
        """Held until `flush`, so that many CPUs share a line. `{cpus}` stands for them."""
        self._by_cpu.setdefault((code, text), set()).add(cpu)

    def flush(self) -> None:
        held, self._by_cpu = self._by_cpu, {}
        for (code, text), cpus in held.items():
            self.add(code, text.replace("{cpus}", name_cpus(cpus)))
