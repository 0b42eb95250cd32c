"""Which searched settings set the good trials apart, by Optuna's PED-ANOVA."""

import math
import warnings

import optuna

from pipeline.record import Trial
from pipeline.report.contests import Entrant

FEWEST_TRIALS = 8
_FEWEST_GOOD = 3


def importances(entrant: Entrant) -> dict[str, float]:
    """Shares that sum to 1, or nothing if the search is too small to tell.

    On its own Optuna would look at complete trials only, and miss a setting that gets trials pruned
    or makes them diverge. The method needs only an order, so it is given every trial's rank.
    """
    trials = sorted((t for t in entrant.searched if t.status != "failed"), key=_merit)
    usable = sum(trial.status != "diverged" for trial in trials)
    names = {name for trial in trials for name in trial.params}
    if len(trials) < FEWEST_TRIALS or usable < _FEWEST_GOOD or len(names) < 2:
        return {}
    from optuna import importance  # it loads scikit-learn, which takes a second

    recorded = entrant.record.optuna_study(entrant.standing.search).get_trials(deepcopy=False)
    ranges = {frozen.user_attrs["trial"]["id"]: frozen.distributions for frozen in recorded}
    good = min(max(_FEWEST_GOOD, len(trials) // 10), usable)
    quantile = (good - 0.5) / len(trials)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.add_trials(
        optuna.trial.create_trial(params=trial.params, distributions=ranges[trial.id], value=rank)
        for rank, trial in enumerate(trials)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of settings that act in only a few trials
        evaluator = importance.PedAnovaImportanceEvaluator(target_quantile=quantile)
        return importance.get_param_importances(study, evaluator=evaluator)


def _merit(trial: Trial) -> tuple[int, int, float]:
    """Complete trials by score, then pruned ones by how long they lasted, then diverged ones."""
    if trial.status == "complete":
        return 0, 0, trial.score
    return (1, -trial.epochs, trial.score) if trial.status == "pruned" else (2, 0, math.inf)
