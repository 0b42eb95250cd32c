"""Settings and sequences in, a result out. `train`, `rerun` and cluster workers all come here."""

import dataclasses
import logging
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from lightning_modules import probes
from lightning_modules.checkpoint import checkpoint_bytes, from_bytes, to_bytes, weights_of
from lightning_modules.engines.autograd import torch_threads
from lightning_modules.errors import SettingError
from lightning_modules.model import SequenceModel
from lightning_modules.scan.cpu.target import CPU_NAME
from lightning_modules.sequences import Dataset, Sequences
from lightning_modules.settings import Settings
from pipeline.results import Assessment, Conditions, Epoch, Result

# Called after each epoch, with a function that makes a state to resume from. False prunes.
OnEpoch = Callable[[Epoch, Callable[[], bytes]], bool]

# A trial has diverged when its NLL is this many times that of a net that knows nothing.
_DIVERGED_FACTOR = 10
_SOLVED_ERROR_RATE = 0.01
_ROLL_FRAMES = 128


def warm_up() -> None:
    """Lightning's first `Trainer` looks for plug-ins. Importing this module did the rest."""
    with _quiet_lightning():
        _trainer("cpu", 1, [])


def run_trial(
    settings: Settings,
    data: Dataset,
    seed: int,
    *,
    threads: int = 1,
    assess: bool = False,
    cell_source: str | None = None,
    on_epoch: OnEpoch | None = None,
    resume: bytes | None = None,
    scan: str | None = None,
) -> Result:
    """Trains one configuration. Only `assess` lets it see the test split."""
    device = _device(settings)
    own_draws = torch.random.fork_rng(
        devices=[torch.cuda.current_device()] if device == "cuda" else []
    )
    with torch_threads(threads), own_draws, _quiet_lightning(), ExitStack() as afterwards:
        torch.default_generator.manual_seed(seed)  # a user's cell may draw as it is built
        source = _source(settings, cell_source)
        model = SequenceModel(settings, data.layout, cell_source=source, threads=threads, scan=scan)
        afterwards.callback(model.release)
        model.use(data, seed)
        initial = weights_of(model)
        progress = _Progress(model, on_epoch)
        model.to(device)
        if resume is not None:
            progress.restore(resume)
        conditions = _conditions(model, device)  # makes the kernels, before the clock starts
        model.scan = conditions.scan  # on a GPU it won a race, and scoring must keep to it
        if progress.status is None:
            _fit(model, _trainer(device, settings.epochs - len(progress.history), [progress]))
        status, best = progress.status, progress.best
        assert status is not None
        assessment = None
        if assess and status == "complete":
            assessment = _assess(model, data, device, initial, progress.best_weights)
    return Result(
        status=status,
        history=progress.history,
        best_epoch=best.epoch if best else None,
        valid_nll=best.valid_nll if best else None,
        updates_to_solve=best.updates if best and _solved(best) else None,
        hidden_size=model.network.size,
        parameters=model.network.count(),
        total_parameters=model.network.count(frozen_too=True),
        conditions=conditions,
        notes=model.notes,
        checkpoint=checkpoint_bytes(model, progress.best_weights, data) if best else None,
        assessment=assessment,
    )


class _Progress(Callback):
    """Keeps the clock, the history and the best weights, and decides when a trial ends."""

    def __init__(self, model: SequenceModel, on_epoch: OnEpoch | None) -> None:
        self._model, self._on_epoch = model, on_epoch
        self._ceiling = _DIVERGED_FACTOR * max(model.network.head.blind_nll, 1)
        self.history: list[Epoch] = []
        self.best: Epoch | None = None
        self.best_weights: dict[str, torch.Tensor] = {}
        self.status: Literal["complete", "pruned", "diverged"] | None = None

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._resumed_at = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        model = self._model
        totals, score = model.totals(), model.validate()
        last = self.history[-1] if self.history else None
        diverged = not score.nll < self._ceiling or totals.skipped_updates == totals.updates
        epoch = Epoch(
            **vars(totals) | {"updates": totals.updates + (last.updates if last else 0)},
            epoch=len(self.history) + 1,
            valid_nll=math.nan if diverged else score.nll,
            error_rate=score.error_rate,
            seconds=time.perf_counter() - self._resumed_at + (last.seconds if last else 0),
            timestamp=time.time(),
        )
        self._add(epoch)
        if self.best is epoch:
            with model.engine.average.in_place():
                self.best_weights = weights_of(model)
        goes_on = self._on_epoch is None or self._on_epoch(epoch, self._state)
        if not goes_on and self.status is None:
            self.status = "pruned"
        trainer.should_stop = self.status is not None
        self._resumed_at = time.perf_counter()

    def _add(self, epoch: Epoch) -> None:
        settings = self._model.settings
        self.history.append(epoch)
        if math.isnan(epoch.valid_nll):
            self.status = "diverged"
            return
        # A solved task keeps the weights that solved it.
        if self.best is None or epoch.valid_nll < self.best.valid_nll or _solved(epoch):
            self.best = epoch
        waited = epoch.epoch - self.best.epoch
        if epoch.epoch == settings.epochs or waited == settings.patience or _solved(epoch):
            self.status = "complete"

    def _state(self) -> bytes:
        optimizer = self._model.engine.optimizer
        return to_bytes(
            {
                "history": [dataclasses.asdict(epoch) for epoch in self.history],
                "scan": self._model.engine.name,
                "weights": weights_of(self._model),
                "best_weights": self.best_weights,
                "moments": optimizer.moments,
                "steps": optimizer.steps,
                "average": self._model.engine.average.mean,
            }
        )

    def restore(self, state: bytes) -> None:
        stored, model = from_bytes(state), self._model
        for epoch in stored["history"]:
            self._add(Epoch(**epoch))
        self.best_weights = stored["best_weights"]
        model.scan = stored["scan"]
        model.epoch = len(self.history)
        model.valid_nlls = [epoch.valid_nll for epoch in self.history]
        model.load_state_dict(stored["weights"])
        model.engine.optimizer.moments.copy_(stored["moments"])
        model.engine.optimizer.steps.copy_(stored["steps"])
        model.engine.average.mean.copy_(stored["average"])
        model.engine.average.updates = self.history[-1].updates


def _solved(epoch: Epoch) -> bool:
    return epoch.error_rate is not None and epoch.error_rate < _SOLVED_ERROR_RATE


def _assess(
    model: SequenceModel, data: Dataset, device: str, initial: dict, best: dict
) -> Assessment:
    network = model.cpu().network
    model.load_state_dict(initial)
    flow_before = probes.gradient_flow(network, data.valid)
    model.load_state_dict(best)
    flow_after = probes.gradient_flow(network, data.valid)
    roll = prediction = None
    if data.domain == "music":
        prediction = probes.predict(network, data.test, 0, _ROLL_FRAMES).sigmoid().half().numpy()
        roll = data.test.targets[: len(prediction)].copy()
    model.to(device)
    test = model.score(data.test)
    train = data.train
    if not isinstance(train, Sequences):
        train = train.draw(np.random.default_rng(model.seed), len(data.valid))
    return Assessment(
        test_nll=test.nll,
        test_nll_per_piece=test.nll_per_piece,
        train_nll=model.score(train).nll,
        error_rate=test.error_rate,
        piece_nll=test.piece_nll,
        piece_frames=test.piece_frames,
        flow_before=flow_before,
        flow_after=flow_after,
        roll=roll,
        prediction=prediction,
    )


def _source(settings: Settings, cell_source: str | None) -> str | None:
    if settings.cell.built_in or cell_source is not None:
        return cell_source
    path = Path(settings.cell.name.rpartition(":")[0]).expanduser()
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingError(
            "cell", f"names {path}, which cannot be read: {error.strerror}"
        ) from error


def _device(settings: Settings) -> str:
    if settings.device == "cpu":
        return "cpu"
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise SettingError("device", "is cuda, but PyTorch finds no GPU here. Use cpu or auto.")
    return "cuda" if torch.cuda.is_available() else "cpu"


def _conditions(model: SequenceModel, device: str) -> Conditions:
    name, instructions = "cpu", CPU_NAME
    if device == "cuda":
        name, instructions = (
            torch.cuda.get_device_name(),
            "sm_{}{}".format(*torch.cuda.get_device_capability()),
        )
    return Conditions(
        device=name, instruction_set=instructions, scan=model.engine.name, threads=model.threads
    )


def _trainer(device: str, epochs: int, callbacks: list[Callback]) -> Trainer:
    return Trainer(
        accelerator=device,
        devices=1,
        plugins=[LightningEnvironment()],  # a trial is one process, also inside a Slurm job
        max_epochs=epochs,
        callbacks=callbacks,
        barebones=True,
        limit_val_batches=0,  # Lightning's validation loop would add a tenth to a short epoch
        inference_mode=False,
    )


def _fit(model: SequenceModel, trainer: Trainer) -> None:
    """Lightning answers Ctrl-C and SIGTERM by exiting, and leaves Ctrl-C ignored. Undoes both."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    try:
        trainer.fit(model)
    except SystemExit as stop:
        if trainer.received_sigterm or isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    for name in ("pytorch_lightning", "pytorch_lightning.utilities.rank_zero", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        yield
