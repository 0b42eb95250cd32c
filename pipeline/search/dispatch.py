"""Hands trials to workers, and puts what they report into the record."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorHandle

from lightning_modules.errors import InputError
from lightning_modules.settings import Settings
from pipeline.record.entries import Stage, Trial
from pipeline.results import Result
from pipeline.search import sampling
from pipeline.search.agenda import Agenda
from pipeline.search.cluster import Cluster
from pipeline.search.events import Listener, StudyFailed
from pipeline.search.faults import ATTEMPTS, Pulse, Streak, seconds_from
from pipeline.search.resources import Share
from pipeline.search.worker import Failure, Order, Place, Report

_REPORTS_PER_SECOND = 100  # larger clusters report less often, with more epochs in each report


@dataclass(eq=False)
class Job:
    """One attempt at a trial."""

    trial: Trial
    began: float
    best: float  # the lowest validation NLL so far
    actor: ActorHandle | None = None
    pulse: Pulse | None = None
    place: Place | None = None
    shared_by: int = 1
    lost: str | None = None  # why the driver gave up on its worker


class Dispatcher:
    def __init__(
        self,
        agenda: Agenda,
        stages: tuple[Stage, ...],
        data: dict[str, tuple[ray.ObjectRef, ray.ObjectRef]],
        cluster: Cluster,
        share: Share,
        max_concurrent: int | None,
        listener: Listener,
    ) -> None:
        self.share = share
        self.jobs: dict[str, Job] = {}  # by Tune's id for them, oldest first
        self._agenda, self._record, self._stages, self._data = agenda, agenda.record, stages, data
        self._cluster, self._most, self._listener = cluster, max_concurrent, listener
        self._patience = seconds_from("RNNSTUDY_STALL_SECONDS", 120)
        self._checkpoint_seconds = seconds_from("RNNSTUDY_CHECKPOINT_SECONDS", 30)
        self._streak = Streak(agenda.arms(stages))
        self._losses: Counter[str] = Counter()
        self._places: dict[ActorHandle, Place] = {}
        self._neighbours: dict[Place, set[Job]] = defaultdict(set)
        # Seconds for which the driver has been awake: Ctrl-Z must not look like stalled trials.
        self._now = self._surveyed = self._shown = self._saved = 0.0
        self._ticked = time.monotonic()
        self._grows = bool(cluster.promised())
        self._count_slots()

    @property
    def waiting(self) -> int:
        return sum(map(self._agenda.waiting, self._stages))

    @property
    def finished(self) -> bool:
        limit = self._agenda.limit if "search" in self._stages else None
        if limit is not None and self._record.search_seconds >= limit:
            return True
        return not self.jobs and not self.waiting

    def offer(self, key: str) -> Trial | None:
        """A trial for a free slot. It is drawn no sooner, so the sampler knows all it can."""
        # One trial more than fits shows an autoscaler, or an empty cluster, that there is demand.
        if len(self.jobs) >= min(max(self.slots + self._grows, 1), self._most or math.inf):
            return None
        trial = self._agenda.take(self._stages)
        if trial:
            curve = self._record.curve(trial)
            best = min((epoch.valid_nll for epoch in curve), default=math.inf)
            self.jobs[key] = Job(trial, self._now, best)
            self._streak.began(trial)
        return trial

    def watch(self, key: str, actor: ActorHandle) -> None:
        """The job has a worker, from which the driver now expects to hear."""
        job = self.jobs[key]
        job.actor, job.pulse, job.began = actor, Pulse(self._patience, self._now), self._now

    def start(self, key: str, actor: ActorHandle) -> None:
        self.watch(key, actor)
        job = self.jobs[key]
        trial, search = job.trial, self._record.searches[job.trial.search_id]
        data, test = self._data[search.data_id]
        searching = trial.stage == "search"
        epochs = Settings.from_mapping(trial.config).epochs
        order = Order(
            config=self._agenda.config(trial),
            seed=trial.seed,
            threads=self.share.threads,
            data=data,
            test=None if searching else test,
            cell_source=self._record.cell_source(trial),
            resume=self._record.resume(trial),
            rungs=sampling.rungs(search, epochs) if searching else [],
            report_seconds=max(1.0, self.slots / _REPORTS_PER_SECOND),
            checkpoint_seconds=self._checkpoint_seconds,
        )
        actor.begin.remote(order)
        if actor in self._places:
            self._seat(job, self._places[actor])

    def receive(self, key: str, report: Report) -> None:
        job = self.jobs[key]
        assert job.actor
        assert job.pulse
        job.pulse.beat(self._now, report.epochs, report.cpu_seconds)
        self._agenda.epochs += len(report.epochs)
        if report.place:
            self._places[job.actor] = report.place
            self._seat(job, report.place)
            job.began = self._now  # a new worker's imports are no guide to the time left
        if report.outcome is None:
            self._record.add_epochs(job.trial, report.epochs)
            if report.resume:
                self._record.save_resume(job.trial, report.resume)
                self._losses.pop(job.trial.id, None)
            job.best = min([job.best, *(epoch.valid_nll for epoch in report.epochs)])
            if report.rung:
                prune = self._agenda.should_prune(job.trial, report.rung, job.best)
                job.actor.judge.remote(not prune)
        elif isinstance(report.outcome, Result):
            self._succeed(self._release(key), report.outcome)
        else:
            self._record.add_epochs(job.trial, report.epochs)
            self._fail(self._release(key), report.outcome)

    def lose(self, key: str, cause: str, details: str) -> None:
        """The job's worker is gone. The trial goes on elsewhere, from its latest checkpoint."""
        job = self._release(key)
        if job.actor:
            self._places.pop(job.actor, None)
        self._count_slots()
        cause = job.lost or cause
        self._losses[job.trial.id] += 1
        if self._losses[job.trial.id] < ATTEMPTS:
            log = self._record.save_error(job.trial, details)
            text = f"A trial's worker {cause}. Such trials are tried again. (Details: {log})"
            self._listener.note(text, about=cause)
            self._agenda.retry(job.trial)
        else:
            message = f"Its worker {cause}, {ATTEMPTS} times over."
            memory = "memory" in cause
            self._fail(job, Failure(message=message, details=details, out_of_memory=memory))

    def tick(self) -> None:
        """Called between any two events, and ten times a second when there are none."""
        now = time.monotonic()
        passed, self._ticked = min(now - self._ticked, 1.0), now
        self._now += passed
        if self._places and "search" in self._stages and self._agenda.limit is not None:
            self._record.search_seconds += passed
            if self._now - self._saved > 5:
                self._saved = self._now
                self._record.save_manifest()
        if self._now - self._surveyed > 1:
            self._surveyed = self._now
            self._survey()
        if self._now - self._shown > 0.2:
            self._shown = self._now
            slots = max(self.slots, 1) if self._places else 0
            self._listener.progress(self._agenda.progress(len(self.jobs), slots))

    def _count_slots(self) -> None:
        slots = self.share.slots(self._cluster.nodes())
        self.slots = min(slots, self._most or slots)

    def _survey(self) -> None:
        if not self._cluster.private:
            self._count_slots()
        if not self.slots:
            self._listener.note(f"No node has {self.share} now. Waiting for one to join.")
        elif (
            not self._cluster.private and self.jobs and all(map(self._starved, self.jobs.values()))
        ):
            self._listener.note(f"Waiting for {self.share} to be free: other work holds the nodes.")
        for job in self.jobs.values():
            if job.actor and job.pulse and not job.lost and job.pulse.stalled(self._now):
                job.lost = "stopped reporting"
                ray.kill(job.actor)

    def _starved(self, job: Job) -> bool:
        return not job.actor and self._now - job.began > 30

    def _seat(self, job: Job, place: Place) -> None:
        job.place = place
        together = self._neighbours[place]
        together.add(job)
        for other in together:
            other.shared_by = max(other.shared_by, len(together))

    def _release(self, key: str) -> Job:
        job = self.jobs.pop(key)
        if job.place:
            self._neighbours[job.place].discard(job)
        return job

    def _succeed(self, job: Job, result: Result) -> None:
        trial = self._record.end(job.trial, result, **_whereabouts(job))
        self._agenda.ended(trial, self._now - job.began)
        self._streak.ended(trial, own_fault=False)
        for note in result.notes:
            self._listener.note(note)
        if trial.gpu and result.conditions.device == "cpu" and trial.config.get("device") != "cpu":
            self._listener.note(
                f"torch finds no GPU on {trial.host}, so trials there use its CPUs."
            )

    def _fail(self, job: Job, failure: Failure) -> None:
        log = self._record.save_error(job.trial, failure.details)
        trial = self._record.fail(job.trial, failure.message, **_whereabouts(job))
        self._agenda.ended(trial, self._now - job.began)
        self._streak.ended(trial, own_fault=failure.out_of_memory)
        label = self._record.searches[trial.search_id].label
        if failure.bad_setting and not self._agenda.has_trained(trial):
            raise InputError(f"{label}: {failure.message}")
        text = f"A trial of {label} failed. {failure.message} (Details: {log})"
        self._listener.note(text, about=failure.message)
        if self._streak.hopeless:
            raise StudyFailed(
                f"Stopped early, because the first {self._streak.failures} trials all failed. "
                "Once the cause is put right, the same command tries them again."
            )


def _whereabouts(job: Job) -> dict[str, Any]:
    return vars(job.place) | {"shared_by": job.shared_by} if job.place else {}
