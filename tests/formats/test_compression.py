import pytest

from gatorpy.errors import CaptureError
from gatorpy.formats.stream import compression

DATA = bytes(range(256)) * 100


@pytest.mark.parametrize("codec", ["none", "zlib", "zstd"])
def test_each_value_decompresses_on_its_own(codec):
    compress = compression.compressor(codec)
    compress(b"an earlier frame")
    assert compression.decompress(codec, compress(DATA)) == DATA


@pytest.mark.parametrize("codec", ["zlib", "zstd"])
def test_cut_foreign_and_oversized_data_are_refused(codec, monkeypatch):
    packed = compression.compressor(codec)(DATA)
    monkeypatch.setattr(compression, "MAX_DATA_BYTES", len(DATA) - 1)
    for data in (packed[: len(packed) // 2], b"not compressed"):
        with pytest.raises(ValueError):
            compression.decompress(codec, data)
    with pytest.raises(CaptureError, match="over a limit"):
        compression.decompress(codec, packed)


def test_without_zstd_writing_uses_zlib_and_reading_says_what_to_install(monkeypatch):
    monkeypatch.setattr(compression, "zstd_module", lambda: None)
    assert compression.best_codec() == "zlib"
    with pytest.raises(CaptureError, match="pip install"):
        compression.decompress("zstd", b"")
