"""The report's files, each read by a program that reads such files."""

import csv
import json
import shutil
from xml.etree import ElementTree

import pandas
import pytest
from markdown_it import MarkdownIt

import pipeline
from pipeline.record import Record
from tests.browser import needs_chromium, open_page
from tests.report.invented import AWKWARD, Fate, invent, tuned

ARMS = [AWKWARD, "=SUM(A1)", "../$x|y$"]
STUDY = f"""
name: s
data: jsb_chorales
settings:
  epochs: 6
  learning_rate: {{log_uniform: [1e-4, 1]}}
  clip_threshold: {{log_uniform: [0.1, 10]}}
compare: {json.dumps({arm: {} for arm in ARMS})}
search: {{trials: 10}}
confirm: {{seeds: 3}}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = invent(tmp_path_factory.mktemp("workspace"), STUDY, tuned)
    pipeline.write_report(folder)
    return folder


@needs_chromium
def test_the_page_opens_from_disk_and_needs_nothing_else(folder, tmp_path):
    alone = tmp_path / "alone.html"
    alone.write_bytes((folder / "report.html").read_bytes())
    with open_page(alone.as_uri()) as (page, errors, requests):
        drawn = page.eval_on_selector_all(
            "figure", "all => all.map(f => [f.dataset.kind, f.firstChild.naturalWidth])"
        )
        arms = page.locator("header .arm").all_inner_texts()
        sections = page.locator("section h2").all_inner_texts()
        results = page.inner_text("#results")
    assert (errors, requests) == ([], [alone.as_uri()])
    assert [kind for kind, width in drawn if width > 300] == [
        *("differences", "nll-time", "search", "clipping", "divergence"),
        *("gradient-flow", "settings", "roll"),
    ]
    assert arms == ARMS
    assert (sections[0], sections[-1]) == ("Finding", "Reproduce")
    assert "Chung et al. 2014" in results
    assert "11.060" in results


def test_names_stay_text_in_tables_and_figures_and_out_of_file_names(folder):
    with (folder / "trials.csv").open(newline="") as file:
        assert {row["arm"] for row in csv.DictReader(file)} == {AWKWARD, "'=SUM(A1)", ARMS[2]}
    html = MarkdownIt("js-default").render((folder / "results.md").read_text())
    rows = ElementTree.fromstring(f"<page>{html}</page>").findall(".//tbody/tr")
    assert {row[0].text for row in rows[:3]} == set(ARMS)
    latex = (folder / "results.tex").read_text()
    assert r"\textless{}b\textgreater{}=1+1 \& 50\%\_x & " in latex
    (curves,) = folder.glob("figures/*-nll-time.svg")
    assert set(ARMS) <= set(ElementTree.parse(curves).getroot().itertext())
    assert curves.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    names = "".join(path.name for path in folder.parent.rglob("*"))
    assert not set(names) & set("<>=&%$| ")


def test_the_frames_hold_the_record(folder):
    record = Record(folder)
    trials, curves = pipeline.trials_frame(folder), pipeline.curves_frame(folder)
    assert list(trials.id) == list(record.trials)
    assert curves.groupby("id").size().to_dict() == {t.id: t.epochs for t in record.trials.values()}
    assert trials[trials.stage == "search"].test_nll.isna().all()
    means = trials[trials.stage == "confirm"].groupby("arm").test_nll.mean().to_dict()
    assert pipeline.arms_frame(folder).set_index("arm").test_nll.to_dict() == pytest.approx(means)
    stored = pandas.read_csv(folder / "trials.csv")
    assert list(stored.valid_nll) == pytest.approx(list(trials.valid_nll), nan_ok=True)


@pytest.mark.parametrize(
    ("fate", "text"),
    [
        (lambda trial: Fate(status="diverged"), "Every trial diverged (30 in all)"),
        (lambda trial: Fate(status="failed"), "RuntimeError: &lt;out of memory&gt;"),
        (lambda trial: None, "No trial is complete yet"),
        (lambda trial: None if trial.index == 4 else tuned(trial), "This study is not finished"),
    ],
    ids=["diverged", "failed", "just begun", "half done"],
)
def test_a_study_that_is_unfinished_or_went_wrong_has_a_report(tmp_path, fate, text):
    assert text in pipeline.write_report(invent(tmp_path, STUDY, fate), pdf=False).read_text()


def test_figures_drawn_in_several_processes_are_the_same(folder, tmp_path, monkeypatch):
    def figures(place):
        return {path.name: path.read_bytes() for path in place.glob("figures/*.svg")}

    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("figures"))
    monkeypatch.setattr("pipeline.report.files._CHARTS_PER_WORKER", 1)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    pipeline.write_report(copy, pdf=False)
    assert figures(copy) == figures(folder) != {}
