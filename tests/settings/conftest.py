import pytest


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Write a ch-config.toml and its fragments in the working directory."""
    monkeypatch.chdir(tmp_path)

    def write(base=None, fragments=None):
        files = {f"ch-config.d/{name}": text for name, text in (fragments or {}).items()}
        for name, text in {"ch-config.toml": base, **files}.items():
            if text is not None:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return "ch-config.toml"

    return write
