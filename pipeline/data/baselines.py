"""Trivial models that a net has to beat: fitted on the training split, scored on the test split."""

import math
from collections.abc import Iterator

import numpy as np

from lightning_modules.sequences import Dataset, FreshSequences, Layout, Sequences

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_LOUDNESS_BINS = 20
_ONSETS = 0.01  # the weight left on the overall deviations, for a sound that starts from silence
_BLOCK_VALUES = 2**21  # frames are taken in blocks, so that temporary arrays stay small


def score_baselines(dataset: Dataset) -> dict[str, float]:
    """Each baseline's NLL in nats per scored frame, simplest first."""
    train, test, layout = dataset.train, dataset.test, dataset.layout
    if isinstance(train, FreshSequences):
        train = dataset.valid  # a sample from the generator that training draws on
    if layout.kind == "binary":
        return _keys(train, test, layout)
    if layout.kind == "categorical":
        return _symbols(train, test, layout)
    if layout.kind == "real":
        return _linear(train, test, layout)
    errors = test.targets - train.targets.mean(axis=0, dtype=np.float64)
    return {"constant": float((0.5 * errors**2 + _HALF_LOG_2PI).sum(axis=1).mean())}


def _blocks(split: Sequences, layout: Layout) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields what a net reads and predicts. Before a piece's first symbol stands one of its own."""
    symbols = split.targets.ndim == 1
    step = max(1, _BLOCK_VALUES // (1 if symbols else layout.inputs))
    for start in range(0, len(split.targets), step):
        targets = split.targets[start : start + step]
        if split.inputs is not None:
            yield split.inputs[start : start + step], targets
            continue
        inputs = np.concatenate([split.targets[start - 1][None], targets[:-1]])
        low, high = np.searchsorted(split.offsets, [start, start + len(targets)])
        inputs[split.offsets[low:high] - start] = layout.outputs if symbols else 0
        yield inputs, targets


def _keys(train: Sequences, test: Sequences, layout: Layout) -> dict[str, float]:
    def count(split: Sequences) -> np.ndarray:  # [the key before, the key now, keys]
        before, now, both = sum(
            np.array([keys.sum(axis=0, dtype=np.int32) for keys in (x, y, x & y)], np.int64)
            for x, y in _blocks(split, layout)
        )  # type: ignore[misc]
        neither = len(split.targets) - before - now + both
        return np.array([[neither, now - both], [before - both, both]])

    def nll(fitted: np.ndarray, seen: np.ndarray) -> float:
        rates = (fitted + 0.5) / (fitted.sum(axis=-2, keepdims=True) + 1)
        return float(-(seen * np.log(rates)).sum() / len(test.targets))

    fitted, seen = count(train), count(test)
    return {"fixed_rate": nll(fitted.sum(0), seen.sum(0)), "previous_frame": nll(fitted, seen)}


def _symbols(train: Sequences, test: Sequences, layout: Layout) -> dict[str, float]:
    size = layout.outputs
    counts = np.sum([np.bincount(y, minlength=size) for _, y in _blocks(train, layout)], axis=0)
    rates = (counts + 0.5) / (len(train.targets) + size / 2)
    scores = {"fixed_rate": float(-np.log(rates[test.targets]).mean())}
    if train.inputs is not None:
        return scores

    def pairs(split: Sequences) -> tuple[np.ndarray, np.ndarray]:  # those that occur, and how often
        found = [
            np.unique(x.astype(np.int64) * size + y, return_counts=True)
            for x, y in _blocks(split, layout)
        ]
        codes, times = map(np.concatenate, zip(*found, strict=True))
        distinct, places = np.unique(codes, return_inverse=True)
        return distinct, np.bincount(places, weights=times)

    (known, known_times), (seen, seen_times) = pairs(train), pairs(test)
    totals = np.bincount(known // size, weights=known_times, minlength=size + 1)
    place = np.searchsorted(known, seen).clip(max=len(known) - 1)
    matches = np.where(known[place] == seen, known_times[place], 0)
    # One extra observation after each symbol, shared out at the fixed rates.
    chances = (matches + rates[seen % size]) / (totals[seen // size] + 1)
    return scores | {"previous_frame": float(-np.average(np.log(chances), weights=seen_times))}


def _linear(train: Sequences, test: Sequences, layout: Layout) -> dict[str, float]:
    """Least squares from a frame's input, with independent Gaussian errors.

    Deviations have the floor that a net's have. `linear_by_loudness` fits them apart for quiet and
    for loud inputs, so that a net cannot beat it merely by noticing silence.
    """

    def blocks(split: Sequences) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for inputs, targets in _blocks(split, layout):
            yield np.column_stack([inputs, np.ones(len(inputs))]), targets.astype(np.float64)

    def loudness(x: np.ndarray) -> np.ndarray:
        return np.einsum("fi,fi->f", x, x)

    gram = np.zeros((layout.inputs + 1, layout.inputs + 1))
    moments = np.zeros((layout.inputs + 1, layout.outputs))
    levels = []
    for x, y in blocks(train):
        gram += x.T @ x
        moments += x.T @ y
        levels.append(loudness(x))
    weights = np.linalg.lstsq(gram, moments)[0]
    bins = int(np.clip(len(train.targets) // 100, 1, _LOUDNESS_BINS))
    edges = np.quantile(np.concatenate(levels), np.arange(1, bins) / bins)

    frames, squares = np.zeros((bins, 1)), np.zeros((bins, layout.outputs))
    for x, y in blocks(train):
        members = np.searchsorted(edges, loudness(x)) == np.arange(bins)[:, None]
        frames += members.sum(axis=1, keepdims=True)
        squares += members @ (y - x @ weights) ** 2
    overall = squares.sum(axis=0) / frames.sum()
    by_loudness = np.where(frames > 0, squares / np.maximum(frames, 1), overall)

    def log_density(errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
        variance = np.maximum(variance, layout.min_scale**2)
        return -(0.5 * (errors**2 / variance + np.log(variance)) + _HALF_LOG_2PI).sum(axis=1)

    totals = np.zeros(2)
    for x, y in blocks(test):
        errors = y - x @ weights
        plain = log_density(errors, overall)
        fitted = log_density(errors, by_loudness[np.searchsorted(edges, loudness(x))])
        mixed = np.logaddexp(math.log(_ONSETS) + plain, math.log1p(-_ONSETS) + fitted)
        totals -= plain.sum(), mixed.sum()
    linear, by_level = (totals / len(test.targets)).tolist()
    return {"linear": linear, "linear_by_loudness": by_level}
