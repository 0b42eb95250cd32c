"""The intervals, by simulation of studies whose truth is known."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.statistics import Scores, difference, expected_best, nll_interval, solves_more_often

STUDIES = 1500
NOISE = 2.5 * np.sqrt(0.05 * 0.95 / STUDIES)  # of a rate of 5% over that many

# Deviations of what a seed, a piece, an arm on a piece, and a seed on a piece add to the mean NLL.
WORLDS = {
    "pieces dominate": (0.005, 0.8, 0.15, 0.03),
    "seeds dominate": (0.2, 0.05, 0.01, 0.03),
    "both": (0.03, 0.3, 0.15, 0.2),
}


def simulate(random, truths, seeds, pieces, world):
    """Each arm's [seeds, pieces] of summed NLL, and the pieces' frames, of very unlike lengths."""
    by_seed, by_piece, by_arm, rest = WORLDS[world]
    frames = np.ceil(random.lognormal(4, 0.8, pieces))
    shared = random.normal(0, by_piece, pieces)
    means = (
        truth
        + shared
        + random.normal(0, by_arm, pieces)
        + random.normal(0, by_seed, (seeds, 1))
        + random.normal(0, rest, (seeds, pieces))
        for truth in truths
    )
    return [mean * frames for mean in means], frames


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(("seeds", "pieces"), [(2, 77), (3, 25), (5, 77), (10, 170)])
def test_intervals_cover_as_they_claim(world, seeds, pieces):
    random, own, gaps = np.random.default_rng(0), [], []
    for _ in range(STUDIES):
        (first, second), frames = simulate(random, [8.5, 8.0], seeds, pieces, world)
        low, high = nll_interval(first, frames)
        gap = difference(Scores(first, frames), Scores(second, frames))
        own.append(low < 8.5 < high)
        gaps.append(gap.low < 0.5 < gap.high)
    assert min(np.mean(own), np.mean(gaps)) > 0.95 - NOISE
    if seeds >= 5:  # nor are they needlessly wide
        assert max(np.mean(own), np.mean(gaps)) < 0.985


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("seeds", [3, 5])
def test_any_pair_of_seven_equal_arms_is_seldom_called_different(world, seeds):
    random, alarms = np.random.default_rng(1), 0
    for _ in range(STUDIES // 3):
        arms, frames = simulate(random, [8.0] * 7, seeds, 77, world)
        pairs = itertools.combinations([Scores(arm, frames) for arm in arms], 2)
        alarms += any(difference(*pair, arms=7).clear for pair in pairs)
    assert alarms / (STUDIES // 3) < 0.05 + NOISE


def test_pairing_finds_a_gap_that_each_arms_own_interval_hides():
    random, found, overlaps = np.random.default_rng(2), 0, 0
    for _ in range(200):
        (worse, better), frames = simulate(random, [8.2, 8.0], 3, 77, "pieces dominate")
        found += difference(Scores(worse, frames), Scores(better, frames), arms=7).low > 0
        overlaps += nll_interval(worse, frames)[0] < nll_interval(better, frames)[1]
    assert min(found, overlaps) > 190


def test_where_only_seeds_vary_it_is_welchs_interval():
    first, second, frames = [8.1, 8.3, 8.2, 8.6], [8.0, 8.05, 7.9], np.array([10.0, 20, 30])
    gap = difference(*(Scores(np.outer(nlls, frames), frames) for nlls in (first, second)))
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (gap.low, gap.high) == pytest.approx(expected)


def test_one_seed_or_one_piece_gives_no_interval():
    for shape in (1, 9), (9, 1):
        nll, frames = np.random.default_rng(0).random(shape), np.ones(shape[1])
        assert nll_interval(nll, frames) is None
        assert difference(Scores(nll, frames), Scores(nll + 1, frames)) is None


@given(*[st.integers(0, 8)] * 4, st.integers(2, 7))
def test_success_rates_are_compared_by_fishers_test(solved, unsolved, other, other_unsolved, arms):
    p = stats.fisher_exact([[solved, unsolved], [other, other_unsolved]], "greater").pvalue
    found = solves_more_often((solved, solved + unsolved), (other, other + other_unsolved), arms)
    assert found == (p <= 0.05 / (arms * (arms - 1)) * (1 + 1e-9))


@given(st.lists(st.floats(1, 9) | st.just(np.inf), max_size=6), st.integers(1, 7))
def test_expected_best_is_the_mean_over_all_subsets(values, budget):
    values = [5.0, *values]
    budget = min(budget, len(values))
    bests = [min(s) for s in itertools.combinations(values, budget) if min(s) < np.inf]
    assert expected_best(np.array(values), np.array([budget])) == pytest.approx([np.mean(bests)])
