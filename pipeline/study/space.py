"""What one search may try: settings, some of them ranges."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightning_modules.settings import Settings
from pipeline.study.ranges import Range, Suggest

Values = dict[str, Any]  # dotted name -> fixed value or Range; `cell.name` is always fixed


@dataclass(frozen=True)
class Space:
    # One branch for each cell that the search may choose. A branch holds no setting that can never
    # act in it, and those that act only sometimes come after the ones that decide it.
    branches: dict[str, Values]
    music: bool
    cell_sources: dict[str, str]  # `file.py:Class`, as written -> the file's text

    @property
    def ranges(self) -> dict[str, Range]:
        """Every parameter that `draw` may ask for."""
        found = {"cell": Range("choice", tuple(self.branches))} if len(self.branches) > 1 else {}
        for label, values in self.branches.items():
            found |= {self._name(label, k): v for k, v in values.items() if isinstance(v, Range)}
        return found

    @property
    def max_epochs(self) -> int:
        return max(settings.epochs for settings in self.corners())

    def draw(self, suggest: Suggest) -> Settings:
        """One trial's settings. `suggest` is asked only for those that act in this trial."""
        label = next(iter(self.branches))
        if len(self.branches) > 1:
            label = self.ranges["cell"].draw("cell", suggest)
        drawn = _lowest(self.branches[label])
        for key, value in self.branches[label].items():
            if isinstance(value, Range) and key not in build(drawn).idle(music=self.music):
                drawn[key] = value.draw(self._name(label, key), suggest)
        return Settings.from_mapping(acting(build(drawn), music=self.music))

    def corners(self) -> list[Settings]:
        return [settings for values in self.branches.values() for settings in corners(values)]

    def resolved(self) -> Values:
        """Every setting that can act, with defaults filled in, under the names of `ranges`."""
        found: Values = {}
        for label, values in self.branches.items():
            for settings in corners(values):
                for key, fixed in dotted(acting(settings, music=self.music)).items():
                    found[self._name(label, key)] = values.get(key, fixed)
        return found | self.ranges

    def defaults(self) -> Values:
        """What each setting and built-in option is if it is not written, named as in `resolved`."""
        return {
            self._name(label, key): value
            for label, values in self.branches.items()
            for key, value in dotted(build({"cell.name": values["cell.name"]}).to_mapping()).items()
            if key != "cell.name"
        }

    def _name(self, label: str, key: str) -> str:
        # Two cells may have an option of the same name, with different ranges.
        if len(self.branches) > 1 and key.startswith("cell."):
            return f"cell.{label}.{key.removeprefix('cell.')}"
        return key


def build(values: Values) -> Settings:
    cell = {k.removeprefix("cell."): v for k, v in values.items() if k.startswith("cell.")}
    others = {k: v for k, v in values.items() if not k.startswith("cell.")}
    return Settings.from_mapping(others | {"cell": cell})


def corners(values: Values) -> Iterator[Settings]:
    """The settings with every range at its start, then with each moved alone to its other ends."""
    lowest = _lowest(values)
    yield build(lowest)
    for key, value in values.items():
        if isinstance(value, Range):
            yield from (build(lowest | {key: end}) for end in value.values[1:])


def _lowest(values: Values) -> Values:
    return {key: value.low if isinstance(value, Range) else value for key, value in values.items()}


def acting(settings: Settings, *, music: bool) -> dict[str, Any]:
    """A trial's configuration: plain values, without the settings that cannot act."""
    idle = settings.idle(music=music)
    config = {key: value for key, value in settings.to_mapping().items() if key not in idle}
    return config | {"cell": {k: v for k, v in config["cell"].items() if f"cell.{k}" not in idle}}


def dotted(config: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration with its cell spread out as `cell.name`, `cell.delay` and so on."""
    cell = {f"cell.{option}": value for option, value in config["cell"].items()}
    return cell | {key: value for key, value in config.items() if key != "cell"}
