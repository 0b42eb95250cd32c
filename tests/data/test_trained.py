import json

import numpy as np
import pretty_midi
import pytest
import soundfile

from lightning_modules.errors import InputError
from lightning_modules.settings import Settings
from pipeline.cli import main
from pipeline.data import load
from pipeline.data.sources import parse_source
from pipeline.trained import evaluate, sample
from pipeline.trial import run_trial
from tests.data.examples import drawn, midi_file, note, record, tone, tune, write_files

SOURCES = {
    "music": {"path": "midi", "steps_per_quarter": 4},
    "speech": {"path": "audio", "length": 300},
    "text": {"path": "a.txt", "length": 40},
    "real": {"path": "real.npz", "components": 2},
    "symbols": {"path": "symbols.npz"},
    "task": {"source": "temporal_order", "length": 10, "updates_per_epoch": 2},
}
CELL = """
import torch
from lightning_modules.cells.base import Cell

class Plain(Cell):
    gates = ("candidate",)

    def __init__(self, size):
        super().__init__(size)
        self.recurrent = self.matrix()

    def step(self, x, h):
        return torch.tanh(x.candidate + h @ self.recurrent)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_files(folder, {f"midi/{number}.mid": tune(number) for number in range(10)})
    for number in range(6):
        record(folder, f"audio/{number}.wav", tone(hertz=200 + 10 * number))
    (folder / "a.txt").write_text("abcdé" * 400, encoding="utf-8")
    np.savez(folder / "real.npz", np.random.default_rng(0).normal([100, -5], [1, 0.1], (400, 2)))
    np.savez(folder / "symbols.npz", ["up", "down", "left"] * 200)
    return folder


@pytest.fixture(scope="module")
def train(folder):
    """Trains a small model once, and gives its checkpoint and its result."""
    results = {}

    def train(name, cell="gru"):
        path = folder / f"{name}-{cell[:3]}.ckpt"
        if path not in results:
            values = {"cell": cell, "hidden_size": 8, "epochs": 15, "learning_rate": 0.05}
            settings = Settings.from_mapping(values | ({"epochs": 1} if name == "task" else {}))
            data = load(parse_source(SOURCES[name], folder)).dataset
            results[path] = run_trial(
                settings, data, 0, assess=True, cell_source=CELL, scan="eager"
            )
            path.write_bytes(results[path].checkpoint)
        return path, results[path]

    return train


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("name", SOURCES)
def test_a_model_scores_its_own_data_as_in_training_with_no_options_repeated(train, name):
    checkpoint, result = train(name)
    splits = evaluate(checkpoint, SOURCES[name].get("path", "temporal_order")).splits
    assert splits["valid"].nll == pytest.approx(result.valid_nll, abs=1e-3)
    assert splits["test"].nll == pytest.approx(result.assessment.test_nll, abs=1e-3)
    assert (splits["test"].error_rate is None) == (name != "task")


def test_other_text_is_read_with_the_models_alphabet(train, tmp_path):
    # Its own alphabet would start with the space, and shift every symbol.
    (tmp_path / "b.txt").write_text("abcdé" * 399 + "abcd ", encoding="utf-8")
    found, own = (evaluate(train("text")[0], path) for path in (tmp_path / "b.txt", "a.txt"))
    assert found.splits["train"] == own.splits["train"]
    assert found.notes[0].endswith("unknown: 1.")


def test_other_audio_gets_the_models_rate_and_scaling(train, tmp_path):
    def score(rate, level):
        record(tmp_path, "a.wav", tone(rate // 8, rate, level=level), rate)
        return evaluate(train("speech")[0], tmp_path / "a.wav").splits["test"]

    plain, resampled, quiet = score(8000, 0.5), score(16_000, 0.5), score(8000, 0.1)
    assert resampled.frames == plain.frames == 92
    assert resampled.nll == pytest.approx(plain.nll, abs=0.5)
    assert abs(quiet.nll - plain.nll) > 2


def test_other_arrays_get_the_models_scaling(train, tmp_path):
    np.savez(tmp_path / "b.npz", test=np.load("real.npz")["arr_0"] + [20, 0])
    assert evaluate(train("real")[0], tmp_path / "b.npz").all_nll > 20


def test_other_music_gets_the_models_grid(train, tmp_path):
    checkpoint, _ = train("music")
    (tmp_path / "r.json").write_text(json.dumps({"test": [[[30], [100]]]}))
    rolls = evaluate(checkpoint, {"path": tmp_path / "r.json", "steps_per_quarter": 1})
    assert rolls.splits == evaluate(checkpoint, "midi/0.mid").splits
    assert rolls.splits["test"].frames == 8
    assert (
        "only if these rolls have steps_per_quarter: 4"
        in evaluate(checkpoint, tmp_path / "r.json").notes[-1]
    )


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("music", "a.txt", "trained on music, and a is text"),
        ("task", "addition", "trained on temporal_order, not addition"),
        ("task", {"source": "temporal_order", "bits": 3}, "needs bits: 2"),
        ("music", {"path": "midi", "frames_per_second": 5}, "needs steps_per_quarter: 4"),
        ("speech", {"path": "audio", "sample_rate": 4000}, "needs sample_rate: 8000"),
        ("real", "symbols.npz", "cannot be real"),
        ("symbols", "other.npz", "symbol 'right', which the model's data lacked"),
        ("real", "wide.npz", "3 values a frame, and the model 2"),
    ],
)
def test_data_of_another_kind_is_refused(train, name, source, message):
    np.savez("other.npz", ["up", "right"])
    np.savez("wide.npz", np.ones((5, 3)))
    with pytest.raises(InputError, match=message):
        evaluate(train(name)[0], source)


def test_pretty_midi_reads_a_sample_back_with_the_start_that_it_continues(train, tmp_path):
    write_files(tmp_path, {"start.mid": midi_file(note(61, 0.25, 0.75) + note(63, 0.75, 9))})
    options = {"frames": 50, "start": tmp_path / "start.mid", "start_frames": 4}
    roll = sample(train("music")[0], tmp_path / "out.mid", **options)
    assert (roll.shape, drawn(roll[:4])) == ((54, 88), {61: ".##.", 63: "...#"})
    assert roll[4:].any()
    heard = pretty_midi.PrettyMIDI(str(tmp_path / "out.mid")).get_piano_roll(fs=8 * 100)
    middles = heard[21:109, 50::100].T > 0
    np.testing.assert_array_equal(middles, roll[: len(middles)])
    assert not roll[len(middles) :].any()


def test_the_seed_fixes_a_sample(train):
    one, again, other = (sample(train("music")[0], frames=40, seed=seed) for seed in (1, 1, 2))
    assert (one == again).all()
    assert (one != other).any()


def test_speech_is_written_as_a_wav_at_the_datas_rate_and_level(train, tmp_path):
    options = {"frames": 30, "start": "audio/0.wav", "start_frames": 10}
    waveform = sample(train("speech")[0], tmp_path / "out.wav", **options)
    heard, rate = soundfile.read(tmp_path / "out.wav")
    assert (rate, len(heard)) == (8000, 400)
    np.testing.assert_allclose(heard, waveform, atol=1e-4)
    np.testing.assert_allclose(heard[:100], tone(100), atol=1e-4)
    assert 0.1 < heard[100:].std() < 0.6


def test_text_continues_a_prompt(train, tmp_path):
    words = sample(train("text")[0], tmp_path / "out.txt", frames=7, prompt="abc", temperature=0.01)
    assert words == (tmp_path / "out.txt").read_text(encoding="utf-8") == "abcdéabcdé"


def test_arrays_are_sampled_in_the_datas_own_units(train, tmp_path):
    sample(train("real")[0], tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["sample"].mean(axis=0) == pytest.approx(
        [100, -5], rel=0.02
    )
    words = sample(
        train("symbols")[0], frames=2, start="symbols.npz", start_frames=4, temperature=0.01
    )
    assert words.tolist() == ["up", "down", "left"] * 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("task", {}, "nothing to sample"),
        ("music", {"out": "x.wav"}, "must end in .mid"),
        ("music", {"out": "midi/0.mid", "start": "midi/0.mid"}, "would be overwritten"),
        ("music", {"start": "a.txt"}, "a.txt has no MIDI header"),
        ("music", {"prompt": "abc"}, "Only a text model"),
        ("music", {"frames": 10**9}, "frames must be at most"),
        ("music", {"temperature": 0}, "temperature must be at least"),
        ("text", {"prompt": "abz"}, "has 'z'"),
    ],
)
def test_a_sample_that_cannot_be_made_is_refused(train, name, options, message):
    with pytest.raises(InputError, match=message):
        sample(train(name)[0], **options)


def test_a_users_cell_runs_only_when_its_file_is_given(train, folder):
    checkpoint, result = train("text", "own.py:Plain")
    (folder / "own.py").write_text(CELL)
    with pytest.raises(InputError, match="--cell"):
        evaluate(checkpoint, "a.txt")
    found = evaluate(checkpoint, "a.txt", cell="own.py")
    assert found.splits["valid"].nll == pytest.approx(result.valid_nll, abs=1e-4)
    assert len(sample(checkpoint, frames=5, cell="own.py:Plain")) == 5


def test_the_commands(train, tmp_path, capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        return capsys.readouterr()

    write_files(tmp_path, {f"{n}.mid": tune(n) for n in range(3)} | {"\x1b[2Jbad.mid": b"?"})
    said = run("data", tmp_path, "--set", "steps_per_quarter=3").out
    assert "Skipped \\x1b[2Jbad.mid: it has no MIDI header." in said
    assert "train 1 6 6 6" in " ".join(said.split())
    described = json.loads(run("data", "{source: permutation, length: 12}", "--json").out)
    assert described["splits"]["test"]["frames"] == 120_000

    checkpoint, result = train("music")
    scores = json.loads(run("evaluate", checkpoint, "midi", "--json").out)
    assert scores["test_nll"] == pytest.approx(result.assessment.test_nll, abs=1e-3)
    assert f"all 10 80 {scores['all_nll']:.4f}" in " ".join(
        run("evaluate", checkpoint, "midi").out.split()
    )
    assert "is text" in run("evaluate", checkpoint, "a.txt", status=2).err

    run("sample", checkpoint, "--out", tmp_path / "new/one.mid", "--frames", 30, "--seed", 3)
    sample(checkpoint, tmp_path / "two.mid", frames=30, seed=3)
    assert (tmp_path / "new/one.mid").read_bytes() == (tmp_path / "two.mid").read_bytes()
