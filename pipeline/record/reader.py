"""Reads a study's folder, also while its driver writes it. Changes nothing there."""

import dataclasses
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from optuna.storages import JournalStorage

from lightning_modules.errors import InputError
from pipeline.record.entries import FORMAT, DataEntry, RunEntry, SearchEntry, Stage, Trial, restore
from pipeline.record.journal import Journal
from pipeline.record.lock import is_locked
from pipeline.results import Assessment, Conditions, Epoch
from pipeline.workspace import JOURNAL, MANIFEST, PathLike

if TYPE_CHECKING:
    import optuna


STUDY_FILE = "study.yaml"
CURVE = "curve.jsonl"
CHECKPOINT = "best.ckpt"
ASSESSMENT = "assessment.npz"


class Record:
    """A study's folder as it was when opened, or at the last `refresh`."""

    id: str  # unique to this study, wherever its folder goes
    name: str
    runs: list[RunEntry]
    data: dict[str, DataEntry]  # by `SearchEntry.data_id`
    searches: dict[str, SearchEntry]  # by id, in the plan's order; those set aside too
    search_seconds: float  # spent towards `max_minutes`

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not (self.folder / MANIFEST).is_file():
            inside = sorted(path.parent for path in self.folder.glob(f"*/{MANIFEST}"))
            hint = f" Did you mean {inside[0]}?" if inside else ""
            raise InputError(f"{folder} is not a study's folder: it has no {MANIFEST}.{hint}")
        self.trials: dict[str, Trial] = {}  # by id, oldest first
        self._by_search: dict[str, list[str]] = defaultdict(list)
        self._running: set[str] = set()
        self._manifest_text = b""
        self._journal = Journal(self.folder / JOURNAL)
        self._storage = JournalStorage(self._journal)
        self._optuna_ids: dict[str, int] = {}
        self.refresh()

    def refresh(self) -> list[Trial]:
        """Reads what is new, and returns the trials that changed or gained epochs."""
        self._locked = is_locked(self.folder)  # first: once it is free, nothing more is written
        before = dict(self.trials)
        try:
            self._journal.fetch()  # before the manifest, which has a search before its trials
            changed = self._read_manifest()
        except (FileNotFoundError, json.JSONDecodeError) as error:
            raise InputError(f"{self.folder} is damaged or partly copied: {error}") from None
        for optuna_id in sorted(self._journal.touched):
            changed.add(self._read_trial(optuna_id).search_id)
        self._journal.touched.clear()
        for trial in map(self.trials.__getitem__, self._running):
            self.trials[trial.id] = dataclasses.replace(trial, **so_far(self.curve(trial)))
        for search_id in changed:
            self._mark_superseded(self.searches[search_id])
        return [t for id, t in self.trials.items() if t is not (old := before.get(id)) and t != old]

    @property
    def state(self) -> Literal["running", "interrupted", "complete"]:
        if self._locked:
            return "running"
        return "complete" if self.finished else "interrupted"

    @property
    def finished(self) -> bool:
        """Whether every trial that was asked for has ended."""
        for search in self.searches.values():
            if search.planned and not search.set_aside:
                seeds = search.seeds if self.winner(search) else 0
                if len(self.trials_of(search, "search")) < search.budget:
                    return False
                if len(self.trials_of(search, "confirm")) < seeds:
                    return False
        return not self._running and bool(self.searches)

    @property
    def study_text(self) -> str:
        """The study file as the latest run read it. `runs[-1].sets` applies on top."""
        return (self.folder / STUDY_FILE).read_text(encoding="utf-8")

    def trials_of(self, search: SearchEntry, stage: Stage) -> list[Trial]:
        """The trials that count, oldest first: none that is superseded."""
        trials = map(self.trials.__getitem__, self._by_search[search.id])
        return [trial for trial in trials if trial.stage == stage and not trial.superseded]

    def winner(self, search: SearchEntry) -> Trial | None:
        """The best complete search trial."""
        return _best(self.trials_of(search, "search"))

    def curve(self, trial: Trial) -> list[Epoch]:
        """The trial's epochs as they are on disk now, each once."""
        try:
            lines = (self._trial_folder(trial) / CURVE).read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
        epochs = []
        for line in lines:
            try:
                epochs.append(restore(Epoch, json.loads(line)))
            except ValueError:  # torn by a power cut; the trial will report these epochs again
                break
        return epochs

    def checkpoint(self, trial: Trial) -> Path | None:
        """The file with a complete trial's best weights."""
        return self._trial_folder(trial) / CHECKPOINT if trial.status == "complete" else None

    def assessment(self, trial: Trial) -> Assessment | None:
        """How a complete confirm trial did on the test split."""
        if trial.test_nll is None or trial.test_nll_per_piece is None or trial.train_nll is None:
            return None
        with np.load(self._trial_folder(trial) / ASSESSMENT) as arrays:
            values = {"roll": None, "prediction": None, **arrays}
        figures = {
            "test_nll": trial.test_nll,
            "test_nll_per_piece": trial.test_nll_per_piece,
            "train_nll": trial.train_nll,
            "error_rate": trial.test_error_rate,
        }
        return restore(Assessment, values | figures)

    def cell_file(self, trial: Trial) -> Path | None:
        """The copy of the user's cell file that the trial trained, if it is not built in."""
        file = self.searches[trial.search_id].cells.get(trial.config["cell"]["name"])
        return None if file is None else self.folder / file

    def cell_source(self, trial: Trial) -> str | None:
        file = self.cell_file(trial)
        return file.read_bytes().decode() if file else None

    def optuna_study(self, search: SearchEntry) -> "optuna.Study":
        """The search as Optuna sees it. Pruned and diverged trials are both PRUNED there."""
        import optuna

        return optuna.load_study(study_name=study_name(search, "search"), storage=self._storage)

    def _trial_folder(self, trial: Trial) -> Path:
        return self.folder / "trials" / trial.id

    def _read_manifest(self) -> set[str]:
        """Returns the ids of the searches that may have changed."""
        text = (self.folder / MANIFEST).read_bytes()
        if text == self._manifest_text:
            return set()
        manifest = json.loads(text)
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{self.folder} was written by a newer rnnstudy, in format {manifest['format']}. "
                "Upgrade to open it."
            )
        self._manifest_text = text
        self.id, self.name = manifest["id"], manifest["name"]
        self.search_seconds = manifest["search_seconds"]
        self.runs = [restore(RunEntry, run) for run in manifest["runs"]]
        self.data = {id: restore(DataEntry, entry) for id, entry in manifest["data"].items()}
        self.searches = {s["id"]: restore(SearchEntry, s) for s in manifest["searches"]}
        return set(self.searches)

    def _read_trial(self, optuna_id: int) -> Trial:
        frozen = self._storage.get_trial(optuna_id)
        values = frozen.user_attrs["trial"] | frozen.user_attrs.get("outcome", {})
        search = self.searches[values["search_id"]]
        values |= {"data": search.data, "arm": search.arm, "at": search.at, "params": frozen.params}
        if values.get("conditions"):
            values["conditions"] = restore(Conditions, values["conditions"])
        trial = restore(Trial, values)
        if trial.id not in self.trials:
            self._by_search[search.id].append(trial.id)
            self._optuna_ids[trial.id] = optuna_id
        self.trials[trial.id] = trial
        (self._running.add if trial.status == "running" else self._running.discard)(trial.id)
        return trial

    def _mark_superseded(self, search: SearchEntry) -> None:
        """Of the trials that took one place in the budget, only the latest can count."""
        trials = [self.trials[id] for id in self._by_search[search.id]]
        latest = {(t.parent, t.index): t for t in trials if not search.set_aside}.values()
        live = [t for t in latest if not t.cut_short]
        searched = [t for t in live if t.stage == "search" and t.index < search.budget]
        winner = _best(searched)
        counted = {t.id for t in searched + [t for t in live if winner and t.parent == winner.id]}
        for trial in trials:
            if trial.superseded == (trial.id in counted):
                self.trials[trial.id] = dataclasses.replace(trial, superseded=not trial.superseded)


def study_name(search: SearchEntry, stage: Stage) -> str:
    """The name in Optuna's storage."""
    return f"{search.label} ({stage}, {search.id})"


def so_far(curve: list[Epoch], best_epoch: int | None = None) -> dict[str, Any]:
    """The fields of a `Trial` that follow from its curve."""
    if not curve:
        return {}
    figures: dict[str, Any] = {"epochs": curve[-1].epoch, "seconds": curve[-1].seconds}
    usable = [e for e in curve if math.isfinite(e.valid_nll) and best_epoch in (None, e.epoch)]
    if usable:
        best = min(usable, key=lambda epoch: epoch.valid_nll)
        figures |= {"valid_nll": best.valid_nll, "best_epoch": best.epoch}
        figures |= {"error_rate": best.error_rate, "seconds_to_best": best.seconds}
    return figures


def _best(trials: list[Trial]) -> Trial | None:
    complete = (trial for trial in trials if trial.status == "complete")
    return min(complete, key=lambda t: (t.score, t.valid_nll, t.index), default=None)
