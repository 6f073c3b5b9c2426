"""Names for the compiled code of a Node or a JVM that was given no flag."""

import re
from pathlib import Path

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
PROGRAMS = CHECKOUT / "tests/programs"
INTROSPECTION = """
const { Worker } = require("worker_threads");
console.log(process.execArgv, process.argv.slice(2), process.env.NODE_OPTIONS, process.title);
console.log(Object.keys(require.cache).length, require("fs").readdirSync("."));
new Worker("console.log(1)", { eval: true, execArgv: process.execArgv });
process.exitCode = 3;
"""


def named_share(cli):
    """Of the samples in code that no file backs."""
    rows = [row for row in cli.rows("function") if row["binary"].startswith(("[jit", "[anon"))]
    named = [row for row in rows if not re.search(r"\+0x[0-9a-f]+$", row["function"])]
    assert sum(row["samples"] for row in rows) > 100
    return sum(row["samples"] for row in named) / sum(row["samples"] for row in rows)


def left_behind(cli):
    pid = cli.json("report")["workload"]["pid"]
    return [path for path in Path("/tmp").glob(f"*{pid}*") if re.search(rf"\D{pid}\b", path.name)]


@pytest.fixture
def java(cli):
    cli.run(needs.program("javac"), "-d", ".", PROGRAMS / "Hot.java")
    return needs.program("java")


@pytest.mark.parametrize("engine", ["perf", *thorough("ptrace")])
def test_nodes_reused_addresses_have_the_names_of_their_time(each_cli, engine):
    node = (needs.program("node"), "--expose-gc", PROGRAMS / "jit_reuse.js")
    said = each_cli("record", "--workload-only", "--engine", engine, "--", *node).stderr
    assert "--no-jit" in said
    assert named_share(each_cli) > 0.9
    assert not left_behind(each_cli)
    assert [row["argv"] for row in each_cli.rows("process")] == [list(map(str, node))]
    events = gatorpy.open(each_cli.folder / "capture.gpy").events()
    leaves = (event["stack"][0] for event in events if event["type"] == "sample")
    order = [int(found[1]) for leaf in leaves if (found := re.search(r"hot(\d+)", leaf))]
    assert len(set(order)) > 50
    assert order == sorted(order)  # since each runs only after the one before it


def test_nodes_output_does_not_change(cli):
    (folder := cli.folder / "app").mkdir()
    (folder / "app.js").write_text(f"process.chdir(__dirname);{INTROSPECTION}")
    cli = cli.with_env(NODE_OPTIONS="--max-old-space-size=200")
    node = (needs.program("node"), "--no-warnings", "app/app.js", "--", "a b")
    alone = cli.run(*node, status=3)
    assert cli("record", "--workload-only", "--", *node, status=3).stdout == alone.stdout
    assert {path.name for path in cli.folder.iterdir()} == {"app", "capture.gpy"}


def test_no_jit_leaves_node_alone(cli):
    script = "console.log(fs.readFileSync('/proc/self/cmdline', 'utf8'))"
    done = cli("record", "--workload-only", "--no-jit", "--", needs.program("node"), "-e", script)
    assert "--perf" not in done.stdout + done.stderr


@pytest.mark.parametrize("engine", ["perf", *thorough("ptrace")])
def test_a_jvms_methods_are_named_and_its_output_does_not_change(cli, java, engine):
    alone = cli.run(java, "Hot")
    done = cli("record", "--workload-only", "--engine", engine, "--", "sh", "-c", "exec java Hot")
    assert done.stdout == alone.stdout
    assert named_share(cli) > 0.9
    assert not left_behind(cli)
    assert "Hot." in cli.rows("function")[0]["function"]


@pytest.mark.parametrize("flag", ["-XX:+DisableAttachMechanism", "-XX:-UsePerfData", "-Xrs"])
def test_a_jvm_that_would_print_its_threads_or_die_is_not_signalled(cli, java, flag):
    alone = cli.run(java, flag, "Hot")
    assert cli("record", "--workload-only", "--", java, flag, "Hot").stdout == alone.stdout
