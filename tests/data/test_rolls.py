import json
import os
import pickle

import numpy as np
import pytest
import scipy.io

from lightning_modules.errors import InputError
from pipeline.data.describe import describe
from tests.data.examples import drawn, pieces

PIECES = {
    "train": [[[60, 64], [], [21, 108]], [[62], [62]]],
    "valid": [[[65], [67]]],
    "test": [[[48, 72], [], []]],
}
EXPECTED = {
    "train": [{21: "..#", 60: "#..", 64: "#..", 108: "..#"}, {62: "##"}],
    "valid": [{65: "#.", 67: ".#"}],
    "test": [{48: "#..", 72: "#.."}],
}


def rolls(prepared):
    return {name: list(map(drawn, pieces(split))) for name, split in prepared.splits.items()}


def each_piece(change):
    return {name: [change(piece) for piece in split] for name, split in PIECES.items()}


def dense(piece):
    return np.array([np.isin(np.arange(21, 109), frame) for frame in piece])


def objects(items):
    return np.fromiter(items, object)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(PIECES).encode(),
        json.dumps(PIECES, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(PIECES).replace("valid", "Validation").encode("utf-16"),
        json.dumps(each_piece(lambda p: [[*map(float, f), None, -1, np.nan] for f in p])).encode(),
        json.dumps(each_piece(lambda p: dense(p).astype(int).tolist()) | {"about": "x"}).encode(),
    ],
    ids=["plain", "windows", "utf-16", "voices at rest", "dense"],
)
def test_json(tmp_path, prepare, content):
    (tmp_path / "Rolls.JSON").write_bytes(content)
    assert rolls(prepare("Rolls.JSON")) == EXPECTED


def test_matlab(tmp_path, prepare):
    splits = each_piece(lambda piece: dense(piece).astype(float))
    scipy.io.savemat(tmp_path / "r.mat", {f"{k}data": objects(v) for k, v in splits.items()})
    assert rolls(prepare("r.mat")) == EXPECTED


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "form",
    [
        lambda piece: [tuple(map(np.int64, frame)) for frame in piece],
        lambda piece: [np.array(frame, ">i2") for frame in piece],
        lambda piece: objects(piece),
        lambda piece: np.asfortranarray(dense(piece)),
    ],
)
def test_pickles(tmp_path, prepare, protocol, form):
    (tmp_path / "r.pkl").write_bytes(pickle.dumps(each_piece(form), protocol))
    assert rolls(prepare("r.pkl")) == EXPECTED


def test_a_python_2_pickle_of_numpy_scalars(tmp_path, prepare):
    dtype = b"cnumpy\ndtype\n(S'f8'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
    # 60.0 and 47.0. The second has a byte over 127, which is not text to Python 3.
    notes = [rb"\x00\x00\x00\x00\x00\x00N@", rb"\x00\x00\x00\x00\x00\x80G@"]
    frame = b"".join(b"cnumpy.core.multiarray\nscalar\n(%bS'%b'\ntR" % (dtype, n) for n in notes)
    splits = b"".join(b"S'%b'\n(((%btll" % (name.encode(), frame) for name in PIECES)
    (tmp_path / "r.pickle").write_bytes(b"(%bd." % splits)
    assert rolls(prepare("r.pickle")) == {name: [{47: "#", 60: "#"}] for name in PIECES}


def test_a_pickle_runs_no_code(tmp_path, prepare):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for hidden in (Intruder(), objects([Intruder()])):
        (tmp_path / "r.pkl").write_bytes(pickle.dumps(PIECES | {"x": hidden}))
        with pytest.raises(InputError, match=r"asks to run \w+\.mkdir"):
            prepare("r.pkl")
    assert not (tmp_path / "ran").exists()


def test_dropped_notes_and_empty_pieces_are_reported(tmp_path, prepare):
    (tmp_path / "r.json").write_text(json.dumps(PIECES | {"valid": [[], [[65, 20], [67, 109]]]}))
    prepared = prepare("r.json")
    assert rolls(prepared) == EXPECTED
    assert prepared.skipped == [("valid piece 1", "has no frames")]
    assert prepared.notes[0].endswith("dropped: 2.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"train": [\n[[60]]', "cannot be read as JSON.*line 2"),
        ("[" * 100_000, "cannot be read as JSON"),
        ("[[[60]]]", "must hold train, valid and test"),
        ('{"train": [], "train": []}', "one key twice"),
        ('{"val": [], "valid": []}', "two valid splits"),
        ('{"train": 3}', "list of pieces under train"),
        ('{"train": [[60, 62]]}', "number 1 of train has a frame that is not a list"),
        ('{"train": [[[60]], [["C4"]]]}', "number 2 of train has a note that is not a number"),
        ('{"train": [[[60.5]]]}', "60.5, which is not a MIDI note"),
        ('{"train": [[[440]]]}', "440, which is not a MIDI note"),
        (json.dumps({"train": [[[0] * 127 + [1]]]}), "128 zeros and ones, not 88"),
        (json.dumps({"train": [[[0] * 87 + [90]]]}), "not only zeros and ones"),
        ('{"train": [[[60]]], "test": [[[60]]]}', "leaves valid empty"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, prepare, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=f"r.json .*{message}"):
        prepare("r.json")


def test_export_writes_the_json_layout_and_never_over_its_source(tmp_path):
    (tmp_path / "r.pkl").write_bytes(pickle.dumps(PIECES))
    describe(tmp_path / "r.pkl", export=tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text()) == PIECES
    with pytest.raises(InputError, match="would be overwritten"):
        describe(tmp_path / "r.json", export=tmp_path / "r.json")


def test_the_json_and_matlab_chorales_load_identically(prepare, public_file):
    one, other = (
        prepare(public_file("jsb-chorales-quarter.json")),
        prepare(public_file("jsb_chorales")),
    )
    assert rolls(one) == rolls(other) == rolls(prepare("jsb_chorales"))
    assert one.digest == other.digest
