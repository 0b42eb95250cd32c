"""Checks, then times, a whole training step on a GPU. Prints Markdown tables.

    python -m benchmarks.gpu            # on a GPU
    python -m benchmarks.gpu --small    # anywhere: tiny sizes, interpreted if there is no GPU

It makes its own data and needs no installation of the package. Exits with 1 if a check fails.
"""

import argparse
import copy
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from importlib.metadata import version

import numpy as np
import torch
from torch import nn

from lightning_modules.batches import TrainingBatches, window
from lightning_modules.engines import audition, gpu
from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.engines.base import Cut
from lightning_modules.engines.choice import choose_for_gpu
from lightning_modules.network import build_network
from lightning_modules.scan.gpu.cudnn import counterpart
from lightning_modules.sequences import Layout, Sequences
from lightning_modules.settings import Settings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUTS = {
    "music": Layout(kind="binary", inputs=88, outputs=88),
    "speech": Layout(kind="real", inputs=20, outputs=10),
}
# Settings, the widths for music and for speech, and the nearest module of torch.nn.
CELLS = {
    "tanh": ({"cell": "tanh"}, 100, 400, nn.RNN),
    "lstm": ({"cell": "lstm"}, 36, 195, nn.LSTM),
    "gru-after": ({"cell": {"name": "gru", "reset": "after"}}, 46, 227, nn.GRU),
    "gru": ({"cell": "gru"}, 46, 227, nn.GRU),
    "lstm-peepholes": ({"cell": {"name": "lstm", "peepholes": True}}, 36, 195, nn.LSTM),
    "leaky": ({"cell": "leaky"}, 100, 400, nn.RNN),
    "skip": ({"cell": "skip"}, 70, 285, nn.RNN),
    "clockwork": ({"cell": "clockwork"}, 100, 400, nn.RNN),
    "esn": ({"cell": "esn"}, 226, 400, nn.RNN),
    "tanh+flow": ({"cell": "tanh", "flow_weight": 1.0}, 100, 400, nn.RNN),
}
TOLERANCE, RATE = 1e-4, 1e-4
TABLE_SECONDS = 360  # later rows are left out, so that a slow host still ends within 8 minutes


def make_case(domain, cell, batch_size, small):
    """Music is ragged, as the JSB chorales are: 25 to 129 frames, 60 on average, 4 keys of 88."""
    own, music, speech, _ = CELLS[cell]
    width = 8 if small else {"music": music, "speech": speech}[domain]
    settings = Settings.from_mapping(own | {"hidden_size": width, "batch_size": batch_size})
    random, layout = np.random.default_rng(0), LAYOUTS[domain]
    pieces = batch_size * (1 if small else 4)
    lengths = np.minimum(25 + random.gamma(3, 12, pieces), 129) if domain == "music" else 48
    offsets = np.cumsum([0, *np.full(pieces, 2 if small else lengths).astype(np.int64)])
    inputs, targets = None, (random.random((offsets[-1], 88)) < 4 / 88).astype(np.uint8)
    if domain == "speech":
        inputs, targets = (random.standard_normal((offsets[-1], n), np.float32) for n in (20, 10))
    split = Sequences(offsets=offsets, inputs=inputs, targets=targets)
    torch.manual_seed(0)
    network = build_network(settings, layout, None)
    network.initialise(torch.tensor(targets).float())
    return network.to(DEVICE), settings, next(iter(TrainingBatches(split, batch_size, 0, 0)))


def gradient_of(engine, batch):
    cut = Cut(batch, window(batch, 0, batch.steps), [None])
    engine.backpropagate([cut], cut.window.targets.shape[1], engine.flow_weight)
    return engine.weights.gradient.double()


def wait():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def milliseconds(step, batches, at_least):
    """For one step: the median of three or more passes, after one that warms up."""
    times = []
    while len(times) < 4 or sum(times[1:]) < at_least:
        wait()
        start = time.perf_counter()
        for batch in batches:
            step(batch)
        wait()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:]) / len(batches)


def torch_nn(kind, network, batches):
    """The usual step at its best: padded batches already on the card, TF32 in cuDNN, fused Adam."""
    layout = network.layout
    recurrent = kind(layout.inputs, network.size, device=DEVICE)
    readout = nn.Linear(network.size, network.head.outputs, device=DEVICE)
    parameters = [*recurrent.parameters(), *readout.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=RATE, fused=True)

    def padded(batch):
        split = batch.sequences
        arrays = split.input_frames, split.targets, np.ones(len(split.targets))
        spans = [slice(*split.offsets[piece : piece + 2]) for piece in batch.pieces]
        return [
            nn.utils.rnn.pad_sequence([torch.tensor(a[s]).float() for s in spans]).to(DEVICE)
            for a in arrays
        ]

    def step(batch):
        inputs, targets, mask = batch
        outputs = readout(recurrent(inputs)[0]).flatten(0, 1)
        targets = targets.flatten(0, 1)
        if layout.kind == "binary":
            nll = nn.functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        else:
            nll = network.head.nll(outputs, targets)
        optimizer.zero_grad()
        ((nll * mask.view(-1, 1)).sum() / mask.sum()).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()

    return step, [padded(batch) for batch in batches]


def measure(domain, cell, batch_size, small):
    """Prints a row of the table, and returns what failed its checks."""
    network, settings, batches = make_case(domain, cell, batch_size, small)
    exact = gradient_of(AutogradEngine(copy.deepcopy(network).double(), settings), batches[0])
    paths = {"triton": gpu.triton_engine, "eager": AutogradEngine}
    if counterpart(network.layers[0].cell) and not settings.flow_weight:
        paths["cudnn"] = gpu.cudnn_engine
    at_least, times, errors, failures = 0 if small else 0.2, {}, [], []
    for name, make in paths.items():
        fault = None if name == "eager" else audition.fault_of(make, network, settings)
        if fault is None:
            engine = make(copy.deepcopy(network), settings)
            errors.append(float((gradient_of(engine, batches[0]) - exact).norm() / exact.norm()))
            if not errors[-1] <= TOLERANCE:
                fault = f"the gradient is off by {errors[-1]:.1e}"
        if fault:
            failures.append(f"{domain}, {cell}, batch {batch_size}, {name}: {fault}")
            continue
        times[name] = milliseconds(
            lambda batch, e=engine: e.train(batch, RATE, e.flow_weight), batches, at_least
        )
    times["torch.nn"] = milliseconds(*torch_nn(CELLS[cell][3], network, batches), at_least)
    chosen = choose_for_gpu(network, settings, None)[0].name
    ours = times.get(chosen, np.nan)
    row = [
        *(domain, cell, network.size, batch_size, f"{max(errors, default=np.nan):.0e}"),
        *(
            f"{times[p]:.2f}" if p in times else ""
            for p in ("triton", "cudnn", "eager", "torch.nn")
        ),
        chosen,
        *(f"{times.get(peer, np.nan) / ours:.2f}" for peer in ("torch.nn", "eager")),
    ]
    print("|", " | ".join(map(str, row)), "|", flush=True)
    return failures


def trial(connection, small):
    """Trains for as many seconds as it is sent, and answers with its updates a second."""
    torch.set_num_threads(1)
    network, settings, batches = make_case("music", "gru", 2 if small else 8, small)
    engine, notes = choose_for_gpu(network, settings, "triton")
    connection.send(notes)
    while seconds := connection.recv():
        start, updates = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            updates += sum(len(engine.train(batch, RATE, 0.0)) for batch in batches)
        wait()
        connection.send(updates / (time.perf_counter() - start))


def share(counts, small):
    """Each trial is a process, as it is in a study. Returns what failed."""
    context = multiprocessing.get_context("spawn")
    connections = []
    for _ in range(max(counts)):
        ours, theirs = context.Pipe()
        context.Process(target=trial, args=(theirs, small), daemon=True).start()
        theirs.close()  # so that a trial's death ends the wait for it
        connections.append(ours)
    failures = {note for connection in connections for note in connection.recv()}

    def total(count, seconds):
        for connection in connections[:count]:
            connection.send(seconds)
        return sum(connection.recv() for connection in connections[:count])

    total(max(counts), 0.1)
    print(f"\nTrials of the music GRU on one card, with {os.cpu_count()} CPU cores.\n")
    print("| Trials | Updates a second, in all | Against the first row |\n|--:|--:|--:|")
    rates = {count: total(count, 0.2 if small else 5.0) for count in counts}
    for count, rate in rates.items():
        print(f"| {count} | {rate:.0f} | {rate / rates[counts[0]]:.2f} |")
    enough = min(count for count, rate in rates.items() if rate >= 0.9 * max(rates.values()))
    print(f"\nFewest trials within 10% of the best total: {enough}.", flush=True)
    for connection in connections:
        connection.send(0)
    return sorted(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="only show that it all runs")
    parser.add_argument("--cells", nargs="+", default=list(CELLS), choices=CELLS)
    parser.add_argument("--data", nargs="+", default=list(LAYOUTS), choices=LAYOUTS)
    parser.add_argument("--batches", nargs="+", type=int, help="default: 8 64")
    parser.add_argument("--sharing", nargs="*", type=int, help="default: 1 4 8 16")
    options = parser.parse_args()
    small, start = options.small, time.perf_counter()
    if DEVICE == "cpu":
        if not small:
            parser.error("PyTorch finds no GPU. --small runs under Triton's interpreter.")
        os.environ["TRITON_INTERPRET"] = "1"
        np.seterr(all="ignore")  # it computes the lanes beyond a row's end too
        audition.RACE_STEPS = 2
    torch.set_num_threads(1)
    card = torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU: the times mean nothing"
    print(f"{card}. torch {torch.__version__}, Triton {version('triton')}.\n")
    print("Milliseconds a step. The ratios are the peer's time over the chosen path's.\n")
    print(
        "| Data | Cell | Width | Batch | Gradient error | triton | cudnn | eager | torch.nn",
        "| Chosen | Against torch.nn | Against eager |\n|---|---" + "|--:" * 7 + "|---|--:|--:|",
    )
    failures = []
    batches = options.batches or ([2] if small else [8, 64])
    for case in itertools.product(options.data, options.cells, batches):
        if time.perf_counter() - start > TABLE_SECONDS:
            failures.append(f"{case}: out of time, so neither checked nor timed")
        else:
            failures += measure(*case, small)
    counts = ([1, 2] if small else [1, 4, 8, 16]) if options.sharing is None else options.sharing
    if counts:
        failures += share(counts, small)
    print(
        f"\n{len(failures)} failures, in {time.perf_counter() - start:.0f} s.", *failures, sep="\n"
    )
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
