"""One layer on the fused path: its input projection and its scans, forward and backward."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from lightning_modules.batches import Window
from lightning_modules.network import Layer
from lightning_modules.scan.cpu.buffers import Rows
from lightning_modules.scan.cpu.frames import column_sum, gather, scatter
from lightning_modules.scan.cpu.products import (
    ENTRY,
    ZEROS,
    Factors,
    add_column_sums,
    add_outer,
    multiply,
)
from lightning_modules.scan.cpu.scans import Scans
from lightning_modules.scan.cpu.target import padded
from lightning_modules.scan.trace import Outer, Step

# Gives the padded matrix that holds a parameter, or its gradient: [first axis, all the others].
View = Callable[[Tensor], np.ndarray]


class FusedLayer:
    """What all threads share: the kernels, and the weights as kernels read them."""

    def __init__(self, layer: Layer, values: View, factors: Factors, *, flow: bool, lowest: bool):
        cell = layer.cell
        self.layer, self.size, self.pitch, self.depth = (
            layer,
            cell.size,
            padded(cell.size),
            cell.depth,
        )
        self.step = step = Step(cell)
        self.backward = None if cell.frozen else step.backward(flow=flow)
        self.scans = Scans(step, self.backward, [state for state, _ in cell.reads])
        self.constants = np.array(step.graph.constants, np.float32)
        self.weight, self.bias = values(layer.weight), values(layer.bias).reshape(1, -1)
        self.vectors = [values(vector) for vector in step.vectors]
        self.entries = np.zeros((len(step.matrices), 2, ENTRY), np.int64)
        for matrix in self.scans.matrices_used:
            tensor = step.matrices[matrix.position]
            self.entries[matrix.position, int(matrix.transposed)] = factors.recurrent(
                values(tensor), transposed=matrix.transposed, learned=tensor.requires_grad
            )
        learned = not cell.frozen
        # The lowest layer's inputs are few or sparse, so packing its weights would not pay.
        self.projection = (
            factors.in_place(self.weight)
            if lowest
            else factors.dense(self.weight, self.weight.shape[1], transposed=False, learned=learned)
        )
        # One factor for each gate, so that the padding between gates stays out of the sums.
        self.to_inputs = [
            factors.dense(self.weight[:, start:], self.size, transposed=True, learned=True)
            for start in range(0, self.weight.shape[1], self.pitch)
            if learned and not lowest
        ]


class LayerPass:
    """One thread's buffers and gradients for a layer. `backward` follows the last `forward`."""

    def __init__(self, fused: FusedLayer, gradient: View, flow_gradient: View) -> None:
        self._fused = fused
        step, scans, cell, pitch = fused.step, fused.scans, fused.layer.cell, fused.pitch
        self._tape_rows = Rows(scans.tape_slots * pitch)
        self._scratch_rows = Rows(scans.scratch_slots * pitch)
        self._state_rows, self._error_rows = (Rows(len(cell.states) * pitch) for _ in range(2))
        table = [
            *fused.entries.ravel(),
            *(vector.ctypes.data for vector in fused.vectors),
            *(gradient(v).ctypes.data if v.requires_grad else 0 for v in step.vectors),
            *(delay for _, delay in cell.reads),
        ]
        self._fixed = (fused.size, pitch, np.array(table, np.int64), fused.constants, ZEROS)
        if fused.backward is None:
            return

        def outers(terms: list[Outer], view: View) -> list[tuple[int, int, np.ndarray]]:
            return [
                (scans.slots[left] * pitch, scans.slots[right] * pitch, view(step.matrices[matrix]))
                for matrix, left, right in terms
            ]

        self._outers = outers(fused.backward.matrices, gradient)
        self._outers += outers(fused.backward.flow_matrices, flow_gradient)
        self._weight = gradient(fused.layer.weight)
        self._bias = gradient(fused.layer.bias).reshape(1, -1)

    def forward(
        self, inputs: np.ndarray, sparse: bool, window: Window, history: np.ndarray | None
    ) -> np.ndarray:
        """The states, of which the output comes first in each row."""
        fused = self._fused
        self._inputs, self._sparse, self._first = inputs, sparse, window.first
        pieces = window.first.item(1)
        self._past = past = fused.depth * pieces
        self._tape = tape = self._tape_rows(len(inputs))
        self._states = states = self._state_rows(past + len(inputs))
        states[:past] = 0 if history is None else history[:, :pieces].reshape(past, -1)
        if sparse:
            gather(inputs, fused.weight, fused.bias, tape)
        else:
            multiply(fused.projection, inputs, fused.bias, tape)
        scratch = self._scratch_rows(pieces)
        self._arguments = (*self._fixed, window.first, window.start, past, scratch, tape, states)
        fused.scans.forward(*self._arguments)
        return states[past:]

    def history(self) -> np.ndarray:
        """[depth, pieces in the last step, a row of states]"""
        first, past = self._first, self._past
        steps = np.concatenate([np.arange(0, past, first[1]), past + first[:-1]])
        return self._states[steps[-self._fused.depth :, None] + np.arange(first[-1] - first[-2])]

    def errors(self) -> np.ndarray:
        """Zeros, in which the layer above writes the gradient at this one's output."""
        self._errors = self._error_rows(len(self._states))
        self._errors.fill(0)
        return self._errors[self._past :]

    def backward(self, below: np.ndarray) -> tuple[float, float] | None:
        """Adds to the gradients, and to the errors `below`. Returns any (flow penalty, terms)."""
        fused, tape = self._fused, self._tape
        assert fused.backward is not None
        assert fused.scans.backward is not None
        flow = np.zeros((len(self._first), 2), np.float32) if fused.backward.flow else ZEROS
        fused.scans.backward(*self._arguments, self._errors, flow)
        for left, right, gradient in self._outers:
            add_outer(tape[:, left:], tape[:, right:], gradient)
        if self._sparse:
            scatter(self._inputs, tape, self._weight, self._bias)
        else:
            add_outer(self._inputs, tape, self._weight)
            add_column_sums(tape, self._bias)
        for gate, factor in enumerate(fused.to_inputs):
            multiply(factor, tape[:, gate * fused.pitch :], below, below)
        return (column_sum(flow, 0), column_sum(flow, 1)) if fused.backward.flow else None
