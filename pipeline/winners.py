"""Picks a study's best trial, and writes a trial out as a trial file."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from lightning_modules.errors import InputError
from lightning_modules.fields import suggestion
from pipeline.errors import NoUsableTrial
from pipeline.record import Record, Standing, Trial, leaderboard
from pipeline.study import as_text, search_label, trial_file_text
from pipeline.workspace import PathLike


def best(
    folder: PathLike,
    *,
    data: str | None = None,
    arm: str | None = None,
    at: Mapping[str, Any] | None = None,
) -> str:
    """The trial file of the best configuration, by validation NLL, among those selected."""
    record = Record(folder)
    return trial_text(record, best_trial(record, data, arm, at))


def best_trial(
    record: Record, data: str | None, arm: str | None, at: Mapping[str, Any] | None
) -> Trial:
    standings = leaderboard(record)
    if not standings:
        raise NoUsableTrial(f"{record.folder} has no trials yet.")
    for option, wanted in {"data": data, "arm": arm}.items():
        if wanted is not None:
            names = [getattr(standing.search, option) for standing in standings]
            standings = _matching(standings, names, wanted, f"--{option} {wanted}")
    for key, value in (at or {}).items():
        standings = _at(standings, key, value)

    # NLLs on different data do not compare.
    if len(sets := dict.fromkeys(standing.search.data for standing in standings)) > 1:
        raise InputError(f"The study has several data sets. Choose --data from {', '.join(sets)}.")
    if len({standing.search.data_id for standing in standings}) > 1:
        points = [item for standing in standings for item in standing.search.at.items()]
        choices = dict.fromkeys(f"{k}={as_text(v)}" for k, v in points if k.startswith("data."))
        if len(choices) > 1:
            raise InputError(f"The study sweeps its data. Choose --at from {', '.join(choices)}.")
    for standing in standings:
        if standing.winner:
            return standing.winner
    searches = ", ".join(standing.search.label for standing in standings)
    raise NoUsableTrial(f"No trial is complete in {searches}.")


def _matching(standings: list[Standing], names: list[str], name: str, asked: str) -> list[Standing]:
    if name not in names:
        names, name = [each.lower() for each in names], name.lower()
    if name not in names:
        raise InputError(
            f"{asked}: the study has none such. {suggestion(name, dict.fromkeys(names))}"
        )
    return [standing for standing, each in zip(standings, names, strict=True) if each == name]


def _at(standings: list[Standing], key: str, value: Any) -> list[Standing]:
    asked = f"--at {key}={as_text(value)}"
    swept = [standing for standing in standings if key in standing.search.at]
    if not swept:
        keys = dict.fromkeys(key for standing in standings for key in standing.search.at)
        raise InputError(f"{asked}: {key} is not swept here. {suggestion(key, keys)}")
    values = [as_text(standing.search.at[key]) for standing in swept]
    return _matching(swept, values, as_text(value), asked)


def trial_text(record: Record, trial: Trial, *, cell_beside: bool = False) -> str:
    """The trial's file. It names the record's copy of a user's cell, or with `cell_beside`, a
    file of the same name in the trial file's own folder."""
    config = copy.deepcopy(trial.config)
    if file := record.cell_file(trial):
        class_name = config["cell"]["name"].rpartition(":")[2]
        config["cell"]["name"] = f"{file.name if cell_beside else file}:{class_name}"
    source = record.data[record.searches[trial.search_id].data_id].source
    comment = f"Trial {trial.id} of {record.name}: {search_label(trial.data, trial.arm, trial.at)}"
    if trial.status == "complete":
        comment += f"\nValidation NLL {trial.valid_nll:.4f}"
        if trial.conditions and trial.conditions.threads > 1:
            comment += f" with --threads {trial.conditions.threads}"
    if "path" in source and not os.access(source["path"], os.R_OK):
        comment += "\nThe data is no longer at this path. `rnnstudy rerun` uses the study's copy."
    return trial_file_text(source, trial.seed, config, comment)
