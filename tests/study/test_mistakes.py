"""Each mistake in a study file is refused with its line and its cause."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lightning_modules.errors import InputError
from lightning_modules.settings import Settings
from pipeline.study import read_study
from pipeline.study.ranges import KINDS
from pipeline.study.sections import SECTIONS

LAUGHS = "x0: &a0 [1, 1]\n" + "".join(
    f"x{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 20)}]\n" for n in range(9)
)
MISTAKES = [
    ("compare:\n  gru:\n    learnig_rate: 1", 4, "gru.learnig_rate is not a setting. Did you mean"),
    ("per_data:\n  nottingam: {epochs: 2}", 3, "nottingam is not in the study's data"),
    ("compare:\n  esn:\n    per_data: {x: {epochs: 2}}", 4, "x is not in the study's data"),
    ("per_data: {x: 3}", 2, "per_data.x must be a mapping"),
    ("serach: {trials: 3}", 2, "Did you mean search?"),
    ("epochs: 3", 2, "Put it under settings."),
    ("search:\n  trails: 3", 3, "Did you mean trials?"),
    ("search:\n  sampler: grid", 3, "Choose from tpe, random."),
    ("confirm: 5", 2, "confirm must be a mapping"),
    ("confirm:\n  per_trial:\n    gpus: 1.5", 4, "a share of one GPU or a whole number"),
    ("settings:\n  epochs: 1\n  epochs: 2", 4, "settings.epochs is repeated: line 3"),
    ("settings:\n\tepochs: 1", 3, "does not allow a tab"),
    ("settings: {epochs: 1\nsearch: {}", 3, "not valid YAML"),
    ("settings:\n  epochs: 1.5", 3, "must be a whole number"),
    ("settings:\n  epochs: !!python/name:os.system ''", 3, "cannot be read as python/name"),
    ("settings:\n  epochs: \x07", 3, "U+0007 is not allowed"),
    ("settings:\n  hidden_size: 99999", 3, "must be at most 16,384"),
    ("settings:\n  hidden_size: 9\n  parameter_budget: 9", 4, "set the same thing"),
    ("settings:\n  learning_rate: .nan", 3, "must be a number"),
    ("settings:\n  learning_rate: [0.1, 0.2]", 3, "{choice: [0.1, 0.2]}"),
    ("settings:\n  learning_rate: {loguniform: [1, 2]}", 3, "Did you mean log_uniform?"),
    ("settings:\n  learning_rate: {uniform: [2, 1]}", 3, "reversed bounds"),
    ("settings:\n  learning_rate: {uniform: [1]}", 3, "needs two numbers"),
    ("settings:\n  flow_weight: {log_uniform: [0, 1]}", 3, "must start above 0"),
    ("settings:\n  dropout: {uniform: [0, 1]}", 3, "must be below 1"),
    ("settings:\n  layers: {uniform: [1, 3]}", 3, "use integer in place of uniform"),
    ("settings:\n  clip: {choice: [norm, nrom]}", 3, "Did you mean norm?"),
    ("settings:\n  clip: {choice: [norm, NORM]}", 3, "the choice norm twice"),
    ("settings:\n  cell: lsmt", 3, "Did you mean lstm?"),
    ("settings:\n  cell: [gru, lstm]", 3, "give each an arm"),
    ("settings:\n  cell: gone.py:Cell", 3, "gone.py, which cannot be read"),
    ("settings:\n  delay: 3", 3, "write cell.delay"),
    ("settings:\n  cell.dealy: 3", 3, "Did you mean delay?"),
    ("settings:\n  cell:\n    name: gru\n    delay: 3", 5, "not an option of the gru cell"),
    ("settings:\n  cell:\n    name: leaky\n    time_constants: [9, 2]", 5, "must be [low, high]"),
    ("settings:\n  cell:\n    choice:\n    - gru\n    - {name: skip, delay: 1}", 6, "at least 2"),
    ("compare:\n  esn:\n    flow_weight: 1", 4, "cannot act here: an esn's reservoir is frozen"),
    ("compare:\n  a:\n    clip: none\n    clip_threshold: 1", 5, "cannot act here: clip is none"),
    ("compare:\n  gru:\n    sweep: {cell.delay: [2, 3]}", 4, "the gru cell has no delay"),
    ("compare:\n  a:\n    layers: 1\n    sweep: {layers: [2]}", 4, "also swept"),
    ("compare:\n  a: {}\n  'a ': {layers: 2}", 4, "another arm"),
    ("sweep:\n  layers: [1, 1.0]", 3, "has 1 twice"),
    ("sweep:\n  layers: {integer: [1, 3]}", 3, "values to compare"),
    ("sweep:\n  data.length: [10]", 3, "nottingham has no length"),
    (f"sweep:\n  epochs: {[*range(1, 99)]}\n  patience: {[*range(1, 99)]}", 2, "9,604 searches"),
    ("name: ../outside", 2, "names a folder in the workspace"),
    ("name: /outside", 2, "names a folder in the workspace"),
    ("name: mlflow.db", 2, "uses for its own files"),
    ('name: "a\\e[2J"', 2, "must be a line of text"),
    ("name: " + "[" * 5000, 2, "nested over 20 deep"),
    ("name: &loop [*loop]", 2, "nested over 20 deep"),
    (LAUGHS, 2, "aliases expand to over 100,000"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "line", "cause"), MISTAKES, ids=[m[2][:30] for m in MISTAKES])
def test_a_mistake_is_named_with_its_line(study, text, line, cause):
    with pytest.raises(InputError) as raised:
        study(f"data: nottingham\n{text}\n".encode())
    assert str(raised.value).startswith(f"s.yaml:{line}: ")
    assert cause in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "s.yaml:1: expected lines of"),
        (b"name: a", "s.yaml:1: data is missing"),
        (
            b"data:\n- nottingham\n- jsb_chorals",
            r"s.yaml:3: data\[1\] .* Did you mean jsb_chorales",
        ),
        (b"data:\n- nottingham\n- Nottingham", r"s.yaml:3: data\[1\] repeats nottingham"),
        (b"data:\n  source: addition\n  lenght: 9", "s.yaml:3: data.lenght .* Did you mean length"),
        (b"data: addition\n# caf\xe9", "s.yaml:2: this is not UTF-8"),
        (b"#" * 300_000, "over 200,000 bytes"),
    ],
    ids=range(7),
)
def test_mistakes_in_the_file_as_a_whole(study, content, message):
    with pytest.raises(InputError, match=message):
        study(content)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epochs", "expected KEY=VALUE"),
        ("search.trials=0", "search.trials must be at least 1"),
        ("epoch=3", "Did you mean epochs"),
        ("compare.gur.epochs=3", "no such arm. Did you mean gru"),
        ("compare.gru.epochs=[", "not valid YAML"),
    ],
)
def test_a_mistake_in_an_override_blames_the_override(study, assignment, message):
    with pytest.raises(InputError, match=message) as raised:
        study("data: nottingham\ncompare: [gru]", assignment)
    assert str(raised.value).startswith(f"--set {assignment}: ")


def test_a_missing_study_and_a_bad_new_name():
    with pytest.raises(InputError, match="Did you mean quickstart"):
        read_study("quikstart")
    with pytest.raises(InputError, match=r"--name cannot be '\.\.'"):
        read_study("quickstart", name="..")


WORDS = st.sampled_from(
    [*SECTIONS, *KINDS, *Settings.names(), "gru", "skip", "cell.delay", "data.length", "addition"]
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.just(""),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
PLACES = st.sampled_from(["", "settings.", "compare.gru.", "sweep.", "settings.cell.", "data."])


@given(place=PLACES, key=WORDS, value=VALUES)
@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_value_anywhere_gives_a_plan_or_an_input_error(study, place, key, value):
    with contextlib.suppress(InputError):
        plan = study("data: addition\ncompare: [gru, skip]", f"{place}{key}={json.dumps(value)}")
        assert all(search.description() for search in plan.searches)
