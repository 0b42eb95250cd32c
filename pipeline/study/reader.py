"""Study file -> plan. The whole file is checked before anything starts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from lightning_modules.errors import InputError, SettingError
from lightning_modules.fields import Checked, suggestion
from lightning_modules.settings import Settings
from pipeline.study.document import Document, Sets, assignments, join, split_assignment, within
from pipeline.study.layers import (
    check_field,
    replaces,
)
from pipeline.study.plan import ConfirmOptions, Resources, SearchOptions, Study
from pipeline.study.searches import searches_of
from pipeline.study.sections import SECTIONS, arm_mappings, as_label, as_mapping
from pipeline.workspace import PathLike, is_reserved

_DEPTHS = {"settings": 1, "sweep": 1, "per_data": 2}  # of the dotted settings within a section
_SHIPPED = Path(__file__).parents[2] / "studies"

Options = TypeVar("Options", bound=Checked)


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}


def read_study(study: PathLike, sets: Sets = (), name: str | None = None) -> Study:
    """Reads a study file, or the shipped study of this name, with KEY=VALUE overrides."""
    path = Path(study).expanduser()
    if not path.exists() or path.is_dir():
        shipped = shipped_studies()
        if str(study) not in shipped:
            hint = suggestion(path.stem, shipped)
            raise InputError(f"{study} is neither a study file nor a shipped study. {hint}")
        path = shipped[str(study)]
    document = Document.read(path)
    sets = assignments(sets)
    for assignment in sets:
        _override(document, assignment)
    if name is not None:
        name = _study_name(name, "--name")
    with document.locating():
        return _read(document, path, sets, name)


def _override(document: Document, assignment: str) -> None:
    key = split_assignment(assignment)[0]
    section, _, rest = key.partition(".")
    values = document.values
    if section == "data" and rest:
        steps = [key]
    elif section not in SECTIONS:
        steps = ["settings", key]
    elif section == "compare" and rest:
        with document.locating():
            values["compare"] = arms = arm_mappings(values)
        named = [arm for arm in arms if rest.startswith(f"{arm}.")]
        if not named and "." in rest:
            hint = suggestion(rest.partition(".")[0], arms)
            raise InputError(f"--set {assignment}: the study has no such arm. {hint}")
        arm = max(named, key=len, default=rest)
        rest = rest[len(arm) + 1 :]
        steps = ["compare", arm, *rest.split(".", _DEPTHS.get(rest.partition(".")[0], 0))]
    else:
        steps = key.split(".", _DEPTHS.get(section, -1))
    steps = [step for step in steps if step]
    holder = document.override(steps, assignment)
    for other in [other for other in holder if other != steps[-1] and replaces(other, steps[-1])]:
        del holder[other]


def _read(document: Document, path: Path, sets: tuple[str, ...], name: str | None) -> Study:
    values = document.values
    for key in values:
        if key not in SECTIONS and not key.startswith("data."):
            misplaced = key in Settings.names()
            hint = "Put it under settings." if misplaced else suggestion(key, SECTIONS)
            raise SettingError(key, f"is not a part of a study file. {hint}")
    name = name or _study_name(values.get("name", path.stem), "name")
    options = _options(SearchOptions, values.get("search"), "search")
    per_trial = _options(Resources, values.get("per_trial"), "per_trial")
    confirm = as_mapping(values.get("confirm"), "confirm")
    confirm_per_trial = as_mapping(confirm.pop("per_trial", None), "confirm.per_trial")
    confirm_seeds = _options(ConfirmOptions, confirm, "confirm").seeds
    resources = _options(Resources, asdict(per_trial) | confirm_per_trial, "confirm.per_trial")
    other_data = any(split_assignment(assignment)[0] == "data" for assignment in sets)
    searches, notes = searches_of(document, options, other_data)
    return Study(
        name=name,
        path=path.absolute(),
        text=document.text,
        sets=sets,
        searches=searches,
        search=options,
        confirm_seeds=confirm_seeds,
        per_trial=per_trial,
        confirm_per_trial=resources,
        notes=notes,
    )


def _options(kind: type[Options], value: Any, where: str) -> Options:
    values = as_mapping(value, where)
    if values.get("pruner", "") is None or str(values.get("pruner")).lower() == "false":
        values["pruner"] = "none"
    checked = {k: check_field(kind, k, join(where, k), v) for k, v in values.items()}
    with within(where):
        return kind(**checked)


def _study_name(value: Any, where: str) -> str:
    name = as_label(value, where)
    if name.startswith(".") or "/" in name or "\\" in name:
        rule = "so it cannot start with a dot, nor hold / or \\"
        raise SettingError(where, f"cannot be {name!r}: it names a folder in the workspace, {rule}")
    if is_reserved(name):
        raise SettingError(where, f"cannot be {name!r}, which the workspace uses for its own files")
    return name
