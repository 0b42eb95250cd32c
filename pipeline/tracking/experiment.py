"""One record's runs in MLflow. Each write sends only what MLflow does not hold yet."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.record import Record
from pipeline.record.entries import digest
from pipeline.tracking.runs import Run
from pipeline.tracking.store import artifact_root, describe_error, open_store
from pipeline.tracking.view import EXPERIMENT_TAGS

# isort: split
from mlflow import entities
from mlflow.entities import Metric, Param, RunTag, ViewType

_ARTIFACTS_TAG = "rnnstudy.artifacts"  # a digest of those that were sent whole
_PER_EPOCH = (
    *("train_nll", "valid_nll", "seconds", "updates", "learning_rate", "grad_norm"),
    *("clipped_fraction", "flow_penalty", "error_rate", "skipped_updates"),
)


@dataclass
class _Held:
    """What MLflow holds of one run."""

    id: str
    status: str
    deleted: bool
    tags: dict[str, str]
    params: set[str] = field(default_factory=set)
    latest: dict[str, tuple[int, float]] = field(default_factory=dict)  # metric -> step, value

    @classmethod
    def of(cls, run: entities.Run) -> "_Held":
        latest = {metric.key: (metric.step, metric.value) for metric in run.data.to_proto().metrics}
        deleted = run.info.lifecycle_stage == "deleted"
        tags, params = dict(run.data.tags), set(run.data.params)
        return cls(run.info.run_id, run.info.status, deleted, tags, params, latest)


class Experiment:
    """Starts from what MLflow says it holds. After any error, drop it and make another: whether
    the failed request took effect is unknown."""

    def __init__(self, record: Record, workspace: Path) -> None:
        self._client = open_store(workspace)
        self._study_id = record.id
        self.id = self._find_or_create(record.name, workspace)
        self.artifact_problem: str | None = None
        self._held: dict[str, _Held] = {}
        for run in self._search(self.id):
            held = _Held.of(run)
            key = held.tags.get("trial_id") or held.tags["search_id"]
            rival = self._held.get(key)
            if rival and not rival.deleted and not held.deleted:
                # A slow server created this after its request had been given up and sent again.
                spare, held = sorted([rival, held], key=lambda each: len(each.tags))
                self._client.set_terminated(spare.id, "KILLED")
                self._client.delete_run(spare.id)
            if not rival or not held.deleted:
                self._held[key] = held

    @property
    def run_ids(self) -> dict[str, str]:
        return {key: held.id for key, held in self._held.items()}

    def is_running(self, key: str) -> bool:
        return key in self._held and self._held[key].status == "RUNNING"

    def _find_or_create(self, name: str, workspace: Path) -> str:
        # A deleted experiment keeps its name, so a new study of that name needs another.
        for candidate in name, f"{name} ({self._study_id[:8]})":
            found: Any = self._client.get_experiment_by_name(candidate)
            if found is None:
                location = artifact_root(workspace)
                found = self._client.get_experiment(
                    self._client.create_experiment(candidate, location, EXPERIMENT_TAGS)
                )
            if found.lifecycle_stage == "active" or any(self._search(found.experiment_id)):
                break
        for key in EXPERIMENT_TAGS.keys() - found.tags.keys():  # if someone else created it
            self._client.set_experiment_tag(found.experiment_id, key, EXPERIMENT_TAGS[key])
        return found.experiment_id

    def _search(self, experiment_id: str) -> Iterator[entities.Run]:
        token, query = None, f"tags.study_id = '{self._study_id}'"
        while True:
            page = self._client.search_runs(
                [experiment_id], query, ViewType.ALL, max_results=500, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def write(self, run: Run) -> None:
        tags = dict(run.tags)
        if run.parent:
            tags["mlflow.parentRunId"] = self._held[run.parent].id
        if run.key not in self._held:
            created = self._client.create_run(self.id, _ms(run.started), tags, run.name[:250])
            self._held[run.key] = _Held(created.info.run_id, "RUNNING", False, dict(tags))
        held = self._held[run.key]
        if held.deleted:  # by the user
            return

        tags |= self._send_artifacts(run, held)
        new_tags = [RunTag(k, v) for k, v in tags.items() if held.tags.get(k) != v]
        params = {re.sub(r"[^\w.-]", "_", key)[:250]: value for key, value in run.params.items()}
        new_params = [Param(k, v) for k, v in params.items() if k not in held.params]
        metrics = _new_metrics(run, held)
        if metrics or new_params or new_tags:
            self._client.log_batch(held.id, metrics, new_params, new_tags, synchronous=True)
            held.tags |= tags
            held.params |= params.keys()
            held.latest |= {metric.key: (metric.step, metric.value) for metric in metrics}
        if run.status == "RUNNING" != held.status:
            self._client.update_run(held.id, "RUNNING")
        elif run.status != held.status:
            self._client.set_terminated(held.id, run.status, _ms(run.ended or time.time()))
        held.status = run.status

    def _send_artifacts(self, run: Run, held: _Held) -> dict[str, str]:
        """Returns the tag that marks them as sent. The artifact store is often another service,
        and metrics go on without it."""
        sizes = {k: isinstance(v, Path) and v.stat().st_size for k, v in run.artifacts.items()}
        if (
            not sizes
            or held.tags.get(_ARTIFACTS_TAG) == digest(sizes)[:16]
            or self.artifact_problem
        ):
            return {}
        try:
            for name, content in run.artifacts.items():
                if isinstance(content, Path):
                    self._client.log_artifact(held.id, str(content))
                else:
                    self._client.log_text(held.id, content(), name)
        except Exception as error:  # each kind of store has its own
            self.artifact_problem = describe_error(error)
            return {}
        return {_ARTIFACTS_TAG: digest(sizes)[:16]}


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _new_metrics(run: Run, held: _Held) -> list[Metric]:
    steps = {key: held.latest.get(key, (0, 0.0))[0] for key in _PER_EPOCH}
    metrics = []
    # A batch can be cut in mid-epoch, so an epoch is held only once its last metric is.
    if run.epochs > steps[_PER_EPOCH[-1]]:
        for epoch in run.curve():
            for key in _PER_EPOCH:
                if epoch.epoch > steps[key] and (value := getattr(epoch, key)) is not None:
                    metrics.append(Metric(key, value, _ms(epoch.timestamp), epoch.epoch))
    for key, value in run.figures.items():
        step, latest = held.latest.get(key, (-1, None))
        if value != latest:
            metrics.append(Metric(key, value, _ms(run.ended or run.started), step + 1))
    return metrics
