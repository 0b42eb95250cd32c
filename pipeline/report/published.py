"""Test NLLs that papers give for the published piano-roll sets, with independent keys."""

from dataclasses import dataclass

_SETS = ("jsb_chorales", "nottingham", "musedata", "piano_midi")


@dataclass(frozen=True)
class Paper:
    authors: str
    arxiv: str
    caveat: str
    models: dict[str, tuple[float | None, ...]]  # in the order of `_SETS`

    def figures(self, published: str | None) -> dict[str, float]:
        if published not in _SETS:
            return {}
        column = {model: row[_SETS.index(published)] for model, row in self.models.items()}
        return {model: nll for model, nll in column.items() if nll is not None}


PAPERS = (
    Paper(
        "Pascanu, Mikolov and Bengio 2013",
        "1211.5063",
        "Plain recurrent nets of 300 to 400 units, trained by SGD.",
        {
            "no clipping": (None, 3.80, 7.11, 7.56),
            "clipping": (None, 3.48, 7.00, 7.53),
            "clipping and regulariser": (None, 3.36, 6.97, 7.46),
        },
    ),
    Paper(
        "Chung et al. 2014",
        "1412.3555",
        "Quoted from secondary sources. Only its JSB figures agree with other papers: those for "
        "MuseData and Piano-midi may be means per piece, and those for Nottingham may not be "
        "reproducible.",
        {
            "tanh 100": (9.10, 3.13, 6.23, 9.03),
            "GRU 46": (8.54, 3.23, 5.99, 8.82),
            "LSTM 36": (8.67, 3.20, 6.23, 9.03),
        },
    ),
    Paper(
        "Bai, Kolter and Koltun 2018",
        "1803.01271",
        "Larger nets than Chung's. The TCN is convolutional.",
        {
            "LSTM": (8.45, 3.29, None, None),
            "GRU": (8.43, 3.46, None, None),
            "TCN": (8.10, 3.07, None, None),
        },
    ),
    Paper(
        "Zakovskis et al. 2021",
        "2108.00527",
        "Tuned nets, scored in windows of 200 frames and without silent frames.",
        {
            "GRU": (8.20, 3.22, 7.31, 7.58),
            "LSTM": (8.33, 3.25, 7.24, 7.54),
            "RRU": (7.72, 2.92, 7.03, 7.38),
        },
    ),
)
