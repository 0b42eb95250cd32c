import subprocess
import sys

import numpy as np
import pytest

from lightning_modules.errors import InputError, SettingError
from pipeline.data import load, load_prepared, prepared, save_prepared
from pipeline.data.sources import parse_source, tell_apart
from tests.data.examples import record, tone, tune, write_files


@pytest.fixture
def parse(tmp_path):
    names = ["my tunes/a.mid", "old/my tunes/a.mid", "v1.2/a.WAV", "a.txt", "a.csv", "none/a.csv"]
    write_files(tmp_path, dict.fromkeys([*names, "both/a.mid", "both/a.wav", "both/b.wav"], b""))
    return lambda value: parse_source(value, tmp_path)


@pytest.mark.parametrize(
    ("value", "label", "domain", "published"),
    [
        ("JSB_Chorales", "jsb_chorales", "music", "jsb_chorales"),
        ("Piano-midi", "piano_midi", "music", "piano_midi"),
        ({"name": "bach_chorales"}, "bach_chorales", "music", None),
        ({"source": "addition", "length": 50.0}, "addition,length=50", "task", None),
        ({"source": "addition", "updates_per_epoch": 5}, "addition", "task", None),
        ("my tunes/", "my tunes", "music", None),
        ({"path": "my tunes", "name": 2024, "key": "C"}, "2024", "music", None),
        ({"path": "both", "format": "audio"}, "both", "speech", None),
        ("v1.2", "v1.2", "speech", None),
        ("a.txt", "a", "text", None),
    ],
)
def test_sources_as_people_write_them(parse, tmp_path, value, label, domain, published):
    source = parse(value)
    assert (source.label, source.domain, source.published) == (label, domain, published)
    assert parse_source(source.to_mapping(), tmp_path / "elsewhere") == source


def test_a_path_may_start_at_home_and_a_recorded_one_need_not_exist(parse, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "old"))
    assert parse("~/my tunes").path == tmp_path / "old/my tunes"
    gone = parse(parse("a.txt").to_mapping() | {"path": "gone.txt"})
    with pytest.raises(InputError, match=r"gone\.txt does not exist"):
        load(gone)


@pytest.mark.parametrize(
    ("value", "key", "message"),
    [
        ("notingham", "source", "Did you mean nottingham"),
        ({"path": "absent"}, "path", "does not exist"),
        ({"path": None}, "path", "must be a name or a path"),
        ({"length": 5}, "source", "must say where"),
        ({"source": "addition", "path": "a.txt"}, "path", "Keep one"),
        ({"source": "addition", "lenght": 50}, "lenght", "Did you mean length"),
        ({"source": "addition", "length": 10**9}, "length", "at most 10,000"),
        ({"source": "nottingham", "pedal": True}, "pedal", "not an option of nottingham"),
        ({"path": "my tunes", "key": "D"}, "key", "cannot be 'D'"),
        (
            {"path": "my tunes", "steps_per_quarter": 4, "frames_per_second": 9},
            "frames_per_second",
            "Keep",
        ),
        ("a.csv", "source", "does not end in"),
        ("none", "source", "no MIDI, WAV or FLAC"),
        ("both", "source", "Add format"),
    ],
)
def test_a_bad_source_names_its_key_and_cause(parse, value, key, message):
    with pytest.raises(SettingError, match=message) as caught:
        parse(value)
    assert caught.value.key == key


def test_a_sweep_changes_options_and_leaves_them_out_of_the_label(parse):
    swept = parse({"source": "temporal_order", "length": 50, "bits": 3}).at({"length": 20})
    assert (swept.label, swept.options.length, swept.options.bits) == (
        "temporal_order,bits=3",
        20,
        3,
    )
    assert parse("my tunes").at({"frames_per_second": 10}).options.steps_per_quarter is None


def test_default_labels_are_unique_and_earlier_ones_never_change(parse):
    values = [
        "my tunes",
        "old/my tunes",
        "addition",
        {"source": "addition", "updates_per_epoch": 5},
    ]
    labels = [source.label for source in tell_apart(list(map(parse, values)))]
    assert labels == ["my tunes", "old-my tunes", "addition", "addition,updates_per_epoch=5"]


def test_parsing_imports_nothing_heavy():
    code = "import sys, pipeline.data.sources; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("origin", ["midi", "audio", "a.txt", "a.npz", "memorization"])
def test_prepared_data_is_saved_whole(tmp_path, prepare, origin):
    write_files(tmp_path, {f"midi/{n}.mid": tune(n) for n in range(3)} | {"midi/é.mid": b"?"})
    for number in range(3):
        record(tmp_path, f"audio/{number}.wav", tone(600 + number))
    (tmp_path / "a.txt").write_text("déjà vu " * 9, encoding="utf-8")
    np.savez(tmp_path / "a.npz", np.eye(11, dtype=bool))
    before = prepare(origin)
    save_prepared(before, tmp_path / "kept")
    after = load_prepared(tmp_path / "kept")
    for name in ("digest", "baselines", "skipped", "notes"):
        assert getattr(after, name) == getattr(before, name)
    assert after.dataset.layout == before.dataset.layout
    for name, split in before.splits.items():
        for part, value in vars(split).items():
            np.testing.assert_array_equal(getattr(after.splits[name], part), value, strict=True)
    if origin == "memorization":
        assert after.dataset.train.draw.__self__ == before.dataset.train.draw.__self__


def test_prepared_data_of_a_later_release_is_refused(tmp_path, prepare, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(prepared, "FORMAT_VERSION", prepared.FORMAT_VERSION + 1)
        save_prepared(prepare("addition", length=10), tmp_path / "kept")
    with pytest.raises(InputError, match="later release"):
        load_prepared(tmp_path / "kept")
