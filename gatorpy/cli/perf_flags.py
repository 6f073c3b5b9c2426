"""The flags of perf that gatorpy does not list. Each works, or says what to type in its place."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

from gatorpy.errors import UsageError


class Flags(NamedTuple):
    """Flags are separated by spaces."""

    spellings: dict[str, str]  # of the flag of ours that means the same
    milliseconds: dict[str, str]  # the same, for times that perf takes with no unit
    needless: str  # they ask for what is done anyway
    advice: dict[str, str]


_UNLISTED: dict[str, Any] = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
_NO_LIKE = "gatorpy has nothing like it."
_USE_PERF = f"{_NO_LIKE} Its reports also read what perf records."
_MODES = {
    "--all-user": "Add :u to each event, as in -e cycles:u.",
    "--all-kernel": "Add :k to each event, as in -e cycles:k.",
}
_INHERITING = {"-i --no-inherit": "Children are always followed."}
_KERNEL = {
    "-k --vmlinux --kallsyms": "The kernel's names come from the capture, or from perf's cache."
}
_PLACES = {"--symfs": "--sysroot"}
_FILTERS = {"--dsos": "--binary", "--comms": "--comm"}
_NAMING = "--demangle --demangle-kernel"
_ZSTD = " ".join(f"-z{level}" for level in ("", *range(1, 23)))
FLAGS = {
    "record": Flags(
        {"--data": "-d"},
        {"-D": "--delay"},
        f"{_ZSTD} -T --timestamp -P --period --sample-cpu --sample-identifier --switch-events"
        " -B --no-buildid -N --no-buildid-cache --buildid-all --buildid-mmap --no-bpf-event",
        _MODES
        | _INHERITING
        | {
            "--compression-level": "Choose a codec with --compress.",
            "--mmap-pages": "Give a size with -m, as in -m 4M.",
            "--user-regs -I --intr-regs": "Use --regs.",
            "--overwrite -S --snapshot --tail-synthesize": "Keep only the end with --last T.",
            "--switch-output --switch-max-files --timestamp-filename": "Use --rotate and --keep.",
            "--control": "Start with --paused, and send SIGUSR1 to switch counting on and off.",
            "--per-thread": "Use --workload-only, or -t TID.",
            "--no-buffering": "To follow a recording as it runs, use --listen or --view.",
            "-s --stat": "Counts are kept for each thread; see them with report --by thread.",
            "-n --no-samples": "Use -F 0.",
            "-b --branch-any -j --branch-filter -W --weight -k --clockid -u --uid -r --realtime"
            " -R --raw-samples --filter --kcore --aux-sample --phys-data --namespaces": _USE_PERF,
        },
    ),
    "stat": Flags(
        {"--no-aggr": "--per-cpu"},
        {"-D": "--delay", "--timeout": "--duration", "--interval-print": "--interval"},
        "-B --big-num --scale",
        _MODES
        | _INHERITING
        | {
            "-j --json-output": "Use --json, whose fields are not perf's.",
            "-g --group": "Put the events in braces, as in -e '{cycles,instructions}'.",
            "--per-core --per-socket --per-die --per-node": "Use --per-cpu or --per-cluster.",
            "--per-thread": "Record with -F 0, then use report --by thread.",
            "--for-each-cgroup": "Use --by cgroup.",
            "--interval-count": "Use --duration.",
            "--append --log-fd": "Use -o -, and redirect that.",
            "-n --null --pre --post -S --sync --table --metric-only --filter": _NO_LIKE,
        },
    ),
    "report": Flags(
        _PLACES | _FILTERS | {"-d": "--binary", "-c": "--comm"},
        {},
        f"{_NAMING} -n --show-nr-samples --inline -f --force --group --skip-empty",
        _KERNEL
        | {
            "-g --call-graph": "Use --tree, or --callers FUNCTION.",
            "-G --inverted": "Use --tree.",
            "-S --symbol-filter -p --parent": "Use --callers FUNCTION or --callees FUNCTION.",
            "--header --header-only -I --show-info --stats": "Use gatorpy info.",
            "-D --dump-raw-trace": "Use gatorpy dump.",
            "--tui": "Use gatorpy view.",
            "-T --threads --tasks": "Use --by thread.",
            "-t --field-separator -F --fields --show-total-period": "Use --csv or --json.",
            "-w --column-widths": "Use --wide.",
            "-b --branch-stack --branch-history --mem-mode --hierarchy --max-stack": _NO_LIKE,
        },
    ),
    "annotate": Flags(
        _PLACES | {"--dsos": "--binary", "-d": "--binary"},
        {},
        f"{_NAMING} --stdio -l --print-line -f --force",
        _KERNEL | {"-s --symbol": "Name the function first, with no flag."},
    ),
    "diff": Flags(
        _PLACES | _FILTERS | {"-d": "--binary"},
        {},
        "-f --force",
        {
            "-s --sort": "Use --by.",
            "-t --field-separator": "Use --csv.",
            "-c --compute": "Each row has both costs, and the change between them.",
        },
    ),
    "top": Flags(
        _FILTERS | {"--stdio": "--plain"},
        {},
        "--no-children --no-bpf-event",
        _KERNEL
        | {
            "-s --sort": "Use --by.",
            "-a --all-cpus": "With no command or -p, it shows all that you may see.",
            "-K --hide_kernel_symbols": "Use --user.",
            "-U --hide_user_symbols": "Use --kernel.",
            "--call-graph": "Use -g.",
        },
    ),
}


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    if not (flags := FLAGS.get(command)):
        return
    actions = parser._option_string_actions
    actions |= {theirs: actions[ours] for theirs, ours in flags.spellings.items()}
    for theirs, ours in flags.milliseconds.items():
        parser.add_argument(theirs, action=_Milliseconds, const=actions[ours], **_UNLISTED)
    for theirs in flags.needless.split():
        parser.add_argument(theirs, action="store_true", dest="needless", **_UNLISTED)
    for theirs, advice in flags.advice.items():
        parser.add_argument(*theirs.split(), action=_Advice, nargs="?", const=advice, **_UNLISTED)


class _Milliseconds(argparse.Action):
    def __call__(self, parser: Any, given: Any, typed: Any, flag: str | None = None) -> None:
        if typed.startswith("-"):
            raise UsageError(f"{flag} can't be negative.", "To start with counting off: --paused")
        typed += "ms" * typed.strip()[-1:].isdigit()
        self.const(parser, given, parser._get_value(self.const, typed), flag)


class _Advice(argparse.Action):
    def __call__(self, parser: Any, given: Any, typed: Any, flag: str | None = None) -> None:
        if typed == "none" and "--call-graph" in self.option_strings:  # as tables are anyway
            return
        raise UsageError(f"{flag} is perf's flag, which {parser.prog} does not take.", self.const)
