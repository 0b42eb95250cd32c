"""Checks a study as far as can be done without training or reading its data."""

from dataclasses import dataclass

from lightning_modules.cells.choice import cell_builder
from lightning_modules.errors import InputError
from lightning_modules.network import trial_size
from lightning_modules.sequences import Layout
from pipeline.study import Search, Sets, Study, read_study
from pipeline.workspace import PathLike

_PIANO_ROLL = Layout(kind="binary", inputs=88, outputs=88)
_SHAPE = ("hidden_size", "parameter_budget", "layers", "readout_layers", "readout_size", "direct")

Size = tuple[int, int]  # width, trainable parameters


@dataclass(frozen=True)
class Plan:
    study: Study
    # By `Search.key`: the nets at the ends of its ranges. Only music has a known frame.
    sizes: dict[str, list[Size]]


def check(study: PathLike, *, sets: Sets = ()) -> Plan:
    """Validates a study file, and builds each arm's net to learn its size."""
    plan = read_study(study, sets)
    known: dict[str, Size | None] = {}
    sizes = {}
    for search in plan.searches:
        try:
            sizes[search.key] = _sizes(search, known)
        except InputError as error:
            raise InputError(f"{study}: in {search.label}, {error}") from None
    return Plan(plan, sizes)


def _sizes(search: Search, known: dict[str, Size | None]) -> list[Size]:
    sizes, music = set(), search.space.music
    for settings in search.space.corners():
        shape = [getattr(settings, name) for name in _SHAPE]
        if (key := repr((settings.cell, shape, music))) not in known:
            source = search.space.cell_sources.get(settings.cell.name)
            cell_builder(settings.cell, source)  # finds the mistakes in a user's own cell
            known[key] = trial_size(settings, _PIANO_ROLL, source) if music else None
        sizes.add(known[key])
    return sorted(filter(None, sizes))
