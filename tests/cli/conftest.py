import pytest

from tests.cli.driving import SHOP


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "agent.toml").write_text('model = "llamacpp:m"\n')
    return tmp_path
