"""The weights as cuDNN takes them. Without a GPU, torch's own CPU functions stand in."""

import pytest
import torch

from lightning_modules.engines.autograd import full_precision
from lightning_modules.engines.gpu import cudnn_engine, plain_cudnn_engine
from lightning_modules.scan.gpu.cudnn import CudnnScan, counterpart
from tests.gpu.device import DEVICE, needs_triton
from tests.models.contract import CELLS, OWN, assert_agrees, dataset, make_model, reference

MUSIC = dataset()
SAME = ["tanh", "lstm", "lstm-no_peepholes", "gru-after"]


def check(make, model, split=MUSIC.train, **options):
    exact = reference(model)
    assert_agrees(make(model.network.to(DEVICE), model.settings), exact, split, **options)


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("cell", [*(CELLS[name] for name in SAME), "esn"], ids=[*SAME, "esn"])
def test_outputs_gradients_and_carried_state(cell):
    check(plain_cudnn_engine, make_model(cell, hidden_size=46))
    check(plain_cudnn_engine, make_model(cell, layers=2), span=4)


@needs_triton
def test_under_the_triton_head():
    data = dataset(lengths=(5, 2))
    check(cudnn_engine, make_model("lstm", data), data.train, span=3)


def test_only_the_same_cell_has_a_counterpart():
    cells = CELLS | {"own": f"{OWN}:Sine"}
    found = [n for n, cell in cells.items() if counterpart(make_model(cell).network.layers[0].cell)]
    assert found == SAME


def test_the_weights_lie_in_one_buffer_in_order():
    weights = CudnnScan(make_model("lstm").network.layers[0])._weights()
    assert [w.shape for w in weights] == [w.shape for w in torch.nn.LSTM(88, 17).parameters()]
    ends = [w.data_ptr() + w.nbytes for w in weights]
    assert [w.data_ptr() for w in weights] == [weights[0].untyped_storage().data_ptr(), *ends[:-1]]


def test_tf32_is_off_inside_an_update_only():
    rnn, seen = torch.backends.cudnn.rnn, []
    model = make_model("tanh")
    model.network.layers[0].weight.register_hook(lambda _: seen.append(rnn.fp32_precision))
    check(plain_cudnn_engine, model)
    assert seen == ["ieee"]
    with pytest.raises(KeyError), full_precision():
        raise KeyError
    assert rnn.fp32_precision == "tf32"
