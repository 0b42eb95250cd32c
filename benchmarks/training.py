"""Training speed on one core, beside torch.nn, JAX and reservoirpy. Prints Markdown tables.

    python benchmarks/training.py [small] [wide] [speech] [remedies] [esn] [threads]

rnnstudy is timed through `run_trial`, so inside a Lightning Trainer, on shuffled batches.
"""

import argparse
import dataclasses
import itertools
import os
import statistics
import time
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[-1:])  # before any library counts the cores

import numpy as np  # noqa: E402
import peers  # noqa: E402
import torch  # noqa: E402
from reservoirpy.nodes import Reservoir  # noqa: E402

from lightning_modules.model import SequenceModel  # noqa: E402
from lightning_modules.sequences import Sequences  # noqa: E402
from lightning_modules.settings import Settings  # noqa: E402
from pipeline.data import load  # noqa: E402
from pipeline.data.sources import parse_source  # noqa: E402
from pipeline.trial import run_trial  # noqa: E402

EXAMPLE = f"{Path(__file__).parents[1]}/docs/examples/minimal_gated.py:MinimalGated"
FAMILIES = ["tanh", "lstm", "gru", "leaky", "skip", "clockwork", "example"]
MUSIC = ["jsb_chorales", "nottingham"]


def subset(split, pieces):
    def cut(frames):
        return [frames[split.offsets[i] : split.offsets[i + 1]] for i in pieces]

    return Sequences.from_pieces(
        cut(split.targets), None if split.inputs is None else cut(split.inputs)
    )


def training_data(source, pieces=None):
    """With one frame to validate on, so that an epoch's time is that of its training."""
    data = load(parse_source(source, Path())).dataset
    train = data.train
    if pieces:
        train = subset(train, np.random.default_rng(0).permutation(len(train))[:pieces])
    return dataclasses.replace(
        data, train=train, valid=dataclasses.replace(train, offsets=np.arange(2))
    )


def time_product(family, data, threads=1, epochs=3, **settings):
    """(seconds per frame in the best epoch, width)"""
    cell = EXAMPLE if family == "example" else family
    epochs = epochs if len(data.train.targets) > 15_000 or "hidden_size" in settings else 12
    fixed = {
        "cell": cell,
        "epochs": epochs,
        "patience": None,
        "learning_rate": 1e-3,
        "device": "cpu",
    }
    result = run_trial(Settings.from_mapping(fixed | settings), data, 0, threads=threads)
    assert (result.status, result.conditions.scan) == ("complete", "numba")
    seconds = np.diff([0, *(epoch.seconds for epoch in result.history)])
    return seconds.min() / len(data.train.targets), result.hidden_size


def useful_flops(family, width, layout):
    """For one frame, in the products alone: no padding, and none for sparse inputs."""
    gates = peers.GATES.get(family, 1)
    matrices = 2 if family == "skip" else gates
    dense_inputs = 0 if layout.kind == "binary" else 4 * layout.inputs * gates * width
    return 6 * width * (matrices * width + peers.output_count(layout)) + dense_inputs


def compare(cases, pieces=None, samples=4):
    print(
        "\n| Data | Cell | Width | Batch | rnnstudy, µs/frame | torch.nn | JAX | Ratio | GFLOP/s |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios, torch_times = [], {}
    for source, family, size, batch in cases:
        data = training_data(source, pieces)
        ours, width = time_product(
            family, data, epochs=2 if pieces else 3, batch_size=batch, **size
        )
        # The peers' batches are sorted over the whole set, which leaves them the least padding.
        batches = peers.padded_batches(training_data(source).train, batch, samples)
        same_net = source, peers.TORCH_NETS.get(family), width, batch
        if same_net not in torch_times:
            torch_times[same_net] = peers.time_torch(family, width, data.layout, batches)
        others = [torch_times[same_net], peers.time_jax(family, width, data.layout, batches)]
        ratios.append(min(others) / ours)
        times = " | ".join(f"{seconds * 1e6:.2f}" for seconds in (ours, *others))
        rate = useful_flops(family, width, data.layout) / ours / 1e9
        print(
            f"| {source} | {family} | {width} | {batch} | {times} | {ratios[-1]:.2f} |",
            f"{rate:.0f} |",
            flush=True,
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def small(options):
    sizes = [{"parameter_budget": options.budget}]
    compare(itertools.product(options.data, options.cells, sizes, options.batches))


def wide(options):
    sizes = [{"hidden_size": width} for width in options.widths]
    compare(itertools.product(options.data, options.cells, sizes, options.batches), 64, samples=2)


def speech(options):
    widths = {"tanh": 400, "gru": 227, "lstm": 195}
    cases = itertools.product(widths, options.batches)
    compare([("spoken_digits", f, {"hidden_size": widths[f]}, batch) for f, batch in cases], 512, 2)


def remedies(options):
    print("\n| Data | Cell | With the regulariser | With weight noise |\n|---|---|--:|--:|")
    for source, family in itertools.product(options.data, options.cells):
        data = training_data(source)
        plain, flow, noise = (
            time_product(family, data, batch_size=8, **remedy)[0]
            for remedy in ({}, {"flow_weight": 1.0}, {"weight_noise": 0.075})
        )
        print(f"| {source} | {family} | {flow / plain:.2f} | {noise / plain:.2f} |", flush=True)


def best_of_three(work):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def esn(options):
    print("\n| Units | rnnstudy, µs a frame | reservoirpy | Ratio |\n|--:|--:|--:|--:|")
    data = training_data("jsb_chorales")
    split = data.train
    pieces = np.split(split.targets.astype(np.float32), split.offsets[1:-1])
    for units in (226, 1000):
        model = SequenceModel(
            Settings.from_mapping({"cell": "esn", "hidden_size": units}), data.layout
        )
        model.use(data, 0)
        ours = best_of_three(lambda model=model: model.engine.reservoir_states(split))
        reservoirs = [
            Reservoir(units, sr=0.9, dtype=kind, seed=0) for kind in (np.float32, np.float64)
        ]
        theirs = min(best_of_three(lambda peer=peer: peer.run(pieces)) for peer in reservoirs)
        times = " | ".join(
            f"{seconds / len(split.targets) * 1e6:.2f}" for seconds in (ours, theirs)
        )
        print(f"| {units} | {times} | {theirs / ours:.1f} |", flush=True)


def threads(options):
    print(f"\n| Width | Batch | Speed-up on {len(CORES)} cores |\n|--:|--:|--:|")
    os.sched_setaffinity(0, CORES)
    data = training_data("nottingham", 64)
    for width, batch in itertools.product([46, *options.widths], options.batches):
        one, many = (
            time_product("gru", data, count, hidden_size=width, batch_size=batch)[0]
            for count in (1, len(CORES))
        )
        print(f"| {width} | {batch} | {one / many:.2f} |", flush=True)
    os.sched_setaffinity(0, CORES[-1:])


def main():
    parts = {part.__name__: part for part in (small, wide, speech, remedies, esn, threads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--data", nargs="+", default=MUSIC)
    parser.add_argument("--cells", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--widths", nargs="+", type=int, default=[256, 512])
    parser.add_argument("--budget", type=int, default=20_000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
