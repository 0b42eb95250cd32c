import numpy as np
import pytest


@pytest.fixture(autouse=True)
def poisoned_memory():
    """New tensors hold NaN, so that a read of what no kernel wrote shows."""
    # Not at the top: this file may be read before TRITON_INTERPRET is set.
    import torch

    from tests.gpu.device import DEVICE

    if DEVICE == "cuda":
        torch.full((2**17,), torch.nan, device=DEVICE)  # freed at once, to be handed out again
        yield
        return
    torch.use_deterministic_algorithms(True)
    with np.errstate(all="ignore"):  # the interpreter computes the lanes beyond a row's end too
        yield
    torch.use_deterministic_algorithms(False)
