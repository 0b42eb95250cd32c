"""Whole trials, through a real Lightning Trainer."""

import dataclasses
import gc
import io
import math
import os
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping

from lightning_modules import model as model_module
from lightning_modules.checkpoint import load_checkpoint
from lightning_modules.engines.base import Score
from lightning_modules.errors import InputError
from lightning_modules.model import SequenceModel
from lightning_modules.options import OPTIONS
from lightning_modules.probes import generate
from lightning_modules.sequences import Sequences
from lightning_modules.settings import Settings
from pipeline.trial import run_trial
from tests.models.contract import CELLS, EXAMPLE, OWN, dataset, make_model

MUSIC = dataset()
BASE = {"hidden_size": 12, "epochs": 3, "batch_size": 4, "device": "cpu"}


def trial(settings=(), data=MUSIC, seed=0, **options):
    return run_trial(Settings.from_mapping(BASE | dict(settings)), data, seed, **options)


def curve(result):
    return [(epoch.train_nll, epoch.valid_nll, epoch.updates) for epoch in result.history]


def saved(result, folder, source=None):
    (folder / "best.ckpt").write_bytes(result.checkpoint)
    return load_checkpoint(folder / "best.ckpt", source)


# setting: (what it needs in order to act, another value)
CHANGES = {
    "cell": ({}, "tanh"),
    "hidden_size": ({}, 13),
    "parameter_budget": ({"hidden_size": None}, 5000),
    "layers": ({}, 2),
    "readout_layers": ({}, 1),
    "readout_size": ({"readout_layers": 1}, 7),
    "direct": ({}, True),
    "epochs": ({}, 4),
    "patience": ({"epochs": 30, "learning_rate": 0.1}, 1),
    "batch_size": ({}, 3),
    "bptt_steps": ({}, 4),
    "optimizer": ({}, "rmsprop"),
    "learning_rate": ({}, 0.001),
    "momentum": ({"optimizer": "sgd"}, 0.5),
    "weight_decay": ({}, 0.1),
    "schedule": ({}, "cosine"),
    "clip": ({"clip_threshold": 0.01}, "element"),
    "clip_threshold": ({"optimizer": "sgd"}, 0.01),
    "flow_weight": ({}, 1.0),
    "flow_decay": ({"flow_weight": 1.0}, 0.5),
    "weight_noise": ({}, 0.1),
    "dropout": ({}, 0.3),
    "input_dropout": ({}, 0.3),
    "weight_average": ({}, 0.9),
    "augment_semitones": ({}, 2),
}
OPTION_CHANGES = {
    "tanh": {"init_scale": 0.1, "spectral_radius": 1.1},
    "lstm": {"peepholes": True, "forget_bias": 3, "variant": "coupled"},
    "gru": {"reset": "after", "keep_bias": 3},
    "leaky": {"fraction": 0.8, "time_constants": [2, 3], "learned": True},
    "skip": {"delay": 2, "long_only": 0.5},
    "clockwork": {"groups": 2},
    "esn": {"spectral_radius": 0.3, "leak_rate": 0.5, "input_scale": 0.2, "density": 0.5},
}


@pytest.mark.parametrize("cell", ["gru", "esn"])
@pytest.mark.parametrize("name", [name for name in Settings.names() if name != "device"])
def test_every_setting_acts_unless_it_is_declared_idle(name, cell):
    needs, value = CHANGES[name]
    settings = {"cell": cell, **needs}
    idle = name in Settings.from_mapping(BASE | settings).idle(music=True)
    assert (curve(trial(settings)) == curve(trial(settings | {name: value}))) == idle


@pytest.mark.parametrize("name", ["weight_noise", "dropout", "input_dropout", "augment_semitones"])
def test_random_remedies_act_on_the_eager_loop_too(name):
    assert curve(trial(scan="eager")) != curve(trial({name: CHANGES[name][1]}, scan="eager"))


@pytest.mark.parametrize(
    ("cell", "name"), [(c, name) for c in OPTIONS for name in OPTIONS[c].names()]
)
def test_every_cell_option_acts(cell, name):
    changed = {"name": cell, name: OPTION_CHANGES[cell][name]}
    assert curve(trial({"cell": cell})) != curve(trial({"cell": changed}))


NOISY = {"weight_noise": 0.05, "dropout": 0.2, "input_dropout": 0.1, "augment_semitones": 2}
NOISY |= {"flow_weight": 1.0, "flow_decay": 0.7, "schedule": "cosine", "epochs": 5}
NOISY |= {"direct": True, "weight_average": 0.8}


@pytest.mark.parametrize("scan", ["numba", "eager"])
@pytest.mark.parametrize("settings", [NOISY, {"cell": "esn", "epochs": 5}])
def test_equal_seeds_give_equal_results_also_across_an_interruption(scan, settings):
    states = []
    whole = trial(settings, scan=scan, on_epoch=lambda _, state: not states.append(state()))
    assert (
        curve(trial(settings, scan=scan))
        == curve(whole)
        != curve(trial(settings, seed=1, scan=scan))
    )
    for state in (states[1], states[-1]):
        resumed = trial(settings, scan=scan, resume=state)
        assert (curve(resumed), resumed.checkpoint) == (curve(whole), whole.checkpoint)


def test_the_fused_path_trains_as_the_eager_loop_does():
    settings = {
        "cell": "lstm",
        "flow_weight": 0.5,
        "layers": 2,
        "augment_semitones": 1,
        "bptt_steps": 5,
    }
    fused, eager = (trial(settings, scan=scan) for scan in ("numba", "eager"))
    assert (fused.conditions.scan, eager.conditions.scan) == ("numba", "eager")
    for ours, theirs in zip(fused.history, eager.history, strict=True):
        timeless = {"seconds": 0, "timestamp": 0, "error_rate": 0}
        assert vars(ours) | timeless == pytest.approx(vars(theirs) | timeless, rel=1e-4)


def test_a_reservoir_runs_once_and_to_the_same_end(monkeypatch):
    cached = trial({"cell": "esn", "dropout": 0.2})
    monkeypatch.setattr(model_module, "_RESERVOIR_CACHE_BYTES", 0)
    assert np.array(curve(trial({"cell": "esn", "dropout": 0.2}))) == pytest.approx(
        np.array(curve(cached))
    )


@pytest.mark.parametrize("extra", [{}, {"weight_average": 0.7, "direct": True}])
def test_the_best_epoch_is_reported_and_kept(extra, tmp_path):
    result = trial({"epochs": 40, "patience": 4, "learning_rate": 0.05, **extra}, assess=True)
    nlls = [epoch.valid_nll for epoch in result.history]
    assert (result.valid_nll, result.best_epoch) == (min(nlls), np.argmin(nlls) + 1)
    assert len(nlls) == result.best_epoch + 4 < 40
    model = saved(result, tmp_path)
    assert model.score(MUSIC.valid).nll == result.valid_nll
    assert model.score(MUSIC.test).nll == result.assessment.test_nll
    assert model.score(MUSIC.train).nll == result.assessment.train_nll
    roll, chance = result.assessment.roll, result.assessment.prediction.astype(float)
    by_hand = -np.log(np.where(roll, chance, 1 - chance)).sum()
    assert by_hand == pytest.approx(result.assessment.piece_nll[0], rel=1e-3)


@pytest.mark.parametrize("cell", CELLS)
def test_a_checkpoint_scores_as_the_trial_did(cell, tmp_path):
    result = trial({"cell": CELLS[cell], "epochs": 1})
    source = {"example": EXAMPLE, "normalised": OWN, "assorted": OWN}.get(cell)
    assert (
        saved(result, tmp_path, source and source.read_text()).score(MUSIC.valid).nll
        == result.valid_nll
    )


def test_a_checkpoint_never_runs_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="--cell"):
        saved(trial({"cell": CELLS["example"], "epochs": 1}), tmp_path)
    hostile, whole = io.BytesIO(), trial().checkpoint
    torch.save({"format": 1, "settings": Payload()}, hostile)
    for content in (hostile.getvalue(), b"", b"text", whole[: len(whole) // 2]):
        (tmp_path / "bad.ckpt").write_bytes(content)
        with pytest.raises(InputError, match="not an rnnstudy checkpoint"):
            load_checkpoint(tmp_path / "bad.ckpt")
    assert not (tmp_path / "ran").exists()


def test_the_test_split_is_untouched_unless_assessed():
    assert trial(data=dataclasses.replace(MUSIC, test=None)).assessment is None


@pytest.mark.parametrize("rate", [1e4, 1e38, 1e300])
def test_divergence_ends_a_trial(rate):
    result = trial({"optimizer": "sgd", "clip": "none", "learning_rate": rate}, assess=True)
    assert (result.status, result.valid_nll, result.checkpoint) == ("diverged", None, None)
    assert math.isnan(result.history[-1].valid_nll)


def test_pruning_stops_at_once_but_not_a_trial_that_is_done():
    pruned = trial(on_epoch=lambda epoch, _: epoch.epoch < 2)
    assert (pruned.status, len(pruned.history)) == ("pruned", 2)
    assert trial(on_epoch=lambda epoch, _: epoch.epoch < 3).status == "complete"


def test_clipped_updates_are_counted():
    for clip in ("norm", "element"):
        assert trial({"clip": clip, "clip_threshold": 1e-4}).history[0].clipped_fraction == 1
        assert trial({"clip": clip, "clip_threshold": 1e4}).history[0].clipped_fraction == 0


def test_a_task_stops_when_it_is_solved():
    data = dataset("categorical", 2, 2, lengths=[3] * 300, scored=1)
    split = data.train
    split.inputs[:] = np.sign(split.inputs)
    split.targets[:] = split.inputs[::3, 0] > 0
    result = trial({"epochs": 50, "batch_size": 30}, dataclasses.replace(data, valid=split))
    assert result.history[0].error_rate > 0.01 > result.history[-1].error_rate
    assert result.updates_to_solve == 10 * len(result.history) < 500


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(InputError, match="no GPU"):
        trial({"device": "cuda"})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_interrupts_and_the_handlers_come_back(number):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        trial(on_epoch=lambda *_: not signal.raise_signal(number))
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_a_worker_thread_can_train_on_read_only_data_and_keeps_nothing(monkeypatch):
    frames = MUSIC.train.targets.copy()
    frames.flags.writeable = False
    data = dataclasses.replace(MUSIC, train=Sequences(offsets=MUSIC.train.offsets, targets=frames))
    engines, score = [], SequenceModel.score

    def watched(model, sequences) -> Score:
        engines.append(weakref.ref(model.engine))
        return score(model, sequences)

    monkeypatch.setattr(SequenceModel, "score", watched)
    gc.disable()  # an actor's memory must not wait for the cycle collector
    try:
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(trial, data=data, assess=True).result()
        assert not any(engine() for engine in engines)
    finally:
        gc.enable()
    assert curve(result) == curve(trial())


@pytest.mark.filterwarnings("ignore")
def test_the_module_works_with_a_users_own_trainer(tmp_path):
    model = make_model("gru", learning_rate=0.05)
    stopping = EarlyStopping("valid_nll", patience=2)
    Trainer(accelerator="cpu", max_epochs=40, callbacks=[stopping], default_root_dir=tmp_path).fit(
        model
    )
    assert len(model.valid_nlls) == np.argmin(model.valid_nlls) + 3 < 40


@pytest.mark.parametrize("kind", ["binary", "categorical"])
def test_a_cold_sample_continues_what_was_learned(kind, tmp_path):
    symbols = np.tile([0, 0, 1, 2], 6).astype(np.int32)
    piece = symbols if kind == "categorical" else np.eye(3, dtype=np.uint8)[symbols]
    split = Sequences.from_pieces([piece] * 8)
    data = dataclasses.replace(dataset(kind, 3, 3), train=split, valid=split)
    model = saved(trial({"epochs": 40, "learning_rate": 0.05}, data), tmp_path)
    for known in (0, 5):
        assert np.array_equal(
            generate(model.network, piece[:known], 12, 0, 0.05), piece[known : known + 12]
        )
