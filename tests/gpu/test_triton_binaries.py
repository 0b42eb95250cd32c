"""Every kernel compiles for Ampere and Hopper, and fits on their multiprocessors."""

import json
import os
import subprocess
import sys

import pytest

from tests.gpu.device import HAS_TRITON

pytestmark = pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")

# The most that a block may ask for, and that all threads of a block may hold.
SHARED_BYTES, REGISTERS = {80: 163 * 1024, 90: 227 * 1024}, 65_536
WIDTHS = {
    "tanh": (100, 400),
    "lstm": (36, 195),
    "gru": (46, 227),
    "leaky-learned": (100, 400),
    "skip": (70, 285),
    "clockwork": (100, 400),
    "esn": (226, 1000),
}
CASES = [
    *(f"{cell}:{music}" for cell, (music, _) in WIDTHS.items()),
    *(f"{cell}:{speech}:speech" for cell, (_, speech) in WIDTHS.items()),
    "tanh:100:flow",
    "gru:227:speech:flow",
    "lstm-standard:36:flow",
    "normalised:100:flow",
    "assorted:46:flow",
]


@pytest.fixture(scope="module")
def compiled(pytestconfig):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.binaries", "80,90", *CASES]
    run = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, timeout=600
    )
    assert run.returncode == 0, run.stderr.decode()
    return [json.loads(line) for line in run.stdout.splitlines()]


# One test, so that parallel workers do not each compile everything.
def test_triton_kernels_compile_for_sm_80_and_sm_90_within_their_limits(compiled):
    assert len(compiled) == 2 * len(CASES)
    for each in compiled:
        assert len(each["kernels"]) >= 4
        for kernel in each["kernels"]:
            assert kernel["shared"] <= SHARED_BYTES[each["capability"]], each
            assert kernel["registers"] * kernel["warps"] * 32 <= REGISTERS, each
            assert kernel["stack"] <= 128, each
            assert kernel["binaries"] == 1, each  # so the one that was checked is the one that runs
            assert not kernel["tensor_cores"], each
            assert not kernel["incoherent_loads"], each
        if "speech" in each["case"]:
            assert each["kernels"][0]["wide_loads"], each
