"""Compiles the kernels of a training step for a card that need not be here, and prints their facts.

    python -m tests.gpu.binaries 90 tanh:100 gru:227:flow

It is a process of its own, because Triton cannot compile where its interpreter is on.
"""

import json
import re
import subprocess
import sys
import tempfile

import triton
from triton.backends.compiler import GPUTarget

from lightning_modules.engines.gpu import triton_engine
from lightning_modules.scan.gpu.jit import Kernel
from tests.models.contract import CELLS, dataset, make_model, whole_batch


class AbsentCard:
    """As much of a driver as Triton's own launch path needs to pick and compile a binary."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


class CompileOnly:
    def __init__(self, function):
        self.function, self.binaries = function, {}

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            binary = self.function.warmup(*arguments, grid=grid, **options)
            self.binaries[binary.hash] = binary

        return launch


def facts(kernel: Kernel, capability):
    binaries = [
        b for b in kernel.function.binaries.values() if b.metadata.target.arch == capability
    ]
    binary = binaries[0]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ptx = binary.asm["ptx"]
    return {
        "binaries": len(binaries),
        "warps": kernel.warps,
        "shared": binary.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),  # spilt registers go there
        "tensor_cores": bool(re.search(r"mma[._]", ptx)),
        # Such a load may miss what the same kernel has stored.
        "incoherent_loads": bool(re.search(r"ld\.global[.\w:]*\.nc", ptx)),
        "wide_loads": bool(re.search(r"ld\.global[.\w:]*\.v4", ptx)),
    }


def compile_step(case, capability):
    cell, width, *options = case.split(":")
    speech = "speech" in options
    data = dataset(*(("real", 20, 10) if speech else ()), lengths=[17, 16, 1])
    flow = {"flow_weight": 1.0} if "flow" in options else {}
    model = make_model(CELLS[cell], data, hidden_size=int(width), bptt_steps=16, **flow)
    engine = triton_engine(model.network, model.settings)
    for kernel in engine.kernels:
        if not isinstance(kernel.function, CompileOnly):
            kernel.function = CompileOnly(kernel.function)
    # With and without history and a tape, and with sizes of 1, 16 and neither.
    engine.train(whole_batch(data.train), 0.1, engine.flow_weight)
    engine.reservoir_states(data.train)
    return engine, [facts(kernel, capability) for kernel in engine.kernels]


def main(capabilities, *cases):
    for capability in map(int, capabilities.split(",")):
        triton.runtime.driver.set_active(AbsentCard(capability))
        for case in cases:
            kernels = compile_step(case, capability)[1]
            print(
                json.dumps({"capability": capability, "case": case, "kernels": kernels}), flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
