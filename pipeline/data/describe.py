"""What a source holds, before anything is trained on it."""

from dataclasses import dataclass
from pathlib import Path

from lightning_modules.errors import InputError
from lightning_modules.sequences import Layout
from pipeline.data.files import check_output, naming, write_bytes
from pipeline.data.loading import load
from pipeline.data.rolls import rolls_as_json
from pipeline.data.sources import SourceLike, as_source
from pipeline.terminal import display
from pipeline.workspace import PathLike


@dataclass(frozen=True)
class SplitSize:
    pieces: int
    frames: int
    shortest: int
    longest: int


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    domain: str
    layout: Layout
    splits: dict[str, SplitSize]  # a generated task has no fixed training split
    baselines: dict[str, float]  # test NLL
    digest: str
    skipped: list[tuple[str, str]]  # (file, reason)
    notes: list[str]


def describe(
    source: SourceLike,
    *,
    export: PathLike | None = None,
    quiet: bool = False,
) -> Description:
    """Reads a source as a study would. `export` names a JSON file to write its piano rolls to."""
    source = as_source(source)
    out = None if export is None else Path(export).expanduser()
    if out is not None:
        if source.domain != "music":
            raise InputError(f"Only music can be exported, and {source.label} is not music.")
        with naming(out):
            check_output(out, (".json",), [source.path])
    with display(quiet) as shown:
        prepared = load(source, shown.count)
    if out is not None:
        with naming(out):
            write_bytes(out, rolls_as_json(prepared.splits))
    lengths = {name: split.lengths for name, split in prepared.splits.items()}
    return Description(
        name=source.label,
        domain=source.domain,
        layout=prepared.dataset.layout,
        splits={
            name: SplitSize(len(each), int(each.sum()), int(each.min()), int(each.max()))
            for name, each in lengths.items()
        },
        baselines=prepared.baselines,
        digest=prepared.digest,
        skipped=prepared.skipped,
        notes=prepared.notes,
    )
