"""One thread's way through a whole network on the fused path, with its buffers and gradients."""

import random
from collections.abc import Sequence

import numpy as np

from lightning_modules.engines.base import Cut
from lightning_modules.engines.fused_head import fuse_head
from lightning_modules.engines.fused_layer import FusedLayer, LayerPass, View
from lightning_modules.engines.fused_readout import FusedReadout, ReadoutPass
from lightning_modules.network import Network
from lightning_modules.scan.cpu.buffers import Rows
from lightning_modules.scan.cpu.frames import column_sum, drop_out, expand
from lightning_modules.scan.cpu.products import ZEROS
from lightning_modules.sequences import ReservoirStates
from lightning_modules.settings import Settings

# The read-out, the head and their gradients take this many rows at a time, so as to stay in cache.
_HEAD_ROWS = 512


class Lane:
    def __init__(
        self,
        network: Network,
        settings: Settings,
        layers: Sequence[FusedLayer],
        readout: FusedReadout,
        gradients: tuple[View, View],
    ) -> None:
        self.random = random.Random()
        self._settings, self._layout, self._size = settings, network.layout, network.size
        self._passes = [LayerPass(layer, *gradients) for layer in layers]
        self._readout = ReadoutPass(readout, gradients[0], self.random)
        self._head, self._frozen, self._heard = fuse_head(network.head), network.frozen, ZEROS
        self._inputs, self._targets = Rows(self._layout.inputs), Rows(self._layout.outputs)
        self._errors = Rows(network.head.outputs)
        self._reservoir, self._scored_errors = Rows(self._size), Rows(self._size)
        self._dropped = [Rows(self._size) for _ in layers]
        self._keys = [0] * len(layers)

    def top_states(self, cut: Cut, *, training: bool = False) -> np.ndarray:
        """The read-out's inputs, for all rows."""
        sequences, window = cut.batch.sequences, cut.window
        cached = isinstance(sequences, ReservoirStates)
        rows = (self._reservoir if cached else self._inputs)(window.inputs.shape[1])
        expand(sequences.input_frames, window.inputs, cut.batch.shifts, rows)
        if cached:
            return self._drop(rows, -1) if training else rows
        if training and self._settings.input_dropout:
            key = self.random.getrandbits(63)
            drop_out(rows, self._layout.inputs, self._settings.input_dropout, key, rows)
        if self._settings.direct:
            self._heard = self._scored(rows, cut)
        continues = cut.continues
        for index, layer in enumerate(self._passes):
            rows = layer.forward(
                rows, index == 0 and sequences.sparse, window, cut.histories[index]
            )
            if continues:
                cut.histories[index] = layer.history()
            if training:
                rows = self._drop(rows, index)
        return rows

    def evaluate(self, cut: Cut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scored rows' NLL, outputs and targets."""
        top = self._scored(self.top_states(cut), cut)
        nll = np.empty((len(top), 1), np.float32)
        outputs, targets, _ = self._predict(top, cut, slice(None), 0.0, nll)
        return nll[:, 0], outputs, targets

    def backpropagate(self, cut: Cut, scale: float) -> tuple[float, float, float]:
        """Adds to this lane's gradients. Returns the summed NLL, flow penalty and flow terms."""
        everything = self.top_states(cut, training=True)
        top, places = self._scored(everything, cut), cut.window.targets
        errors = top_errors = ZEROS if self._frozen else self._passes[-1].errors()
        if top is not everything:
            top_errors = self._scored_errors(len(top))
        nll = np.empty((len(top), 1), np.float32)
        for start in range(0, len(top), _HEAD_ROWS):
            rows = slice(start, start + _HEAD_ROWS)
            _, _, output_errors = self._predict(top, cut, rows, scale, nll)
            self._readout.backward(output_errors, top_errors[rows])
        total = column_sum(nll, 0)
        if self._frozen:
            return total, 0.0, 0.0
        if top is not everything:
            errors[places[2], : self._size] = top_errors[:, : self._size]
        penalty, terms = 0.0, 0.0
        for index in reversed(range(len(self._passes))):
            if self._settings.dropout:
                drop_out(errors, self._size, self._settings.dropout, self._keys[index], errors)
            errors = self._passes[index - 1].errors() if index else ZEROS
            if (flow := self._passes[index].backward(errors)) is not None:
                penalty, terms = penalty + flow[0], terms + flow[1]
        return total, penalty, terms

    def _drop(self, rows: np.ndarray, index: int) -> np.ndarray:
        if not self._settings.dropout:
            return rows
        self._keys[index] = self.random.getrandbits(63)
        dropped = self._dropped[index](len(rows))
        drop_out(rows, self._size, self._settings.dropout, self._keys[index], dropped)
        return dropped

    def _scored(self, top: np.ndarray, cut: Cut) -> np.ndarray:
        return top if cut.batch.sequences.scored is None else top[cut.window.targets[2]]

    def _predict(
        self, top: np.ndarray, cut: Cut, block: slice, scale: float, nll: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A `scale` of 0 scores: no dropout, and no errors."""
        rate = self._settings.dropout if scale else 0.0
        outputs = self._readout.forward(top[block], self._heard[block], rate)
        targets, errors = self._targets(len(outputs)), self._errors(len(outputs))
        expand(cut.batch.sequences.targets, cut.window.targets[:, block], cut.batch.shifts, targets)
        self._head(outputs, targets, scale, nll[block], errors)
        return outputs, targets, errors
