import contextlib

import pytest

from tests.search.harness import Bench


@pytest.fixture
def bench(tmp_path):
    with contextlib.closing(Bench(tmp_path)) as opened:
        yield opened
