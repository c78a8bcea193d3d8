import pytest


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file of the given name, exactly as given."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return path

    return write
