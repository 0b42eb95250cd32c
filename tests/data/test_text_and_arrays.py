import unicodedata

import numpy as np
import pytest

from lightning_modules.errors import InputError
from tests.data.examples import pieces

TEXT = "".join(f"{number:02} café 音 🎹 fin de ligne\n"[:19] + "\n" for number in range(20))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ],
    ids=["plain", "windows", "carriage returns", "decomposed"],
)
def test_text_is_split_in_order_however_it_was_saved(tmp_path, prepare, content):
    (tmp_path / "a.txt").write_bytes(content)
    prepared = prepare("a.txt", length=150)
    alphabet = np.array(list(prepared.dataset.encoding["alphabet"]))
    texts = [["".join(alphabet[piece]) for piece in pieces(s)] for s in prepared.splits.values()]
    assert texts == [[TEXT[:150], TEXT[150:300], TEXT[300:360]], [TEXT[360:380]], [TEXT[380:]]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one\ncafé".encode("cp1252"), r"not UTF-8 \(line 2\)"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("plain words".encode("utf-16-le"), "as UTF-16 does"),
        (b"", "is empty"),
        (b"short", "leaves valid empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_refused(tmp_path, prepare, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare("a.txt")


@pytest.fixture
def arrays(tmp_path, prepare):
    def arrays(options=None, /, *unnamed, **named):
        np.savez(tmp_path / "a.npz", *unnamed, **named)
        return prepare("a.npz", **options or {}).dataset

    return arrays


def test_named_stacks_of_binary_pieces_with_lengths(arrays):
    stack = np.random.default_rng(0).random((3, 5, 11)) < 0.5
    dataset = arrays(X_train=stack, X_train_lengths=[5, 2, 3], val=stack[0], Test=stack[1:])
    assert (dataset.layout.kind, dataset.layout.inputs) == ("binary", 11)
    assert dataset.train.targets.dtype == np.uint8
    np.testing.assert_array_equal(dataset.train.targets, [*stack[0], *stack[1, :2], *stack[2, :3]])
    assert (dataset.valid.lengths.tolist(), dataset.test.lengths.tolist()) == ([5], [5, 5])


@pytest.mark.parametrize("symbols", [[-7, 3, 10**12], [-7.0, 3.0, 8.0], ["A", "C", "GT"]])
def test_symbols_are_numbered_in_order(arrays, symbols):
    a, b, c = symbols
    dataset = arrays({"kind": "categorical"}, train_0=[b, a], train_1=[b], valid=[a], test=[c, a])
    assert (dataset.encoding["symbols"], dataset.layout.outputs) == (symbols, 3)
    assert [piece.tolist() for piece in pieces(dataset.train)] == [[1, 0], [1]]
    assert dataset.test.targets.tolist() == [2, 0]
    assert dataset.test.targets.dtype == np.int32


def test_real_columns_are_scaled_by_the_training_split(arrays):
    dataset = arrays(train=[[1.0, 5.5], [5.0, 5.5]], valid=[[3.0, 5.5]], test=[[9.0, 7.5]])
    assert dataset.train.targets.tolist() == [[-1, 0], [1, 0]]
    assert dataset.test.targets.tolist() == [[3, 2]]


def test_one_long_sequence_is_split_in_order(arrays):
    dataset = arrays({"kind": "categorical"}, np.arange(1000))
    assert dataset.train.lengths.tolist() == [200, 200, 200, 100]
    assert dataset.valid.targets.tolist() == list(range(700, 850))
    assert dataset.test.targets.tolist() == list(range(850, 1000))


def test_unnamed_pieces_are_split_by_content(arrays):
    originals = [np.full(number + 1, number) for number in range(20)]
    dataset = arrays({"kind": "categorical"}, *originals, *(p.astype(np.int8) for p in originals))
    members = [set(split.targets) for split in (dataset.train, dataset.valid, dataset.test)]
    assert [len(each) for each in members] == [14, 3, 3]


@pytest.mark.parametrize(
    ("kind", "named", "message"),
    [
        (None, {"x": np.arange(9)}, "needs kind"),
        ("binary", {"x": np.arange(9)}, "has 2 in x, but binary"),
        ("real", {"x": [0.5, np.nan]}, "has nan in x"),
        ("real", {"x": [1j]}, "cannot be real"),
        ("categorical", {"x": [0.5]}, "whole numbers or text"),
        ("categorical", {"x": np.zeros((2, 3, 4))}, r"shape \(2, 3, 4\)"),
        ("real", {"train": np.ones((4, 2)), "test": np.ones((4, 3))}, "2 values in train"),
        ("real", {"train": [1], "labels": [1]}, "has labels, whose name"),
        ("real", {"x": np.ones((2, 3, 1)), "lengths": [3, 4]}, "length that fits"),
        ("real", {"x": np.array([[1], [1, 2]], object)}, "could run code"),
        ("real", {"x": np.ones((0, 2))}, "no frames"),
        ("real", {"x": np.ones((2, 5000))}, "outside 1 to 4,096"),
        ("real", {"train": [1], "test": [1]}, "leaves valid empty"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(arrays, kind, named, message):
    with pytest.raises(InputError, match=f"a.npz .*{message}"):
        arrays({"kind": kind}, **named)
