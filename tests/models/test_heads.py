"""Heads against torch.distributions, and the kernels' elementary functions against SciPy."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch import distributions

from lightning_modules.heads import head_for
from lightning_modules.scan.cpu.buffers import aligned
from lightning_modules.scan.cpu.frames import drop_out
from lightning_modules.scan.cpu.passes import add_noise
from lightning_modules.scan.cpu.rowwise import RowKernel
from lightning_modules.scan.graph import Graph
from lightning_modules.sequences import Layout
from tests.models.contract import dataset, make_model


def distribution(kind, output):
    if kind == "binary":
        return distributions.Independent(distributions.Bernoulli(logits=output), 1)
    if kind == "categorical":
        return distributions.OneHotCategorical(logits=output)
    if kind == "regression":
        return distributions.Independent(distributions.Normal(output, 1), 1)
    means, spreads = output[:, 20:].view(-1, 2, 10, 20).transpose(2, 3).unbind(1)
    normal = distributions.Normal(means, 0.01 + torch.log1p(spreads.exp()))
    weights = distributions.Categorical(logits=output[:, :20])
    return distributions.MixtureSameFamily(weights, distributions.Independent(normal, 1))


@pytest.mark.parametrize("kind", ["binary", "categorical", "regression", "real"])
def test_density_and_samples_equal_torch_distributions(kind):
    torch.manual_seed(0)
    head = head_for(Layout(kind=kind, inputs=10, outputs=10))
    output = 2 * torch.randn(50, head.outputs, dtype=torch.float64)
    target = distribution(kind, output).sample()
    torch.testing.assert_close(
        head.nll(output, target)[:, 0], -distribution(kind, output).log_prob(target)
    )
    samples, one = head.sample(output[:1].expand(40_000, -1), 1.0), distribution(kind, output[:1])
    torch.testing.assert_close(samples.mean(0), one.mean[0], atol=0.05, rtol=0)
    torch.testing.assert_close(samples.var(0), one.variance[0], atol=0.01, rtol=0.08)


@pytest.mark.parametrize("scan", ["eager", "numba"])
def test_zero_logits_score_88_bits(scan):
    data = dataset()
    model = make_model("gru", data, scan=scan)
    with torch.no_grad():
        model.network.weight.zero_(), model.network.bias.zero_()
    assert model.score(data.test).nll == pytest.approx(60.997, abs=1e-3)


def test_a_collapsed_variance_gains_only_so_much_on_silence():
    head = head_for(Layout(kind="real", inputs=1, outputs=1, min_scale=0.05))
    output = torch.cat([torch.zeros(1, 40), torch.full((1, 20), -1e4)], 1)
    assert head.nll(output, torch.zeros(1, 1)).item() == pytest.approx(
        -stats.norm(0, 0.05).logpdf(0)
    )


EXACT = {
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "exp": np.exp,
    "log": np.log,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_elementary_functions_are_precise_and_keep_nan_and_infinity():
    sizes = np.concatenate([np.geomspace(1e-30, 80, 20_000), np.linspace(0, 20, 20_000)])
    values = np.concatenate([sizes, -sizes, [np.nan, np.inf, -np.inf, 200, -200, 1e38, -1e38]])
    x, *results = (aligned(len(values))[None] for _ in range(1 + len(EXACT)))
    x[:] = values
    node = Graph().input("x")
    RowKernel(len(values), [node], [getattr(node, name)() for name in EXACT])(x, *results)
    for (name, exact), result in zip(EXACT.items(), results, strict=True):
        expected = exact(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(result, expected, rtol=6e-7, atol=1e-37, err_msg=name)


def test_weight_noise_is_normal_independent_and_spares_fixed_weights():
    def draw(key):
        weights, clean = aligned(2**17), aligned(2**17)
        weights[:] = 1
        add_noise(weights, clean, (np.arange(2**17) % 8 > 0).view(np.uint8), 0.5, key)
        assert (clean == 1).all()
        assert (weights[::8] == 1).all()
        return np.delete(weights, slice(None, None, 8))

    first, second = draw(1), draw(2)
    assert stats.kstest(first, stats.norm(1, 0.5).cdf).pvalue > 0.01
    for other in (second, np.roll(first, 1), np.roll(first, 14), np.roll(second, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.012


def test_dropout_keeps_the_mean():
    rows = np.ones((2000, 48), np.float32)
    drop_out(rows, 48, 0.3, 7, rows)
    assert np.unique(rows) == pytest.approx([0, 1 / 0.7])
    assert rows.mean(0) == pytest.approx(1, abs=0.06)
