"""Runs on a Ray worker. Everything reaches it, and leaves it, through Ray: it opens no folder."""

import dataclasses
import functools
import math
import os
import platform
import queue
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune

from lightning_modules.errors import InputError, SettingError
from lightning_modules.sequences import Dataset
from lightning_modules.settings import Settings
from pipeline.results import Epoch, Result

REPORT = "report"


@dataclass(frozen=True, kw_only=True)
class Order:
    """One trial. It bypasses Tune's config, of which Tune keeps copies for good."""

    config: dict[str, Any]
    seed: int
    threads: int
    data: ray.ObjectRef  # a Dataset with an empty test split
    test: ray.ObjectRef | None  # that split, for a confirm trial
    cell_source: str | None
    resume: bytes | None
    rungs: list[int]  # epochs after which to wait for `Worker.judge`
    report_seconds: float
    checkpoint_seconds: float


@dataclass(frozen=True)
class Place:
    host: str
    node: str
    gpu: str | None


@dataclass(frozen=True, kw_only=True)
class Failure:
    message: str
    details: str  # the traceback
    bad_setting: bool = False  # such as a budget too small for the data, which only torch can tell
    out_of_memory: bool = False


@dataclass(kw_only=True)
class Report:
    """All that happened since the last report. An empty one shows that the worker is alive."""

    place: Place | None = None  # in a worker's first report, once it is ready to train
    epochs: list[Epoch] = field(default_factory=list)
    resume: bytes | None = None
    rung: int | None = None  # the trial is waiting to be judged at this epoch
    outcome: Result | Failure | None = None
    cpu_seconds: float = 0.0


class Worker(tune.Trainable):
    """Trains in a thread, which never waits for the driver except at a rung."""

    def setup(self, config: dict[str, Any]) -> None:
        context = ray.get_runtime_context()
        gpus = ",".join(context.get_accelerator_ids().get("GPU", []))
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus  # Ray hides nothing from a worker with no GPU
        self._place: Place | None = Place(platform.node(), context.get_node_id(), gpus or None)
        self._lock = threading.Lock()
        self._urgent = threading.Event()
        self._verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._report = Report()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def begin(self, order: Order) -> None:
        self._interval = order.report_seconds
        threading.Thread(target=self._run, args=(order,), daemon=True).start()

    def judge(self, go_on: bool) -> None:
        self._verdicts.put(go_on)

    def step(self) -> dict[str, Any]:
        self._urgent.wait(self._interval)
        with self._lock:
            self._urgent.clear()
            report, self._report = self._report, Report()
        report.cpu_seconds = sum(os.times()[:4])
        return {REPORT: report, "done": report.outcome is not None}

    def _send(self, **news: Any) -> None:
        with self._lock:
            vars(self._report).update(news)
            self._urgent.set()

    def _run(self, order: Order) -> None:
        try:
            self._send(outcome=self._train(order))
        except BaseException as error:  # a user's cell may even call sys.exit
            self._send(outcome=_failure(error))

    def _train(self, order: Order) -> Result:
        from pipeline.trial import run_trial, warm_up  # only now that the GPUs are settled

        if self._place:
            warm_up()
            self._send(place=self._place)
            self._place = None
        due = time.monotonic() + order.checkpoint_seconds

        def on_epoch(epoch: Epoch, state: Callable[[], bytes]) -> bool:
            nonlocal due
            with self._lock:
                self._report.epochs.append(epoch)
            if not math.isfinite(epoch.valid_nll):
                return True  # it has diverged, and ends by itself
            if epoch.epoch in order.rungs:
                self._send(rung=epoch.epoch)
                if not self._verdicts.get():
                    return False
            if (now := time.monotonic()) >= due:
                self._send(resume=state())
                cost = time.monotonic() - now
                due = now + cost + max(order.checkpoint_seconds, 20 * cost)
            return True

        return run_trial(
            Settings.from_mapping(order.config),
            _dataset(order.data, order.test),
            order.seed,
            threads=order.threads,
            assess=order.test is not None,
            cell_source=order.cell_source,
            on_epoch=on_epoch,
            resume=order.resume,
        )


@functools.lru_cache(maxsize=16)  # the arrays lie in the node's shared memory, not in this process
def _dataset(data: ray.ObjectRef, test: ray.ObjectRef | None) -> Dataset:
    if test is None:
        return ray.get(data)
    return dataclasses.replace(_dataset(data, None), test=ray.get(test))


def _failure(error: BaseException) -> Failure:
    text = str(error).strip()
    message = text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
    on_gpu = "OutOfMemoryError" in message or "CUDA error: out of memory" in text
    on_cpu = isinstance(error, MemoryError) or "can't allocate memory" in text
    if on_gpu or on_cpu:
        where, share = ("GPU memory", "gpus") if on_gpu else ("memory", "cpus")
        message = (
            f"It ran out of {where}. Lower batch_size or the model's size, set bptt_steps, "
            f"or raise per_trial.{share} so that fewer trials run side by side."
        )
    return Failure(
        message=message,
        details="".join(traceback.format_exception(error))[-8000:],
        bad_setting=isinstance(error, SettingError),
        out_of_memory=on_gpu or on_cpu,
    )
