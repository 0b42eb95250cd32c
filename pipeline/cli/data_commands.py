"""The commands `data`, `evaluate` and `sample`."""

import dataclasses
import math
from argparse import Namespace
from typing import TYPE_CHECKING

import pipeline
from pipeline.cli.commands import selectors
from pipeline.terminal import note, print_json, remarks, say, table

if TYPE_CHECKING:
    from pipeline.data.sources import Source

_FRAMES = {
    "binary": "{outputs} on/off keys",
    "categorical": "one of {outputs} symbols",
    "real": "{outputs} real values",
    "regression": "a number",
}


def _source(args: Namespace) -> "Source":
    from pipeline.data.sources import as_source
    from pipeline.study.document import split_assignment

    values = {"source": args.source}
    if args.source.startswith("{") and args.source.endswith("}"):
        values = split_assignment(f"SOURCE={args.source}", "In")[1]
    for key, value in map(split_assignment, args.sets):
        values[key.removeprefix("data.")] = value
    return as_source(values)


def data(args: Namespace) -> None:
    found = pipeline.describe(_source(args), export=args.export)
    if args.json:
        print_json(dataclasses.asdict(found))
        return
    frame = _FRAMES[found.layout.kind].format(outputs=found.layout.outputs)
    say(f"{found.name} ({found.domain}): a scored frame is {frame}. Digest {found.digest[:12]}.\n")
    rows = [[name, *(f"{n:,}" for n in dataclasses.astuple(s))] for name, s in found.splits.items()]
    table(["split", "pieces", "frames", "shortest", "longest"], rows)
    if found.domain == "task":
        say("Training batches are drawn afresh.")
    say()
    table(["baseline", "test NLL"], [[name, f"{nll:.3f}"] for name, nll in found.baselines.items()])
    if said := remarks(found.skipped, found.notes):
        say("\n" + "\n".join(said))
    if args.export:
        say(f"\nWrote {args.export}")


def evaluate(args: Namespace) -> int:
    found = pipeline.evaluate(args.checkpoint, _source(args), cell=args.cell, **selectors(args))
    for remark in remarks(found.skipped, found.notes):
        note(remark)
    if not math.isfinite(found.all_nll):
        note(f"The model's NLL on {found.name} is not finite.")
        return 1
    if args.json:
        figures = {f"{name}_nll": score.nll for name, score in found.splits.items()}
        print_json({**figures, "all_nll": found.all_nll, **dataclasses.asdict(found)})
        return 0
    rows = [
        [
            name,
            f"{score.pieces:,}",
            f"{score.frames:,}",
            f"{score.nll:.4f}",
            f"{score.nll_per_piece:.4f}",
            "" if score.error_rate is None else f"{score.error_rate:.2%}",
        ]
        for name, score in found.splits.items()
    ]
    if len(rows) > 1:
        sizes = zip(*((s.pieces, s.frames) for s in found.splits.values()), strict=True)
        rows.append(["all", *(f"{sum(size):,}" for size in sizes), f"{found.all_nll:.4f}", "", ""])
    table([found.name, "pieces", "frames", "NLL", "mean over pieces", "wrong"], rows)
    return 0


def sample(args: Namespace) -> None:
    names = ("frames", "seed", "temperature", "start", "start_frames", "prompt", "cell")
    options = {name: getattr(args, name) for name in names}
    pipeline.sample(args.checkpoint, args.out, **options, **selectors(args))
    say(f"Wrote {args.out}")
