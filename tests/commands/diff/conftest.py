import pytest

from tests.commands.diff.profiles import compare


@pytest.fixture
def diff(tmp_path):
    return lambda *given, **options: compare(tmp_path, *given, **options)
