"""Every way to read a capture. Each must give a result that can be shown, or our own error."""

import importlib
import io
import json
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from gatorpy.cli.main import main

COMMANDS = [
    "info",
    "info --json",
    "report",
    "report --json",
    "report --tree --system",
    "report --by binary --no-children",
    "report --by line",
    "report --by thread --system",
    "report --by process --json",
    "report --by cpu",
    "report --by cluster --json",
    "report --off-cpu",
    "report --wall --json",
    "report --weight energy --json",
    "report --by thread --weight energy",
    "report --during load --time 2ms-30ms",
    "report --critical-path",
    "report --waits --system",
    "report --by phase",
    "report --by process",
    "report --critical-path --json --during frame,load --slowest 1",
    "dump",
    "dump --format msgpack --wall",
    "pack -o {out}",
    "diff {path}",
    *(
        f"export -o {{out}} --to {name}"
        for name in importlib.import_module("gatorpy.commands.export.formats").FORMATS
    ),
]
_MOST_OUTPUT_BYTES = 8 << 20  # the inputs are a few kilobytes


def run(path, command):
    """The exit status, standard output and standard error."""
    name, *rest = command.format(path=path, out=f"{path}.out").split()
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)  # numpy's, of overflow and the like
        status = main([name, str(path), *rest])
    return status, out.buffer.getvalue(), err.buffer.getvalue().decode()


def consume(content, command):
    """Returns the exit status."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "capture")
        path.write_bytes(content)
        status, out, err = run(path, command)
        assert status == 0 or "gatorpy: " in err
        assert len(out) + sum(p.stat().st_size for p in path.parent.iterdir()) < _MOST_OUTPUT_BYTES
        assert all(line.isprintable() for line in err.split("\n"))
        if status == 0 and ("--json" in command or command == "dump"):
            for text in out.splitlines() if command == "dump" else [out]:
                json.loads(text, parse_constant=_no_constant)
        elif "msgpack" not in command:
            assert all(line.isprintable() for line in out.decode().split("\n"))
        if status == 0 and command.startswith("pack"):
            assert run(f"{path}.out", "info")[0] == 0
    return status


def _no_constant(name):
    raise AssertionError(f"{name} is not JSON")
