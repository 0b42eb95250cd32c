"""Results and records made up from a few numbers."""

import math

import numpy as np

from pipeline.record import DataEntry, SearchEntry
from pipeline.record.entries import file_name
from pipeline.record.provenance import this_run
from pipeline.results import Assessment, Conditions, Epoch, Result

FRAMES = np.array([10, 20, 30, 40])


def epoch(number, valid_nll):
    return Epoch(
        epoch=number,
        train_nll=valid_nll,
        valid_nll=valid_nll,
        seconds=number / 2,
        updates=10 * number,
        learning_rate=0.01,
        grad_norm=1.0,
        clipped_fraction=0.0,
        skipped_updates=0,
        timestamp=1e9 + number,
    )


def result(nlls, *, assess=False, test_nll=8.0, solved_in=None):
    history = [epoch(number, nll) for number, nll in enumerate(nlls, 1)]
    diverged = math.isnan(nlls[-1])
    best = min(history[: -1 if diverged else None], key=lambda e: e.valid_nll, default=None)
    assessment = Assessment(
        test_nll=test_nll,
        test_nll_per_piece=test_nll,
        train_nll=7.0,
        error_rate=None,
        piece_nll=test_nll * FRAMES + np.array([3.0, -3.0, 1.0, -1.0]),
        piece_frames=FRAMES,
        flow_before=np.array([1.0, 0.5]),
        flow_after=np.array([1.0, 0.9]),
        roll=np.eye(88, dtype=np.uint8)[:3],
        prediction=np.full((3, 88), 0.25, np.float16),
    )
    return Result(
        status="diverged" if diverged else "complete",
        history=history,
        best_epoch=best and best.epoch,
        valid_nll=best and best.valid_nll,
        updates_to_solve=solved_in,
        hidden_size=4,
        parameters=100,
        total_parameters=100,
        conditions=Conditions(device="cpu", instruction_set="x", scan="eager", threads=1),
        notes=[],
        checkpoint=b"weights",
        assessment=assessment if assess and not diverged else None,
    )


def add_search(writer, arm, *, trials=1, seeds=0, domain="music"):
    writer.runs = writer.runs or [this_run([])]
    writer.data["d"] = DataEntry(
        source={}, digest="0", domain=domain, published=None, baselines={}, skipped=[], file=None
    )
    search = SearchEntry(
        id=file_name(arm, arm),
        key=arm,
        label=arm,
        data="d",
        arm=arm,
        at={},
        data_id="d",
        description={},
        sampler="random",
        pruner="none",
        seed=0,
        min_epochs=1,
        cells={},
        trials=trials,
        seeds=seeds,
    )
    writer.searches[search.id] = search
    writer.save_manifest()
    return search


def begin(writer, search, index, parent=None):
    def draw(asked):
        return {"cell": "gru", "learning_rate": asked.suggest_float("learning_rate", 0.1, 1)}

    return writer.begin(search, index, seed=index, draw=draw, parent=parent)
