import dataclasses
import json
import math
import re
import shutil

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_modules.errors import InputError
from pipeline.record import Record, status
from pipeline.record.entries import file_name
from pipeline.record.writer import Writer
from tests.record.results import add_search, begin, epoch, result


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with Writer(folder, "s") as writer:
        search = add_search(writer, "../<b>=1+1 & 50%_x", trials=3, seeds=1)
        curves = [(5, 1, 4), (3, 2, 2), (2, math.nan)]
        trials = [writer.end(begin(writer, search, i), result(c)) for i, c in enumerate(curves)]
        writer.end(begin(writer, search, 0, trials[0]), result([2], assess=True))
    return folder


def files(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def test_all_of_a_result_is_read_back_and_reading_writes_nothing(finished):
    before = files(finished)
    record = Record(finished)
    first, _, diverged, confirm = record.trials.values()
    assert record.state == "complete"
    assert record.winner(*record.searches.values()) == first
    assert (first.valid_nll, first.best_epoch, first.epochs, first.seconds) == (1, 2, 3, 1.5)
    assert first.conditions == result([1]).conditions
    assert record.curve(first) == result([5, 1, 4]).history
    assert record.checkpoint(first).read_bytes() == b"weights"
    assert (diverged.status, record.checkpoint(diverged)) == ("diverged", None)
    written = result([2], assess=True).assessment
    np.testing.assert_equal(vars(record.assessment(confirm)), vars(written))
    assert record.assessment(first) is None
    json.dumps(status(record), allow_nan=False)
    assert files(finished) == before


def test_optunas_own_storage_opens_it(finished):
    backend = optuna.storages.journal.JournalFileBackend(str(finished / "journal.log"))
    storage = optuna.storages.JournalStorage(backend)
    name = optuna.get_all_study_names(storage)[0]
    study = optuna.load_study(study_name=name, storage=storage)
    assert study.best_value == 1
    assert study.best_params == next(iter(Record(finished).trials.values())).params


@settings(max_examples=40)
@given(share=st.floats(0, 1), rubbish=st.sampled_from([b"", b"\0" * 50, b"\0\0\n{}"]))
def test_a_journal_torn_anywhere_holds_whole_trials_and_goes_on(
    finished, tmp_path_factory, share, rubbish
):
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("torn") / "s")
    journal = (folder / "journal.log").read_bytes()
    (folder / "journal.log").write_bytes(journal[: int(share * len(journal))] + rubbish)

    whole, seen = Record(finished).trials, Record(folder).trials
    assert list(seen) == list(whole)[: len(seen)]
    assert all(t == whole[id] or t.status == "running" for id, t in seen.items())
    assert all(t.params == whole[id].params for id, t in seen.items())
    with Writer(folder, "s") as writer:
        added = writer.end(begin(writer, add_search(writer, "new"), 0), result([3]))
    assert Record(folder).trials == seen | {added.id: added}


def test_a_reader_follows_a_running_study(tmp_path):
    with Writer(tmp_path, "s") as writer:
        reader = Record(tmp_path)
        trial = begin(writer, add_search(writer, "a"), 0)
        assert (reader.refresh(), reader.refresh(), reader.state) == ([trial], [], "running")
        writer.add_epochs(trial, [epoch(1, 5), epoch(2, 3)])
        assert reader.refresh() == [
            dataclasses.replace(
                trial, epochs=2, seconds=1.0, valid_nll=3, best_epoch=2, seconds_to_best=1.0
            )
        ]
        with pytest.raises(InputError, match="already running"):
            Writer(tmp_path, "s")
    assert (reader.refresh(), reader.state) == ([], "interrupted")


def test_a_torn_curve_goes_on_with_each_epoch_once(tmp_path):
    with Writer(tmp_path, "s") as writer:
        trial = begin(writer, add_search(writer, "a"), 0)
        writer.add_epochs(trial, [epoch(1, 5), epoch(2, 4), epoch(3, 3)])
    (curve,) = tmp_path.rglob("curve.jsonl")
    curve.write_bytes(curve.read_bytes()[:-20])
    with Writer(tmp_path, "s") as writer:
        writer.add_epochs(trial, [epoch(2, 4), epoch(3, 3), epoch(4, 2)])
    assert [e.valid_nll for e in Record(tmp_path).curve(trial)] == [5, 4, 3, 2]


def test_later_fields_are_passed_over_and_a_later_format_is_refused(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "s")
    manifest = json.loads((folder / "record.json").read_text())
    manifest["searches"][0]["added_later"] = 1
    (folder / "record.json").write_text(json.dumps(manifest))
    assert status(Record(folder)) == status(Record(finished))
    (folder / "record.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(InputError, match="newer rnnstudy"):
        Record(folder)


def test_a_wrong_or_partly_copied_folder_is_named(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "s")
    with pytest.raises(InputError, match=re.escape(f"Did you mean {folder}")):
        Record(tmp_path)
    (folder / "record.json").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="partly copied"):
        Writer(folder, "s")
    (tmp_path / "elsewhere").rename(folder / "record.json")
    (folder / "journal.log").unlink()
    with pytest.raises(InputError, match="partly copied"):
        Record(folder)


@given(st.text(), st.text())
def test_any_text_gives_a_safe_and_distinct_file_name(one, other):
    assert re.fullmatch(r"[a-z0-9_]{1,20}-[0-9a-f]{8}", file_name(one, one))
    assert (file_name(one, one) == file_name(other, other)) == (one == other)
