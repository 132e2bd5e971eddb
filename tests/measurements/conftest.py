import json

import pytest

from perfmodel.measurements import read_measurements


@pytest.fixture
def read(tmp_path):
    """The runs of a file with this text, these bytes or these JSON lines. Its name tells nothing."""

    def runs(content):
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        path = tmp_path / "measured"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_measurements(path).runs

    return runs
