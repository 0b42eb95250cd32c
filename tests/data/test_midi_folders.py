import subprocess
import sys
import tarfile

import numpy as np
import pretty_midi
import pytest

from lightning_modules.errors import InputError
from pipeline.data import load, midi
from pipeline.data.options import MidiOptions
from pipeline.data.sources import parse_source
from tests.data.examples import midi_file, note, pieces, tune, write_files


def numbers(prepared):
    """The numbers of the tunes in each split."""
    return {
        name: sorted(int(roll[0].argmax()) - 9 for roll in pieces(split))
        for name, split in prepared.splits.items()
    }


def test_files_are_found_in_any_case_and_depth_and_others_are_ignored(tmp_path, prepare):
    used = ["a.mid", "B.MID", "deep/er/c.Midi", "Étude 練習.kar", "v1.2/e.mid"]
    ignored = [".hidden.mid", "._a.mid", ".git/x.mid", "notes.txt", "a.mid.bak", "a.wav"]
    write_files(tmp_path, {name: tune(number) for number, name in enumerate(used + ignored)})
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    prepared = prepare(tmp_path)
    assert sorted(n for split in numbers(prepared).values() for n in split) == [0, 1, 2, 3, 4]
    assert prepared.skipped == []


@pytest.mark.parametrize("valid", ["valid", "Val", "VALIDATION"])
def test_subfolders_give_the_split(tmp_path, prepare, valid):
    names = ["Train/x/a.mid", "Train/b.mid", f"{valid}/c.mid", "TEST/d.mid", "stray.mid"]
    prepared = prepare(write_files(tmp_path, {name: tune(n) for n, name in enumerate(names)}))
    assert numbers(prepared) == {"train": [0, 1], "valid": [2], "test": [3]}
    assert prepared.skipped == [("stray.mid", "is outside the train, valid and test folders")]


def test_deeper_split_folders_count_only_if_they_hold_every_file(tmp_path, prepare):
    names = ["zip/train/a.mid", "zip/test/b.mid", "zip/test/c.mid", "zip/folk/val/d.mid"]
    write_files(tmp_path, {name: tune(n) for n, name in enumerate(names)})
    assert numbers(prepare(tmp_path)) == {"train": [0], "valid": [3], "test": [1, 2]}
    by_content = prepare(write_files(tmp_path, {"zip/e.mid": tune(4)}))
    assert [len(split) for split in by_content.splits.values()] == [3, 1, 1]


def test_a_copy_of_a_held_out_piece_is_not_trained_on(tmp_path, prepare):
    held = {"train": [0, 1, 2], "valid": [0, 1], "test": [0]}
    files = {
        f"{split}/{n}.mid": tune(n, division=24 * len(held[split]))
        for split in held
        for n in held[split]
    }
    prepared = prepare(write_files(tmp_path, files))
    assert numbers(prepared) == {"train": [2], "valid": [1], "test": [0]}
    assert ("train/1.mid", "is a copy of valid/1.mid") in prepared.skipped
    assert len(prepared.skipped) == 3


def test_a_split_of_nothing_but_copies_is_kept_and_pointed_out(tmp_path, prepare):
    files = {"train/a.mid": tune(0), "valid/b.mid": tune(1), "test/c.mid": tune(0)}
    prepared = prepare(write_files(tmp_path, files))
    assert numbers(prepared) == {"train": [0], "valid": [1], "test": [0]}
    assert prepared.notes == ["Every train file is a copy of a held-out one, so scores flatter."]


def test_the_split_follows_content_and_keeps_copies_together(tmp_path, prepare):
    plain = prepare(write_files(tmp_path / "a", {f"{n}.mid": tune(n) for n in range(20)}))
    split = numbers(plain)
    assert [len(each) for each in split.values()] == [14, 3, 3]
    # Studies that are continued on another machine or release rely on this very split.
    assert (split["valid"], split["test"]) == ([8, 16, 17], [1, 4, 7])

    renamed = {f"x/{99 - n}.mid": tune(n, division=96, kind=0) for n in range(20)}
    assert prepare(write_files(tmp_path / "b", renamed)).digest == plain.digest
    doubled = numbers(prepare(write_files(tmp_path / "a", renamed)))
    assert doubled == {name: sorted(2 * each) for name, each in split.items()}


def test_split_by_folder_keeps_takes_together_and_joins_folders_that_share_one(tmp_path, prepare):
    files = {f"piece{n // 3}/take{n}.mid": tune(n) for n in range(30)}
    files |= {f"piece{k}/again.mid": tune(3 * k + 3) for k in (0, 2, 4, 6, 8)}
    split = numbers(prepare(write_files(tmp_path, files), split_by="folder"))
    pairs = [{n // 6 for n in each} for each in split.values()]
    assert [len(each) for each in pairs] == [3, 1, 1]
    assert set.union(*pairs) == set(range(5))


def test_unusable_files_are_named_and_dropped_notes_counted(tmp_path, prepare):
    files = {f"{n}.mid": tune(n) for n in range(3)}
    files |= {"x/empty.mid": b"", "torn.mid": tune(0)[:30]}
    files |= {"low.mid": midi_file(note(5, 0, 1) + note(60, 0, 1))}
    write_files(tmp_path, files)
    (tmp_path / "gone.mid").symlink_to("nowhere")
    with (tmp_path / "huge.mid").open("wb") as file:
        file.truncate(21_000_000)
    for prepared in (prepare(tmp_path), prepare(tmp_path)):  # read, then cached
        assert prepared.skipped == [
            ("gone.mid", "is not a file"),
            ("huge.mid", "is larger than the limit of 20 MB"),
            ("torn.mid", "is cut short"),
            ("x/empty.mid", "is empty"),
        ]
        assert prepared.notes == ["Notes outside the 88 keys (21 to 108) were dropped: 1."]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/a.mid": tune(0), "test/b.mid": tune(1)}, "leaves valid empty"),
        ({"train/a.mid": tune(0), "val/b.mid": tune(1), "test/c.mid": b"?"}, "test/c.mid, which"),
        ({"a.mid": tune(0), "b.mid": tune(0), "c.mid": tune(1)}, "three distinct pieces"),
        ({"a.mid": b"?"}, "nothing usable: a.mid has no MIDI header"),
    ],
)
def test_an_empty_split_is_an_error(tmp_path, prepare, files, message):
    with pytest.raises(InputError, match=message):
        prepare(write_files(tmp_path, files))


def test_the_cache_follows_content_and_options_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNSTUDY_CACHE", str(tmp_path / "cache"))
    folder = write_files(tmp_path / "midi", {f"{n}.mid": tune(n) for n in range(4)})

    def read(**options):
        calls = []
        source = parse_source({"path": "midi", **options}, tmp_path)
        return load(source, lambda *call: calls.append(call[1:])).digest, calls

    digest, calls = read()
    assert calls == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert read() == (digest, [])
    [kept] = (tmp_path / "cache/prepared").iterdir()
    kept.write_bytes(kept.read_bytes()[:200])
    assert read() == (digest, calls)
    assert read(steps_per_quarter=4)[0] != digest
    write_files(folder, {"0.mid": tune(7)})
    assert read()[0] != digest


def test_parallel_reading_works_from_a_script_with_no_main_guard(tmp_path, prepare):
    write_files(tmp_path / "midi", {f"{n}.mid": tune(n) for n in range(8)} | {"bad.mid": b"?"})
    (tmp_path / "script.py").write_text(
        "import os\n"
        "from pipeline.data import describe, midi_folder\n"
        "os.environ['RNNSTUDY_CACHE'] = 'cache'\n"
        "midi_folder._BYTES_PER_WORKER = 100\n"
        "print(describe.describe('midi', quiet=True).digest)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout.strip(), done.stderr) == (prepare(tmp_path / "midi").digest, "")


@pytest.mark.filterwarnings("ignore:Tempo, Key or Time")
def test_real_files_give_the_notes_that_pretty_midi_finds(public_file):
    with tarfile.open(public_file("nottingham-midi.tar.gz")) as archive:
        members = [member for member in archive if member.isfile()][::40]
        assert len(members) == 26
        for member in members:
            roll, _ = midi.read_midi(archive.extractfile(member).read(), MidiOptions())
            score = pretty_midi.PrettyMIDI(archive.extractfile(member))
            expected = np.zeros_like(roll)
            for each in (each for part in score.instruments for each in part.notes):
                ticks = score.time_to_tick(each.start), score.time_to_tick(each.end)
                start, end = (int(2 * (tick + 0.99) / score.resolution + 0.5) for tick in ticks)
                expected[start : max(end, start + 1), each.pitch - 21] = 1
            np.testing.assert_array_equal(roll, expected, member.name)
