"""Every shipped study and trial file, and every YAML example in the docs, is valid."""

import dataclasses
import re
import shutil
from pathlib import Path

import pretty_midi
import pytest
from markdown_it import MarkdownIt

import pipeline
from lightning_modules.options import OPTIONS
from lightning_modules.settings import Settings
from pipeline.study import Resources, SearchOptions, read_trial_file, shipped_studies
from pipeline.study.document import Document
from pipeline.study.sections import SECTIONS

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    f"{page.name}:{token.map[0] + 1}": token.content
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    for token in MarkdownIt().parse(page.read_text())
    if token.type == "fence" and token.info in ("yaml", "yml")
    if "apiVersion:" not in token.content  # Kubernetes' own
}


@pytest.mark.parametrize("name", shipped_studies())
def test_a_shipped_study(name):
    assert pipeline.check(name).study.name == name


@pytest.mark.parametrize("data", ["jsb_chorales", "nottingham", "musedata", "piano_midi"])
def test_a_shipped_trial_file(data):
    assert read_trial_file(ROOT / f"studies/best/{data}.yaml").source.label == data


def test_quickstart_searches_every_family_with_clipping_and_the_regulariser():
    searches = pipeline.check("quickstart").study.searches
    assert {s.arm: s.space.resolved()["cell.name"] for s in searches} == {n: n for n in OPTIONS}
    assert {"clip_threshold", "flow_weight"} <= {key for s in searches for key in s.space.ranges}


def provide_files(text, folder):
    """Creates the user's files that an example names."""
    shutil.copytree(ROOT / "docs/examples", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "docs/examples", folder / "docs/examples")
    for name in re.findall(r"[\w~./-]+(?:/|\.(?:txt|npz|json|mat))(?=[\s,\]}])", text):
        path = folder / name.removeprefix("~/").lstrip("/")
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.touch()
        elif re.search("wav|record|speech|audio|voice", name):
            (path / "a.wav").touch()
        else:
            pretty_midi.PrettyMIDI().write(str(path / "a.mid"))


@pytest.mark.parametrize("place", EXAMPLES)
def test_an_example_in_the_docs(place, tmp_path, monkeypatch):
    text = EXAMPLES[place]
    monkeypatch.setenv("HOME", str(tmp_path))
    provide_files(text, tmp_path)
    keys = Document.parse(text, place, tmp_path).values.keys()
    path = tmp_path / "example.yaml"
    path.write_text(text if "data" in keys else f"{text}\ndata: bach_chorales")
    if keys <= set(SECTIONS):
        assert pipeline.check(path).study.searches
    else:
        assert read_trial_file(path).settings


def test_the_reference_names_every_setting_and_option():
    page = (ROOT / "docs/study-files.md").read_text()
    names = [
        f.name for kind in (Settings, SearchOptions, Resources) for f in dataclasses.fields(kind)
    ]
    assert [name for name in names if f"`{name}`" not in page] == []
