"""Peak memory of trials in one process, on MuseData repeated ten times.

python benchmarks/memory.py
"""

import resource
from pathlib import Path

import numpy as np

from lightning_modules.sequences import Dataset, Sequences
from lightning_modules.settings import Settings
from pipeline.data import load
from pipeline.data.sources import parse_source
from pipeline.trial import run_trial


def show(stage):
    print(
        f"| {stage} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} |", flush=True
    )


def tenfold(split):
    offsets = np.cumsum([0, *np.tile(split.lengths, 10)])
    return Sequences(offsets=offsets, targets=np.tile(split.targets, (10, 1)))


def main():
    data = load(parse_source("musedata", Path())).dataset
    splits = {name: tenfold(getattr(data, name)) for name in ("train", "valid", "test")}
    data = Dataset(domain=data.domain, layout=data.layout, **splits)
    print("| After | Peak resident memory, MiB |\n|---|--:|")
    show(f"imports, and {len(data.train.targets):,} training frames")
    for trials, epochs, batch, width in [
        (1, 1, 8, 46),
        (1, 10, 8, 46),
        (10, 1, 8, 46),
        (1, 1, 64, 256),
    ]:
        settings = Settings.from_mapping(
            {"epochs": epochs, "batch_size": batch, "hidden_size": width}
        )
        for seed in range(trials):
            run_trial(settings, data, seed, assess=True)
        show(f"{trials} x {epochs} epochs of a GRU of {width} at batch {batch}")


if __name__ == "__main__":
    main()
