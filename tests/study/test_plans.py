"""What a study file means."""

import pytest

from pipeline.study import Range, Resources, read_study

EXAMPLE = """
name: example
data: [jsb_chorales, nottingham]
settings:
  parameter_budget: 20000
  learning_rate: {log_uniform: [1e-4, 1e-2]}
  flow_weight: 0.5
compare:
  tanh: {cell: tanh, learning_rate: 0.01}
  gru: {cell: gru, hidden_size: 46}
  esn: {cell: {name: esn, spectral_radius: {uniform: [0.1, 1.5]}}}
sweep: {layers: [1, 2]}
search: {trials: 12, sampler: random}
confirm: {seeds: 2, per_trial: {gpus: 1}}
per_trial: {cpus: 2, gpus: auto}
"""


def spaces(plan):
    return {search.label: search.space.resolved() for search in plan.searches}


def test_there_is_a_search_for_each_data_set_arm_and_sweep_point(study):
    plan = study(EXAMPLE)
    assert [(s.data, s.arm, s.at) for s in plan.searches] == [
        (data, arm, {"layers": layers})
        for data in ("jsb_chorales", "nottingham")
        for arm in ("tanh", "gru", "esn")
        for layers in (1, 2)
    ]
    assert (plan.name, plan.confirm_seeds, plan.search.sampler) == ("example", 2, "random")
    assert plan.per_trial == Resources(cpus=2, gpus=None)
    assert plan.confirm_per_trial == Resources(cpus=2, gpus=1)


def test_a_data_set_may_have_settings_of_its_own(study):
    text = """
    data: [jsb_chorales, nottingham]
    settings: {epochs: 1, batch_size: 1}
    per_data: {nottingham: {epochs: 2, batch_size: 2, hidden_size: 9}}
    compare:
      gru: {}
      skip: {epochs: 3, per_data: {jsb_chorales: {epochs: 4}}}
    """

    def values(*sets, keys=("epochs", "batch_size")):
        return [tuple(map(space.get, keys)) for space in spaces(study(text, *sets)).values()]

    assert values() == [(1, 1), (4, 1), (2, 2), (3, 2)]
    assert values(keys=["hidden_size"]) == [(None,), (None,), (9,), (9,)]
    assert values("data=nottingham", "per_data.nottingham.epochs=5") == [(5, 2), (3, 2)]
    assert "per_data.nottingham is dropped" in " ".join(study(text, "data=jsb_chorales").notes)
    delay = "compare.skip.per_data.nottingham.cell.delay=7"
    assert values(delay, keys=["cell.delay"])[1::2] == [(4,), (7,)]


def test_an_arm_replaces_shared_values_and_the_size_key(study):
    plan = study(EXAMPLE)
    tanh, gru = (spaces(plan)[f"nottingham / {arm} layers=2"] for arm in ("tanh", "gru"))
    assert (tanh["learning_rate"], tanh["parameter_budget"], tanh["layers"]) == (0.01, 20000, 2)
    assert gru["learning_rate"] == Range("log_uniform", (1e-4, 1e-2))
    assert gru["hidden_size"] == 46
    assert "parameter_budget" not in gru
    assert {s.arm: s.trials for s in plan.searches} == {"tanh": 1, "gru": 12, "esn": 12}


def test_an_inherited_setting_that_cannot_act_is_dropped_and_noted(study):
    plan = study(EXAMPLE)
    assert "flow_weight" not in spaces(plan)["nottingham / esn layers=1"]
    assert spaces(plan)["nottingham / gru layers=1"]["flow_weight"] == 0.5
    assert plan.notes == ["settings.flow_weight is dropped for esn: an esn's reservoir is frozen"]


def test_an_arm_may_turn_off_what_it_cannot_use(study):
    plan = study("data: nottingham\ncompare: {a: {cell: esn, flow_weight: 0}}")
    assert "flow_weight" not in plan.searches[0].space.resolved()


def test_an_arm_runs_once_where_a_swept_key_cannot_act(study):
    plan = study("""
        data: nottingham
        compare: {gru: {}, skip: {}, fixed: {cell: {name: skip, delay: 3}}}
        sweep: {cell.delay: [2, 8]}
    """)
    found = [(s.arm, s.at, s.space.resolved().get("cell.delay")) for s in plan.searches]
    assert found == [
        ("gru", {}, None),
        ("skip", {"cell.delay": 2}, 2),
        ("skip", {"cell.delay": 8}, 8),
        ("fixed", {}, 3),
    ]
    assert len(plan.notes) == 2


def test_a_swept_key_is_dropped_only_at_the_points_where_it_cannot_act(study):
    plan = study("data: nottingham\nsweep: {clip: [none, norm], clip_threshold: [1, 5]}")
    assert [search.at for search in plan.searches] == [
        {"clip": "none"},
        {"clip": "norm", "clip_threshold": 1},
        {"clip": "norm", "clip_threshold": 5},
    ]
    assert plan.notes == []


@pytest.mark.parametrize("arms", ["{lstm: , ESN: {}}", "[lstm, ESN]"])
def test_an_arm_named_after_a_cell_trains_that_cell(study, arms):
    plan = study(f"data: nottingham\ncompare: {arms}")
    assert [space["cell.name"] for space in spaces(plan).values()] == ["lstm", "esn"]


def test_generated_tasks_have_their_own_defaults_and_options(study):
    plan = study("""
        data: [jsb_chorales, addition, {source: permutation, updates_per_epoch: 7}]
        settings: {updates_per_epoch: 50, learning_rate: {uniform: [0.1, 0.2]}}
        sweep: {data.length: [20, 30]}
    """)
    music, *tasks = plan.searches
    assert (music.at, music.pruner, music.space.resolved()["patience"]) == ({}, "asha", 20)
    assert {(s.pruner, s.space.resolved()["patience"]) for s in tasks} == {("none", None)}
    assert [
        (s.data, s.source.options.length, s.source.options.updates_per_epoch) for s in tasks
    ] == [
        ("addition", 20, 50),
        ("addition", 30, 50),
        ("permutation", 20, 7),
        ("permutation", 30, 7),
    ]
    (asked,) = study("data: addition\nsettings: {patience: 3}\nsearch: {pruner: asha}").searches
    assert (asked.pruner, asked.space.resolved()["patience"]) == ("asha", 3)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b" ", "\N{NO-BREAK SPACE}".encode()),
        lambda text: text.replace(b"20000", b"20_000"),
        lambda text: text.replace(b"20000", b"2e4"),
        lambda text: text.replace(b"1e-4", b"0.0001"),
        lambda text: text.replace(b"cell: gru", b"cell: GRU").replace(b"jsb_cho", b"JSB_Cho"),
        lambda text: text.replace(b"[1, 2]", b"[1.0, 2,]").replace(b"\n", b"  # why\n"),
        lambda text: b"---\n" + text.replace(b"  flow_weight: 0.5", b"  <<: {flow_weight: .5}"),
    ],
)
def test_other_spellings_give_the_same_plan(study, retype):
    def described(plan):
        return {search.key: search.description() for search in plan.searches}

    assert described(study(retype(EXAMPLE.encode()))) == described(study(EXAMPLE))


def test_paths_are_relative_to_the_file_but_those_in_overrides_to_the_user(tmp_path, monkeypatch):
    folder = tmp_path / "my studies"
    folder.mkdir()
    for place in tmp_path, folder:
        (place / "a b.txt").write_text("text")
        (place / "own.py").write_text(f"# in {place.name}")
    (folder / "s.yaml").write_text("data: [a b.txt, ~/a b.txt]\nsettings: {cell: own.py:Own}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    first, second = read_study("my studies/s.yaml").searches
    assert (first.source.path, second.source.path) == (folder / "a b.txt", tmp_path / "a b.txt")
    assert first.space.cell_sources == {"own.py:Own": "# in my studies"}
    (other,) = read_study("my studies/s.yaml", ["data=a b.txt", "cell=own.py:Own"]).searches
    assert other.source.path == tmp_path / "a b.txt"
    assert other.space.cell_sources == {"own.py:Own": f"# in {tmp_path.name}"}


@pytest.mark.parametrize(
    ("assignment", "arm", "key", "value"),
    [
        ("epochs=3", "gru", "epochs", 3),
        ("settings.learning_rate=1e-3", "gru", "learning_rate", 0.001),
        ("settings.hidden_size=8", "tanh", "hidden_size", 8),
        ("patience=none", "gru", "patience", None),
        ("compare.gru.cell.reset=after", "gru", "cell.reset", "after"),
        ("compare.gru.parameter_budget=999", "gru", "parameter_budget", 999),
        ("compare.esn.cell.spectral_radius=0.5", "esn", "cell.spectral_radius", 0.5),
        ("compare.new={cell: lstm}", "new", "cell.name", "lstm"),
        ("sweep.layers=[3]", "gru", "layers", 3),
        ("compare.gru.sweep.layers=4", "gru", "layers", 4),
        ("search.seed=9", "gru", "search.seed", 9),
        ("dropout={choice: [0, 0.5]}", "gru", "dropout", {"choice": [0, 0.5]}),
    ],
)
def test_overrides(study, assignment, arm, key, value):
    searches = [search for search in study(EXAMPLE, assignment).searches if search.arm == arm]
    assert searches
    assert all(search.description()[key] == value for search in searches)


def test_overrides_from_python(study, tmp_path):
    study("data: addition")
    plan = read_study(tmp_path / "s.yaml", {"learning_rate": 1e-5, "data.length": 30}, name="new")
    described = plan.searches[0].description()
    assert (plan.name, described["learning_rate"], described["data.length"]) == ("new", 1e-5, 30)


def test_only_what_changes_results_is_a_difference(study):
    def differences(*sets):
        return study(EXAMPLE, *sets).searches[2].differences(recorded)

    recorded = study(EXAMPLE).searches[2].description()
    free = "search.trials=99", "confirm.seeds=9", "search.max_minutes=1", "per_trial.cpus=1"
    assert differences(*free, "device=cpu", "batch_size=8") == []
    assert differences("epochs=5") == ["epochs was 100 and is now 5"]
    assert differences("search.sampler=tpe") == ["search.sampler was random and is now tpe"]
    del recorded["dropout"]  # as if an earlier release had not had this setting
    assert differences() == []
    assert differences("dropout=0.5") == ["dropout was unset and is now 0.5"]


def test_a_study_from_before_a_cell_had_an_option_continues(study):
    text = "{data: bach_chorales, settings: {cell: {choice: [gru, lstm]}}, compare: {a: {}, b: }}"
    for sets, key in [((), "cell.gru.keep_bias"), (("cell=gru",), "cell.keep_bias")]:
        recorded = study(text, *sets).searches[0].description()
        del recorded[key]
        assert study(text, *sets).searches[0].differences(recorded) == []
        changed = study(text, *sets, "cell.keep_bias=2").searches[0]
        assert changed.differences(recorded) == [f"{key} was unset and is now 2"]
