import os
from pathlib import Path

import pytest

from pipeline.data import load
from pipeline.data.published import PUBLISHED
from pipeline.data.sources import parse_source


@pytest.fixture
def prepare(tmp_path):
    """Loads a name, or a path within the test's folder."""

    def prepare(origin, **options):
        key = "path" if isinstance(origin, Path) else "source"
        return load(parse_source({key: str(origin), **options}, tmp_path))

    return prepare


@pytest.fixture
def public_file():
    """The path of a file in RNNSTUDY_DATA. Skips without it, so that nothing is downloaded."""

    def public_file(name):
        file = PUBLISHED[name].file if name in PUBLISHED else name
        folder = os.environ.get("RNNSTUDY_DATA")
        if not folder or not (Path(folder) / file).is_file():
            pytest.skip(f"needs {file} in RNNSTUDY_DATA")
        return Path(folder) / file

    return public_file
