"""A packed capture reads the same with none of its binaries."""

import shutil
import stat
import subprocess
import sys

import msgpack
import pytest

import gatorpy
from tests.support.cli import CHECKOUT, Cli
from tests.support.made_up import CODE, MadeUp, encode
from tests.support.made_up_reading import EVERY_BY, busy_board

FIXTURES = sorted((CHECKOUT / "tests/fixtures").glob("*/*.gpy"))
WORK = (0.1, "sort", "leaf", "deep", "signalled", "inlining")


def everything(path):
    capture = gatorpy.open(path)
    reports = [capture.report(by, system=True) for by in (*EVERY_BY, "line")]
    return (
        reports,
        capture.info() | {"packed": None, "holds_stack_bytes": None},
        list(capture.events()),
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--call-graph", "dwarf", "--regs", "-d"), ("-g",)], ids=str)
def test_it_reads_the_same_once_the_program_is_gone(cli, program, options):
    cli = cli.with_env(GATORPY_CACHE_SIZE="0")
    # With a build ID of its own, so that no other test can have left it in the cache.
    built = program("callback", "-O2", f"-Wl,--build-id=0xfeed{len(options):04}")
    app = shutil.copy(built, cli.folder)
    cli("record", "--raw", "--workload-only", "--compress", "none", *options, "--", app, *WORK)
    before = everything(cli.folder / "capture.gpy")
    cli("pack", "--compress", "none", "-o", "packed.gpy")
    (cli.folder / "callback").unlink()

    assert everything(cli.folder / "packed.gpy") == before
    assert {"main", "frameless", "folded", "[cut]"} <= {r["function"] for r in before[0][0]["rows"]}
    assert "frameless" not in cli("report").stdout
    assert cli.json("info", "packed.gpy")["packed"]
    if "dwarf" in options:
        sizes = [(cli.folder / name).stat().st_size for name in ("capture.gpy", "packed.gpy")]
        holds = [cli.json("info", n)["holds_stack_bytes"] for n in ("capture.gpy", "packed.gpy")]
        assert holds == [True, False] and sizes[1] < sizes[0]


@pytest.mark.slow
def test_record_packs_in_place_and_keeps_the_previous_capture(each_cli, program):
    cli = each_cli.with_env(GATORPY_CACHE_SIZE="0")
    app = shutil.copy(program("callback", "-O2", "-Wl,--build-id=0xfeedface"), cli.folder)
    cli.run("sh", "-c", "echo earlier > capture.gpy")
    cli("record", "--pack", "--", "sh", "-c", f"{app} 0.1 leaf; exit 3", status=3)
    (cli.folder / "callback").unlink()
    assert cli.rows("function")[0]["function"] == "frameless"
    assert sorted(path.name for path in cli.folder.glob("*.gpy*")) == [
        "capture.gpy",
        "capture.gpy.old",
    ]
    assert (cli.folder / "capture.gpy.old").read_text() == "earlier\n"
    assert stat.S_IMODE((cli.folder / "capture.gpy").stat().st_mode) == 0o600


def test_record_refuses_to_pack_a_pipe_before_it_runs(cli):
    done = cli("record", "--pack", "-o", "-", "--", "touch", "ran", status=2)
    assert "gatorpy pack -" in done.stderr
    assert not (cli.folder / "ran").exists()


@pytest.fixture
def reader(tmp_path):
    return Cli(tmp_path, is_root=False)


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_capture_from_an_earlier_release_packs_whole(reader, fixture):
    reader("pack", fixture, "-o", "packed.gpy")
    assert everything(reader.folder / "packed.gpy") == everything(fixture)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["none", "cut", "damaged"])
def test_packing_twice_through_pipes_keeps_all_and_hides_no_fault(reader, fault):
    data = encode(busy_board().frames(cut=25 if fault == "cut" else None))
    if fault == "damaged":
        data = data.replace(b"sideband", b"sidebanD", 1)
    (reader.folder / "a.gpy").write_bytes(data)
    for _ in range(2):
        data = reader("pack", "-", "-o", "-", input=data, text=False).stdout
    (reader.folder / "b.gpy").write_bytes(data)
    assert everything(reader.folder / "b.gpy") == everything(reader.folder / "a.gpy")
    assert gatorpy.open(reader.folder / "b.gpy").info()["complete"] == (fault == "none")


@pytest.mark.slow
def test_packing_onto_itself_leaves_no_copy_and_a_failure_changes_nothing(reader):
    original = busy_board().bytes()
    (reader.folder / "capture.gpy").write_bytes(original)
    full = reader.under("prlimit", "--fsize=100")
    assert "can't write" in full("pack", "-o", "capture.gpy", status=1).stderr
    assert "--sysroot" in reader("pack", "-o", "capture.gpy", "--sysroot", "no", status=1).stderr
    assert [path.name for path in reader.folder.iterdir()] == ["capture.gpy"]
    assert "no names for /bin/app" in reader("pack", "-o", "capture.gpy").stderr
    assert [path.name for path in reader.folder.iterdir()] == ["capture.gpy"]
    assert (reader.folder / "capture.gpy").read_bytes() != original


def test_only_the_maps_that_a_stack_can_need_are_kept(cli):
    made, vdso = MadeUp(), 1 << 40
    made.workload(10)
    names = {10: b"asleep", 20: b"sampled", 30: b"parent", 40: b"unsampled"}
    libraries = {3 * CODE: b"/bin/caller", 4 * CODE: b"/bin/childs", 5 * CODE: b"/bin/unused"}
    for pid, name in names.items():
        made.process(pid, name, maps={CODE: b"/bin/" + name, **libraries, vdso: b"[vdso]"})
    for name in (*names.values(), b"loaded", b"caller", b"childs", b"unused"):
        made.add(-5, "file", path=b"/bin/" + name, inode=7, build_id=name, size=1, mtime_ns=1)
    made.slices(0, 5, 40, 10, 20, 30, 0)
    made.mmap(12, 20, 2 * CODE, b"/bin/loaded")
    made.sample(15, 20, CODE + 8, 2 * CODE + 8, 3 * CODE + 8, vdso + 7)
    made.fork(40, 30, 31)
    made.sample(45, 31, 4 * CODE + 8)
    (cli.folder / "capture.gpy").write_bytes(made.bytes())
    cli("pack", "-o", "packed.gpy")

    with (cli.folder / "packed.gpy").open("rb") as file:
        frames = [(kind, body) for _, kind, _, _, body in msgpack.Unpacker(file)]
    maps = {body["pid"]: len(body["maps"]) for kind, body in frames if kind == "process"}
    assert maps == {10: 5, 20: 4, 30: 4, 40: 0}
    files = {body["build_id"] for kind, body in frames if kind == "file"}
    assert files == {*names.values(), b"loaded", b"caller", b"childs", b"unused"} - {b"unsampled"}
    assert everything(cli.folder / "packed.gpy") == everything(cli.folder / "capture.gpy")


def test_its_report_imports_nothing_that_only_other_captures_need(cli):
    (cli.folder / "raw.gpy").write_bytes(busy_board().bytes())
    cli("pack", "raw.gpy", "-o", "capture.gpy")
    script = "import sys, gatorpy.cli.main as m; m.main(['report']); print(*sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", script], cwd=cli.folder, text=True)
    assert "do_syscall" in said
    unwanted = {"symbols.unwind.finder", "symbols.source.lines", "read.perf_data.metadata"}
    assert not {"socket", *(f"gatorpy.{name}" for name in unwanted)} & set(said.split())
