"""Takes a study through its search and confirm stages."""

import dataclasses

import numpy as np
import ray

from lightning_modules.sequences import Dataset, Sequences
from pipeline.record.entries import Stage
from pipeline.search import resources
from pipeline.search.agenda import Agenda
from pipeline.search.cluster import Cluster
from pipeline.search.dispatch import Dispatcher
from pipeline.search.events import Listener
from pipeline.search.tuning import run_tune
from pipeline.study import Study


def train(
    agenda: Agenda, study: Study, datasets: dict[str, Dataset], cluster: Cluster, listener: Listener
) -> None:
    """One Tune run serves both stages, so that no worker waits between them. They get a run each
    if confirm trials have their own resources, or if a time limit can still change the winners."""
    devices = {settings.device for plan in study.searches for settings in plan.space.corners()}
    shares = {
        "search": resources.choose(study.per_trial, devices, cluster),
        "confirm": resources.choose(study.confirm_per_trial, devices, cluster),
    }
    runs: list[tuple[Stage, ...]] = [("search", "confirm")]
    if agenda.limit is not None or shares["search"] != shares["confirm"]:
        runs = [("search",), ("confirm",)]

    data = {id: _share(dataset) for id, dataset in datasets.items()}
    for stages in runs:
        if not any(map(agenda.waiting, stages)):
            continue
        share = shares[stages[0]]
        most = study.search.max_concurrent
        dispatcher = Dispatcher(agenda, stages, data, cluster, share, most, listener)
        which = "Trials" if len(stages) > 1 else f"{stages[0].capitalize()} trials"
        where = "this machine" if cluster.private else "the cluster"
        listener.note(f"{which} get {share} each, {dispatcher.slots} at a time on {where}.")
        if not dispatcher.finished:
            run_tune(dispatcher, cluster.scratch)
        if "search" in stages and agenda.waiting("search") + len(dispatcher.jobs):
            listener.note(
                f"search.max_minutes has passed, with {agenda.cut()} trials in each search. "
                "Raise it and run again to go on."
            )
    listener.progress(agenda.progress(running=0, slots=1))


def _share(dataset: Dataset) -> tuple[ray.ObjectRef, ray.ObjectRef]:
    """The test split travels apart, so a search trial could not score it even by mistake."""
    empty = Sequences(offsets=np.zeros(1, np.int64), targets=dataset.test.targets[:0])
    return ray.put(dataclasses.replace(dataset, test=empty)), ray.put(dataset.test)
