"""Picks the fastest engine that can run a network where it is."""

import torch

from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.engines.base import Engine
from lightning_modules.engines.fused import FusedEngine
from lightning_modules.network import Network
from lightning_modules.scan.graph import Untraceable
from lightning_modules.settings import Settings


def choose_engine(
    network: Network, settings: Settings, threads: int, scan: str | None
) -> tuple[Engine, list[str]]:
    """The engine, and why it is the eager loop if it had to be. `scan` asks for a path by name."""
    notes = []
    weight = network.weight
    if scan != "eager" and weight.dtype == torch.float32 and weight.is_cpu:
        try:
            return FusedEngine(network, settings, threads), []
        except Untraceable as reason:
            notes.append(
                f"{settings.cell.name} runs on the slow eager loop: its step uses {reason}."
            )
    return AutogradEngine(network, settings), notes
