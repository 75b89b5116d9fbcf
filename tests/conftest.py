import pytest


@pytest.fixture
def own(tmp_path):
    """Writes a target file."""

    def write(text):
        path = tmp_path / "npu.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
