"""Which trial comes next. All that it knows follows from the record, so it needs no saving."""

import dataclasses
import functools
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

import optuna

from pipeline.record.entries import SearchEntry, Stage, Trial
from pipeline.record.writer import Writer
from pipeline.search import sampling
from pipeline.search.events import Progress
from pipeline.study import Search, acting


@dataclass
class _Queue:
    """One stage of one search."""

    search: SearchEntry
    parent: Trial | None = None  # the confirm stage's configuration
    todo: deque[int] = field(default_factory=deque)  # places in the budget, yet to begin
    open: int = 0  # trials begun and not ended
    ended: Counter[str] = field(default_factory=Counter)
    timed: int = 0  # trials that ended in this run,
    seconds: float = 0.0  # and how long they held a worker


class Agenda:
    def __init__(self, record: Writer, plans: dict[str, Search], max_minutes: float | None) -> None:
        self.record = record
        self.limit = None if max_minutes is None else 60 * max_minutes
        self.epochs = 0  # reported in this run, which only the progress line tells
        self._plans = plans
        devices = {id: plan.space.resolved()["device"] for id, plan in plans.items()}
        self._devices = {
            id: {"device": d} if isinstance(d, str) else {} for id, d in devices.items()
        }
        self._plan()

    def _plan(self) -> None:
        self._searching: dict[str, _Queue] = {}
        self._confirming: dict[str, _Queue] = {}
        self._again: deque[Trial] = deque()  # begun, and without a worker
        for search in map(self.record.searches.__getitem__, self._plans):
            self.record.drop_superseded(search)
            self._searching[search.id] = queue = self._queue(search, None)
            if not queue.todo and not queue.open:
                self._open_confirm(search)
        self._again = deque(sorted(self._again, key=lambda trial: trial.started))

    def _queue(self, search: SearchEntry, parent: Trial | None) -> _Queue:
        trials = self.record.trials_of(search, "confirm" if parent else "search")
        running = [trial for trial in trials if trial.status == "running"]
        if all(trial.status in ("running", "failed") for trial in trials):
            trials = running  # nothing worked, and the cause may have been put right since
        taken = {trial.index for trial in trials}
        places = range(search.seeds if parent else search.budget)
        self._again += running
        return _Queue(
            search=search,
            parent=parent,
            todo=deque(index for index in places if index not in taken),
            open=len(running),
            ended=Counter(trial.status for trial in trials if trial.status != "running"),
        )

    def _open_confirm(self, search: SearchEntry) -> None:
        self.record.drop_superseded(search)
        winner = self.record.winner(search)
        self._confirming[search.id] = self._queue(search, winner) if winner else _Queue(search)

    def _queues(self, stage: Stage) -> dict[str, _Queue]:
        return self._searching if stage == "search" else self._confirming

    def waiting(self, stage: Stage) -> int:
        """How many trials of the stage have yet to get a worker, as far as can be known."""
        count = sum(len(queue.todo) for queue in self._queues(stage).values())
        count += sum(trial.stage == stage for trial in self._again)
        if stage == "confirm":
            later = (q for id, q in self._searching.items() if id not in self._confirming)
            count += sum(queue.search.seeds for queue in later)
        return count

    def arms(self, stages: tuple[Stage, ...]) -> set[str]:
        """The arms that have work now."""
        queues = (queue for stage in stages for queue in self._queues(stage).values())
        return {queue.search.arm for queue in queues if queue.todo or queue.open}

    def take(self, stages: tuple[Stage, ...]) -> Trial | None:
        """The next trial, already in the record. Searches take turns, and go before any confirm."""
        for trial in self._again:
            if trial.stage in stages:
                self._again.remove(trial)
                return trial
        for stage in stages:
            if ready := [queue for queue in self._queues(stage).values() if queue.todo]:
                return self._begin(min(ready, key=lambda queue: queue.todo[0]), stage)
        return None

    def _begin(self, queue: _Queue, stage: Stage) -> Trial:
        search, parent, index = queue.search, queue.parent, queue.todo.popleft()
        queue.open += 1
        seed = sampling.seed_of(search, stage, index, "training")
        if parent:
            return self.record.begin(search, index, seed, lambda _: self.config(parent), parent)

        def draw(asked: optuna.Trial) -> dict[str, Any]:
            plan = self._plans[search.id]
            settings = plan.space.draw(functools.partial(sampling.suggest, asked))
            return acting(settings, music=plan.source.domain == "music")

        self.record.study(search, stage).sampler = sampling.sampler(search, index)
        return self.record.begin(search, index, seed, draw)

    def config(self, trial: Trial) -> dict[str, Any]:
        """The trial's settings, on the device that the study names now."""
        return trial.config | self._devices[trial.search_id]

    def should_prune(self, trial: Trial, epoch: int, valid_nll: float) -> bool:
        queue = self._searching[trial.search_id]
        self.record.study(queue.search, "search").pruner = sampling.pruner(queue.search)
        # Those that lead early often diverge later. They must not leave the search with no winner.
        spare = not queue.ended["complete"] and queue.ended["diverged"] + queue.ended["failed"] > 0
        return self.record.should_prune(trial, epoch, valid_nll, spare=spare)

    def retry(self, trial: Trial) -> None:
        self._again.append(trial)

    def ended(self, trial: Trial, seconds: float) -> None:
        queue = self._queues(trial.stage)[trial.search_id]
        queue.open -= 1
        queue.ended[trial.status] += 1
        queue.timed += 1
        queue.seconds += seconds
        if trial.stage == "search" and not queue.todo and not queue.open:
            self._open_confirm(queue.search)

    def has_trained(self, trial: Trial) -> bool:
        """Whether any trial of this one's search has ended without failing."""
        ended = self._searching[trial.search_id].ended
        return ended.total() > ended["failed"]

    def cut(self) -> int:
        """Ends the search stage, at the budget that every search has reached. Returns that."""
        record = self.record
        searches = [queue.search for queue in self._searching.values()]
        record.recount(searches)
        reached = {search.id: record.ended_in_order(search) for search in searches}
        level = min(reached[search.id] for search in searches if reached[search.id] < search.budget)
        for search in searches:
            if (cut := max(level, search.settled)) < search.trials:
                record.searches[search.id] = dataclasses.replace(search, cut=cut)
        record.save_manifest()
        self._plan()
        return level

    def progress(self, running: int, slots: int) -> Progress:
        """With no `slots`, the study is still starting."""
        queues = [*self._searching.values(), *self._confirming.values()]
        done = sum(queue.ended.total() for queue in queues)
        left = self.waiting("search") + self.waiting("confirm") + running
        searching = any(queue.todo or queue.open for queue in self._searching.values())
        return Progress(
            stage="starting" if not slots else "search" if searching else "confirm",
            done=done,
            total=done + left,
            running=running,
            epochs=self.epochs,
            seconds_left=self._seconds_left(max(1, min(slots, left))),
        )

    def _seconds_left(self, slots: int) -> float | None:
        queues = [*self._searching.values(), *self._confirming.values()]
        timed = sum(queue.timed for queue in queues)
        if not timed:
            return None
        usual = sum(queue.seconds for queue in queues) / timed
        search = confirm = 0.0
        for id, queue in self._searching.items():
            each = queue.seconds / queue.timed if queue.timed else usual
            search += each * (len(queue.todo) + queue.open / 2)
            if later := self._confirming.get(id):
                each = max(each, later.parent.seconds if later.parent else 0)
                confirm += each * (len(later.todo) + later.open / 2)
            else:
                confirm += each * queue.search.seeds
        if self.limit is not None:
            search = min(search, slots * max(0, self.limit - self.record.search_seconds))
        return round((search + confirm) / slots)
