"""Picks the fastest engine that can run a network where it is."""

import os

import torch

from lightning_modules.engines import audition, gpu
from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.engines.base import Engine
from lightning_modules.engines.fused import FusedEngine
from lightning_modules.network import Network
from lightning_modules.scan.gpu.cudnn import counterpart
from lightning_modules.scan.graph import Untraceable
from lightning_modules.scan.trace import Step
from lightning_modules.settings import Settings

# A kernel gives each piece one multiprocessor, and the eager loop gives each product the whole
# card. So it may win from the first width on, and beyond the second nothing else is tried.
EAGER_RACES_FROM, WIDEST_KERNEL = 257, 2048


def choose_engine(
    network: Network, settings: Settings, threads: int, scan: str | None
) -> tuple[Engine, list[str]]:
    """The engine, and why any faster one was not used. `scan` asks for a path by name."""
    weight, notes = network.weight, []
    interpreted = scan == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    if scan != "eager" and weight.dtype == torch.float32:
        try:
            if weight.is_cuda or interpreted:
                return choose_for_gpu(network, settings, scan)
            if weight.is_cpu:
                return FusedEngine(network, settings, threads), []
        except Untraceable as reason:
            notes.append(
                f"{settings.cell.name} runs on the slow eager loop: its step uses {reason}."
            )
    return AutogradEngine(network, settings), notes


def choose_for_gpu(
    network: Network, settings: Settings, scan: str | None
) -> tuple[Engine, list[str]]:
    """The path asked for, or else the fastest, of those that agree with the eager loop here."""
    cell, name = network.layers[0].cell, settings.cell.name
    if network.size > WIDEST_KERNEL:
        note = f"{name} runs on the eager loop: GPU kernels stop at {WIDEST_KERNEL:,} units."
        return AutogradEngine(network, settings), [note]
    Step(cell)  # raises Untraceable
    paths: dict[str, list[gpu.MakeEngine]] = {"triton": [gpu.triton_engine]}
    if counterpart(cell) and (cell.frozen or not settings.flow_weight) and _has_cudnn(network):
        paths["cudnn"] = [gpu.cudnn_engine, gpu.plain_cudnn_engine]
    sound: dict[str, gpu.MakeEngine] = {}
    faults: dict[str, str] = {}
    for path in sorted(paths, key=lambda path: path != scan):
        for make in paths[path]:
            if (fault := audition.fault_of(make, network, settings)) is None:
                sound[path] = make
                break
            faults[path] = fault
        if scan in sound:
            break
    if scan not in sound and (not sound or network.size >= EAGER_RACES_FROM):
        sound["eager"] = AutogradEngine
    chosen = audition.fastest(sound, network, settings) if len(sound) > 1 else next(iter(sound))
    where = {"triton": "Triton kernels", "cudnn": "cuDNN", "eager": "the slow eager loop"}
    notes = [
        f"{name} runs on {where[chosen]}, because {where[path]} failed a check: {fault}."
        for path, fault in faults.items()
        if path not in sound
    ]
    return sound[chosen](network, settings), notes


def _has_cudnn(network: Network) -> bool:
    return torch.backends.cudnn.is_acceptable(network.weight)
