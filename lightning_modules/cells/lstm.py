"""Long short-term memory (Hochreiter and Schmidhuber 1997), with Greff et al.'s variants (2015)."""

import torch
from torch import Tensor, nn

from lightning_modules.cells.base import Cell, Gates

_MISSING_GATE = {
    "no_input_gate": "input",
    "no_forget_gate": "forget",
    "coupled": "forget",
    "no_output_gate": "output",
}


class LSTM(Cell):
    def __init__(self, size: int, *, peepholes: bool, forget_bias: float, variant: str) -> None:
        super().__init__(size)
        self.variant = variant
        self.forget_bias = forget_bias
        gates = [g for g in ("input", "forget", "output") if g != _MISSING_GATE.get(variant)]
        self.gates = (*gates, "candidate")
        self.heard = gates if variant == "full_gate_recurrence" else []
        self.states = ("h", "c", *self.heard)
        peeping = gates if peepholes and variant != "no_peepholes" else []
        self.recurrent = nn.ParameterDict({gate: self.matrix() for gate in self.gates})
        self.peephole = nn.ParameterDict({gate: self.vector() for gate in peeping})
        self.between = nn.ParameterDict(
            {f"{source}_{gate}": self.matrix() for source in self.heard for gate in self.heard}
        )

    def initialise(self, weight: Tensor, bias: Tensor) -> None:
        super().initialise(weight, bias)
        if "forget" in self.gates:
            bias[self.gates.index("forget")] = self.forget_bias
        elif self.variant == "coupled":
            bias[self.gates.index("input")] = -self.forget_bias

    def step(self, x: Gates, h: Tensor, c: Tensor, *old_gates: Tensor) -> tuple[Tensor, ...]:
        def gate(name: str, c: Tensor) -> Tensor:
            total = getattr(x, name) + h @ self.recurrent[name]
            if name in self.peephole:
                total = total + self.peephole[name] * c
            for source, old in zip(self.heard, old_gates, strict=True):
                total = total + old @ self.between[f"{source}_{name}"]
            return torch.sigmoid(total)

        candidate = x.candidate + h @ self.recurrent["candidate"]
        if self.variant != "no_input_activation":
            candidate = torch.tanh(candidate)
        write = gate("input", c) if "input" in self.gates else 1
        keep = gate("forget", c) if "forget" in self.gates else 1
        if self.variant == "coupled":
            keep = 1 - write
        new_c = keep * c + write * candidate
        show = gate("output", new_c) if "output" in self.gates else 1
        new_h = show * (new_c if self.variant == "no_output_activation" else torch.tanh(new_c))
        return (new_h, new_c, write, keep, show)[: len(self.states)]  # type: ignore[return-value]
