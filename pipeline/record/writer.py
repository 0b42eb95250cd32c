"""Writes a study's folder. A kill between any two writes leaves a record that can be continued."""

import dataclasses
import io
import itertools
import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState

from lightning_modules.cache import write_atomically
from lightning_modules.errors import InputError
from pipeline.record.entries import FORMAT, SearchEntry, Stage, Trial, stored
from pipeline.record.lock import take_lock
from pipeline.record.reader import ASSESSMENT, CHECKPOINT, CURVE, Record, so_far, study_name
from pipeline.results import Epoch, Result
from pipeline.workspace import JOURNAL, MANIFEST

RESUME = "resume.bin"

logging.getLogger("optuna.storages.journal").setLevel(logging.WARNING)  # it announces each study

# Optuna's samplers pass over a FAIL and would return to where it happened, and they rank any
# COMPLETE trial above every pruned one. So a diverged trial is PRUNED, with no value.
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class Writer(Record):
    """Opens or creates a record, and holds its lock until closed.

    Change `searches`, `data`, `runs` or `search_seconds` in place, and then `save_manifest`.
    """

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = take_lock(folder)
        try:
            if not (folder / MANIFEST).exists():
                self._create(folder, name)
            super().__init__(folder)
            self._mend()
        except BaseException:
            self._lock.close()
            raise
        self._studies: dict[tuple[str, Stage], optuna.Study] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        self._lock.close()

    def _create(self, folder: Path, name: str) -> None:
        journal = folder / JOURNAL
        if journal.exists() and journal.stat().st_size:
            raise InputError(f"{folder} is damaged or partly copied: it has no {MANIFEST}.")
        journal.touch()
        self.folder, self.id, self.name = folder, uuid.uuid4().hex, name
        self.runs, self.data, self.searches, self.search_seconds = [], {}, {}, 0.0
        self.save_manifest()

    def _mend(self) -> None:
        self._journal.mend()
        for trial in map(self.trials.__getitem__, self._running):
            folder = self._trial_folder(trial)
            self._keep(folder / CURVE, _lines(self.curve(trial)))
            for partial in folder.glob(".*.partial"):
                partial.unlink()

    def save_manifest(self) -> None:
        manifest = {
            "format": FORMAT,
            "id": self.id,
            "name": self.name,
            "search_seconds": self.search_seconds,
            "runs": [stored(run) for run in self.runs],
            "data": {id: stored(entry) for id, entry in self.data.items()},
            "searches": [stored(search) for search in self.searches.values()],
        }
        self.keep(MANIFEST, json.dumps(manifest, indent=1).encode())
        self.recount(self.searches.values())

    def recount(self, searches: Iterable[SearchEntry]) -> None:
        """Brings `superseded` up to date, which `begin` and `end` leave for their caller."""
        for search in searches:
            self._mark_superseded(search)

    def ended_in_order(self, search: SearchEntry) -> int:
        """How many of the budget's places, from the first on, hold a trial that has ended."""
        ended = {t.index for t in self.trials_of(search, "search") if t.status != "running"}
        return next(index for index in itertools.count() if index not in ended)

    def keep(self, name: str, content: bytes) -> None:
        """Writes a file, given relative to the folder."""
        self._keep(self.folder / name, content)

    def _keep(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        descriptor = os.open(path.parent, os.O_RDONLY)  # a rename lasts once its folder is synced
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def study(self, search: SearchEntry, stage: Stage) -> optuna.Study:
        """Optuna's study for one stage of a search. Set its sampler and pruner before use."""
        if (search.id, stage) not in self._studies:
            name = study_name(search, stage)
            try:
                self._storage.get_study_id_from_name(name)
            except KeyError:
                self._storage.create_new_study([StudyDirection.MINIMIZE], name)
            self._studies[search.id, stage] = optuna.load_study(
                study_name=name, storage=self._storage, sampler=optuna.samplers.RandomSampler()
            )
        return self._studies[search.id, stage]

    def begin(
        self,
        search: SearchEntry,
        index: int,
        seed: int,
        draw: Callable[[optuna.Trial], dict[str, Any]],
        parent: Trial | None = None,
    ) -> Trial:
        """Adds a trial with the settings that `draw` gives: a confirm trial if it has a parent."""
        stage: Stage = "confirm" if parent else "search"
        asked = self.study(search, stage).ask()
        identity = {
            "id": f"{search.id}-{stage[0]}{asked.number:03}",
            "search_id": search.id,
            "stage": stage,
            "index": index,
            "seed": seed,
            "config": draw(asked),
            "parent": parent and parent.id,
            "started": time.time(),
            "run": len(self.runs) - 1,
        }
        asked.set_user_attr("trial", identity)
        self._journal.commit()
        return self._read_trial(asked._trial_id)

    def add_epochs(self, trial: Trial, epochs: list[Epoch]) -> None:
        """Extends a running trial's curve. Epochs repeated after an interruption are left out."""
        trial = self.trials[trial.id]
        new = [epoch for epoch in epochs if epoch.epoch > trial.epochs]
        if not new:
            return
        folder = self._trial_folder(trial)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / CURVE).open("ab") as file:
            file.write(_lines(new))
        self.trials[trial.id] = dataclasses.replace(
            trial, epochs=new[-1].epoch, seconds=new[-1].seconds
        )

    def should_prune(self, trial: Trial, epoch: int, value: float, *, spare: bool) -> bool:
        """Asks the study's pruner, whose ladder is kept in the journal. Asked again about the
        same epoch after an interruption, it gives the same answer. With `spare`, the trial takes
        its place on the ladder but goes on."""
        optuna_id = self._optuna_ids[trial.id]
        frozen = self._storage.get_trial(optuna_id)
        if epoch in frozen.intermediate_values:
            return frozen.user_attrs.get("pruned_at") == epoch
        self._storage.set_trial_intermediate_value(optuna_id, epoch, value)
        study = self.study(self.searches[trial.search_id], trial.stage)
        prune = study.pruner.prune(study, self._storage.get_trial(optuna_id)) and not spare
        if prune:
            self._storage.set_trial_user_attr(optuna_id, "pruned_at", epoch)
        self._journal.commit()
        return prune

    def save_resume(self, trial: Trial, state: bytes) -> None:
        self._keep(self._trial_folder(trial) / RESUME, state)

    def save_error(self, trial: Trial, details: str) -> Path:
        path = self._trial_folder(trial) / "error.txt"
        self._keep(path, details.encode(errors="backslashreplace"))
        return path

    def resume(self, trial: Trial) -> bytes | None:
        """The latest state from which a running trial can go on."""
        path = self._trial_folder(trial) / RESUME
        return path.read_bytes() if path.exists() else None

    def end(self, trial: Trial, result: Result, **details: Any) -> Trial:
        """Keeps a trial's files, and only then its outcome. `details` are fields of `Trial`."""
        folder = self._trial_folder(trial)
        outcome = so_far(result.history, result.best_epoch) | {
            "status": result.status,
            "updates_to_solve": result.updates_to_solve,
            "hidden_size": result.hidden_size,
            "parameters": result.parameters,
            "total_parameters": result.total_parameters,
            "conditions": stored(result.conditions),
            "notes": result.notes,
        }
        self._keep(folder / CURVE, _lines(result.history))
        if result.status == "complete" and result.checkpoint is not None:
            self._keep(folder / CHECKPOINT, result.checkpoint)
        if test := result.assessment:
            arrays: Any = {k: v for k, v in vars(test).items() if isinstance(v, np.ndarray)}
            np.savez(content := io.BytesIO(), **arrays)
            self._keep(folder / ASSESSMENT, content.getvalue())
            outcome |= {"test_nll": test.test_nll, "test_nll_per_piece": test.test_nll_per_piece}
            outcome |= {"test_error_rate": test.error_rate, "train_nll": test.train_nll}
        return self._close(trial, outcome | details)

    def fail(self, trial: Trial, error: str, **details: Any) -> Trial:
        outcome = so_far(self.curve(trial)) | {"status": "failed", "error": error}
        return self._close(trial, outcome | details)

    def drop_superseded(self, search: SearchEntry) -> None:
        """Ends, without judging them, the search's running trials that can no longer count.
        Their places in the budget are free again."""
        self.recount([search])
        for trial in [self.trials[id] for id in self._by_search[search.id] if id in self._running]:
            if trial.superseded or not search.planned:
                outcome = {"status": "pruned", "cut_short": True, "superseded": True}
                self._close(trial, so_far(self.curve(trial)) | outcome)

    def _close(self, trial: Trial, outcome: dict[str, Any]) -> Trial:
        optuna_id = self._optuna_ids[trial.id]
        outcome |= {"ended": time.time(), "run": len(self.runs) - 1}
        self._storage.set_trial_user_attr(optuna_id, "outcome", outcome)
        ended = self._read_trial(optuna_id)
        state = TrialState.FAIL if ended.cut_short else _STATES[ended.status]
        values = [ended.score] if state == TrialState.COMPLETE else None
        self._storage.set_trial_state_values(optuna_id, state, values)
        self._journal.commit()
        (self._trial_folder(trial) / RESUME).unlink(missing_ok=True)
        return ended


def _lines(epochs: list[Epoch]) -> bytes:
    return "".join(json.dumps(vars(epoch)) + "\n" for epoch in epochs).encode()
