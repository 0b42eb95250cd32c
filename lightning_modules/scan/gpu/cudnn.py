"""The cells that torch's own RNN functions compute, which on a GPU are cuDNN's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_modules.batches import Window
from lightning_modules.cells import Cell
from lightning_modules.cells.esn import ESN
from lightning_modules.cells.gru import GRU
from lightning_modules.cells.lstm import LSTM
from lightning_modules.cells.tanh import Tanh
from lightning_modules.network import Layer
from lightning_modules.scan.eager import Flow


class Counterpart(NamedTuple):
    function: Callable[..., Any]
    matrices: dict[str, Tensor]  # by gate, in torch's order
    inner_bias: Tensor | None = None  # added to the last gate's product


def counterpart(cell: Cell) -> Counterpart | None:
    """A subclass may have another step, so only the families themselves have one."""
    if type(cell) is Tanh or (type(cell) is ESN and cell.leak_rate == 1):
        return Counterpart(torch.rnn_tanh, {"candidate": cell.recurrent})
    if type(cell) is GRU and cell.inner_bias is not None:
        return Counterpart(torch.gru, {g: getattr(cell, g) for g in cell.gates}, cell.inner_bias)
    if type(cell) is LSTM and cell.variant in ("standard", "no_peepholes") and not cell.peephole:
        order = ("input", "forget", "candidate", "output")
        return Counterpart(torch.lstm, {gate: cell.recurrent[gate] for gate in order})
    return None


class CudnnScan:
    """For a layer whose cell has a `counterpart`. It cannot serve the regulariser."""

    def __init__(self, layer: Layer) -> None:
        found = counterpart(layer.cell)
        assert found is not None
        self._layer, self._counterpart = layer, found
        order = [layer.cell.gates.index(gate) for gate in found.matrices]
        self._order = torch.tensor(order, device=layer.weight.device)
        plain = len(order) - (found.inner_bias is not None)
        self._zeros = layer.weight.new_zeros(plain * layer.cell.size)

    def _weights(self) -> list[Tensor]:
        """Views of one buffer in cuDNN's own layout, which it then need not copy."""
        layer, (_, matrices, inner_bias) = self._layer, self._counterpart
        parts = [
            layer.weight.permute(1, 2, 0).index_select(0, self._order).flatten(0, 1),
            torch.cat([matrix.T for matrix in matrices.values()]),
            layer.bias.index_select(0, self._order).flatten(),
            self._zeros if inner_bias is None else torch.cat([self._zeros, inner_bias]),
        ]
        flat = torch.cat([part.flatten() for part in parts]).split([p.numel() for p in parts])
        return [piece.view(part.shape) for piece, part in zip(flat, parts, strict=True)]

    def __call__(
        self, inputs: Tensor, window: Window, history: Tensor | None, watch: bool
    ) -> "CudnnPass":
        cell, sizes = self._layer.cell, np.diff(window.first)  # rows are a packed sequence's
        if history is None:
            start = inputs.new_zeros(len(cell.states), 1, sizes[0], cell.size)
        else:
            start = history[:, : sizes[0]].permute(2, 0, 1, 3)
        # Copies, because cuDNN wants each state contiguous and aligned.
        states = [state.clone(memory_format=torch.contiguous_format) for state in start]
        output, *last = self._counterpart.function(
            inputs.contiguous(),
            torch.from_numpy(sizes),
            states if len(states) > 1 else states[0],
            self._weights(),
            True,  # biases
            1,  # layers
            0.0,  # dropout
            torch.is_grad_enabled(),  # keep what the backward pass needs
            False,  # bidirectional
        )
        return CudnnPass(output, last, int(sizes[-1]))


class CudnnPass:
    def __init__(self, output: Tensor, last: list[Tensor], running: int) -> None:
        self.output, self._last, self._running = output, last, running

    def history(self) -> Tensor:
        return torch.stack([state.detach() for state in self._last], 2)[:, : self._running]

    def flow(self) -> Flow:
        raise NotImplementedError("cuDNN does not give each step's error signal")
