"""Our constants and layouts, against <linux/perf_event.h> as the C compiler sees it."""

import subprocess

import pytest

from gatorpy.formats.kernel import perf_abi as abi
from gatorpy.linux.perf import perf_event, ring
from tests.support import needs

_PREFIXES = {
    abi.EventType: "PERF_TYPE_",
    abi.Software: "PERF_COUNT_SW_",
    abi.Sample: "PERF_SAMPLE_",
    abi.ReadFormat: "PERF_FORMAT_",
    abi.Record: "PERF_RECORD_",
    abi.Misc: "PERF_RECORD_MISC_",
    abi.Context: "PERF_CONTEXT_",
}
_PROGRAM = """
#include <linux/perf_event.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#define NUMBER(value) printf("%%llu\\n", (unsigned long long)(value));
#define ATTR(...) { \\
    static struct perf_event_attr attr = {__VA_ARGS__}; \\
    for (size_t at = 0; at < sizeof attr; at++) printf("%%02x", ((unsigned char *)&attr)[at]); \\
    puts(""); }
int main(void) { %s }
"""


@pytest.fixture
def evaluate(tmp_path):
    def run(statements):
        command = [needs.program("cc"), "-x", "c", "-", "-o", tmp_path / "abi"]
        subprocess.run(command, input=_PROGRAM % "\n".join(statements), text=True, check=True)
        return subprocess.check_output(tmp_path / "abi", text=True).split()

    return run


def test_constants_ioctls_and_ring_offsets_are_the_headers(evaluate):
    ours = {
        prefix + name: int(value)
        for family, prefix in _PREFIXES.items()
        for name, value in family.__members__.items()
    }
    ours |= {f"PERF_EVENT_{k}": v for k, v in vars(perf_event).items() if k.startswith("IOC_")}
    ours |= {
        "CLOCK_MONOTONIC_RAW": abi.CLOCK_MONOTONIC_RAW,
        "PERF_FLAG_FD_CLOEXEC": perf_event._FD_CLOEXEC,
        "offsetof(struct perf_event_mmap_page, data_head)": ring.HEAD_OFFSET,
        "offsetof(struct perf_event_mmap_page, data_tail)": ring.TAIL_OFFSET,
    }
    theirs = evaluate(f"NUMBER({name})" for name in ours)
    assert ours == dict(zip(ours, map(int, theirs), strict=True))


def test_each_field_and_flag_of_an_attr_lies_where_the_header_has_it(evaluate):
    wide = 0x1122_3344_5566_7788
    cases = {
        ".type = 6": {"type": 6},
        ".bp_type = 3": {"bp_type": 3},
        ".sample_stack_user = 0x11223344": {"stack_user": 0x1122_3344},
        ".sample_max_stack = 0x1122": {"max_stack": 0x1122},
        ".precise_ip = 3": {"precise": 3},
        ".wakeup_watermark = 0x11223344": {"watermark": 0x1122_3344},
        **{f".sample_{f} = {wide}": {f: wide} for f in ("period", "regs_user", "regs_intr")},
        **{
            f".{field} = {wide}": {field: wide}
            for field in ("config", "config1", "config2", "sample_type", "read_format")
        },
    }
    for name, flag in abi.Flag.__members__.items():
        clock = ", .clockid = CLOCK_MONOTONIC_RAW" * (flag is abi.Flag.USE_CLOCKID)
        cases[f".{name.lower()} = 1{clock}"] = {"flags": flag}
    ours = {case: abi.Attr(**{"type": 0} | fields).pack() for case, fields in cases.items()}
    size = len(abi.DUMMY.pack())
    theirs = evaluate(f"ATTR(.size = {size}, {case})" for case in cases)
    # The structure grows from release to release, always by fields that may be zero.
    assert {case: packed.rstrip(b"\0") for case, packed in ours.items()} == {
        case: bytes.fromhex(text).rstrip(b"\0") for case, text in zip(cases, theirs, strict=True)
    }
