import math

import numpy as np
import pytest
import scipy.stats

from lightning_modules.sequences import Dataset, Layout, Sequences
from pipeline.data import baselines


def score(kind, width, train, test):
    train, test = Sequences.from_pieces(train), Sequences.from_pieces(test)
    layout = Layout(kind=kind, inputs=width, outputs=width)
    dataset = Dataset(domain="arrays", layout=layout, train=train, valid=train, test=test)
    return baselines.score_baselines(dataset)


@pytest.mark.parametrize("block", [1, 2, 100])
def test_keys_by_hand(monkeypatch, block):
    monkeypatch.setattr(baselines, "_BLOCK_VALUES", block)
    train, test = (
        [np.array(p, np.uint8)[:, None] for p in s] for s in ([[1, 1], [1, 0, 0]], [[1, 0]])
    )
    # On in 3 of 5 frames: in 2 of the 3 after silence or a start, and in 1 of the 2 after a note.
    assert score("binary", 1, train, test) == pytest.approx(
        {
            "fixed_rate": -math.log(3.5 / 6 * 2.5 / 6) / 2,
            "previous_frame": -math.log(2.5 / 4 * 1.5 / 3) / 2,
        }
    )


@pytest.mark.parametrize("block", [1, 3, 100])
def test_symbols_by_hand(monkeypatch, block):
    monkeypatch.setattr(baselines, "_BLOCK_VALUES", block)
    train, test = [np.array([0, 1, 0, 1], np.int32)], [np.array([0, 1, 2], np.int32)]
    seen, unseen = 2.5 / 5.5, 0.5 / 5.5
    assert score("categorical", 3, train, test) == pytest.approx(
        {
            "fixed_rate": -math.log(seen * seen * unseen) / 3,
            "previous_frame": -math.log((1 + seen) / 2 * (2 + seen) / 3 * unseen / 2) / 3,
        }
    )


def test_linear_prediction_is_fitted_on_train_and_scored_on_test(monkeypatch):
    monkeypatch.setattr(baselines, "_BLOCK_VALUES", 500)
    random = np.random.default_rng(0)
    train, test = (random.normal(0, s, (4000, 2)).cumsum(0).astype(np.float32) for s in (1, 1.2))

    def before(frames):
        return np.c_[np.r_[[[0, 0]], frames[:-1]], np.ones(len(frames))]

    weights = np.linalg.lstsq(before(train), train)[0]
    deviation = (train - before(train) @ weights).std(axis=0)
    expected = -scipy.stats.norm.logpdf(test, before(test) @ weights, deviation).sum(1).mean()
    scores = score("real", 2, [train], [test])
    assert scores["linear"] == pytest.approx(expected)
    assert scores["linear_by_loudness"] == pytest.approx(expected, abs=0.1)


def test_the_loudness_baseline_gains_where_quiet_and_loud_passages_alternate():
    random = np.random.default_rng(0)
    levels = np.repeat([0.02, 2] * 4, 500)[:, None]
    train, test = (random.normal(0, levels, (4000, 8)).astype(np.float32) for _ in range(2))
    scores = score("real", 8, [train], [test])
    assert scores["linear_by_loudness"] < scores["linear"] - 10


@pytest.mark.parametrize(
    ("task", "chance"),
    [
        ("temporal_order", math.log(4)),
        ("memorization", math.log(2)),
        ("addition", 0.5 * math.log(2 * math.pi) + 0.5 / 24),  # the mean of two uniforms' variance
    ],
)
def test_tasks_score_chance(prepare, task, chance):
    assert list(prepare(task, length=10).baselines.values()) == pytest.approx([chance], abs=2e-3)
