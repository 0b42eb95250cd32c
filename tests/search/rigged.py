"""A user's cell file that makes its trial slow, scripted or faulty, from inside the worker."""

import math
import os
import signal
import time
from pathlib import Path

import ray
import torch

from lightning_modules.cells import Cell
from lightning_modules.model import SequenceModel

SCRIPTS = {"dips": (5.0, 1.0, 4.0), "steady": (3.0, 2.0, 2.0), "nan": (math.nan,)}


class Rigged(Cell):
    def __init__(self, size, *, act="none", pause=0.0):
        super().__init__(size)
        self.recurrent = self.matrix()

    def step(self, x, h):
        return torch.tanh(x.candidate + h @ self.recurrent)


def is_held(hold):
    """Trials wait while the file exists: all of them, or those on the node that it names."""
    try:
        return hold.read_text() in ("", ray.get_runtime_context().get_node_id())
    except FileNotFoundError:
        return False


def validate(model):
    plain(model)
    options = model.settings.cell.options
    act, folder = options.get("act"), Path(os.environ["RIGGED_NOTES"])
    epoch = model.epoch + 1
    time.sleep(options.get("pause", 0))
    with (folder / f"{model.seed}.epochs").open("a") as file:
        print(epoch, os.getpid(), repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=file)
    while is_held(folder / "hold"):
        time.sleep(0.05)
    if act in SCRIPTS:
        scripted = SCRIPTS[act][epoch - 1]
        model.validation = type("Scripted", (), {"nll": scripted, "error_rate": None})
        torch.save(model.state_dict(), folder / f"{model.seed}-{epoch}.pt")
    elif act == "raise":
        raise ZeroDivisionError("a bug in the cell")
    elif act == "fill_gpu":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    elif act == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif act in ("freeze_once", "hang_once") and epoch == 2 and not (folder / act).exists():
        (folder / act).touch()
        # Sent to this thread. Sent to the process, it could let this thread run another epoch.
        signal.raise_signal(signal.SIGSTOP) if act == "freeze_once" else time.sleep(1000)
    return model.validation


plain = validate.plain = getattr(SequenceModel.validate, "plain", SequenceModel.validate)
SequenceModel.validate = validate
