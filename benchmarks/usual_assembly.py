"""The peer of `rnnstudy run`: the same study, assembled from the libraries in the usual way.

Ray Tune with OptunaSearch and reused actors, Lightning, `torch.nn`, Ray's MLflow callback and a
checkpoint each epoch. Batches are sorted by length, padded once and shared through the object
store, the optimiser is fused, and Lightning's own logger, summary and progress bar are off.
`study.py` starts this, in an environment that keeps Ray on loopback.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import ray
import scipy.io
import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback
from ray.tune.search.optuna import OptunaSearch
from torch import nn

CELLS = {"tanh": (nn.RNN, 100), "gru": (nn.GRU, 46), "lstm": (nn.LSTM, 36)}
BATCH_SIZE = 8
VALID_BATCH_SIZE = 32


def batches(rolls: list[np.ndarray], size: int) -> list[tuple[torch.Tensor, ...]]:
    """(inputs, targets, mask), each [frames, pieces, ...]."""
    pieces = sorted((torch.from_numpy(roll).float() for roll in rolls), key=len)
    made = []
    for start in range(0, len(pieces), size):
        group = pieces[start : start + size]
        targets = nn.utils.rnn.pad_sequence(group)
        inputs = torch.cat([torch.zeros_like(targets[:1]), targets[:-1]])
        mask = nn.utils.rnn.pad_sequence([torch.ones(len(piece), 1) for piece in group])
        made.append((inputs, targets, mask))
    return made


class Model(pl.LightningModule):
    def __init__(self, cell: str, learning_rate: float) -> None:
        super().__init__()
        kind, width = CELLS[cell]
        self.recurrent, self.readout = kind(88, width), nn.Linear(width, 88)
        self.learning_rate = learning_rate

    def nll(self, batch: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, targets, mask = batch
        logits = self.readout(self.recurrent(inputs)[0])
        total = nn.functional.binary_cross_entropy_with_logits(
            logits, targets, mask, reduction="sum"
        )
        return total / mask.sum(), mask.sum()

    def training_step(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return self.nll(batch)[0]

    def validation_step(self, batch: tuple[torch.Tensor, ...]) -> None:
        nll, frames = self.nll(batch)
        self.log("valid_nll", nll, batch_size=int(frames))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)


def train(config: dict, data: dict, epochs: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        gradient_clip_val=1.0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        callbacks=[TuneReportCheckpointCallback(["valid_nll"])],
    )
    shuffled = torch.utils.data.DataLoader(data["train"], batch_size=None, shuffle=True)
    in_order = torch.utils.data.DataLoader(data["valid"], batch_size=None)
    trainer.fit(Model(config["cell"], config["learning_rate"]), shuffled, in_order)


def space(trial) -> dict:
    trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True)
    return {"cell": list(CELLS)[trial.number % len(CELLS)], **trial.params}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rolls", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("trials", type=int)
    parser.add_argument("epochs", type=int)
    options = parser.parse_args()
    on_loopback = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    if not on_loopback or not (Path.home() / "ray_bootstrap_config.yaml").exists():
        parser.error("run this through benchmarks/study.py, which keeps Ray on loopback")

    rolls = scipy.io.loadmat(options.rolls)
    data = {
        "train": batches(list(rolls["traindata"][0]), BATCH_SIZE),
        "valid": batches(list(rolls["validdata"][0]), VALID_BATCH_SIZE),
    }
    ray.init("local", include_dashboard=False, log_to_driver=False)
    results = tune.Tuner(
        tune.with_parameters(train, data=data, epochs=options.epochs),
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(space, metric="valid_nll", mode="min", seed=0),
            metric="valid_nll",
            mode="min",
            num_samples=options.trials,
            max_concurrent_trials=int(ray.cluster_resources()["CPU"]),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(options.folder),
            verbose=0,
            callbacks=[
                MLflowLoggerCallback(
                    f"sqlite:///{options.folder}/mlflow.db", experiment_name="usual"
                )
            ],
        ),
    ).fit()
    curves = [result.metrics_dataframe["valid_nll"] for result in results]
    summary = {"epochs": sum(map(len, curves)), "valid_nll": min(map(min, curves))}
    (options.folder / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main()
