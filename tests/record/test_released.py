"""A folder that a release stored opens whole. `format-1` was written by 0.1.0: never remake it."""

import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.data import load_prepared
from pipeline.data.rolls import rolls_as_json
from pipeline.record import Record
from pipeline.search import run_study
from pipeline.study import read_study


@pytest.fixture
def folder(tmp_path):
    """The study's folder, in a workspace beside the user's files that it was made from."""
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "runs/format-1")
    (data,), (cell,) = folder.glob("data/*"), folder.glob("cells/*.py")
    (tmp_path / "rolls.json").write_bytes(rolls_as_json(load_prepared(data).splits))
    shutil.copy(cell, tmp_path / "minimal_gated.py")
    shutil.copy(folder / "study.yaml", tmp_path)
    return folder


def test_its_results_are_read_and_reported(folder):
    arms = pipeline.arms_frame(folder)
    assert dict(zip(arms.arm, arms.test_nll.round(3), strict=True)) == {"own": 5.362, "gru": 5.369}
    assert len(pipeline.curves_frame(folder)) == 8
    assert "own leads on validation" in pipeline.write_report(folder, pdf=False).read_text()


def test_its_checkpoints_score_as_they_did(folder, tmp_path):
    record = Record(folder)
    assert len(record.trials) == 4
    for trial in record.trials.values():
        cell = record.cell_file(trial)
        scored = pipeline.evaluate(record.checkpoint(trial), tmp_path / "rolls.json", cell=cell)
        assert scored.splits["valid"].nll == pytest.approx(trial.valid_nll, abs=1e-4)


def test_its_study_file_still_fits_it(folder, tmp_path):
    assert run_study(read_study(tmp_path / "study.yaml"), folder) is False


def test_its_trials_train_again_from_the_folder_alone(folder, tmp_path):
    (tmp_path / "rolls.json").unlink()
    again = pipeline.rerun(folder, arm="gru", quiet=True)
    assert again.valid_nll == pytest.approx(again.recorded_valid_nll, abs=1e-3)
