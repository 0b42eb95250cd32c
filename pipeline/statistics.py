"""How sure a study's figures are.

An NLL varies with the seed and with the test pieces, which are crossed random effects. Each source
of variance gets its own t quantile (Banerjee's interval): pooling their degrees of freedom covers
too little with the two to five seeds that studies have.

`piece_nll` is always [seeds, pieces], summed over each piece's frames.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0


class Scores:
    """One arm's test NLL, split into what its seeds and its pieces contribute."""

    def __init__(self, piece_nll: np.ndarray, piece_frames: np.ndarray) -> None:
        self.seeds, self.pieces = piece_nll.shape
        self.share = piece_frames / piece_frames.sum()
        by_seed = piece_nll.sum(axis=1) / piece_frames.sum()
        self.mean = float(by_seed.mean())
        if not self.enough:
            return
        # How far each seed's NLL moves when each piece is left out. The jackknife, unlike the
        # linearised ratio, keeps its coverage when a few long pieces hold most of the frames.
        moves = (piece_nll - by_seed[:, None] * piece_frames) / (piece_frames.sum() - piece_frames)
        self.moves = moves.mean(axis=0)
        self.from_seeds = float(by_seed.var(ddof=1)) / self.seeds
        self.counted_twice = float(moves.var(axis=0, ddof=1).sum()) / self.seeds  # seed x piece

    @property
    def enough(self) -> bool:
        """One seed or one piece says nothing about the others."""
        return self.seeds > 1 and self.pieces > 1


def nll_interval(piece_nll: np.ndarray, piece_frames: np.ndarray) -> tuple[float, float] | None:
    """The 95% interval of the NLL that new seeds would reach, on average, on new pieces."""
    scores = Scores(piece_nll, piece_frames)
    if not scores.enough:
        return None
    half = math.hypot(
        _margin(scores.from_seeds, scores.seeds - 1, ALPHA),
        _piece_margin(scores.moves, scores.counted_twice, scores.share, ALPHA),
    )
    return scores.mean - half, scores.mean + half


def difference(first: Scores, second: Scores, arms: int = 2) -> Difference | None:
    """The first NLL less the second, paired over pieces. The intervals of all pairs among `arms`
    arms hold together with 95% confidence (Bonferroni)."""
    if not (first.enough and second.enough):
        return None
    alpha = ALPHA / math.comb(arms, 2)
    twice = first.counted_twice + second.counted_twice
    half = math.hypot(
        _seed_margin(first, second, alpha),
        _piece_margin(first.moves - second.moves, twice, first.share, alpha),
    )
    mean = first.mean - second.mean
    return Difference(mean, mean - half, mean + half)


def solves_more_often(first: tuple[int, int], second: tuple[int, int], arms: int = 2) -> bool:
    """Whether the first (solved, seeds) clearly beats the second: Fisher's exact test, with the
    correction that `difference` has."""
    (solved, seeds), (other_solved, other_seeds) = first, second
    total = solved + other_solved
    ways = (
        math.comb(seeds, k) * math.comb(other_seeds, total - k) for k in range(solved, total + 1)
    )
    return sum(ways) / math.comb(seeds + other_seeds, total) <= ALPHA / 2 / math.comb(arms, 2)


def expected_best(values: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """For each budget, the mean of the least value over all subsets of that size.

    This estimates the best of that many independent draws. A draw that gave nothing is infinite:
    it uses up budget, and subsets of only such draws are left out.
    """
    count, usable = len(values), np.sort(values[np.isfinite(values)])
    skipped = np.arange(len(usable))
    expected = []
    for budget in budgets:
        all_worse = np.cumprod([1, *np.maximum(1 - budget / (count - skipped), 0)])
        expected.append(-np.diff(all_worse) @ usable / (1 - all_worse[-1]))
    return np.array(expected)


def _margin(variance: float, freedom: float, alpha: float) -> float:
    return float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(variance)


def _seed_margin(first: Scores, second: Scores, alpha: float) -> float:
    parts = [(scores.from_seeds, scores.seeds - 1) for scores in (first, second)]
    variance = first.from_seeds + second.from_seeds
    if min(first.seeds, second.seeds) == 2 or variance == 0:  # where Welch's rule errs too often
        return math.hypot(*(_margin(part, freedom, alpha) for part, freedom in parts))
    welch = 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)
    return _margin(variance, welch, alpha)


def _piece_margin(
    moves: np.ndarray, counted_twice: float, share: np.ndarray, alpha: float
) -> float:
    variance = max(float(moves.var()) * len(moves) - counted_twice, 0) * (1 - 1 / len(moves))
    effective_pieces = 1 / float(share @ share)
    return _margin(variance, max(effective_pieces - 1, 1), alpha)
