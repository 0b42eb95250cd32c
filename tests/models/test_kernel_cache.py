"""Kernels on disk: shared between processes, and safe from torn writes."""

import pytest
from numba.core import event

from lightning_modules.scan.cpu import emit
from lightning_modules.scan.cpu.buffers import aligned
from lightning_modules.scan.cpu.rowwise import RowKernel
from lightning_modules.scan.graph import Graph
from tests.models.contract import make_model


def compilations(work):
    with event.install_recorder("numba:compile") as recorder:
        work()
    return len(recorder.buffer)


def triple():
    emit._compile.cache_clear()  # as in a new process
    x = Graph().input("x")
    row = aligned(5)[None]
    row[:] = 2
    RowKernel(5, [x], [x * 3])(row, row)
    assert (row == 6).all()


@pytest.mark.parametrize(
    "damage", [lambda code: code[: len(code) // 2], lambda code: bytes(len(code))]
)
def test_a_damaged_kernel_is_made_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("RNNSTUDY_CACHE", str(tmp_path))
    assert compilations(triple) > 0
    assert compilations(triple) == 0
    (path,) = (tmp_path / "kernels").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert compilations(triple) > 0
    assert compilations(triple) == 0


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RNNSTUDY_CACHE", str(tmp_path / "file"))
    assert compilations(triple) > 0


def test_widths_delays_and_numbers_need_no_new_kernel():
    def build(width, leak, delay, threshold):
        for cell in ({"name": "esn", "leak_rate": leak}, {"name": "skip", "delay": delay}):
            assert make_model(cell, hidden_size=width, clip_threshold=threshold).engine

    build(20, 0.3, 3, 0.7)
    assert compilations(lambda: build(133, 0.9, 11, 2.5)) == 0
