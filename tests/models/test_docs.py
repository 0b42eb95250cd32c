import re

import pytest

from tests.models.contract import EXAMPLE

BLOCKS = re.findall(r"```python\n(.*?)```", (EXAMPLE.parents[1] / "cells.md").read_text(), re.S)


def test_the_example_cell_is_the_one_that_is_tested_and_is_short():
    assert BLOCKS[0] == EXAMPLE.read_text()
    assert len(BLOCKS[0].splitlines()) < 25


@pytest.mark.filterwarnings("ignore")
def test_the_trainer_example_learns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(BLOCKS[1], {})
    assert float(capsys.readouterr().out.split()[-1]) < 10  # the fixed rates give about 11
