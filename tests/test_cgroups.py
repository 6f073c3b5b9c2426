"""What cgroups are called, and figures by cgroup on made-up captures."""

import re

import pytest

import gatorpy
from gatorpy.linux.cgroups import parse_cgroup
from gatorpy.model.cgroups import cgroup_name, matching_patterns
from tests.analysis.test_energy import steady
from tests.support.cli import Cli
from tests.support.made_up import CODE, MadeUp, ns
from tests.viewer.asking import saved, viewing

ID, POD = "0123456789ab" + "c" * 52, "5d1e2f3a_0000_1111_2222_333344445555"
WEB, DOCKER = "/system.slice/web.service", f"/system.slice/docker-{ID}.scope"


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/", "/"),
        ("/jobs/night", "night"),
        (f"{WEB}/workers", "web.service"),
        ("/system.slice/my\\x2dapp.service", "my-app.service"),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/a.scope", "a.scope"),
        (DOCKER, "docker 0123456789ab"),
        (f"/docker/{ID}", "docker 0123456789ab"),
        (f"/machine.slice/libpod-{ID}.scope/container", "podman 0123456789ab"),
        (
            f"/kubepods.slice/kubepods-pod{POD}.slice/cri-containerd-{ID}.scope",
            "pod 5d1e2f3a/0123456789ab",
        ),
    ],
)
def test_a_cgroup_is_named_after_its_unit_or_container(path, name):
    assert cgroup_name(path) == name


def test_a_cgroup_is_found_by_what_people_type():
    typed = ["web", " Web.Service", f"/sys/fs/cgroup{WEB}/", "system.slice", "w*", "workers"]
    assert matching_patterns(f"{WEB}/workers", [*typed, "we", "web2", "[w]eb"]) == typed
    assert matching_patterns(DOCKER, [ID, ID[:12], "docker*", "f" * 12]) == [ID, ID[:12], "docker*"]


@pytest.mark.parametrize(
    ("text", "path"),
    [
        (b"0::/a:b\n", b"/a:b"),
        (b"3:memory:/m\n2:cpu,cpuacct:/c\n0::/\n", b"/c"),
        (b"0::/gone (deleted)\n", b"/gone"),
        (b"", None),
    ],
)
def test_either_version_of_cgroups_gives_a_path(text, path):
    assert parse_cgroup(text) == path


@pytest.fixture
def services(tmp_path):
    """100 ms at 2 W. Process 20 waits 60 ms for the CPU, 45 ms of it for its cgroup's quota."""
    made = MadeUp()
    for pid, path in ((10, WEB), (20, DOCKER)):
        made.process(pid, b"app", cgroup=path.encode())
    made.running({})
    made.switch(0, 0, 20)
    made.switch(10, 20, 10, state=0)
    made.slices(10, 70, 20, 80, 0)
    for ms in range(80):
        made.sample(ms + 0.5, 10 if 10 <= ms < 70 else 20, CODE)
    steady(made, 2)
    made.add(-8, "sensor", id=1, name=DOCKER, quantity="throttled", unit="s", is_total=False)
    made.add(90, "measures", sensor=1, times_ns=[ns(0), ns(90)], values=[7, 7.045])
    return saved(made, tmp_path)


def test_time_quota_and_joules_by_cgroup(services):
    rows = {row["name"]: row for row in gatorpy.open(services).report("cgroup")["rows"]}
    keys = ("cpu_s", "runnable_s", "quota_s", "joules")
    assert [rows["web.service"][key] or 0 for key in keys] == pytest.approx([0.06, 0, 0, 0.12])
    held = rows["docker 0123456789ab"]
    assert [held[key] for key in keys] == pytest.approx([0.02, 0.015, 0.045, 0.04])
    assert held["cgroup"] == DOCKER


def test_a_cgroup_is_a_filter_of_reports_top_and_the_viewer(services, tmp_path):
    cli = Cli(tmp_path, is_root=False)
    report = cli.json("report", services, "--cgroup", ID[:12])
    assert report["samples"] == 20
    assert "quota" in {finding["code"] for finding in report["overview"]["findings"]}
    assert gatorpy.open(services).filtered(cgroup="web").report()["samples"] == 60
    top = cli("top", services, "--by", "cgroup").stdout
    assert re.search(r"60\.0% +75\.0% +1\.20 +1 +web\.service", top)
    assert re.search(r"20\.0% +25\.0% +0\.40 +1 +docker", top)
    with viewing(services) as ask:
        found = ask("threads", system=1)["threads"]
    names = {thread["tid"]: thread["cgroup_name"] for thread in found}
    assert (names[10], names[20]) == ("web.service", "docker 0123456789ab")


@pytest.mark.parametrize(("start", "end"), [(0.01, 0.07), (0.02, 0.021)])
def test_the_viewer_tells_a_quota_from_other_waits(services, start, end):
    with viewing(services) as ask:
        ids = {thread["tid"]: thread["id"] for thread in ask("threads", system=1)["threads"]}
        both = f"{ids[10]},{ids[20]}"
        free, held = ask("timeline", start=start, end=end, width=2, threads=both)["threads"]
    assert (held["quota"], held["runnable"]) == ([75, 75], [25, 25])
    assert "quota" not in free
