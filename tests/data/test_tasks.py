import pickle

import numpy as np
import pytest

from pipeline.data.tasks import Task
from tests.data.examples import pieces


def draw(task, **shape):
    return Task(task=task, **shape).draw(np.random.default_rng(0), 500)


@pytest.mark.parametrize(
    ("length", "bits", "places"),
    [
        (100, 2, [range(10, 20), range(50, 60)]),
        (25, 2, [range(3, 5), range(13, 15)]),
        (10, 3, [[1], [3], [6]]),
        (50, 3, [range(5, 10), range(15, 20), range(30, 35)]),
    ],
)
def test_temporal_order(length, bits, places):
    batch = draw("temporal_order", length=length, bits=bits)
    inputs = batch.inputs.reshape(500, length)
    found = np.nonzero(inputs < 2)[1].reshape(500, bits)
    assert [set(column) for column in found.T] == [set(each) for each in places]
    words = ["".join(map(str, row[row < 2])) for row in inputs]
    assert batch.targets.tolist() == [int(word, 2) for word in words]
    assert (set(batch.inputs), set(batch.targets)) == (set(range(6)), set(range(2**bits)))


@pytest.mark.parametrize(("task", "answer"), [("addition", np.mean), ("multiplication", np.prod)])
def test_arithmetic(task, answer):
    batch = draw(task, length=50)
    assert set(batch.lengths) == set(range(50, 55))
    for piece, [target] in zip(pieces(batch, "inputs"), batch.targets, strict=True):
        first, second = np.flatnonzero(piece[:, 1])
        assert first < 5 <= second < len(piece) / 2
        assert target == pytest.approx(answer(piece[[first, second], 0]))


def test_permutation():
    batch = draw("permutation", length=20)
    inputs = batch.inputs.reshape(500, 20)
    assert (set(inputs[:, 0]), set(inputs[:, 1:].flat)) == ({0, 1}, set(range(2, 100)))
    np.testing.assert_array_equal(batch.targets, inputs[:, 0])


def test_memorization():
    batch = draw("memorization", length=12)
    patterns = batch.targets.reshape(500, batch.scored).tolist()
    assert len(set(map(tuple, patterns))) == 32
    expected = [pattern + [2] * 12 + [3] + [2] * 5 for pattern in patterns]
    assert batch.inputs.reshape(500, -1).tolist() == expected


def test_held_out_sets_are_fixed_and_training_is_fresh(prepare):
    one, other = (prepare("addition", length=10, updates_per_epoch=7).dataset for _ in range(2))
    assert (len(one.valid), len(one.test), one.train.updates_per_epoch) == (10_000, 10_000, 7)
    np.testing.assert_array_equal(one.test.inputs, other.test.inputs)
    random, fresh = np.random.default_rng(0), pickle.loads(pickle.dumps(one.train.draw))
    batches = [one.valid, one.test, fresh(random, 20), fresh(random, 20)]
    assert len({batch.inputs[:10, 0].tobytes() for batch in batches}) == 4
