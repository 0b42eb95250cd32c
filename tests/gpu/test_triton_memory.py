"""What the interpreter would hide: it runs one lane-wide step at a time, on the host's memory."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_modules.engines import gpu
from lightning_modules.engines.autograd import AutogradEngine
from lightning_modules.scan.gpu import loops
from lightning_modules.scan.gpu.jit import Kernel, make_kernel
from tests.gpu.device import needs_interpreter
from tests.models.contract import CELLS, dataset, make_model, whole_batch

pytestmark = needs_interpreter

DATA = dataset(lengths=(8, 5, 1))


class Audit:
    """Watches every address of a launch. Any lane may be another thread's, so a store and another
    access to one address need a barrier between them, and must be one program's.
    """

    def __init__(self, monkeypatch):
        from triton.runtime.interpreter import interpreter_builder as builder

        self.faults, self.accesses, self.builder = Counter(), 0, builder
        launch, load, store = (
            Kernel.__call__,
            builder.create_masked_load,
            builder.create_masked_store,
        )

        def launching(kernel, programs, *arguments):
            storages = [a.untyped_storage() for a in arguments if isinstance(a, torch.Tensor)]
            self.extents = [(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in storages]
            self.elementwise = "for block in" in kernel.source  # each lane keeps to its own entry
            self.readers, self.writers, self.barriers = {}, {}, 0
            launch(kernel, programs, *arguments)

        def loading(pointers, mask, *rest):
            self.see(pointers.data[mask.data], self.readers, [self.writers])
            return load(pointers, mask, *rest)

        def storing(pointers, value, mask, *rest):
            self.see(pointers.data[mask.data], self.writers, [self.readers, self.writers])
            return store(pointers, value, mask, *rest)

        def barrier(*_):
            self.barriers += 1

        monkeypatch.setattr(Kernel, "__call__", launching)
        monkeypatch.setattr(builder, "create_masked_load", loading)
        monkeypatch.setattr(builder, "create_masked_store", storing)
        monkeypatch.setattr(builder, "create_barrier", barrier)

    def see(self, addresses, log, conflicts):
        self.accesses += len(addresses)
        within = [(start <= addresses) & (addresses < end) for start, end in self.extents]
        assert np.any(within, axis=0).all(), "an address outside the kernel's tensors"
        if len(addresses) > 2048:  # a tile of the matrices, which no kernel writes
            return
        program, addresses = self.builder.grid_idx[0], addresses.tolist()
        for earlier in conflicts:
            for other, barriers in {earlier[a] for a in addresses if a in earlier}:
                if other != program:
                    self.faults["shared between programs"] += 1
                elif barriers == self.barriers and not self.elementwise:
                    self.faults["no barrier"] += 1
        log.update(dict.fromkeys(addresses, (program, self.barriers)))


def train(cell, width, data=DATA, **settings):
    model = make_model(CELLS[cell], data, hidden_size=width, bptt_steps=6, **settings)
    engine = gpu.triton_engine(model.network, model.settings)
    engine.train(whole_batch(data.train), 0.1, engine.flow_weight)
    engine.score(data.valid)


@pytest.mark.parametrize(
    ("cell", "width"), [("lstm", 5), ("gru", 130), ("skip", 33), ("assorted", 130), ("esn", 130)]
)
def test_triton_kernels_stay_in_bounds_and_have_their_barriers(cell, width, monkeypatch):
    audit = Audit(monkeypatch)
    train(cell, width, flow_weight=1.0)
    assert audit.accesses > 10_000
    assert not audit.faults


def test_triton_mixture_head_stays_in_bounds(monkeypatch):
    audit = Audit(monkeypatch)
    train("tanh", 5, dataset("real", 20, 10, lengths=(3, 2)))
    assert not audit.faults


@pytest.mark.parametrize(("cell", "width"), [("tanh", 130), ("skip", 5)])
def test_triton_audit_sees_a_missing_barrier(cell, width, monkeypatch):
    def without_the_last(arguments, body, warps):
        assert "barrier" in body[-1]
        return make_kernel(arguments, body[:-1], warps)

    monkeypatch.setattr(loops, "make_kernel", without_the_last)
    audit = Audit(monkeypatch)
    train(cell, width)
    assert set(audit.faults) == {"no barrier"}


class OneDevice(TorchDispatchMode):
    """Counts the operations that would be launches, and refuses any that mixes devices."""

    launches = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        devices = {t.device.type for t in tensors if t.dim()}
        assert len(devices) < 2, f"{func} mixes devices"
        result = func(*args, **(kwargs or {}))
        on_device = any(getattr(t, "is_meta", False) for t in tree_leaves(result))
        self.launches += on_device and not func.is_view and "empty" not in func.__name__
        return result


def launches_of_an_update(make, cell, data, monkeypatch, shifts=None, **settings):
    """On the meta device, whose tensors hold no values, so reading one back raises."""
    mode = OneDevice()

    def launch(kernel, programs, *arguments):
        assert all(a.is_meta for a in arguments if torch.is_tensor(a))
        assert all(type(a) in (int, float) for a in arguments if not torch.is_tensor(a))
        mode.launches += 1

    monkeypatch.setattr(Kernel, "__call__", launch)
    model = make_model(CELLS[cell], data, **settings)
    engine, batch = make(model.network.to("meta"), model.settings), whole_batch(data.train, shifts)
    engine.train(batch, 0.1, engine.flow_weight)  # sends the frames
    mode.launches = 0
    with mode:
        updates = engine.train(batch, 0.1, engine.flow_weight)
    assert all(update.norm.is_meta for update in updates)
    return mode.launches / len(updates)


@pytest.mark.parametrize("make", [gpu.triton_engine, AutogradEngine])
def test_triton_and_eager_updates_read_nothing_back_with_every_remedy(make, monkeypatch):
    remedies = {"flow_weight": 1.0, "weight_noise": 0.1, "dropout": 0.1, "input_dropout": 0.1}
    options = {"layers": 2, "bptt_steps": 5, **remedies}
    assert launches_of_an_update(make, "assorted", DATA, monkeypatch, [1, 0, -2], **options)
    task = dataset("categorical", 6, 4, lengths=(8, 5, 1), scored=1)
    assert launches_of_an_update(make, "clockwork", task, monkeypatch, **options)


@pytest.mark.parametrize(("cell", "most"), [("tanh", 28), ("lstm", 35)])
def test_triton_update_has_few_launches_whatever_the_length(cell, most, monkeypatch):
    long = dataclasses.replace(DATA, train=dataset(lengths=(300, 200)).train)
    counts = {launches_of_an_update(gpu.triton_engine, cell, d, monkeypatch) for d in (DATA, long)}
    assert len(counts) == 1
    assert max(counts) <= most
