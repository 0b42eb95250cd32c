import hashlib
import http.server
import importlib.metadata
import io
import socket
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

from lightning_modules.errors import InputError
from pipeline.data.chorales import chorale_notes
from pipeline.data.published import PUBLISHED, Published
from pipeline.data.speech import digest_of_recordings
from tests.data.examples import pieces

TEXT = b"to be, or not to be\n" * 5


@pytest.mark.parametrize(
    ("name", "counts", "frames", "fixed_rate"),
    [
        ("jsb_chorales", [229, 76, 77], [13_807, 4_602, 4_725], 11.06),
        ("nottingham", [694, 173, 170], [176_561, 45_513, 44_463], 10.25),
        ("musedata", [524, 135, 124], [245_202, 82_755, 64_339], 11.51),
        ("piano_midi", [87, 12, 25], [75_911, 8_540, 19_036], 11.05),
    ],
)
def test_the_music_sets(prepare, public_file, name, counts, frames, fixed_rate):
    public_file(name)
    prepared = prepare(name)
    assert [len(split) for split in prepared.splits.values()] == counts
    assert [len(split.targets) for split in prepared.splits.values()] == frames
    assert round(prepared.baselines["fixed_rate"], 2) == fixed_rate


def test_shakespeare(prepare, public_file):
    public_file("shakespeare")
    splits = prepare("shakespeare").splits.values()
    assert [len(split.targets) for split in splits] == [1_003_854, 55_770, 55_770]


def test_spoken_digits(prepare, public_file):
    public_file("spoken_digits")
    dataset = prepare("spoken_digits", length=8000).dataset
    assert dataset.encoding["sample_rate"] == 8000
    assert np.median(dataset.train.lengths) == dataset.train.lengths.max() == 798
    assert len(dataset.train.targets) / len(dataset.test.targets) == pytest.approx(8, rel=0.05)


def test_bach_chorales_are_distinct_and_in_c(prepare):
    rolls = [roll for split in prepare("bach_chorales").splits.values() for roll in pieces(split)]
    assert len({roll[:24].tobytes() for roll in rolls}) == len(rolls) > 340
    assert max(roll.sum(axis=1).max() for roll in rolls) == 4
    # The modal chorales end elsewhere.
    assert np.mean([(roll[-1].argmax() + 21) % 12 == 0 for roll in rolls]) > 0.8


@pytest.mark.parametrize("name", ["bwv66.6", "bwv269", "bwv299", "bwv315", "bwv40.8"])
def test_a_chorale_has_the_notes_that_music21_finds(name):
    import music21

    package = importlib.metadata.distribution("music21")
    path = Path(package.locate_file(f"music21/corpus/bach/{name}.mxl"))
    expected = {
        (each.pitch.midi, beat)
        for each in music21.converter.parse(path, forceSource=True, storePickle=False)
        .flatten()
        .notes
        for beat in range(int(each.offset), int(each.offset) + 9)
        if each.offset <= beat < each.offset + each.quarterLength
    }
    notes = chorale_notes(path)
    assert {(pitch, beat) for pitch, start, end in notes for beat in range(start, end)} == expected


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.files` on loopback, where `shakespeare` is now published."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200 if self.path in server.files else 404)
            self.end_headers()
            self.wfile.write(server.files.get(self.path, b""))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {"/plays": TEXT}, 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        plays = Published("plays.txt", f"{server.address}/plays", hashlib.sha256(TEXT).hexdigest())
        monkeypatch.setitem(PUBLISHED, "shakespeare", plays)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("RNNSTUDY_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("RNNSTUDY_DATA", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_set_is_downloaded_once_and_again_if_damaged(server, prepare, tmp_path, capfd):
    assert prepare("shakespeare").digest == prepare("shakespeare").digest
    assert server.requests == 1
    (tmp_path / "cache/downloads/plays.txt").write_bytes(TEXT[:50])
    assert len(prepare("shakespeare").dataset.train.targets) == 90
    assert server.requests == 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("files", "cause"), [({"/plays": b"other"}, "wrong checksum"), ({}, "answered 404")]
)
def test_a_bad_download_is_not_kept(server, prepare, tmp_path, files, cause):
    server.files = files
    with pytest.raises(InputError, match=cause):
        prepare("shakespeare")
    assert list((tmp_path / "cache/downloads").iterdir()) == []


def test_offline_the_error_says_which_file_to_put_where(server, prepare, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # never listening, so that it refuses
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/plays"
        plays = Published("plays.txt", address, PUBLISHED["shakespeare"].sha256)
        monkeypatch.setitem(PUBLISHED, "shakespeare", plays)
        with pytest.raises(InputError, match="could not be reached") as caught:
            prepare("shakespeare")
        assert f"Save {address} as plays.txt in {tmp_path}/cache/downloads" in str(caught.value)
        (tmp_path / "cache/downloads/plays.txt").write_bytes(TEXT)
        assert len(prepare("shakespeare").dataset.train.targets) == 90


def test_the_data_folder_comes_first_and_is_verified(server, prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("RNNSTUDY_DATA", str(tmp_path))
    (tmp_path / "plays.txt").write_bytes(TEXT)
    assert len(prepare("shakespeare").dataset.train.targets) == 90
    (tmp_path / "plays.txt").write_bytes(TEXT.upper())
    with pytest.raises(InputError, match="differs from the published shakespeare"):
        prepare("shakespeare")
    assert server.requests == 0


def test_spoken_digits_are_verified_by_their_recordings_and_split_by_take(
    server, prepare, monkeypatch
):
    recordings = {}
    for take, samples in [(4, 120), (5, 220), (9, 320), (10, 420)]:
        file = io.BytesIO()
        soundfile.write(file, np.sin(np.arange(samples)) / 2, 8000, format="WAV")
        recordings[f"3_ann_{take}.wav"] = file.getvalue()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in (recordings | {"../README.md": b"changes"}).items():
            member = tarfile.TarInfo(f"digits/recordings/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    digits = Published("d.tar.gz", f"{server.address}/d", digest_of_recordings(recordings))
    monkeypatch.setitem(PUBLISHED, "spoken_digits", digits)

    server.files["/d"] = archive.getvalue()[:-200]
    with pytest.raises(InputError, match="wrong checksum"):
        prepare("spoken_digits")
    server.files["/d"] = archive.getvalue()
    splits = prepare("spoken_digits", length=1000).splits
    lengths = {name: split.lengths.tolist() for name, split in splits.items()}
    assert lengths == {"train": [40], "valid": [52], "test": [10]}
