"""The training step as users of torch.nn and of JAX write it, at its best.

Each peer gets batches that are sorted by length, padded, and in memory beforehand. A step is the
forward pass, the masked loss, the backward pass, clipping by norm and Adam.
"""

import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from torch import nn

COMPONENTS = 20
GATES = {"lstm": 4, "gru": 3, "example": 2}
TORCH_NETS = {"lstm": nn.LSTM, "gru": nn.GRU}


def padded_batches(split, batch_size, count):
    """`count` length-sorted batches, spread evenly from short to long: (inputs, targets, mask)."""
    order = np.argsort(split.lengths, kind="stable")
    whole = len(order) // batch_size
    batches = []
    for index in sorted({int((k + 0.5) * whole / count) for k in range(count)}):
        pieces = order[index * batch_size : (index + 1) * batch_size]
        shape = (split.lengths[pieces].max(), batch_size)
        inputs = np.zeros((*shape, split.input_frames.shape[1]), np.float32)
        targets = np.zeros((*shape, split.targets.shape[1]), np.float32)
        mask = np.zeros(shape, np.float32)
        for column, piece in enumerate(pieces):
            start, end = split.offsets[piece : piece + 2]
            lag = int(split.inputs is None)
            inputs[lag : end - start, column] = split.input_frames[start : end - lag]
            targets[: end - start, column] = split.targets[start:end]
            mask[: end - start, column] = 1
        batches.append((inputs, targets, mask))
    return batches


def seconds_per_frame(run_pass, batches, at_least=0.3):
    """The best of two or more passes, after one that compiles and warms up."""
    run_pass()
    times = []
    while len(times) < 2 or sum(times) < at_least:
        start = time.perf_counter()
        run_pass()
        times.append(time.perf_counter() - start)
    return min(times) / sum(float(mask.sum()) for *_, mask in batches)


def output_count(layout):
    return layout.outputs if layout.kind == "binary" else COMPONENTS * (1 + 2 * layout.outputs)


def mixture_nll(output, target, library, softplus, logsumexp):
    blocks = output.reshape(*output.shape[:-1], -1, COMPONENTS)
    size = target.shape[-1]
    logits, means = blocks[..., 0, :], blocks[..., 1 : 1 + size, :]
    scales = softplus(blocks[..., 1 + size :, :]) + 0.01
    each = (0.5 * ((target[..., None] - means) / scales) ** 2 + library.log(scales)).sum(-2)
    return logsumexp(logits, -1) - logsumexp(logits - each, -1) + size * math.log(2 * math.pi) / 2


def time_torch(family, width, layout, batches):
    """torch.nn has three families. The others meet `nn.RNN`, which does no more work than they."""
    kind = TORCH_NETS.get(family, nn.RNN)
    recurrent, readout = kind(layout.inputs, width), nn.Linear(width, output_count(layout))
    parameters = [*recurrent.parameters(), *readout.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=1e-3, fused=True)
    tensors = [[torch.from_numpy(array) for array in batch] for batch in batches]

    def run_pass():
        for inputs, targets, mask in tensors:
            output = readout(recurrent(inputs)[0])
            if layout.kind == "binary":
                loss = nn.functional.binary_cross_entropy_with_logits
                nll = loss(output, targets, reduction="none").sum(-1)
            else:
                nll = mixture_nll(output, targets, torch, nn.functional.softplus, torch.logsumexp)
            optimizer.zero_grad()
            ((nll * mask).sum() / mask.sum()).backward()
            nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()

    torch.set_flush_denormal(True)
    try:
        return seconds_per_frame(run_pass, batches)
    finally:
        torch.set_flush_denormal(False)


def jax_cell(family, width):
    """(recurrent weights' shapes, how many states, step). Gates share a product if they can."""
    sigmoid, tanh = jax.nn.sigmoid, jnp.tanh
    group = np.arange(width) * 4 // width
    kept = np.where(np.arange(width) < width // 4, 0.9, 0).astype(np.float32)

    def plain(u, state, x, t):
        return (tanh(x + state[0] @ u[0]),)

    def leaky(u, state, x, t):
        return (kept * state[0] + (1 - kept) * plain(u, state, x, t)[0],)

    def clockwork(u, state, x, t):
        return (jnp.where(t % 2**group == 0, plain(u, state, x, t)[0], state[0]),)

    def skip(u, state, x, t):
        return (tanh(x + state[0] @ u[0] + state[-1] @ u[1]), *state[:-1])

    def lstm(u, state, x, t):
        write, keep, show, candidate = jnp.split(x + state[0] @ u[0], 4, -1)
        c = sigmoid(keep) * state[1] + sigmoid(write) * tanh(candidate)
        return sigmoid(show) * tanh(c), c

    def gru(u, state, x, t):
        (h,) = state
        gates = sigmoid(x[:, :-width] + h @ u[0])
        reset, update = gates[:, :width], gates[:, -width:]  # one and the same in the example cell
        return (h + update * (tanh(x[:, -width:] + (reset * h) @ u[1]) - h),)

    return {
        "tanh": ([1], 1, plain),
        "leaky": ([1], 1, leaky),
        "clockwork": ([1], 1, clockwork),
        "skip": ([1, 1], 4, skip),
        "lstm": ([4], 2, lstm),
        "gru": ([2, 1], 1, gru),
        "example": ([1, 1], 1, gru),
    }[family]


def time_jax(family, width, layout, batches):
    """Compiled for each batch's exact length, so it pays for no bucket's padding."""
    blocks, states, step = jax_cell(family, width)
    random = np.random.default_rng(0)
    group = np.arange(width) * 4 // width

    def draw(*shape):
        return jnp.asarray(random.uniform(-1, 1, shape) / math.sqrt(width), jnp.float32)

    gates, outputs = GATES.get(family, 1) * width, output_count(layout)
    recurrent = [draw(width, count * width) for count in blocks]
    weights = [
        draw(layout.inputs, gates),
        draw(gates),
        recurrent,
        draw(width, outputs),
        draw(outputs),
    ]
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))

    def loss(weights, inputs, targets, mask):
        projection, bias, u, readout, readout_bias = weights
        if family == "clockwork":
            u = [u[0] * (group[:, None] >= group)]

        def body(state, frame):
            state = step(u, state, *frame)
            return state, state[0]

        start = (jnp.zeros((inputs.shape[1], width)),) * states
        frames = inputs @ projection + bias, jnp.arange(len(inputs))
        output = jax.lax.scan(body, start, frames)[1] @ readout + readout_bias
        if layout.kind == "binary":
            nll = optax.sigmoid_binary_cross_entropy(output, targets).sum(-1)
        else:
            nll = mixture_nll(output, targets, jnp, jax.nn.softplus, jax.nn.logsumexp)
        return (nll * mask).sum() / mask.sum()

    def update(carried, batch):
        weights, moments = carried
        change, moments = optimizer.update(jax.grad(loss)(weights, *batch), moments)
        return optax.apply_updates(weights, change), moments

    update = jax.jit(update, donate_argnums=0)
    carried, resident = (weights, optimizer.init(weights)), jax.device_put(batches)

    def run_pass():
        nonlocal carried
        for batch in resident:
            carried = update(carried, batch)
        jax.block_until_ready(carried)

    return seconds_per_frame(run_pass, batches)
