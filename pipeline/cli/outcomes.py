"""What `train` and `rerun` print."""

from pipeline.cli.standings import short_path
from pipeline.local import Outcome
from pipeline.rerunning import Rerun
from pipeline.terminal import duration, say, table


def print_outcome(outcome: Outcome) -> None:
    rows = [
        ["validation NLL", _nll(outcome.valid_nll), "", ""],
        ["test NLL", _nll(outcome.test_nll), "", ""],
    ]
    if isinstance(outcome, Rerun):
        say(f"Trial {outcome.trial}")
        rows[0][2:] = _nll(outcome.recorded_valid_nll), _span(outcome.confirm_valid_nll)
        rows[1][2:] = _nll(outcome.recorded_test_nll), _span(outcome.confirm_test_nll)
    if outcome.error_rate is not None:
        rows.append(["test error rate", f"{outcome.error_rate:.2%}", "", ""])
    for name, nll in outcome.baselines.items():
        rows.append([f"{name.replace('_', ' ')} baseline", _nll(nll), "", ""])
    table(["", "this run", "recorded", "confirm seeds"], rows)

    best = f", the best being {outcome.best_epoch:,}" if outcome.best_epoch else ""
    say(f"\n{outcome.hidden_size:,} units, {outcome.parameters:,} parameters")
    say(f"Epochs: {outcome.epochs:,} in {duration(outcome.seconds)}{best}")
    if outcome.updates_to_solve:
        say(f"Solved in {outcome.updates_to_solve:,} updates")
    if isinstance(outcome, Rerun) and outcome.differences:
        say(f"Unlike the recorded trial: {'; '.join(outcome.differences)}")
    if outcome.checkpoint:
        say(f"Checkpoint: {short_path(outcome.checkpoint)}")


def _nll(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _span(span: tuple[float, float] | None) -> str:
    return " to ".join(map(_nll, span)) if span else ""
