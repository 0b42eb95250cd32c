"""Test NLLs that papers give for the published piano-roll sets, with independent keys."""

from dataclasses import dataclass

_SETS = ("jsb_chorales", "nottingham", "musedata", "piano_midi")

# By authors and arXiv number. Each model's figures are in the order of `_SETS`.
_FIGURES: dict[tuple[str, str], dict[str, tuple[float | None, ...]]] = {
    ("Pascanu, Mikolov and Bengio 2013", "1211.5063"): {
        "no clipping": (None, 3.80, 7.11, 7.56),
        "clipping": (None, 3.48, 7.00, 7.53),
        "with regulariser": (None, 3.36, 6.97, 7.46),
    },
    ("Chung et al. 2014", "1412.3555"): {
        "tanh 100": (9.10, 3.13, 6.23, 9.03),
        "GRU 46": (8.54, 3.23, 5.99, 8.82),
        "LSTM 36": (8.67, 3.20, 6.23, 9.03),
    },
    ("Bai, Kolter and Koltun 2018", "1803.01271"): {
        "LSTM": (8.45, 3.29, None, None),
        "GRU": (8.43, 3.46, None, None),
        "TCN": (8.10, 3.07, None, None),
    },
    ("Zakovskis et al. 2021", "2108.00527"): {
        "GRU": (8.20, 3.22, 7.31, 7.58),
        "LSTM": (8.33, 3.25, 7.24, 7.54),
        "RRU": (7.72, 2.92, 7.03, 7.38),
    },
}
_CAVEATS = {
    "1211.5063": "Plain nets of 300 to 400 units, trained by SGD.",
    "1412.3555": "Quoted from secondary sources.",
    "1803.01271": "Larger nets than Chung's. The TCN is convolutional.",
    "2108.00527": "Scored in windows of 200 frames, without silent frames.",
}
_PER_PIECE = " Out of line with other papers: possibly means per piece."
_CAVEATS_BY_SET = {
    ("1412.3555", "nottingham"): " Beats nets 50 times the size, and may not be reproducible.",
    ("1412.3555", "musedata"): _PER_PIECE,
    ("1412.3555", "piano_midi"): _PER_PIECE,
}


@dataclass(frozen=True)
class Published:
    authors: str
    arxiv: str
    caveat: str
    nlls: dict[str, float]  # by model


def published(name: str | None) -> list[Published]:
    """What each paper gives for the published set of that name."""
    if name not in _SETS:
        return []
    found, column = [], _SETS.index(name)
    for (authors, arxiv), models in _FIGURES.items():
        nlls = {model: nll for model, row in models.items() if (nll := row[column]) is not None}
        if nlls:
            caveat = _CAVEATS[arxiv] + _CAVEATS_BY_SET.get((arxiv, name), "")
            found.append(Published(authors, arxiv, caveat, nlls))
    return found
