import json

import pytest

from gatorpy.cli.main import main


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Runs `gatorpy report` in this process, on a made-up capture or a path."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "24")

    def run(capture, *words, status=0):
        if hasattr(capture, "frames"):
            (tmp_path / "capture.gpy").write_bytes(capture.bytes())
            capture = tmp_path / "capture.gpy"
        assert main(["report", str(capture), *map(str, words)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed

    return run
