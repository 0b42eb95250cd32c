import numpy as np
import pytest

from lightning_modules.errors import InputError
from pipeline.data.audio import read_audio
from tests.data.examples import pieces, record, tone


def restored(dataset, frames):
    return frames * dataset.encoding["deviation"] + dataset.encoding["mean"]


@pytest.fixture
def folder(tmp_path):
    """Train and valid are filled, and test is the test's own."""
    record(tmp_path, "train/a.wav", tone() + 0.1)
    record(tmp_path, "valid/a.wav", tone(hertz=300))
    return tmp_path


def test_a_frame_reads_20_samples_and_predicts_the_next_10(folder, prepare):
    ramp = np.arange(1, 1136) / 2000
    record(folder, "test/a.wav", ramp, subtype="FLOAT")
    dataset = prepare(folder).dataset
    assert dataset.test.lengths.tolist() == [48, 48, 11]
    starts = [
        piece + 10 * frame for piece, n in [(0, 48), (500, 48), (1000, 11)] for frame in range(n)
    ]
    read, predicted = (
        restored(dataset, dataset.test.inputs),
        restored(dataset, dataset.test.targets),
    )
    np.testing.assert_allclose(read, [ramp[at : at + 20] for at in starts], atol=1e-6)
    np.testing.assert_allclose(predicted, [ramp[at + 20 : at + 30] for at in starts], atol=1e-6)
    assert dataset.test.inputs.dtype == dataset.test.targets.dtype == np.float32


def test_scaling_comes_from_the_training_split_alone(folder, prepare):
    record(folder, "test/a.wav", tone(level=0.9))
    encoding = prepare(folder).dataset.encoding
    assert (encoding["mean"], encoding["deviation"]) == pytest.approx((0.1, 0.5 / 2**0.5), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "tolerance"),
    [
        ("a.wav", "PCM_U8", 8000, 2e-2),
        ("a.WAV", "PCM_24", 8000, 1e-6),
        ("a.wav", "DOUBLE", 8000, 1e-6),
        ("a.flac", "PCM_16", 8000, 1e-4),
        ("a.Flac", "PCM_24", 44_100, 2e-3),
    ],
)
def test_any_depth_rate_and_channels_give_the_same_sound(
    folder, prepare, name, subtype, rate, tolerance
):
    wanted, cancelling = tone(rate // 8, rate), tone(rate // 8, rate, hertz=700, level=0.3)
    if rate > 8000:
        wanted += tone(rate // 8, rate, hertz=7000, level=0.1)  # too high to keep, and not to alias
    record(folder, f"test/{name}", np.c_[wanted + cancelling, wanted - cancelling], rate, subtype)
    dataset = prepare(folder, length=1000).dataset
    heard = restored(dataset, dataset.test.targets).ravel()
    np.testing.assert_allclose(heard[:-20], tone()[20:-20], atol=tolerance)


def test_short_takes_are_joined_only_within_a_subfolder_and_a_split(folder, prepare):
    for name, samples in {"ann/1": 300, "ann/2": 320, "ann/3": 530, "bob/1": 200}.items():
        record(folder, f"test/{name}.wav", tone(samples))
    assert prepare(folder).dataset.test.lengths.tolist() == [48, 1, 48, 10, 18]


def test_copies_in_another_container_stay_in_one_split(tmp_path, prepare):
    for number in range(10):
        samples = (tone(520 + 10 * number) * 2**15).astype(np.int16)
        record(tmp_path, f"{number}.wav", samples)
        record(tmp_path, f"{number}.flac", np.c_[samples, samples])
    splits = prepare(tmp_path, length=490).splits.values()
    for split in splits:
        np.testing.assert_array_equal(
            *(np.concatenate([*pieces(split)[k::4], *pieces(split)[k + 1 :: 4]]) for k in (0, 2))
        )
    assert [len(split) // 4 for split in splits] == [7, 2, 1]


def test_coarse_samples_are_spread_over_their_step(tmp_path):
    levels = np.random.default_rng(0).integers(-2, 3, 20_000).astype(np.int16)
    record(tmp_path, "a.wav", levels * 256)  # 8 bits of sound in a 16-bit file
    noise = read_audio((tmp_path / "a.wav").read_bytes()).samples * 128 - levels
    counts, _ = np.histogram(noise, bins=10, range=(-0.5, 0.5))
    assert counts.sum() == 20_000
    assert counts.min() > 1800


def test_digital_silence_is_worth_no_more_than_the_floor_allows(tmp_path, prepare):
    record(tmp_path, "train/a.wav", np.r_[tone(), -tone(), np.zeros(20_000)], subtype="FLOAT")
    for split in ("valid", "test"):
        record(tmp_path, f"{split}/a.wav", np.zeros(1000))
    prepared = prepare(tmp_path)
    bound = 10 * np.log(prepared.dataset.layout.min_scale * np.sqrt(2 * np.pi))
    assert list(prepared.baselines.values()) == pytest.approx([bound, bound], abs=0.011)


def test_unusable_recordings_are_named(folder, prepare):
    record(folder, "test/a.wav", tone())
    record(folder, "test/nan.wav", np.full(100, np.nan), subtype="FLOAT")
    record(folder, "test/none.wav", np.zeros(0))
    (folder / "test/text.wav").write_text("not a recording")
    skipped = dict(prepare(folder).skipped)
    assert skipped.pop("test/text.wav").startswith("cannot be read as audio")
    assert skipped == {
        "test/nan.wav": "has samples that are not finite",
        "test/none.wav": "has no samples",
    }


def test_a_silent_training_split_is_refused(folder, prepare):
    record(folder, "train/a.wav", np.zeros(1000))
    record(folder, "test/a.wav", tone())
    with pytest.raises(InputError, match="only silence"):
        prepare(folder)
