"""Stacked layers under a read-out, and the width that a parameter budget allows."""

import bisect
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from lightning_modules.cells import Cell
from lightning_modules.cells.choice import cell_builder
from lightning_modules.errors import SettingError
from lightning_modules.heads import head_for
from lightning_modules.sequences import Layout
from lightning_modules.settings import MAX_PARAMETERS, MAX_WIDTH, Settings

activation = torch.relu  # of the read-out's hidden layers


class Layer(nn.Module):
    """A cell, and the projection of its inputs onto its gates."""

    def __init__(self, inputs: int, cell: Cell) -> None:
        super().__init__()
        self.cell = cell
        self.weight = nn.Parameter(torch.empty(inputs, len(cell.gates), cell.size))
        self.bias = nn.Parameter(torch.zeros(len(cell.gates), cell.size))
        if cell.frozen:
            self.requires_grad_(False)

    def forward(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] -> [rows, gates, size]"""
        gates = torch.addmm(self.bias.flatten(), inputs, self.weight.flatten(1))
        return gates.view(len(inputs), *self.bias.shape)


class Network(nn.Module):
    """Holds the weights, which are unset until `initialise`. An engine runs them."""

    def __init__(
        self, build: Callable[[int], Cell], size: int, settings: Settings, layout: Layout
    ) -> None:
        super().__init__()
        self.size = size
        self.layout = layout
        self.head = head_for(layout)
        self.stack = nn.ModuleList(
            Layer(size if index else layout.inputs, build(size)) for index in range(settings.layers)
        )
        shapes = _readout_shapes(size, settings, layout)
        *hidden, self.weight = (nn.Parameter(torch.empty(shape)) for shape in shapes)
        self.hidden_weights = nn.ParameterList(hidden)
        *hidden, self.bias = (nn.Parameter(torch.zeros(columns)) for _, columns in shapes)
        self.hidden_biases = nn.ParameterList(hidden)
        # Each stage of the read-out may also hear the frame's input, past the layers.
        self.direct = nn.ParameterList(
            torch.zeros(layout.inputs, columns) for _, columns in shapes if settings.direct
        )

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in self.stack if isinstance(layer, Layer)]

    @property
    def stages(self) -> list[tuple[Tensor, Tensor]]:
        """The read-out's weights and biases: its hidden layers', then the outputs'."""
        hidden = zip(self.hidden_weights, self.hidden_biases, strict=True)
        return [*hidden, (self.weight, self.bias)]

    @property
    def frozen(self) -> bool:
        """Whether only the read-out learns."""
        return self.layers[0].cell.frozen

    @property
    def masks(self) -> dict[str, Tensor]:
        return {
            f"stack.{index}.cell.{name}": mask
            for index, layer in enumerate(self.layers)
            for name, mask in layer.cell.masks.items()
        }

    def read_out(self, states: Tensor, inputs: Tensor, rate: float = 0.0) -> Tensor:
        """With dropout at `rate` after each hidden layer."""
        rows = states
        for index, (weight, bias) in enumerate(self.stages):
            if index:
                rows = dropout(activation(rows), rate, rate > 0)
            rows = torch.addmm(bias, rows, weight)
            if self.direct:
                rows = rows.addmm(inputs, self.direct[index])
        return rows

    @torch.no_grad()
    def initialise(self, targets: Tensor | None) -> None:
        """Draws the weights. Given dense training `targets`, the read-out starts at base rates."""
        for layer in self.layers:
            layer.cell.initialise(layer.weight, layer.bias)
        if targets is not None:
            self.bias.copy_(self.head.initial_bias(targets))
        for weight, bias in self.stages:
            weight.uniform_(-(len(weight) ** -0.5), len(weight) ** -0.5)
            self.layers[-1].cell.initialise_readout(weight, bias)
        for name, mask in self.masks.items():
            self.get_parameter(name).masked_fill_(~mask.bool(), 0)

    def count(self, *, frozen_too: bool = False) -> int:
        """Trainable parameters. Masked weights do not count, nor do a frozen matrix's zeros."""
        masks = self.masks
        total = 0
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                mask = masks.get(name)
                total += parameter.numel() if mask is None else int(mask.expand_as(parameter).sum())
            elif frozen_too:
                total += int(parameter.count_nonzero())
        return total


def _readout_shapes(size: int, settings: Settings, layout: Layout) -> list[tuple[int, int]]:
    hidden = [settings.readout_size or size] * settings.readout_layers
    return list(itertools.pairwise([size, *hidden, head_for(layout).outputs]))


def build_network(settings: Settings, layout: Layout, cell_source: str | None) -> Network:
    """The network of `hidden_size`, or the widest one that fits `parameter_budget`."""
    build = cell_builder(settings.cell, cell_source)

    def at(size: int) -> Network:
        return Network(build, size, settings, layout)

    def stored(size: int) -> int:
        # From one cell, so that a net too large for memory is refused without being built.
        cell = build(size)
        inputs = layout.inputs + (settings.layers - 1) * size
        own = settings.layers * sum(parameter.numel() for parameter in cell.parameters())
        shapes, heard = _readout_shapes(size, settings, layout), settings.direct * layout.inputs
        readout = sum((rows + heard) * columns for rows, columns in shapes)
        return own + size * inputs * len(cell.gates) + readout

    def too_large(size: int) -> bool:
        return size > MAX_WIDTH or stored(size) > MAX_PARAMETERS

    def finish(size: int) -> Network:
        network = at(size)
        if size < (narrowest := network.layers[0].cell.narrowest):
            raise SettingError("cell", f"needs at least {narrowest} units, but the width is {size}")
        return network

    limits = f"{MAX_WIDTH:,} units or {MAX_PARAMETERS:,} weights"
    if settings.hidden_size is not None:
        if too_large(settings.hidden_size):
            raise SettingError("hidden_size", f"gives a net of more than {limits}")
        return finish(settings.hidden_size)

    def misfit(size: int) -> bool:
        return too_large(size) or at(size).count() > (settings.parameter_budget or 0)

    bound = 1
    while not misfit(bound):
        bound *= 2
    size = bisect.bisect(range(bound + 1), False, lo=bound // 2 + 1, key=misfit) - 1
    if size == 0:
        if too_large(1):
            raise SettingError("readout_size", f"gives a net of more than {limits}")
        raise SettingError("parameter_budget", f"is too small: one unit takes {at(1).count():,}")
    if too_large(size + 1):
        raise SettingError("parameter_budget", f"gives a net of more than {limits}")
    return finish(size)


def trial_size(settings: Settings, layout: Layout, cell_source: str | None) -> tuple[int, int]:
    """The width and the count of trainable parameters, without Lightning or any kernel."""
    network = build_network(settings, layout, cell_source)
    return network.size, network.count()
