"""The kernels' tests run on a GPU where there is one, and otherwise under Triton's interpreter."""

import importlib.util
import os

import pytest
import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cuda" if torch.cuda.is_available() and not INTERPRETED else "cpu"
HAS_TRITON = importlib.util.find_spec("triton") is not None

needs_triton = pytest.mark.skipif(
    not HAS_TRITON or not (INTERPRETED or DEVICE == "cuda"),
    reason="needs Triton, and a GPU or TRITON_INTERPRET=1",
)
needs_interpreter = pytest.mark.skipif(
    not HAS_TRITON or not INTERPRETED, reason="needs Triton and TRITON_INTERPRET=1"
)
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
