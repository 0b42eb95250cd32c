"""What a figure shows, as plain values. `drawing` turns these into pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

Kind = Literal[
    "differences",
    "nll-time",
    "sweep",
    "search",
    "clipping",
    "divergence",
    "gradient-flow",
    "settings",
    "roll",
    "success",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Numbers = Sequence[float] | np.ndarray

# Okabe and Ito's palette without its yellow, which is faint on white, then three of Paul Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#333333"),
    *("#882255", "#999933", "#332288"),
)
_MARKERS = "osD^vPph<>*"  # one more than the colours, so that a repeated colour has a new shape


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str = ""
    dash: int = 0  # tells apart the lines of one arm


def arm_style(place: int) -> Style:
    return Style(_COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)])


@dataclass(frozen=True)
class Axis:
    label: str = ""
    log: bool = False
    limits: tuple[float, float] | None = None
    ticks: dict[float, str] | None = None  # in place of automatic ones
    percent: bool = False
    whole: bool = False  # no tick between two integers


@dataclass(frozen=True)
class Series:
    """
    - curve: a line, with a band from `low` to `high`
    - steps: a line that holds each value until the next
    - estimates: joined markers, with upright bars from `low` to `high`
    - intervals: markers, with level bars from `low` to `high`
    - level: a line across the panel at `y[0]`
    - trials, pruned: filled and hollow markers; those past the axis's top are pinned to it
    - winners: ringed markers
    - diverged: crosses in a strip above the panel, with no `y`
    """

    kind: Literal[
        "curve",
        "steps",
        "estimates",
        "intervals",
        "level",
        "trials",
        "pruned",
        "winners",
        "diverged",
    ]
    style: Style
    x: Numbers = ()
    y: Numbers = ()
    low: Numbers | None = None
    high: Numbers | None = None


@dataclass(frozen=True)
class Panel:
    title: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    image: np.ndarray | None = None  # [y, x] from 0 to 1, filling the axes' limits
    ink: str = "black"  # the image's colour at 1


@dataclass(frozen=True, kw_only=True)
class Chart:
    data_id: str
    kind: Kind
    title: str  # the data's
    panels: list[Panel]
    legend: list[tuple[str, Style]] = field(default_factory=list)
    note: str = ""  # under the legend

    @property
    def name(self) -> str:
        """Safe as a file name, whatever the data is called."""
        return f"{self.data_id}-{self.kind}"


def share_axis(label: str) -> Axis:
    return Axis(label, limits=(-0.05, 1.05), percent=True)


def padded(low: float, high: float, share: float = 0.06) -> tuple[float, float]:
    margin = share * (high - low) or 0.01 * max(abs(low), 1)
    return low - margin, high + margin


def spans(values: Numbers, factor: float) -> bool:
    """Whether a logarithmic axis suits: all values are positive, and lie over `factor` apart."""
    return len(values) > 0 and min(values) > 0 and max(values) > factor * min(values)
