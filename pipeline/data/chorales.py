"""Bach's four-part chorales, from the MusicXML files that come with music21."""

import importlib.metadata
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pipeline.data.music import music_dataset, roll_of_notes
from pipeline.data.prepared import Prepared, Progress, cached
from pipeline.data.splits import content_digest, deal, split_by_content

_VOICES = ["Soprano", "Alto", "Tenor", "Bass"]
_SEMITONES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_PHRASE = 4  # frames


def read_chorales(progress: Progress) -> Prepared:
    music21 = importlib.metadata.distribution("music21")
    folder = Path(str(music21.locate_file("music21/corpus/bach")))
    return cached(["bach_chorales", music21.version], lambda: _prepare(folder, progress))


def _prepare(folder: Path, progress: Progress) -> Prepared:
    paths = sorted(folder.glob("bwv*.mxl"), key=lambda path: path.name)
    rolls: list[np.ndarray] = []
    phrases_seen: set[bytes] = set()
    for done, path in enumerate(paths, 1):
        if (notes := chorale_notes(path)) is not None:
            roll, _ = roll_of_notes(notes, to_c=True)
            phrases = _phrases(roll)
            if len(phrases & phrases_seen) < len(phrases) / 2:
                rolls.append(roll)
                phrases_seen |= phrases
        progress("Reading chorales", done, len(paths))
    splits = split_by_content([content_digest(roll) for roll in rolls])
    return Prepared(music_dataset(deal(rolls, splits), {"steps_per_quarter": 1, "key": "c"}))


def _phrases(roll: np.ndarray) -> set[bytes]:
    """Runs of chords, in no key. Bach reused settings under other numbers, with small changes."""
    chords = [np.flatnonzero(frame) for frame in roll]
    runs = (np.concatenate(chords[at : at + _PHRASE]) for at in range(len(roll) - _PHRASE + 1))
    return {(run - run[:1]).tobytes() for run in runs}


def chorale_notes(path: Path) -> np.ndarray | None:
    """The notes that sound on each quarter, as `roll_of_notes` takes them; None unless for SATB.

    These scores need little of MusicXML, and reading that little is over ten times as quick as
    building music21's objects.
    """
    with zipfile.ZipFile(path) as archive:
        name = next(n for n in archive.namelist() if n.endswith("xml") and "META-INF" not in n)
        score = ElementTree.fromstring(archive.read(name))
    if [part.text for part in score.iter("part-name")] != _VOICES:
        return None
    notes = []
    for part in score.iterfind("part"):
        quarter, now = int(part.findtext("measure/attributes/divisions", "")), 0
        start = 0
        for event in part.iterfind("measure/*"):
            duration = int(event.findtext("duration", "0"))
            if event.find("chord") is None:
                start, now = now, now + (-duration if event.tag == "backup" else duration)
            first, end = -(-start // quarter), -(-(start + duration) // quarter)
            if (pitch := event.find("pitch")) is not None and end > first:
                octave, alter = int(pitch.findtext("octave", "")), pitch.findtext("alter", "0")
                natural = 12 * (octave + 1) + _SEMITONES[pitch.findtext("step", "")]
                notes.append((natural + round(float(alter)), first, end))
    return np.array(notes, np.int64)
