"""Plugs a `Dispatcher` into Ray Tune: one run, with reused actors, serves every search."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

from ray import tune
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayActorError, RayTaskError
from ray.tune.error import TuneError
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from pipeline.search.cluster import environment
from pipeline.search.dispatch import Dispatcher
from pipeline.search.worker import REPORT, Worker

_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_INIT": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the dispatcher offers no more than fits
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # which prints a banner at any verbosity
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Finished(Exception):
    """Leaves Tune before its closing snapshot and analysis of every trial, which no one reads."""


def run_tune(dispatcher: Dispatcher, scratch: Path) -> None:
    share = dispatcher.share
    bundle = tune.PlacementGroupFactory([{"CPU": share.cpus, "GPU": share.gpus}])
    # To name callbacks in its usage statistics, Tune would import MLflow, whose telemetry is on.
    untagged = mock.patch("ray.air._internal.usage.tag_callbacks")
    with environment(_ENVIRONMENT), untagged, warnings.catch_warnings(), suppress(_Finished):
        warnings.filterwarnings("ignore", module="ray")
        try:
            tune.run(
                Worker,
                name="rnnstudy",
                search_alg=_Searcher(dispatcher),
                scheduler=_Scheduler(dispatcher, bundle),
                callbacks=[_Events(dispatcher)],
                num_samples=-1,
                resources_per_trial=bundle,
                reuse_actors=True,
                storage_path=str(scratch / "tune"),
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except TuneError as error:  # Tune wraps what its callbacks raise
            raise (error.__context__ or error) from None


class _Searcher(Searcher):
    """Each suggestion comes from the Optuna study of the search whose turn it is."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        trial = self._dispatcher.offer(trial_id)
        return {"trial": trial.id} if trial else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Optuna has heard already: the record tells it, in the same commit as the outcome."""


class _Scheduler(FIFOScheduler):
    """Keeps workers busy and alive. A pruned trial is told so by the dispatcher and ends itself,
    since Tune's STOP would lose its result."""

    def __init__(self, dispatcher: Dispatcher, bundle: tune.PlacementGroupFactory) -> None:
        super().__init__()
        self._dispatcher, self._bundle = dispatcher, bundle
        self._pending: dict[str, TuneTrial] = {}
        self._controller: Any = None
        self._spare = 0

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._pending[trial.trial_id] = trial
        if self._controller is None:
            self._controller = tune_controller._tune_controller
            _adapt(self._controller)

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        # Tune ends an idle actor unless a trial is queued for it, and a new one takes seconds to
        # import torch. So trials that are yet to be drawn count as queued.
        spare = self._dispatcher.waiting
        self._controller._actor_cache.increase_max(self._bundle, by=spare - self._spare)
        self._spare = spare

        self._pending = {id: t for id, t in self._pending.items() if t.status == TuneTrial.PENDING}
        for id, trial in self._pending.items():
            actor = trial.temporary_state.ray_actor
            if actor is None:
                return trial
            if self._dispatcher.jobs[id].actor is None:
                self._dispatcher.watch(id, actor)
        return None


def _adapt(controller: Any) -> None:
    """Two changes for which Tune has no option."""
    controller.checkpoint = lambda **options: None  # the record is the state; snapshots only grow

    # Tune ends the whole run on any error that is neither the task's nor the actor's, and a worker
    # killed for memory gives one.
    actors = controller._actor_manager
    task_failed = actors._actor_task_failed

    def lost(tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            cause, exception = exception, ActorDiedError()
            exception.error_msg = f"{type(cause).__name__}: {cause}"
        task_failed(tracked_actor_task, exception)

    actors._actor_task_failed = lost


class _Events(tune.Callback):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        assert trial.temporary_state.ray_actor
        self._dispatcher.start(trial.trial_id, trial.temporary_state.ray_actor)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        self._dispatcher.receive(trial.trial_id, result.pop(REPORT))  # or Tune would keep it

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        text = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        if OutOfMemoryError.__name__ in text or "low on memory" in text:
            cause = "was killed for lack of memory"
        elif "error raised in its creation task" in text or "RuntimeEnvSetupError" in text:
            cause = "could not start (each node needs rnnstudy's dependencies)"
        else:
            cause = "was lost"
        self._dispatcher.lose(trial.trial_id, cause, text)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._dispatcher.tick()
        if self._dispatcher.finished:
            raise _Finished
