import pytest

import gatorpy


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """With nothing in perf's cache or in ours."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def opened(tmp_path):
    def open_bytes(content):
        (tmp_path / "perf.data").write_bytes(content)
        return gatorpy.open(tmp_path / "perf.data")

    return open_bytes
