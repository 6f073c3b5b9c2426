"""Values are taken in the forms that people type."""

from argparse import ArgumentTypeError

import pytest

from gatorpy.cli import arguments

MIB = 1 << 20
ACCEPTED = {
    arguments.size_bytes: {
        **dict.fromkeys(("4M", "4m", "4 MiB", "4MB", " 4mib ", "4096k", "4,194,304"), 4 * MIB),
        **dict.fromkeys(("512K", "0.5M", ".5m", "524288", "524288B"), MIB // 2),
    },
    arguments.duration_s: {
        **dict.fromkeys(("500ms", "500MS", "500 ms", "0.5", ".5s", "5e-1"), 0.5),
        **dict.fromkeys(("1m", "1M", "1 min", "60", "60 seconds"), 60),
        "0": 0,
    },
    arguments.rate_hz: {"997": 997, "997Hz": 997, "4k": 4000, "1.5 kHz": 1500, "0": 0, ".5": 0.5},
    arguments.positive_count: {"10k": 10_000, "1e6": 10**6, "1_000": 1000, "1,000": 1000},
    arguments.cpus: {"0, 1": {0, 1}, "0,2-3": {0, 2, 3}, " 1 ": {1}, "1,1": {1}},
    arguments.pids: {"412": [412], "412, 415": [412, 415], "412\n415\n": [412, 415]},
}
REFUSED = {
    arguments.size_bytes: ("", "0", "-1", "4X", "M", "1.2.3", "4,5M", "nan", "inf", "1e99"),
    arguments.positive_duration_s: ("", "0", "-1", "soon", "1,5", "1,500", "nan", "inf"),
    arguments.rate_hz: ("", "-1", "fast"),
    arguments.positive_count: ("0", "0.5"),
    arguments.cpus: ("", ",", "a", "3-1", "-1", "0-", "0-99999999999"),
    arguments.pids: ("", "0", "-1", "firefox", "1.5", "9" * 20),
}


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [(parse, *case) for parse, cases in ACCEPTED.items() for case in cases.items()],
)
def test_a_usual_form_is_understood(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"), [(parse, text) for parse, texts in REFUSED.items() for text in texts]
)
def test_nonsense_is_refused(parse, text):
    with pytest.raises(ArgumentTypeError):
        parse(text)


@pytest.mark.slow
def test_loosely_typed_flags_reach_the_recorder(cli):
    flags = ("-m", "64 kib", "--duration=200MS", "-C", "0, 0", "-F1k", "--compress", "ZLIB")
    assert "ring of 64 KiB" in cli("record", "-v", *flags, "sleep", 600).stderr
    assert cli.json("info")["sampling"]["rate_hz"] == 1000
