"""How sure a study's figures are."""

import numpy as np
from scipy.special import stdtrit


def nll_interval(piece_nll: np.ndarray, piece_frames: np.ndarray) -> tuple[float, float] | None:
    """The 95% interval of the NLL that new seeds would reach, on average, on new pieces.

    `piece_nll` is [seeds, pieces], summed over each piece's frames. One seed or one piece says
    nothing about the others, and gives None.

    Seeds and pieces are crossed random effects. Each source of variance gets its own t quantile
    (Banerjee's interval), since pooled degrees of freedom cover too little with two or three seeds.
    """
    seeds, pieces = piece_nll.shape
    if seeds < 2 or pieces < 2:
        return None
    mean = piece_nll.mean(axis=0).sum() / piece_frames.sum()
    deviation = (piece_nll - mean * piece_frames) / piece_frames.mean()  # the ratio, linearised
    by_seed, by_piece = deviation.mean(axis=1), deviation.mean(axis=0)
    residual = ((deviation - by_seed[:, None] - by_piece) ** 2).sum() / (seeds - 1) / (pieces - 1)
    from_seeds = by_seed.var(ddof=1) / seeds  # holds the residual's share already
    from_pieces = max(by_piece.var(ddof=1) - residual / seeds, 0) / pieces
    half = np.sqrt(
        stdtrit(seeds - 1, 0.975) ** 2 * from_seeds + stdtrit(pieces - 1, 0.975) ** 2 * from_pieces
    )
    return float(mean - half), float(mean + half)
