"""From ranges to a trial's settings, and to its trial file and back."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lightning_modules.errors import InputError
from pipeline.study import acting, dotted, read_trial_file, trial_file_text

CONDITIONAL = """
data: nottingham
settings:
  cell:
    choice:
      - {name: lstm, peepholes: {choice: [true, false]}, variant: {choice: [coupled, no_peepholes]}}
      - {name: esn, spectral_radius: {uniform: [0.1, 1]}}
      - {name: tanh, spectral_radius: {uniform: [2, 3]}}
      - {name: leaky, time_constants: {choice: [[2, 4], [5, 9]]}}
  hidden_size: {log_integer: [4, 64]}
  patience: {choice: [null, 5]}
  clip_threshold: {log_uniform: [0.1, 10]}
  clip: {choice: [none, norm]}
  flow_decay: {uniform: [0.5, 0.9]}
  flow_weight: {choice: [0, 1]}
  momentum: {uniform: [0.1, 0.9]}
  optimizer: {choice: [adam, sgd]}
"""


def draw(space, seed):
    chance, asked = random.Random(seed), {}

    def suggest(name, values):
        assert space.ranges[name] == values
        if values.kind == "choice":
            asked[name] = chance.choice(values.labels)
        else:
            pick = chance.randint if values.kind.endswith("integer") else chance.uniform
            asked[name] = pick(values.low, values.high)
        return asked[name]

    return space.draw(suggest), asked


def test_a_setting_is_drawn_and_logged_exactly_when_it_acts(study):
    space, seen = study(CONDITIONAL).searches[0].space, set()
    for seed in range(200):
        drawn, asked = draw(space, seed)
        config, cell = dotted(acting(drawn, music=True)), drawn.cell.name
        acts = {
            "clip_threshold": drawn.clip == "norm",
            "momentum": drawn.optimizer == "sgd",
            "flow_weight": cell != "esn",
            "flow_decay": cell != "esn" and drawn.flow_weight == 1,
        }
        for key, expected in acts.items():
            assert (key in asked) == (key in config) == expected
            assert config.get(key) == asked.get(key)
        peepholes = drawn.cell.options.get("variant") == "coupled"
        assert ("cell.lstm.peepholes" in asked) == ("cell.peepholes" in config) == peepholes
        if cell in ("esn", "tanh"):
            assert (config["cell.spectral_radius"] >= 2) == (cell == "tanh")
        seen |= asked.keys()
    assert seen == space.ranges.keys()


def test_a_range_of_one_value_is_no_range(study):
    text = "data: nottingham\nsettings: {epochs: {integer: [3, 3]}, clip: {choice: [element]}}"
    (search,) = study(text).searches
    assert (search.trials, search.space.max_epochs) == (1, 3)


@given(seed=st.integers(0, 2**32))
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_trial_file_reads_back_exactly(study, tmp_path, seed):
    (search,) = study(CONDITIONAL).searches
    drawn, _ = draw(search.space, seed)
    text = trial_file_text(search.source.to_mapping(), seed, acting(drawn, music=True), "a\nb: c")
    (tmp_path / "t.yaml").write_text(text)
    trial = read_trial_file("t.yaml")
    assert (trial.settings, trial.seed, trial.source) == (drawn, seed, search.source)
    assert "device" not in text


def test_overrides_of_a_trial_file(tmp_path):
    path = tmp_path / "t.yaml"
    path.write_text("data: addition\nparameter_budget: 900\nclip_threshold: 5\ncell: skip")
    sets = ["hidden_size=7", "clip=none", "seed=3", "cell.delay=9", "data.length=33"]
    trial = read_trial_file(path, sets)
    assert (trial.settings.hidden_size, trial.settings.parameter_budget) == (7, None)
    assert (trial.seed, trial.settings.cell.options["delay"]) == (3, 9)
    assert (trial.source.options.length, trial.settings.patience) == (33, None)
    assert trial.notes == ["clip_threshold is dropped: clip is none"]
    with pytest.raises(InputError, match=r"--set momentum=0.9: momentum cannot act here: adam"):
        read_trial_file(path, ["momentum=0.9"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epochs: {integer: [1, 5]}", "epochs is a range"),
        ("compare: [gru]", "compare belongs in a study file"),
        ("seed: -1", "seed must be at least 0"),
        ("flow_decay: 0.5", "flow_decay cannot act here: flow_weight is 0"),
    ],
)
def test_mistakes_in_a_trial_file(tmp_path, line, message):
    (tmp_path / "t.yaml").write_text(f"data: nottingham\n{line}")
    with pytest.raises(InputError, match=f"t.yaml:2: {message}"):
        read_trial_file(tmp_path / "t.yaml")
