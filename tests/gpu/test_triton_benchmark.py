import subprocess
import sys

from tests.gpu.device import needs_triton

# As on a machine that has only torch, Lightning, NumPy, SciPy, Numba and Triton.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["pipeline", "ray", "optuna", "mlflow", "jax", "pandas"]))
runpy.run_module("benchmarks.gpu", run_name="__main__", alter_sys=True)
"""


@needs_triton
def test_triton_benchmark_checks_and_times_every_path(pytestconfig):
    options = ["--small", "--cells", "tanh", "--data", "music", "--sharing", "1"]
    command = [sys.executable, "-c", BARE, *options]
    said = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=300)
    rows = [line.strip("| ").split(" | ") for line in said.splitlines() if line.startswith("| ")]
    step = dict(zip(*rows[:2], strict=True))
    assert float(step["Gradient error"]) < 1e-4
    assert all(float(step[path]) > 0 for path in ("triton", "cudnn", "eager", "torch.nn"))
    assert rows[-1][0] == "1"
    assert float(rows[-1][1]) > 0
