"""What one trial is given, and how many trials a cluster can hold."""

import importlib.metadata
import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from lightning_modules.errors import InputError
from pipeline.search.cluster import Cluster
from pipeline.study import Resources

TRIALS_PER_GPU = 4  # for `gpus: auto`: one small net leaves most of a card idle


@dataclass(frozen=True)
class Share:
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def slots(self, nodes: list[Mapping[str, float]]) -> int:
        return sum(self._slots(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes)

    def _slots(self, cpus: float, gpus: float) -> int:
        by_cpus = _fit(cpus, self.cpus)
        if not self.gpus:
            return by_cpus
        # A fraction cannot straddle two cards.
        by_gpus = int(gpus) * _fit(1, self.gpus) if self.gpus < 1 else _fit(gpus, self.gpus)
        return min(by_cpus, by_gpus)

    def __str__(self) -> str:
        return _words(self.cpus, self.gpus)


def choose(asked: Resources, devices: Set[str], cluster: Cluster) -> Share:
    """Settles `gpus: auto`, and refuses a share that no node has. `devices` are the arms'."""
    nodes = cluster.nodes() + cluster.promised()
    gpus = asked.gpus
    if gpus is None:
        usable = not (cluster.private and importlib.metadata.version("torch").endswith("+cpu"))
        present = any(node.get("GPU") and node.get("CPU", 0) >= asked.cpus for node in nodes)
        gpus = 1 / TRIALS_PER_GPU if usable and present and devices != {"cpu"} else 0
    where = "This machine" if cluster.private else "The cluster"
    if "cuda" in devices and not gpus:
        why = (
            f"{where} has none that torch can use" if asked.gpus is None else "per_trial.gpus is 0"
        )
        raise InputError(f"device: cuda needs a GPU. {why}.")
    share = Share(asked.cpus, gpus)
    if not share.slots(nodes):
        kinds = sorted({_words(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes})
        has = "has" if cluster.private else "has nodes with"
        raise InputError(
            f"per_trial asks for {share}, which no node can give. {where} {has} {'; '.join(kinds)}."
        )
    return share


def _fit(whole: float, part: float) -> int:
    return math.floor(whole / part + 1e-9)


def _words(cpus: float, gpus: float) -> str:
    counts = [
        f"{n:g} {unit}{'s' * (n > 1)}" if n else f"no {unit}"
        for n, unit in ((cpus, "CPU"), (gpus, "GPU"))
    ]
    return " and ".join(counts)
