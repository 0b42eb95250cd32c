import textwrap

import pytest

from pipeline.study import read_study


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Reads a study from its text. Messages call the file s.yaml."""
    monkeypatch.chdir(tmp_path)

    def read(text, *sets, **options):
        content = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip().encode()
        (tmp_path / "s.yaml").write_bytes(content)
        return read_study("s.yaml", sets, **options)

    return read
