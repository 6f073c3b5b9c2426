"""Resolves event names, in perf's syntax, against a described machine."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Protocol

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.events import generic
from gatorpy.events.event import BEST_PRECISE, KERNEL_ONLY, USER_ONLY, Event
from gatorpy.formats.kernel.arm_events import core_events, is_announced
from gatorpy.formats.kernel.perf_abi import Attr, EventType
from gatorpy.formats.kernel.tracepoint import Tracepoint
from gatorpy.linux.machine import Cpu, Machine
from gatorpy.linux.perf.pmus import Pmu, PmuEvent
from gatorpy.linux.perf.rights import Refusal
from gatorpy.model.metrics import formula_name

MAX_EVENTS = 4096
_MODIFIERS = re.compile(r"(.*?)\s*:\s*([ukp]+)", re.IGNORECASE | re.DOTALL)
_BREAKPOINT = re.compile(r"mem:(0x[0-9a-f]{1,16}|\d{1,19})(?:/([1248]))?(?::([rwx]+))?")
_ACCESS = {"r": 1, "w": 2, "x": 4}
_GENERIC = {name.lower(): name for name in generic.ALL} | generic.ALIASES
_SEE_LIST = "`gatorpy list` shows the events of this machine."
# Commas separate names, except between a PMU's slashes. A breakpoint's slash has no partner.
_NAME = r"\s*mem\s*:[^,{}]*|[^,{}/]*/[^/{}]*/[^,{}]*|[^,{}]+"
_PIECE = re.compile(rf"\s*\{{([^{{}}]*)\}}\s*(?::?\s*([a-z]+))?\s*|({_NAME})|,", re.IGNORECASE)
_CONFIGS = ("config", "config1", "config2", "config3")
_BITS = r"(?:[1-5]?\d|6[0-3])(?:-(?:[1-5]?\d|6[0-3]))?"
_LAYOUT = rf"config[123]?:{_BITS}(?:,{_BITS})*"


def find_event(pmu: Pmu, name: str) -> str | None:
    return next((known for known in pmu.events if known.lower() == name.lower()), None)


def tabled_events(machine: Machine) -> list[str]:
    """Returns the events that Arm lists for this machine's cores."""
    cores = {cpu.name for cpu in machine.cpus.values()}
    return sorted({name for core in cores for name in core_events(core)})


def encode_terms(pmu: Pmu, terms: str) -> tuple[Attr, PmuEvent]:
    """The attribute, and the sysfs event among the terms, which has the scale and unit."""
    named = PmuEvent("")
    values: dict[str, str] = {}
    for key, value in _pairs(terms):
        event = None if value else find_event(pmu, key)
        if event:
            named = pmu.events[event]
            if not math.isfinite(named.scale):
                raise GatorpyError(f"sysfs gives {pmu.name}'s {event} a scale that is no number.")
            values = dict(_pairs(named.terms)) | values
        elif re.fullmatch(r"r(0x)?[0-9a-f]+", key) and key not in pmu.formats and not value:
            values["config"] = hex(int(key[1:], 16))
        else:
            values[key] = value
    if not values:
        raise UsageError(f"{pmu.name}// names no event.", f"`gatorpy list {pmu.name}` shows them.")
    configs = dict.fromkeys(_CONFIGS, 0)
    layouts = {config: f"{config}:0-63" for config in _CONFIGS}
    layouts |= {name.lower(): layout for name, layout in pmu.formats.items()}
    for key, value in values.items():
        if key not in layouts:
            raise KeyError(key)
        if not re.fullmatch(_LAYOUT, layouts[key], re.ASCII):
            raise GatorpyError(
                f"sysfs puts {pmu.name}'s {key} at {layouts[key]!r}, which gatorpy can't set."
            )
        config, _, bits = layouts[key].partition(":")
        configs[config] |= _scatter(_number(pmu, key, value or "1"), bits, f"{pmu.name}'s {key}")
    attr = Attr(pmu.type, configs["config"], configs["config1"], configs["config2"])
    return replace(attr, config3=configs["config3"]), named


def _pairs(terms: str) -> list[tuple[str, str]]:
    parts = (term.partition("=") for term in terms.lower().split(",") if term.strip())
    return [(key.strip(), value.strip()) for key, _, value in parts]


def _number(pmu: Pmu, key: str, value: str) -> int:
    if not re.fullmatch(r"0x[0-9a-f]{1,32}|\d{1,32}", value):
        raise UsageError(
            f"{pmu.name}'s term {key} needs a number, not {value!r}.", f"For example: {key}=0x11"
        )
    return int(value, 16 if value.startswith("0x") else 10)


def _scatter(value: int, bits: str, what: str) -> int:
    """Spreads `value` over bit ranges such as `0-7,32-35`, lowest bits first."""
    config = used = 0
    for span in bits.split(","):
        ends = [int(bit) for bit in span.split("-")]
        width = max(ends) - min(ends) + 1
        config |= (value >> used & (1 << width) - 1) << min(ends)
        used += width
    if value >> used:
        raise UsageError(
            f"{value:#x} is too large for {what}, whose limit is {(1 << used) - 1:#x}."
        )
    return config


def split_events(text: str) -> list[str | list[str]]:
    """A list for each `{group}`, and each other name on its own."""
    groups: list[str | list[str]] = []
    position = 0
    while position < len(text):
        piece = _PIECE.match(text, position)
        if not piece:
            raise UsageError(
                f"the braces in {text!r} don't pair up.", "Write a group as {cycles,instructions}."
            )
        position = piece.end()
        members, modifiers, name = piece.groups()
        if members is not None:
            groups.append([_with_modifiers(str(m), modifiers or "") for m in split_events(members)])
        elif name and name.strip():
            groups.append(name.strip())
    if not groups:
        raise UsageError("an event list is empty.", "Name an event; `gatorpy list` shows them.")
    return groups


def _with_modifiers(name: str, modifiers: str) -> str:
    if not modifiers or re.search(r"[:/][ukp]+$|/$", name, re.IGNORECASE):
        return name + modifiers
    return f"{name}:{modifiers}"


class Tracepoints(Protocol):
    @property
    def names(self) -> list[str]: ...

    def get(self, name: str) -> Tracepoint | None: ...


class EventNames:
    def __init__(
        self, machine: Machine, tracepoints: Tracepoints, no_tracepoints: Refusal | None = None
    ) -> None:
        self._machine = machine
        self._tracepoints = tracepoints
        self._no_tracepoints = no_tracepoints

    def groups(self, lists: Iterable[str]) -> list[list[Event]]:
        """Returns each `{group}`, and each other event as a group of one, in the order typed."""
        groups: list[list[Event]] = []
        for item in (item for text in lists for item in split_events(text)):
            if isinstance(item, str):
                groups += [[event] for event in self._resolve(item)]
            else:
                groups.append([event for name in item for event in self._resolve(name)])
            if sum(map(len, groups)) > MAX_EVENTS:
                raise UsageError(f"that is more than {MAX_EVENTS} events.", "Name fewer.")
        return groups

    def one(self, text: str) -> Event:
        events = [event for group in self.groups([text]) for event in group]
        if len(events) > 1:
            raise UsageError(f"{text!r} names {len(events)} events, and only one can be sampled.")
        return events[0]

    def of_core(self, cpu: Cpu) -> dict[str, str]:
        """Returns the events that formulas may use on a core, by their names there. On a core that
        we know, the kernel's generic ones would only repeat or misname its own."""
        pmu, own = self._machine.core_pmu(cpu.number), core_events(cpu.name)
        names = [*(pmu.events if pmu else ()), *own]
        names += ["cycles", "instructions"] if own else [*generic.HARDWARE, *generic.CACHE]
        return {formula_name(name): name for name in names}

    def _resolve(self, text: str) -> list[Event]:
        if pmu_form := re.fullmatch(r"([^/:]*)/([^/]*)/\s*:?\s*(\w*)", text):
            pmu, terms, modifiers = pmu_form.groups()
            return [_modified(self._pmu_event(text, pmu.strip(), terms), modifiers)]
        match = _MODIFIERS.fullmatch(text)
        name, modifiers = match.groups() if match else (text, "")
        name = "".join(name.split())
        if name.lower().startswith("mem:"):
            events = [_breakpoint(text, name.lower())]
        elif ":" in name:
            events = self._tracepoint_events(text, name, modifiers)
        else:
            events = [self._bare_event(text, name)]
        return [_modified(event, modifiers) for event in events]

    def _bare_event(self, text: str, name: str) -> Event:
        known = _GENERIC.get(name.lower().replace("_", "-"))
        if known:
            return Event(
                text,
                known,
                {None: generic.ALL[known]},
                is_hardware=known not in generic.SOFTWARE,
                needs_kernel=known in generic.KERNEL_ONLY,
                unit="ns" if known in generic.CLOCKS else "",
            )
        having = [pmu for pmu in self._machine.pmus if find_event(pmu, name)]
        cores = {pmu.name: pmu for pmu in having if pmu.is_core}
        attrs: dict[str | None, Attr] = {n: encode_terms(pmu, name)[0] for n, pmu in cores.items()}
        is_unlisted, tabled = False, name.lower().replace("-", "_")
        for cpu, *_ in self._machine.clusters.values():
            pmu, code = self._machine.core_pmu(cpu.number), core_events(cpu.name).get(tabled)
            if code is not None and cpu.pmu not in cores:
                attrs[cpu.name] = Attr(EventType.RAW, code)
                is_unlisted |= bool(pmu and pmu.events and is_announced(code))
        if attrs:
            return Event(text, name.lower(), attrs, is_hardware=True, is_unlisted=is_unlisted)
        if len(having) == 1:
            return self._pmu_event(text, having[0].name, name)
        if having:
            choices = ", ".join(f"{pmu.name}/{name}/" for pmu in having[:4])
            raise UsageError(f"several PMUs have an event {name!r}.", f"Choose: {choices}")
        if re.fullmatch(r"r(0x)?[0-9a-f]{1,16}", name.lower()):
            attr = Attr(EventType.RAW, int(name[1:], 16))
            return Event(text, name.lower(), {None: attr}, is_hardware=True)
        in_sysfs = (event for pmu in self._machine.pmus for event in pmu.events)
        traced = [known for known in self._tracepoints.names if known.endswith(f":{name.lower()}")]
        names = [*generic.ALL, *generic.ALIASES, *in_sysfs, *tabled_events(self._machine)]
        raise _unknown("event", name, names, traced)

    def _pmu_event(self, text: str, name: str, terms: str) -> Event:
        pmus = {pmu.name.lower(): pmu for pmu in self._machine.pmus}
        if name.lower() not in pmus:
            raise _unknown("PMU", name, [pmu.name for pmu in pmus.values()])
        pmu: Pmu = pmus[name.lower()]
        served = {cpu.name for cpu in self._machine.cpus.values() if cpu.pmu == pmu.name} - {None}
        code = core_events(*served).get(terms.strip().lower()) if len(served) == 1 else None
        is_tabled = code is not None and not find_event(pmu, terms.strip())
        try:
            attr, named = encode_terms(pmu, f"config={code}" if is_tabled else terms)
        except KeyError as missing:
            known = [*pmu.events, *pmu.formats]
            raise _unknown(f"event or term of {pmu.name}", missing.args[0], known) from None
        return Event(
            text,
            f"{pmu.name}/{''.join(terms.lower().split())}/",
            {pmu.name if pmu.is_core else None: attr},
            is_hardware=pmu.is_core,
            scale=named.scale,
            unit=named.unit,
            uncore=pmu if pmu.is_uncore else None,
        )

    def _tracepoint_events(self, text: str, name: str, modifiers: str) -> list[Event]:
        first, _, rest = name.partition(":")
        if first.lower() in _GENERIC and not self._tracepoints.get(name):
            _modified(self._bare_event(text, first), rest)  # names the modifier that is wrong
        if refusal := self._no_tracepoints:
            raise GatorpyError(f"can't use the tracepoint {name}: {refusal.cause}.", refusal.fix)
        if exact := self._tracepoints.get(name):
            found = [exact]
        else:
            matching = (n for n in self._tracepoints.names if fnmatchcase(n.lower(), name.lower()))
            found = [known for known in map(self._tracepoints.get, matching) if known]
        if not found:
            raise _unknown("tracepoint", name, self._tracepoints.names)
        wild = bool(set(name) & set("*?["))
        return [
            Event(
                ":".join(filter(None, (tracepoint.name, modifiers))) if wild else text,
                tracepoint.name,
                {None: Attr(EventType.TRACEPOINT, tracepoint.id)},
                needs_kernel=True,
                tracepoint=tracepoint,
            )
            for tracepoint in found
        ]


def _breakpoint(text: str, name: str) -> Event:
    match = _BREAKPOINT.fullmatch(name)
    access = set(match[3] or "rw") if match else set()
    if not match or ("x" in access and len(access) > 1):
        raise UsageError(
            f"{text!r} is not a breakpoint.",
            "Write mem:ADDRESS[/LENGTH][:ACCESS], with a length of 1, 2, 4 or 8 and an access of",
            "r, w, rw or x. For example: mem:0x404028/8:w",
        )
    # Length 0 stands for an instruction's, which depends on the machine.
    length = int(match[2] or (0 if "x" in access else 4))
    address = int(match[1], 16 if match[1].startswith("0x") else 10)
    kind = sum(_ACCESS[letter] for letter in access)
    attr = Attr(EventType.BREAKPOINT, config1=address, config2=length, bp_type=kind)
    return Event(text, name, {None: attr})


def _modified(event: Event, modifiers: str) -> Event:
    # Case is free but for one letter: p asks for a level of precision, and P for the best.
    letters = modifiers.lower()
    if set(letters) - set("ukp") or letters.count("p") > 3:
        raise UsageError(
            f"{event.text!r} has an unknown modifier.",
            "Use u (user space), k (kernel), and p, pp, ppp or P (precise).",
        )
    best = "P" in modifiers and letters.count("p") == 1
    event = replace(event, precise=BEST_PRECISE if best else letters.count("p"))
    if ("u" in letters) == ("k" in letters):
        return event
    if "u" in letters:
        return replace(event.excluding(USER_ONLY), needs_kernel=False)
    return replace(event.excluding(KERNEL_ONLY), needs_kernel=True)


def _unknown(kind: str, name: str, known: list[str], certain: Iterable[str] = ()) -> UsageError:
    from difflib import get_close_matches

    spelled = {candidate.lower(): candidate for candidate in known}
    near = [*certain, *(spelled[match] for match in get_close_matches(name.lower()[:80], spelled))]
    hint = [f"Did you mean {' or '.join(near[:3])}?"] if near else []
    return UsageError(f"unknown {kind} {name!r}.", *hint, _SEE_LIST)
