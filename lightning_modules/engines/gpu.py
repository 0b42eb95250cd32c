"""The engines for a GPU. They need Triton only when they are made."""

from collections.abc import Callable, Sequence

from torch import Tensor

from lightning_modules.engines.autograd import AutogradEngine, Scan
from lightning_modules.network import Network
from lightning_modules.scan.gpu import head
from lightning_modules.scan.gpu.cudnn import CudnnScan
from lightning_modules.scan.gpu.jit import Kernel
from lightning_modules.scan.gpu.scans import TritonScan
from lightning_modules.scan.gpu.update import UpdateKernels
from lightning_modules.settings import Settings

MakeEngine = Callable[[Network, Settings], AutogradEngine]

_SCORING_FLOATS = 2**24  # in a window's gates and outputs, so that many trials fit on one card


class KernelEngine(AutogradEngine):
    """A small net's update is mostly launches, so the head and the update rule are kernels too."""

    def __init__(
        self, network: Network, settings: Settings, scans: Sequence[Scan], name: str
    ) -> None:
        super().__init__(network, settings, scans, name)
        cell = network.layers[0].cell
        row = cell.size * len(cell.gates) * len(network.layers) + network.head.outputs
        self.scoring_rows = max(_SCORING_FLOATS // row, 1024)
        # A piece is a program, so many fill the card. But each has `depth` rows of history.
        self.scoring_pieces = min(1024, max(32, self.scoring_rows // max(cell.depth, 32)))
        self._update = UpdateKernels(self.optimizer, self.weights)
        self._head = None
        if head.fits(network.head):
            self._head = head.HeadKernel(network.head, self.weights.values)

    @property
    def kernels(self) -> list[Kernel]:
        scans = [k for scan in self.scans if isinstance(scan, TritonScan) for k in scan.kernels]
        return [*scans, *self._update.kernels, *([self._head.kernel] if self._head else [])]

    def _send_back(self, outputs: Tensor, targets: Tensor, frames: int) -> Tensor:
        if self._head is None:
            return super()._send_back(outputs, targets, frames)
        nll, errors = self._head(outputs.detach(), targets, 1 / frames)
        outputs.backward(errors)
        return nll.sum()

    def update(self, rate: float) -> tuple[Tensor, Tensor]:
        return self._update(self._clean, rate)


def triton_engine(network: Network, settings: Settings) -> KernelEngine:
    scans = [TritonScan(layer, flow=settings.flow_weight > 0) for layer in network.layers]
    return KernelEngine(network, settings, scans, "triton")


def cudnn_engine(network: Network, settings: Settings) -> KernelEngine:
    return KernelEngine(network, settings, [CudnnScan(layer) for layer in network.layers], "cudnn")


def plain_cudnn_engine(network: Network, settings: Settings) -> AutogradEngine:
    """For where Triton does not work."""
    scans = [CudnnScan(layer) for layer in network.layers]
    return AutogradEngine(network, settings, scans, "cudnn")
