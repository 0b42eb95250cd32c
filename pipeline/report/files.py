"""Puts the report together, and writes its files."""

import base64
from pathlib import Path

import jinja2
import joblib

from lightning_modules.cache import write_atomically
from lightning_modules.errors import InputError
from pipeline.record import Record
from pipeline.report import findings, learning, reproducing, sweeps, tables, tuning, wording
from pipeline.report.advice import advice
from pipeline.report.charts import KINDS, Chart
from pipeline.report.contests import Contest, by_arm, by_data, contests, in_plan_order
from pipeline.report.drawing import draw
from pipeline.report.frames import trials_csv
from pipeline.report.importances import FEWEST_TRIALS, importances
from pipeline.terminal import duration
from pipeline.winners import trial_text

_OF_A_CONTEST = (
    *(learning.differences, learning.nll_against_time, learning.gradient_flow, learning.roll),
    *(tuning.search_progress, tuning.clipping, tuning.divergence, tuning.settings),
)
_OF_A_DATA_SET = (sweeps.sweep, sweeps.success)
_AS_PNG = ("differences", "nll-time", "sweep", "gradient-flow", "success")  # MLflow gets these
_FORMATS = ("svg", "png", "pdf")
_CHARTS_PER_WORKER = 6  # drawing this many repays starting a process


def write_files(record: Record, pdf: bool) -> Path:
    everything = contests(record)
    figures = record.folder / "figures"
    ours = [figures / f"{id}-{k}.{form}" for id in record.data for k in KINDS for form in _FORMATS]
    earlier = [path for path in ours if path.exists()]
    pdf = pdf or any(path.suffix == ".pdf" for path in earlier)

    charts = plan_charts(everything)
    files: dict[Path, bytes] = {}
    for chart, drawn in zip(charts, _draw_all(charts, pdf), strict=True):
        files |= {figures / f"{chart.name}.{form}": content for form, content in drawn.items()}
    pictures = [(chart, files[figures / f"{chart.name}.svg"]) for chart in charts]
    results = [tables.results_table(contest) for contest in everything]
    texts = {
        "trials.csv": trials_csv(record),
        "results.md": tables.markdown(results),
        "results.tex": tables.latex(results),
        "report.html": _page(record, everything, results, pictures),
    }
    files |= {record.folder / n: t.encode(errors="backslashreplace") for n, t in texts.items()}
    try:
        figures.mkdir(exist_ok=True)
        for path, content in files.items():
            write_atomically(path, content)
        for path in earlier:
            if path not in files:  # it shows trials that no longer count
                path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write the report in {record.folder}: {error.strerror}") from None
    return record.folder / "report.html"


def _draw_all(charts: list[Chart], pdf: bool) -> list[dict[str, bytes]]:
    workers = max(1, min(joblib.cpu_count(), len(charts) // _CHARTS_PER_WORKER))
    return joblib.Parallel(workers, idle_worker_timeout=1)(
        joblib.delayed(draw)(chart, ["svg", *["png"] * (chart.kind in _AS_PNG), *["pdf"] * pdf])
        for chart in charts
    )


def plan_charts(everything: list[Contest]) -> list[Chart]:
    charts = [plan(contest) for contest in everything for plan in _OF_A_CONTEST]
    charts += [plan(group) for group in by_data(everything) for plan in _OF_A_DATA_SET]
    return [chart for chart in charts if chart]


def _page(
    record: Record,
    everything: list[Contest],
    results: list[tables.Table],
    pictures: list[tuple[Chart, bytes]],
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": wording.counted, "duration": duration}
    entrants = [entrant for contest in everything for entrant in contest.entrants]
    trials = [trial for trial in record.trials.values() if not trial.superseded]
    shares = {
        contest: {e: found for e in in_plan_order(contest.entrants) if (found := importances(e))}
        for contest in everything
    }
    return environment.get_template("page.html").render(
        record=record,
        contests=everything,
        arms=list(by_arm(entrants)),
        trials=trials,
        ended=sum(trial.status != "running" for trial in trials),
        tables=dict(zip(everything, results, strict=True)),
        pictures={
            kind: [(c, base64.b64encode(svg).decode()) for c, svg in pictures if c.kind == kind]
            for kind in KINDS
        },
        data_sets=by_data(everything),
        findings=findings,
        advice={contest: given for contest in everything if (given := advice(contest))},
        reach=learning.reach,
        importances={contest: found for contest, found in shares.items() if found},
        fewest_trials=FEWEST_TRIALS,
        reproducing=reproducing,
        trial_text=trial_text,
    )
