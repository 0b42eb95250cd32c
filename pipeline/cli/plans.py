"""What `check` prints."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pipeline.running import summary
from pipeline.study import Resources, Search, as_text
from pipeline.terminal import say, table

if TYPE_CHECKING:
    from pipeline.checking import Plan


def print_plan(plan: "Plan") -> None:
    study, options = plan.study, plan.study.search
    say(f"{study.name}: {summary(study)}")
    limits = {key: vars(options)[key] for key in ("min_epochs", "max_concurrent", "max_minutes")}
    stated = [f", {key} {as_text(value)}" for key, value in limits.items() if value is not None]
    say(f"Search: sampler {options.sampler}, seed {options.seed}{''.join(stated)}")
    say(f"Each trial: {_resources(study.per_trial)}")
    if study.confirm_per_trial != study.per_trial:
        say(f"Each confirm trial: {_resources(study.confirm_per_trial)}")
    say()
    rows = [
        [
            search.data,
            search.arm,
            " ".join(f"{key}={as_text(value)}" for key, value in search.at.items()),
            f"{search.trials:,}",
            search.pruner if search.trials > 1 else "",
            _span(width for width, _ in plan.sizes[search.key]),
            _span(parameters for _, parameters in plan.sizes[search.key]),
        ]
        for search in study.searches
    ]
    table(["data", "arm", "at", "trials", "pruner", "width", "parameters"], rows)

    arms: dict[str, list[Search]] = {}
    for search in study.searches:
        arms.setdefault(search.arm, []).append(search)
    spaces = {arm: _space(searches) for arm, searches in arms.items()}
    first = next(iter(spaces.values()))
    shared = {k: v for k, v in first.items() if all(s.get(k) == v for s in spaces.values())}
    if len(spaces) > 1:
        _print_space("All arms", shared)
    for arm, space in spaces.items():
        _print_space(arm, {k: v for k, v in space.items() if k not in shared or len(spaces) == 1})
    if study.notes:
        say("\n" + "\n".join(study.notes))


def _resources(resources: Resources) -> str:
    gpus = "auto" if resources.gpus is None else as_text(resources.gpus)
    return f"cpus {as_text(resources.cpus)}, gpus {gpus}"


def _span(values: Iterable[int]) -> str:
    ordered = sorted(values)
    return " to ".join(f"{end:,}" for end in dict.fromkeys(ordered[:1] + ordered[-1:]))


def _space(searches: list[Search]) -> dict[str, str]:
    """An arm's settings. One that differs between its searches has each of its values."""
    values: dict[str, dict[str, None]] = {}
    for search in searches:
        for key, value in search.space.resolved().items():
            values.setdefault(key, {})[as_text(value)] = None
    return {key: " | ".join(texts) for key, texts in values.items()}


def _print_space(title: str, space: dict[str, str]) -> None:
    say("\n".join([f"\n{title}", *(f"  {key}: {value}" for key, value in space.items())]))
