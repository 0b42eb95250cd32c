"""Tries the GPU engines on a stand-in for a network: first for right answers, then for speed.

The stand-in has the network's cell, width and head, and so the same kernels. Its one layer has tame
weights of its own, so that no verdict depends on a trial's seed, or on how chaotic its net is.
"""

import contextlib
import copy
import dataclasses
import hashlib
import sys
import time
from collections.abc import Hashable, Mapping

import numpy as np
import torch
from torch import Tensor

from lightning_modules.batches import Batch, sorted_batches, window
from lightning_modules.cache import cache_folder, write_atomically
from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.engines.base import Cut
from lightning_modules.engines.gpu import KernelEngine, MakeEngine
from lightning_modules.network import Network
from lightning_modules.sequences import Sequences
from lightning_modules.settings import Settings

_TOLERANCE = 1e-4  # of a tensor's norm. Float32 is far below it, and TF32 above
# Two windows, of which the second starts from history. Pieces end in each.
_LENGTHS, _WINDOW, _LONGEST_DELAY = (9, 7, 2), 5, 3
RACE_STEPS, _RACE_PIECES, _RACE_ROUNDS = 64, 256, 5
_RACE_MARGIN = 0.9  # a later engine must be this much faster, so that noise seldom decides

_faults: dict[Hashable, str | None] = {}


def fault_of(make: MakeEngine, network: Network, settings: Settings) -> str | None:
    """Why such an engine cannot be trusted with this network, if so. Checked once per process."""
    try:
        engine = _stand_in(make, network, settings)
        key = (make, _identity(engine), network.weight.device)
        if key not in _faults:
            try:
                _faults[key] = _disagreement(engine)
            except torch.OutOfMemoryError:  # other trials may share the card, so it may pass
                raise
            except Exception as error:  # compilers and drivers raise all kinds
                _faults[key] = _words(error)
        return _faults[key]
    except Exception as error:
        return _words(error)


def fastest(makers: Mapping[str, MakeEngine], network: Network, settings: Settings) -> str:
    """The verdict is kept on disk, so that like trials on one machine all take one path."""
    engines = {name: _stand_in(make, network, settings) for name, make in makers.items()}
    steps = min(settings.bptt_steps or RACE_STEPS, RACE_STEPS)
    pieces = min(settings.batch_size, _RACE_PIECES)
    device = network.weight.device
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    versions = torch.__version__, getattr(sys.modules.get("triton"), "__version__", None)
    facts = card, versions, steps, pieces, [_identity(engine) for engine in engines.values()]
    file = hashlib.sha256(repr(facts).encode()).hexdigest()
    with contextlib.suppress(OSError, ValueError):
        if (kept := (cache_folder("gpu-paths") / file).read_text()) in engines:
            return kept
    batch = _batch(network, [steps] * pieces)
    # In turns, since other trials' load comes and goes. The first round is never the best.
    rounds = [
        {name: _seconds(e, batch) for name, e in engines.items()} for _ in range(_RACE_ROUNDS)
    ]
    best = {
        name: min(times[name] for times in rounds) / _RACE_MARGIN**place
        for place, name in enumerate(engines)
    }
    winner = min(best, key=best.__getitem__)
    with contextlib.suppress(OSError):
        write_atomically(cache_folder("gpu-paths") / file, winner.encode())
    return winner


def _seconds(engine: AutogradEngine, batch: Batch) -> float:
    start = time.perf_counter()
    (update,) = engine.train(batch, 0.0, engine.flow_weight)
    float(update.norm)  # waits for the device
    return time.perf_counter() - start


def _identity(engine: AutogradEngine) -> Hashable:
    network, kernels = engine.network, engine.kernels if isinstance(engine, KernelEngine) else []
    cell, sources = type(network.layers[0].cell), tuple(kernel.source for kernel in kernels)
    return engine.name, cell.__module__, cell.__name__, network.size, network.layout, sources


def _words(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"{error.name} is not installed"
    lines = str(error).strip().splitlines() or [""]
    # Triton's compile errors end with their cause, and CUDA's begin with it.
    line = lines[-1 if type(error).__module__.startswith("triton") else 0]
    return f"{type(error).__name__}: {line.strip()[:200]}"


@torch.no_grad()
def _stand_in(make: MakeEngine, network: Network, settings: Settings) -> AutogradEngine:
    cell = copy.deepcopy(network.layers[0].cell).cpu()
    # A delay reaches a kernel when it runs, so a short one tests the same code in a few steps.
    cell.delays = [(state, min(steps, _LONGEST_DELAY)) for state, steps in cell.delays]
    still = dataclasses.replace(
        settings, layers=1, weight_noise=0.0, dropout=0.0, input_dropout=0.0
    )
    twin = Network(lambda size: cell, network.size, still, network.layout)
    random = torch.Generator().manual_seed(0)
    for parameter in twin.parameters():
        noise = torch.rand(parameter.shape, generator=random)
        if parameter.dim() > 1:
            parameter.copy_((2 * noise - 1) * len(parameter) ** -0.5)
        else:  # kept near its value, which a user's cell may need to be positive
            parameter.nan_to_num_().add_(0.2 * noise)
    return make(twin.to(network.weight.device), still)


def _batch(network: Network, lengths: list[int]) -> Batch:
    """Every head's NLL is defined for any dense targets."""
    random, layout = np.random.default_rng(0), network.layout
    inputs, targets = (
        random.random((sum(lengths), width), np.float32)
        for width in (layout.inputs, layout.outputs)
    )
    sequences = Sequences(offsets=np.cumsum([0, *lengths]), inputs=inputs, targets=targets)
    return sorted_batches(sequences, len(lengths))[0]


def _disagreement(engine: AutogradEngine) -> str | None:
    exact = AutogradEngine(copy.deepcopy(engine.network).cpu().double(), engine.settings)
    batch = _batch(engine.network, list(_LENGTHS))
    expected = _results(exact, batch)
    for what, value in _results(engine, batch, exact.weights.gradient).items():
        error, size = (value - expected[what]).norm(), expected[what].norm()
        if not error <= _TOLERANCE * size + 1e-6:
            return f"the {what} differs from the eager loop's by {error / size:.1e} of its size"
    return None


@torch.enable_grad()
def _results(
    engine: AutogradEngine, batch: Batch, gradient: Tensor | None = None
) -> dict[str, Tensor]:
    """Updates follow a given `gradient`, as Adam would magnify the rounding of a tiny entry."""
    flat, found = engine.weights, {}

    def note(what: str, value: Tensor | float | np.ndarray) -> None:
        found[what] = torch.as_tensor(value).detach().to("cpu", torch.float64, copy=True)

    note("score", engine.score(batch.sequences).piece_nll)
    histories = [None]
    for which, start in (("first", 0), ("second", _WINDOW)):
        cut = Cut(batch, window(batch, start, start + _WINDOW), histories)
        nll, penalty = engine.backpropagate([cut], cut.window.targets.shape[1], engine.flow_weight)
        note(f"{which} NLL", nll)
        note(f"{which} flow penalty", penalty)
        for name, parameter in engine.network.named_parameters():
            if parameter.requires_grad:
                note(f"{which} gradient of {name}", flat.view(flat.gradient, parameter))
    if gradient is not None:
        flat.gradient.copy_(gradient)
    for which in ("first", "second"):
        note(f"{which} gradient's norm", torch.stack([x.double() for x in engine.update(0.1)]))
        note(f"{which} update", flat.values)
    return found
