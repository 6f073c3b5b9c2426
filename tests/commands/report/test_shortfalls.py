"""What a report says of stacks and names that fall short."""

import msgpack
import pytest

from gatorpy.formats.stream.roles import ChainMark
from tests.support.made_up import CODE, MadeUp, packed
from tests.support.made_up_reading import read, report
from tests.support.made_up_traced import Traced

JIT, RUNTIME = 0x7000_0000, 0x7F00_0000_0000


def with_cut_stacks(cut, whole, runtime=b"/lib/libother.so"):
    made = MadeUp(length=cut + whole + 10)
    made.header["sampling"]["call_graph"] = "auto"
    made.header["packed"] = True
    made.workload(10)
    made.process(10, b"app", maps={CODE: b"/bin/app", JIT: b"//anon", RUNTIME: runtime})
    made.process(20, b"php-fpm")
    for ms in range(cut + whole):
        made.sample(5 + ms, 10, *((JIT, ChainMark.CUT - 1) if ms < cut else (CODE, CODE + 8)))
    return made


def warning(made, part):
    return next((text for text in report(made)["warnings"] if part in text), None)


@pytest.mark.parametrize(
    ("cut", "whole", "said"), [(15, 85, 15), (45, 55, 45), (11, 9, 55), (18, 182, 0), (9, 1, 0)]
)
def test_broken_stacks_get_a_warning_well_before_they_are_most(cut, whole, said):
    found = warning(with_cut_stacks(cut, whole), "stacks are broken") or "0%"
    assert found.startswith(f"{said}%")


def test_the_summary_has_a_share_that_is_too_small_for_a_warning(cli):
    (cli.folder / "capture.gpy").write_bytes(with_cut_stacks(4, 96).bytes())
    assert "4% broken stacks" in cli("report").stdout


@pytest.mark.parametrize(
    ("runtime", "for_names", "for_stacks"),
    [
        (b"/erts/bin/beam.smp", "For Erlang, add +JPperf true.", "For Erlang, add +JPperf true."),
        (b"/lib/libruby.so.4.0", "For Ruby, add --yjit-perf.", "For Ruby, add --yjit-perf."),
        (b"/dotnet/libcoreclr.so", "For .NET, set DOTNET_PerfMapEnabled=1.", "no frame pointer."),
        (b"/jdk/libjvm.so", "prof` does.", "For Java, add -XX:+PreserveFramePointer."),
        (b"/ruby/luajit", "prof` does.", "no frame pointer."),
    ],
)
def test_the_advice_is_for_the_workloads_own_runtime(runtime, for_names, for_stacks):
    made = with_cut_stacks(60, 40, runtime)
    assert warning(made, "[anon]").endswith(for_names)
    assert warning(made, "stacks are broken").endswith(for_stacks)


def test_cut_stacks_of_waits_are_put_down_to_the_rings():
    made = Traced()
    made.header["off_cpu"]["call_graph"] = made.header["sampling"]["call_graph"] = "auto"
    made.add(-5, "names", path=b"/bin/app", found=True, **packed(msgpack.packb([])))
    made.header["packed"] = True
    made.running({0: [10]})
    for ms in range(5, 85, 4):
        made.sleep(ms, 10, 0, (), cut=True)
        made.switch(ms + 2, 0, 10)
    warnings = read(made, lambda capture: capture.report(off_cpu=True))["warnings"]
    assert ["-m 32M" in text for text in warnings if "stacks are broken" in text] == [True]
