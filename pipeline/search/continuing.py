"""Compares a study file with its record: what is new extends it, and what changed is refused."""

import dataclasses
import hashlib
import shlex

from lightning_modules.errors import InputError
from lightning_modules.fields import suggestion
from lightning_modules.sequences import Dataset
from pipeline import data
from pipeline.data.sources import Source
from pipeline.record.entries import SearchEntry, digest, file_name
from pipeline.record.provenance import data_entry, this_run
from pipeline.record.reader import STUDY_FILE
from pipeline.record.writer import Writer
from pipeline.search.events import Listener
from pipeline.study import Search, Study
from pipeline.terminal import remarks


def adopt(
    record: Writer, study: Study, redo: set[str], listener: Listener
) -> tuple[dict[str, Search], dict[str, Dataset]]:
    """Makes `study` the record's plan, or raises `InputError` and changes nothing.

    Returns the planned searches and their data, each by its id in the record.
    """
    current = {search.key: search for search in record.searches.values() if not search.set_aside}
    arms = sorted({plan.arm for plan in study.searches} | {s.arm for s in current.values()})
    for arm in redo - set(arms):
        raise InputError(f"--redo {arm}: the study has no such arm. {suggestion(arm, arms)}")

    loaded = _load(study, listener)
    wanted = {plan.key: _entry(record, study, plan, loaded) for plan in study.searches}
    kept = {key: search for key, search in current.items() if search.arm not in redo}
    refused: dict[str, list[str]] = {}
    for plan in study.searches:
        changes = _changes(plan, kept[plan.key], wanted[plan.key]) if plan.key in kept else []
        if changes and _has_results(record, kept.pop(plan.key)):
            refused.setdefault(plan.arm, changes)
    if refused:
        raise InputError(_refusal(record, refused))

    searches = [_extended(kept[k], new) if k in kept else new for k, new in wanted.items()]
    plans = {search.id: plan for search, plan in zip(searches, study.searches, strict=True)}
    datasets = {}
    for search, plan in zip(searches, study.searches, strict=True):
        prepared = loaded[_source_key(plan.source)]
        datasets[search.data_id] = prepared.dataset
        _keep_inputs(record, search, plan, prepared)
    for search in record.searches.values():
        if search.id not in plans:
            set_aside = kept.get(search.key) is not search
            searches.append(dataclasses.replace(search, planned=False, set_aside=set_aside))
    _replace_searches(record, searches, study.search.max_minutes)

    for search in searches:
        record.drop_superseded(search)
    return plans, datasets


def note_run(record: Writer, study: Study) -> None:
    record.keep(STUDY_FILE, study.text.encode())
    record.runs.append(this_run(study.sets))
    record.save_manifest()


def _source_key(source: Source) -> str:
    return digest(source.to_mapping())


def _load(study: Study, listener: Listener) -> dict[str, "data.Prepared"]:
    loaded = {}
    for key, source in {_source_key(plan.source): plan.source for plan in study.searches}.items():
        loaded[key] = prepared = data.load(source, listener.loading)
        for note in remarks(prepared.skipped, prepared.notes):
            listener.note(f"{source.label}: {note}")
    return loaded


def _entry(
    record: Writer, study: Study, plan: Search, loaded: dict[str, "data.Prepared"]
) -> SearchEntry:
    earlier = sum(search.key == plan.key for search in record.searches.values())
    return SearchEntry(
        id=file_name(plan.arm, plan.key, earlier),
        key=plan.key,
        label=plan.label,
        data=plan.data,
        arm=plan.arm,
        at=plan.at,
        data_id=file_name(plan.data, plan.data, loaded[_source_key(plan.source)].digest),
        description=plan.description(),
        sampler=study.search.sampler,
        pruner=plan.pruner,
        seed=study.search.seed,
        min_epochs=study.search.min_epochs or max(1, round(plan.space.max_epochs / 6)),
        cells={
            cell: f"cells/{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
            for cell, text in plan.space.cell_sources.items()
        },
        trials=plan.trials,
        seeds=study.confirm_seeds,
    )


def _changes(plan: Search, old: SearchEntry, new: SearchEntry) -> list[str]:
    changes = plan.differences(old.description)
    if not changes and old.data_id != new.data_id:
        changes.append(f"the content of {plan.data} has changed")
    return changes


def _has_results(record: Writer, search: SearchEntry) -> bool:
    """A search whose every trial failed has nothing that a change could make untrue."""
    trials = record.trials_of(search, "search")
    failed = any(trial.status == "failed" for trial in trials)
    return any(t.status != "failed" and (t.epochs or not failed) for t in trials)


def _refusal(record: Writer, refused: dict[str, list[str]]) -> str:
    arms: dict[str, list[str]] = {}
    for arm, changes in refused.items():
        for change in changes:
            arms.setdefault(change, []).append(arm)
    what = "; ".join(f"{change} (in {', '.join(names)})" for change, names in arms.items())
    redo = shlex.join(word for arm in refused for word in ("--redo", arm))
    return (
        f"{record.folder} was run with other settings: {what}.\n"
        f"Start a separate study with --name NEW, or set the old trials aside with {redo}."
    )


def _extended(old: SearchEntry, new: SearchEntry) -> SearchEntry:
    """Budgets only grow. A cell's file may have moved, so it is kept under both names."""
    return dataclasses.replace(
        old,
        trials=max(old.trials, new.trials),
        seeds=max(old.seeds, new.seeds),
        cells=old.cells | new.cells,
        planned=True,
    )


def _keep_inputs(
    record: Writer, search: SearchEntry, plan: Search, prepared: "data.Prepared"
) -> None:
    for cell, text in plan.space.cell_sources.items():
        if not (record.folder / search.cells[cell]).exists():
            record.keep(search.cells[cell], text.encode())
    if search.data_id in record.data:
        return
    file = f"data/{search.data_id}.npz" if plan.source.user_data else None
    if file:
        (record.folder / file).parent.mkdir(exist_ok=True)
        data.save_prepared(prepared, record.folder / file)
    record.data[search.data_id] = data_entry(plan.source, prepared, file)


def _replace_searches(record: Writer, searches: list[SearchEntry], minutes: float | None) -> None:
    """`max_minutes` covers all runs of one plan together. A larger plan starts its clock again."""
    old = record.searches
    grown = any(s.id not in old or s.trials > old[s.id].trials for s in searches)
    if grown:
        record.search_seconds = 0.0
    if minutes is None or record.search_seconds < 60 * minutes:
        searches = [
            dataclasses.replace(s, cut=None, settled=record.ended_in_order(old[s.id]))
            if s.planned and s.id in old and (grown or s.cut is not None)
            else s
            for s in searches
        ]
    if searches != list(old.values()):
        record.searches = {search.id: search for search in searches}
        record.save_manifest()
