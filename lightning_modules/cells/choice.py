"""From a cell's name to a function that builds it, for the families and for a user's own file."""

import functools
import hashlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from lightning_modules.cells.base import Cell
from lightning_modules.cells.clockwork import Clockwork
from lightning_modules.cells.esn import ESN
from lightning_modules.cells.gru import GRU
from lightning_modules.cells.leaky import Leaky
from lightning_modules.cells.lstm import LSTM
from lightning_modules.cells.skip import Skip
from lightning_modules.cells.tanh import Tanh
from lightning_modules.errors import InputError
from lightning_modules.fields import suggestion
from lightning_modules.options import CellChoice

FAMILIES: dict[str, Callable[..., Cell]] = {
    "tanh": Tanh,
    "lstm": LSTM,
    "gru": GRU,
    "leaky": Leaky,
    "skip": Skip,
    "clockwork": Clockwork,
    "esn": ESN,
}


def cell_builder(choice: CellChoice, source: str | None) -> Callable[[int], Cell]:
    """A function of the width. A user's cell is run only from `source`, never read from a path."""
    if choice.built_in:
        return functools.partial(FAMILIES[choice.name], **choice.options)
    if source is None:
        raise InputError(f"This model uses the cell {choice.name}. Name its file with --cell.")
    file, _, name = choice.name.rpartition(":")
    with _blaming(file):
        classes = _cell_classes(file, source)
    if name not in classes:
        raise InputError(f"{file} has no Cell subclass named {name}. {suggestion(name, classes)}")

    def build(size: int) -> Cell:
        with _blaming(file):
            return classes[name](size, **choice.options)

    with _blaming(file), torch.random.fork_rng(devices=[]):
        _rehearse(build(24))
    return build


@functools.lru_cache(maxsize=32)
def _cell_classes(file: str, source: str) -> dict[str, type[Cell]]:
    module = types.ModuleType(f"user_cell_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(source, file, "exec"), vars(module))
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Cell) and value is not Cell
    }


@torch.no_grad()
def _rehearse(cell: Cell) -> None:
    """Takes one step, so that a mistake is named before any training."""
    if any(not isinstance(steps, int) or steps < 1 for _, steps in cell.reads):
        raise ValueError("a delay must be a whole number of steps, at least 1")
    shape = (3, cell.size)
    gates = [torch.zeros(shape) for _ in cell.gates]
    written = cell.advance(gates, [torch.zeros(shape) for _ in cell.reads], torch.zeros(3, 1))
    if [getattr(state, "shape", None) for state in written] != [shape] * len(cell.states):
        raise ValueError(f"step must return one [rows, size] tensor for each of {cell.states}")


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    """Turns a fault in a user's file into a message with its line."""
    try:
        yield
    except InputError:
        raise
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == file] or [""]
        raise InputError(f"{file}{lines[-1]}: {type(error).__name__}: {error}") from error
