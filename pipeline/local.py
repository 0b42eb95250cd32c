"""Trains one trial in this process. It gets a record of its own, which MLflow copies."""

import dataclasses
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_modules.errors import InputError
from pipeline import data
from pipeline.record import SearchEntry, Trial
from pipeline.record.entries import file_name
from pipeline.record.provenance import data_entry, this_run
from pipeline.record.writer import Writer
from pipeline.results import Conditions, Epoch
from pipeline.search.signals import interruptible
from pipeline.study import Sets, TrialFile, acting, read_trial_file
from pipeline.terminal import Display, display, duration, remarks
from pipeline.tracking import Ledger, copying
from pipeline.workspace import DEFAULT_WORKSPACE, LOCAL_TRIALS, PathLike, absolute, make_workspace

if TYPE_CHECKING:
    from pipeline.data import Prepared

MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a local trial ended. One that diverged has no test NLL and no checkpoint."""

    status: str
    valid_nll: float | None
    test_nll: float | None
    test_nll_per_piece: float | None
    train_nll: float | None
    error_rate: float | None  # on the test split of a generated task
    updates_to_solve: int | None
    epochs: int
    best_epoch: int | None
    seconds: float
    hidden_size: int | None
    parameters: int | None
    conditions: Conditions | None
    baselines: dict[str, float]
    data_digest: str
    checkpoint: Path | None
    folder: Path
    mlflow_run_id: str | None


def train(
    trial_file: PathLike,
    *,
    workspace: PathLike = DEFAULT_WORKSPACE,
    sets: Sets = (),
    threads: int = 1,
    quiet: bool = False,
) -> Outcome:
    """Trains the configuration in a trial file, and scores it on the test split."""
    trial = read_trial_file(trial_file, sets)
    return train_here(trial, absolute(workspace), {"command": "train"}, threads, quiet)


def train_here(
    trial: TrialFile,
    workspace: Path,
    origin: dict[str, Any],
    threads: int,
    quiet: bool,
    *,
    scan: str | None = None,
    data_file: Path | None = None,
) -> Outcome:
    """`origin` says which command this is. `data_file` holds the source, already prepared."""
    if not 1 <= threads <= MAX_THREADS:
        raise InputError(f"--threads must be from 1 to {MAX_THREADS:,}, not {threads}")
    make_workspace(workspace)
    folder = workspace / LOCAL_TRIALS / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    with display(quiet) as out, interruptible(), copying(folder, out.note, out.show):
        prepared = (
            data.load_prepared(data_file) if data_file else data.load(trial.source, out.count)
        )
        for note in trial.notes + ([] if data_file else remarks(prepared.skipped, prepared.notes)):
            out.note(note)
        out.show("Loading PyTorch")
        from lightning_modules.network import trial_size
        from pipeline.trial import run_trial

        trial_size(trial.settings, prepared.dataset.layout, trial.cell_source)  # or leave no record
        with Writer(folder, LOCAL_TRIALS) as record:
            begun = _begin(record, trial, prepared, origin, data_file)
            out.show(f"Starting epoch 1 of {trial.settings.epochs:,}")
            try:
                result = run_trial(
                    trial.settings,
                    prepared.dataset,
                    trial.seed,
                    threads=threads,
                    assess=True,
                    cell_source=trial.cell_source,
                    on_epoch=_follower(record, begun, trial.settings.epochs, out),
                    scan=scan,
                )
            except Exception as error:
                record.fail(begun, str(error))
                raise
            ended = record.end(begun, result)
        for note in result.notes:
            out.note(note)
    figures = {f.name: getattr(ended, f.name, None) for f in dataclasses.fields(Outcome)}
    figures |= {
        "error_rate": ended.test_error_rate,
        "baselines": dict(prepared.baselines),
        "data_digest": prepared.digest,
        "checkpoint": record.checkpoint(ended),
        "folder": folder,
        "mlflow_run_id": Ledger.read(folder).runs.get(ended.id),
    }
    return Outcome(**figures)  # type: ignore[arg-type]


def _begin(
    record: Writer,
    trial: TrialFile,
    prepared: "Prepared",
    origin: dict[str, Any],
    data_file: Path | None,
) -> Trial:
    cell, label = trial.settings.cell, trial.source.label
    arm = cell.name.rpartition(":")[2]
    search = SearchEntry(
        id=file_name(arm, record.id),
        key=record.id,
        label=f"{label} / {arm}",
        data=label,
        arm=arm,
        at={},
        data_id=file_name(label, prepared.digest),
        description=origin,
        sampler="random",
        pruner="none",
        seed=trial.seed,
        min_epochs=1,
        cells={} if trial.cell_source is None else {cell.name: "cell.py"},
        trials=1,
        seeds=0,
    )
    if trial.cell_source is not None:
        record.keep("cell.py", trial.cell_source.encode())
    kept = os.path.relpath(data_file, record.folder) if data_file else None
    record.data[search.data_id] = data_entry(trial.source, prepared, kept)
    record.searches[search.id] = search
    record.runs.append(this_run([]))
    record.save_manifest()
    config = acting(trial.settings, music=trial.source.domain == "music")
    return record.begin(search, 0, trial.seed, lambda _: config)


def _follower(
    record: Writer, trial: Trial, epochs: int, out: Display
) -> Callable[[Epoch, Callable[[], bytes]], bool]:
    def on_epoch(epoch: Epoch, _: Callable[[], bytes]) -> bool:
        record.add_epochs(trial, [epoch])
        left = duration(epoch.seconds / epoch.epoch * (epochs - epoch.epoch))
        wrong = "" if epoch.error_rate is None else f", {epoch.error_rate:.1%} wrong"
        figures = f"train NLL {epoch.train_nll:.3f}, validation NLL {epoch.valid_nll:.3f}{wrong}"
        out.show(f"Epoch {epoch.epoch:,} of {epochs:,}: {figures}, at most {left} left")
        return True

    return on_epoch
