"""What can be done with a checkpoint: score other data, and sample."""

import functools
import shlex
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_modules.errors import InputError
from lightning_modules.fields import Checked, bounded
from lightning_modules.sequences import Layout
from pipeline.data import text
from pipeline.data.alike import read_alike
from pipeline.data.files import check_output, naming, read_bytes, write_bytes
from pipeline.data.music import MAX_ROLL_FRAMES
from pipeline.data.samples import Medium, Text, medium_of
from pipeline.data.sources import SourceLike, as_source
from pipeline.terminal import display
from pipeline.workspace import PathLike

if TYPE_CHECKING:
    from lightning_modules.checkpoint import Trained


@dataclass(frozen=True, kw_only=True)
class SplitScore:
    nll: float
    nll_per_piece: float  # the mean of the pieces' means
    pieces: int
    frames: int  # those scored
    error_rate: float | None  # generated tasks only


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    name: str
    splits: dict[str, SplitScore]  # those that have pieces
    skipped: list[tuple[str, str]]  # (file, reason)
    notes: list[str]

    @property
    def all_nll(self) -> float:
        """Over every split: the figure for data that the model has never seen."""
        scores = self.splits.values()
        return sum(each.nll * each.frames for each in scores) / sum(each.frames for each in scores)


def evaluate(
    checkpoint: PathLike,
    source: SourceLike,
    *,
    data: str | None = None,
    arm: str | None = None,
    at: Mapping[str, Any] | None = None,
    cell: PathLike | None = None,
    quiet: bool = False,
) -> Evaluation:
    """Scores each split of a source, prepared as the model's own data was.

    `checkpoint` may be a study's folder, from which `data`, `arm` and `at` select as for `best`.
    `cell` is the file of a user's own cell. No code is run unless it is given.
    """
    source = as_source(source)
    splits: dict[str, SplitScore] = {}
    with display(quiet) as shown:
        shown.show("Loading the model")
        trained = _open(checkpoint, cell, data, arm, at)
        prepared = read_alike(source, trained.domain, trained.encoding, shown.count)
        for name, sequences in prepared.splits.items():
            shown.show(f"Scoring the {name} split")
            score = trained.score(sequences)
            splits[name] = SplitScore(
                nll=score.nll,
                nll_per_piece=score.nll_per_piece,
                pieces=len(sequences),
                frames=int(sequences.scored_frames.sum()),
                error_rate=score.error_rate if trained.domain == "task" else None,
            )
    if not splits:
        raise InputError(f"{source.label} is too short to give a frame to score.")
    return Evaluation(
        name=source.label, splits=splits, skipped=prepared.skipped, notes=prepared.notes
    )


@dataclass(frozen=True, kw_only=True)
class _Sampling(Checked):
    frames: int | None = bounded(None, at_least=1, at_most=MAX_ROLL_FRAMES)
    start_frames: int | None = bounded(None, at_least=1, at_most=MAX_ROLL_FRAMES)
    seed: int = bounded(0, at_least=0, below=2**63)
    temperature: float = bounded(1.0, at_least=0.001, at_most=100)


def sample(
    checkpoint: PathLike,
    out: PathLike | None = None,
    *,
    frames: int | None = None,
    seed: int = 0,
    temperature: float = 1.0,
    start: PathLike | None = None,
    start_frames: int | None = None,
    prompt: str | None = None,
    data: str | None = None,
    arm: str | None = None,
    at: Mapping[str, Any] | None = None,
    cell: PathLike | None = None,
    quiet: bool = False,
) -> Any:
    """Draws `frames` new frames, after the start of the file `start` or a text model's `prompt`.

    Returns the start and the new frames together, as a roll, a waveform, a string or an array, and
    writes them to `out` as MIDI, WAV, text or .npz. The model is named as for `evaluate`.
    """
    asked = _Sampling(frames=frames, start_frames=start_frames, seed=seed, temperature=temperature)
    if start is not None and prompt is not None:
        raise InputError("A start and a prompt both say what to continue. Keep one.")
    if start is None and start_frames is not None:
        raise InputError("start_frames needs a start: the file to take them from.")
    with display(quiet) as shown:
        shown.show("Loading the model")
        trained = _open(checkpoint, cell, data, arm, at)
    medium = medium_of(trained.domain, trained.encoding)
    start, out = (None if path is None else Path(path).expanduser() for path in (start, out))
    if out is not None:
        with naming(out):
            check_output(out, medium.suffixes, [start])

    prefix = _no_frames(trained.network.layout) if prompt is None else _prompt(medium, prompt)
    if start is not None:
        with naming(start):
            prefix = medium.read(start)[: asked.start_frames or medium.start_frames]
    from lightning_modules.probes import generate

    count = asked.frames or medium.frames
    with display(quiet) as shown:
        on_frame = functools.partial(shown.count, "Drawing frames", total=count)
        new = generate(trained.network, prefix, count, asked.seed, asked.temperature, on_frame)
    decoded = medium.decode(np.concatenate([prefix, new]))
    if out is not None:
        with naming(out):
            write_bytes(out, medium.file(decoded))
    return decoded


def _no_frames(layout: Layout) -> np.ndarray:
    if layout.kind == "categorical":
        return np.zeros(0, np.int32)
    return np.zeros((0, layout.outputs), np.uint8 if layout.kind == "binary" else np.float32)


def _prompt(medium: Medium, prompt: str) -> np.ndarray:
    if not isinstance(medium, Text):
        raise InputError("Only a text model takes a prompt. Give a file as the start.")
    prompt = unicodedata.normalize("NFC", prompt)
    if unknown := sorted(set(prompt) - set(medium.encoding["alphabet"])):
        raise InputError(f"The prompt has {unknown[0]!r}, which the model's text lacked.")
    return medium.encode(prompt)


def _winner(folder: Path, cell: PathLike | None, *selectors: Any) -> Path:
    from pipeline.record import Record
    from pipeline.winners import best_trial

    record = Record(folder)
    trial = best_trial(record, *selectors)
    if cell is None and (kept := record.cell_file(trial)):
        name, option = trial.config["cell"]["name"], shlex.join(["--cell", str(kept)])
        raise InputError(f"This model uses the cell {name}. To run the study's copy, add {option}")
    checkpoint = record.checkpoint(trial)
    assert checkpoint
    return checkpoint


def _open(checkpoint: PathLike, cell: PathLike | None, *selectors: Any) -> "Trained":
    checkpoint = Path(checkpoint).expanduser()
    if checkpoint.is_dir():
        checkpoint = _winner(checkpoint, cell, *selectors)
    elif not checkpoint.is_file():  # said before torch's slow import
        raise InputError(f"{checkpoint} is neither a checkpoint nor a study's folder.")
    elif any(selectors):
        raise InputError("A checkpoint is one model. Leave out --data, --arm and --at.")
    source = None
    if cell is not None:
        file = str(cell).rpartition(":")[0]  # the checkpoint knows the class
        path = Path(file if file.endswith(".py") else cell).expanduser()
        with naming(path):
            source = text.decode(read_bytes(path, 10))

    from lightning_modules.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint, source)
