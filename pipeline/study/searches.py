"""Crosses data sets, arms and sweep points into searches."""

import itertools
import math
from collections import defaultdict

from lightning_modules.errors import SettingError
from lightning_modules.fields import suggestion
from lightning_modules.options import OPTIONS
from pipeline.study.document import Document
from pipeline.study.layers import (
    Fates,
    Layer,
    check_option,
    combine,
    combine_source,
    parse_layer,
    refuse_idle,
)
from pipeline.study.plan import Search, SearchOptions
from pipeline.study.sections import (
    MAX_SEARCHES,
    SECTIONS,
    Arm,
    Sweep,
    as_mapping,
    read_arms,
    read_per_data,
    read_settings,
    read_sources,
    read_sweep,
)


def searches_of(
    document: Document, options: SearchOptions, other_data: bool
) -> tuple[list[Search], list[str]]:
    """With `other_data`, the file's own sources were replaced, so `per_data` may name others."""
    values = document.values
    sources = read_sources(document)
    shared = read_settings(as_mapping(values.get("settings"), "settings"), "settings", document)
    for_all = parse_layer({k: v for k, v in values.items() if k not in SECTIONS}, "", document)
    sweep = read_sweep(values.get("sweep"), "sweep", document)
    arms = read_arms(document, shared, sweep)
    per_data = read_per_data(values.get("per_data"), "per_data", document)
    labels, unused = [source.label for source in sources], []
    for where, layers in {"": per_data, **{f"compare.{a.name}.": a.per_data for a in arms}}.items():
        for label in layers:
            if label not in labels and not other_data:
                problem = f"is not in the study's data. {suggestion(label, labels)}"
                raise SettingError(f"{where}per_data.{label}", problem)
            if label not in labels:
                unused.append(f"{where}per_data.{label} is dropped: it is not in the study's data")
    points = sum(math.prod(map(len, (sweep | arm.sweep).values())) for arm in arms)
    if points * len(sources) > MAX_SEARCHES:
        problem = f"makes {points * len(sources):,} searches. The limit is {MAX_SEARCHES:,}."
        raise SettingError("sweep" if sweep else "compare", problem)

    searches: dict[str, Search] = {}
    fates = {arm.name: Fates() for arm in arms}
    for source, arm in itertools.product(sources, arms):
        swept = sweep | arm.sweep
        # An option written on the source itself is more specific than a shared one.
        common = {k: e for k, e in shared.items() if k.removeprefix("data.") not in source.written}
        for point in itertools.product(*swept.values()):
            entries = {key: entry for key, (_, entry) in zip(swept, point, strict=True)}
            inherited = {key: entry for key, entry in entries.items() if key not in arm.sweep}
            own = {key: entry for key, entry in entries.items() if key in arm.sweep}
            general = [common, per_data.get(source.label, {}), for_all, inherited]
            stack = [*general, arm.settings, arm.per_data.get(source.label, {}), own]
            here = Fates()
            changed = combine_source(source, stack, here)
            space = combine(stack, source.domain, here)
            at = {k: shown for k, (shown, e) in zip(swept, point, strict=True) if e in here.acted}
            search = Search(
                data=changed.label,
                arm=arm.name,
                at=at,
                source=changed,
                space=space,
                options=options,
            )
            searches.setdefault(search.key, search)
            for entry in inherited.values():
                here.idle.setdefault(entry, "the arm has its own value")
            fates[arm.name].acted |= here.acted
            fates[arm.name].idle |= here.idle
    shared_layers = [shared, *per_data.values(), for_all, *_points(sweep)]
    return list(searches.values()), unused + _judge(arms, fates, shared_layers)


def _points(sweep: Sweep) -> list[Layer]:
    return [{key: entry} for key, points in sweep.items() for _, entry in points]


def _judge(arms: list[Arm], fates: dict[str, Fates], inherited: list[Layer]) -> list[str]:
    """Refuses what cannot act where it was written, and notes what was dropped where inherited."""
    anywhere = Fates()
    for arm in arms:
        anywhere.acted |= fates[arm.name].acted
        anywhere.idle |= fates[arm.name].idle
    for key, entry in (item for layer in inherited for item in layer.items()):
        if entry not in anywhere.acted and key.startswith("cell."):
            check_option(key, entry, list(OPTIONS))
        if key.startswith("data.") and not entry.where.startswith(("settings.", "per_data.")):
            refuse_idle([{key: entry}], anywhere)
    dropped: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for arm in arms:
        refuse_idle([arm.settings, *arm.per_data.values(), *_points(arm.sweep)], fates[arm.name])
        for entry, why in fates[arm.name].never_acted().items():
            dropped[entry.where, why][arm.name] = None
    return sorted(
        f"{where} is dropped for {', '.join(names)}: {why}"
        for (where, why), names in dropped.items()
    )
