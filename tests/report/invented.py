"""Records of invented results, written by the real planner and writer, with no training."""

import dataclasses
import math
import zlib

import numpy as np
import optuna

from pipeline.record import DataEntry, SearchEntry
from pipeline.record.entries import digest, file_name
from pipeline.record.provenance import this_run
from pipeline.record.writer import Writer
from pipeline.results import Assessment, Conditions, Epoch, Result
from pipeline.search.sampling import suggest
from pipeline.study import acting, read_study

CPU = Conditions(device="cpu", instruction_set="znver5", scan="numba", threads=1)
AWKWARD = "<b>=1+1 & 50%_x"


@dataclasses.dataclass
class Fate:
    """What becomes of one trial."""

    nll: float = 8.0  # on validation, at the best epoch
    status: str = "complete"
    test_shift: float = 0.0
    best_at: float = 0.7  # of the way through
    solved: bool = False
    decay: float = 0.8  # of the gradient at each step back, after training
    conditions: Conditions = CPU


def invent(workspace, text, fate=lambda trial: Fate(), pieces=40):
    """Writes the study in `text`. `fate` decides each trial, and None leaves it running."""
    workspace.mkdir(parents=True, exist_ok=True)
    (file := workspace / "study.yaml").write_text(text, encoding="utf-8")
    study = read_study(file)
    with Writer(workspace / study.name, study.name) as record:
        record.keep("study.yaml", text.encode())
        record.runs.append(this_run(study.sets))
        searches = [(plan, _add_search(record, study, plan)) for plan in study.searches]
        record.save_manifest()
        for plan, search in searches:
            _run(record, plan, search, fate, pieces)
    return record.folder


def _add_search(record, study, plan):
    source = plan.source.to_mapping()
    data_id = file_name(plan.data, source)
    record.data[data_id] = DataEntry(
        source=source,
        digest=digest(source),
        domain=plan.source.domain,
        published=plan.source.published,
        baselines={"fixed_rate": 11.06},
        skipped=[],
        file=None,
    )
    search = SearchEntry(
        id=file_name(plan.arm, plan.key),
        **{name: getattr(plan, name) for name in ("key", "label", "data", "arm", "at", "pruner")},
        data_id=data_id,
        description=plan.description(),
        sampler=study.search.sampler,
        seed=0,
        min_epochs=1,
        cells={},
        trials=plan.trials,
        seeds=study.confirm_seeds,
    )
    record.searches[search.id] = search
    return search


def _run(record, plan, search, fate, pieces):
    music = plan.source.domain == "music"

    def draw(asked):
        return acting(plan.space.draw(lambda *args: suggest(asked, *args)), music=music)

    def end(trial):
        if (found := fate(trial)) is None:
            return False
        if found.status == "failed":
            record.fail(trial, "RuntimeError: <out of memory>")
        else:
            record.end(trial, _result(trial, found, plan.source.domain, pieces), shared_by=2)
        return True

    seed = zlib.crc32(search.key.encode())
    record.study(search, "search").sampler = optuna.samplers.RandomSampler(seed)
    for index in range(search.trials):
        if not end(record.begin(search, index, seed + index, draw)):
            return
    record.recount([search])
    winner = record.winner(search)
    for index in range(search.seeds if winner else 0):
        if not end(record.begin(search, index, seed + index, lambda _: winner.config, winner)):
            return


def _result(trial, fate, domain, pieces):
    count = trial.config["epochs"] if fate.status == "complete" else 1
    best = max(1, round(fate.best_at * count))
    history = [
        Epoch(
            epoch=epoch,
            train_nll=fate.nll + 1 / epoch - 0.3,
            valid_nll=math.nan
            if fate.status == "diverged"
            else fate.nll + abs(1 / epoch - 1 / best),
            seconds=0.1 * epoch,
            updates=30 * epoch,
            learning_rate=trial.config["learning_rate"],
            grad_norm=1 + 1 / epoch,
            clipped_fraction=1 / (1 + trial.config.get("clip_threshold", math.inf)),
            skipped_updates=0,
            timestamp=trial.started + 0.1 * epoch,
            flow_penalty=0.1 if trial.config.get("flow_weight") else None,
            error_rate=(0.0 if fate.solved else 0.75) if domain == "task" else None,
        )
        for epoch in range(1, count + 1)
    ]
    usable, tested = fate.status != "diverged", trial.parent and fate.status == "complete"
    return Result(
        status=fate.status,
        history=history,
        best_epoch=best if usable else None,
        valid_nll=fate.nll if usable else None,
        updates_to_solve=30 * best if fate.solved else None,
        hidden_size=46,
        parameters=20_000,
        total_parameters=21_000,
        conditions=fate.conditions,
        notes=[],
        checkpoint=b"",
        assessment=_assessment(trial, fate, domain, pieces) if tested else None,
    )


def _assessment(trial, fate, domain, pieces):
    data, own = np.random.default_rng(0), np.random.default_rng(trial.seed)
    frames = data.integers(30, 120, pieces)
    shared = data.normal(0, 0.8, pieces)  # how hard each piece is, for every arm alike
    shared -= np.average(shared, weights=frames)
    means = fate.nll + fate.test_shift + shared + own.normal(0, 0.02, pieces)
    roll = (data.random((64, 88)) < 0.05).astype(np.uint8) if domain == "music" else None
    return Assessment(
        test_nll=float(np.average(means, weights=frames)),
        test_nll_per_piece=float(means.mean()),
        train_nll=fate.nll - 0.3,
        error_rate=(0.0 if fate.solved else 0.75) if domain == "task" else None,
        piece_nll=means * frames,
        piece_frames=frames,
        flow_before=0.5 ** np.arange(50),
        flow_after=fate.decay ** np.arange(50),
        roll=roll,
        prediction=None if roll is None else (0.6 * roll + 0.02).astype(np.float16),
    )


def tuned(trial):
    """A search in which the learning rate alone matters: 0.01 is best, and over 0.3 diverges."""
    rate = trial.config["learning_rate"]
    distance = abs(math.log10(rate) + 2)
    status = "diverged" if rate > 0.3 else "pruned" if distance > 1.2 else "complete"
    handicap = zlib.crc32(trial.arm.encode()) % 10 / 10
    return Fate(nll=8 + handicap + distance + 0.01 * (trial.index % 5), status=status)
