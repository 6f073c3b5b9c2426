"""Event names. The numbers are those of <linux/perf_event.h> and of the described machine."""

import pytest

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.events.event import BEST_PRECISE
from gatorpy.events.names import EventNames
from gatorpy.formats.kernel.perf_abi import Flag
from gatorpy.linux.perf.rights import Refusal
from tests.support.sysroot import Tracepoints, two_clusters


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return two_clusters(tmp_path_factory.mktemp("machine"))


@pytest.fixture
def names(machine):
    return EventNames(machine, Tracepoints())


@pytest.mark.parametrize(
    ("text", "little", "big"),
    [
        ("cycles", (0, 0), (0, 0)),
        (" CPU-Cycles ", (0, 0), (0, 0)),
        ("branch_misses", (0, 5), (0, 5)),
        ("cs", (1, 3), (1, 3)),
        ("l1-dcache-load-misses", (3, 0x10000), (3, 0x10000)),
        ("dTLB-stores", (3, 0x103), (3, 0x103)),
        ("R11", (4, 0x11), (4, 0x11)),
        ("SCHED:Sched_Switch", (2, 100), (2, 100)),
        ("INST_RETIRED", (8, 8), (9, 8)),
        ("inst_spec", None, (9, 0x1B)),
        ("ARMV8_CORTEX_A53/Inst_Retired/", (8, 8), None),
        ("armv8_cortex_a72/event=0x11, long/", None, (9, 0x11)),
        ("armv8_cortex_a72/r11/", None, (9, 0x11)),
    ],
)
def test_a_name_gives_each_cluster_its_own_type_and_config(names, machine, text, little, big):
    attrs = [names.one(text).attr_on(machine, cpu) for cpu in (0, 4)]
    assert [attr and (attr.type, attr.config) for attr in attrs] == [little, big]


@pytest.mark.parametrize("text", ["ddr/read-bytes/", "READ-BYTES"])
def test_an_uncore_event_has_its_own_cpus_scale_and_unit(names, machine, text):
    event = names.one(text)
    assert [cpu for cpu in machine.cpus if event.attr_on(machine, cpu)] == [1]
    assert event.attr_on(machine, 1).config == 0x1_0000_00A5
    assert (event.scale, event.unit) == (2**-14, "MiB")


@pytest.mark.parametrize(
    ("text", "address", "length", "access"),
    [("mem:0x1000", 4096, 4, 3), ("MEM:0X1000/8:W", 4096, 8, 2), ("mem:64/1:rw:u", 64, 1, 3)],
)
def test_breakpoints(names, machine, text, address, length, access):
    attr = names.one(text).attr_on(machine, 0)
    assert (attr.type, attr.config1, attr.config2, attr.bp_type) == (5, address, length, access)


@pytest.mark.parametrize(
    ("text", "no_user", "no_kernel", "precise"),
    [
        ("cycles:u", False, True, 0),
        ("cycles:K", True, False, 0),
        ("cycles:uk", False, False, 0),
        ("cycles:upp", False, True, 2),
        ("CYCLES:PPP", False, False, 3),
        ("cycles:P", False, False, BEST_PRECISE),
        ("armv8_cortex_a53/event=8/u", False, True, 0),
    ],
)
def test_modifiers(names, text, no_user, no_kernel, precise):
    event = names.one(text)
    assert bool(event.exclusions & Flag.EXCLUDE_USER) == no_user
    assert bool(event.exclusions & Flag.EXCLUDE_KERNEL) == no_kernel
    assert event.precise == precise


def test_lists_keep_their_groups_their_order_and_their_spelling(names):
    lists = ["CS, {cycles, r11:p}:u ,mem:0x10/8:w,ddr/event=1,config1=2/,", "power:*"]
    assert [[event.text for event in group] for group in names.groups(lists)] == [
        ["CS"],
        ["cycles:u", "r11:pu"],
        ["mem:0x10/8:w"],
        ["ddr/event=1,config1=2/"],
        ["power:cpu_idle"],
        ["power:cpu_frequency"],
    ]


def test_a_group_of_one_wildcard_stays_a_group(names):
    assert [len(group) for group in names.groups(["{power:*}"])] == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("instrucions", "Did you mean instructions"),
        ("INST_RETIRD", "Did you mean inst_retired"),
        ("sched_switch", "Did you mean sched:sched_switch"),
        ("sched:sched_swich", "Did you mean sched:sched_switch"),
        ("armv8_cortex_a5/event=1/", "Did you mean armv8_cortex_a53"),
        ("ddr/evnt=1/", "Did you mean event"),
        ("ddr/event=0x1000/", "limit is 0xfff"),
        ("ddr/event=one/", "needs a number"),
        ("ddr//", "names no event"),
        ("cycles:z", "unknown modifier"),
        ("cycles:pppp", "unknown modifier"),
        ("mem:zz", "not a breakpoint"),
        ("mem:0x10:wx", "not a breakpoint"),
        ("{cycles", "braces"),
        ("{{cycles}}", "braces"),
        ("{}", "empty"),
        (" , ", "empty"),
        ("cs," * 5000, "more than 4096"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_name_says_what_is_wrong(names, text, message):
    with pytest.raises(UsageError, match=message):
        names.groups([text])


def test_unreadable_tracepoints_are_not_called_unknown(machine):
    names = EventNames(machine, Tracepoints(), Refusal("only root can read tracefs", "Use sudo."))
    with pytest.raises(GatorpyError, match="only root"):
        names.one("sched:sched_switch")
