"""The table of results: its cells, and the same as Markdown and as LaTeX."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.report.contests import Contest, Entrant
from pipeline.report.published import Published, published
from pipeline.report.wording import printable
from pipeline.terminal import duration

_OUTCOMES = ("complete", "pruned", "diverged", "failed")
_LATEX = {
    **{letter: "\\" + letter for letter in "&%$#_{}"},
    **{letter: "{" + letter + "}" for letter in "[]*"},  # which a `\\` before them would take
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]  # one for each of the contest's entrants
    baselines: dict[str, float]
    published: list[Published]

    def all_rows(self) -> list[list[str]]:
        """With a row for each baseline and each published figure."""
        others = {f"{name} (baseline)": nll for name, nll in self.baselines.items()}
        for paper in self.published:
            others |= {f"{model} ({paper.authors})": nll for model, nll in paper.nlls.items()}
        blanks = [""] * (len(self.header) - 2)
        return self.rows + [[name, f"{nll:.2f}", *blanks] for name, nll in others.items()]

    def notes(self) -> list[str]:
        return [f"{p.authors} (arXiv {p.arxiv}): {p.caveat}" for p in self.published]


def results_table(contest: Contest) -> Table:
    cells = [_cells(contest, entrant) for entrant in contest.entrants]
    header = [title for title in cells[0] if title == "Test NLL" or any(c[title] for c in cells)]
    rows = [[row[title] for title in header] for row in cells]
    data = contest.data
    return Table(contest.title, header, rows, data.baselines, published(data.published))


def _cells(contest: Contest, entrant: Entrant) -> dict[str, str]:
    standing, basis = entrant.standing, entrant.basis
    test, sized = standing.test_nll, basis or ([standing.winner] if standing.winner else [])
    lost = {"diverged": standing.diverged, "failed": standing.failed}
    seeds = [str(standing.seeds), *(f"{count} {how}" for how, count in lost.items() if count)]
    ended = {how: standing.counts.get(how) for how in _OUTCOMES}
    solved = f"{standing.solved} of {entrant.seeds_tried}"
    per_piece = (t.test_nll_per_piece for t in basis if contest.data.domain == "music")
    to_best = _mean((trial.seconds_to_best for trial in basis), "f")
    return {
        "Arm": entrant.name,
        "Test NLL": f"{test.mean:.3f}" if test else "",
        "95% interval": f"{test.low:.3f} to {test.high:.3f}"
        if test and test.low is not None
        else "",
        "Per piece": _mean(per_piece, ".3f") if contest.data.published else "",
        "Solved": solved if contest.task and entrant.seeds_tried else "",
        "Updates to solve": _mean([standing.updates_to_solve], ",.0f"),
        "Test errors": _mean([standing.error_rate], ".1%"),
        "Valid NLL": _mean([standing.valid_nll], ".3f"),
        "Train NLL": _mean((trial.train_nll for trial in basis), ".3f"),
        "Seeds": ", ".join(seeds) if standing.confirms else "",
        "Width": _mean((trial.hidden_size for trial in sized), ",.0f"),
        "Trainable params": _mean((trial.parameters for trial in sized), ",.0f"),
        "Total params": _mean((trial.total_parameters for trial in sized), ",.0f"),
        "Time to best": to_best and duration(float(to_best)),
        "Search trials": ", ".join(f"{count:,} {how}" for how, count in ended.items() if count),
    }


def _mean(values: Iterable[float | None], form: str) -> str:
    known = [value for value in values if value is not None]
    return format(sum(known) / len(known), form) if known else ""


def markdown(tables: list[Table]) -> str:
    def text(cell: str) -> str:
        # An underscore between two letters or digits starts nothing.
        return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    blocks = []
    for table in tables:
        rule = line([":--", *["--:"] * (len(table.header) - 1)])
        rows = [line(map(text, row)) for row in table.all_rows()]
        blocks += [f"### {text(table.title)}", "\n".join([line(table.header), rule, *rows])]
        blocks += map(text, table.notes())
    return "\n\n".join(blocks) + "\n"


def latex(tables: list[Table]) -> str:
    def text(cell: str) -> str:
        return printable(cell).translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        rows, arms = list(map(line, table.all_rows())), len(table.rows)
        caption = " ".join([f"{table.title}: NLL in nats per frame.", *table.notes()])
        lines += [
            r"\begin{table}",
            rf"\caption{{{text(caption)}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\toprule", line(table.header), r"\midrule", *rows[:arms]),
            *([r"\midrule", *rows[arms:]] if rows[arms:] else []),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
