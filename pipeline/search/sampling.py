"""Optuna's part: a trial's settings, and the ladder that prunes it."""

import copy
import heapq
from typing import Any

import optuna
from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from pipeline.record.entries import SearchEntry, Stage, digest
from pipeline.study import Range

REDUCTION = 3  # a third of the trials pass each rung, and rungs lie this factor apart


def seed_of(search: SearchEntry, stage: Stage, index: int, purpose: str) -> int:
    """Depends on nothing that an interruption or an extension could change."""
    return int(digest(search.seed, search.key, stage, index, purpose), 16) % 2**31


def sampler(search: SearchEntry, index: int) -> BaseSampler:
    seed = seed_of(search, "search", index, "sampler")
    return RandomSampler(seed) if search.sampler == "random" else _RecentTPE(seed=seed)


class _RecentTPE(TPESampler):
    """Models a long search from its best and its latest trials, so each draw costs the same."""

    _BEST, _LATEST = 25, 250  # TPE counts at most 25 trials as good, and at most a tenth

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        trials = study.get_trials(deepcopy=False)
        complete = (t for t in trials if t.state == TrialState.COMPLETE)
        best = heapq.nsmallest(self._BEST, complete, key=lambda t: t.values)
        seen = sorted({t.number: t for t in best + trials[-self._LATEST :]}.items())

        def get_trials(*_: Any, states: Any = None, **options: Any) -> list[FrozenTrial]:
            return [t for _, t in seen if states is None or t.state in states]

        self._view = copy.copy(study)
        vars(self._view)["_get_trials"] = get_trials

    def infer_relative_search_space(self, study: optuna.Study, *args: Any) -> Any:
        return super().infer_relative_search_space(self._view, *args)

    def sample_relative(self, study: optuna.Study, *args: Any) -> Any:
        return super().sample_relative(self._view, *args)

    def sample_independent(self, study: optuna.Study, *args: Any) -> Any:
        return super().sample_independent(self._view, *args)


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
