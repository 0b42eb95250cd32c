"""Optuna's part: a trial's settings, and the ladder that prunes it."""

from typing import Any

import optuna
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from pipeline.record.entries import SearchEntry, Stage, digest
from pipeline.study import Range

REDUCTION = 3  # a third of the trials pass each rung, and rungs lie this factor apart


def seed_of(search: SearchEntry, stage: Stage, index: int, purpose: str) -> int:
    """Depends on nothing that an interruption or an extension could change."""
    return int(digest(search.seed, search.key, stage, index, purpose), 16) % 2**31


def sampler(search: SearchEntry, index: int) -> BaseSampler:
    seed = seed_of(search, "search", index, "sampler")
    return RandomSampler(seed) if search.sampler == "random" else TPESampler(seed=seed)


def pruner(search: SearchEntry) -> SuccessiveHalvingPruner:
    """ASHA. Optuna's keeps its ladder in the record, where Ray's would lose it with the driver."""
    return SuccessiveHalvingPruner(search.min_epochs, REDUCTION)


def rungs(search: SearchEntry, epochs: int) -> list[int]:
    """The epochs after which a trial is judged. Never its last: that work is already done."""
    if search.pruner == "none" or search.trials == 1:
        return []
    ladder = (search.min_epochs * REDUCTION**rung for rung in range(epochs.bit_length()))
    return [epoch for epoch in ladder if epoch < epochs]


def suggest(trial: optuna.Trial, name: str, values: Range) -> Any:
    log = values.kind.startswith("log_")
    if values.kind == "choice":
        return trial.suggest_categorical(name, values.labels)
    if values.kind.endswith("integer"):
        return trial.suggest_int(name, int(values.low), int(values.high), log=log)
    return trial.suggest_float(name, values.low, values.high, log=log)
