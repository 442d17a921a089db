import pytest

from tests.cli.helpers import Terminal


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Terminal(capsys, monkeypatch)
