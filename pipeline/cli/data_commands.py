"""The commands `data`, `evaluate` and `sample`."""

import dataclasses
import math
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from pipeline.terminal import note, print_json, say, table

if TYPE_CHECKING:
    from pipeline.data.sources import Source

_FRAMES = {
    "binary": "{outputs} on/off keys",
    "categorical": "one of {outputs} symbols",
    "real": "{outputs} real values",
    "regression": "a number",
}


def add_commands(commands: Any) -> None:
    data = commands.add_parser("data", help="describe a data source, with its baselines")
    _add_source(data)
    data.add_argument("--export", metavar="OUT.json", help="write the piano rolls to this file")
    data.set_defaults(handle=_data)

    evaluate = commands.add_parser("evaluate", help="score a trained model on other data")
    _add_checkpoint(evaluate)
    _add_source(evaluate)
    evaluate.set_defaults(handle=_evaluate)

    sample = commands.add_parser("sample", help="write music, speech or text from a trained model")
    _add_checkpoint(sample)
    add = sample.add_argument
    add("--out", required=True, metavar="FILE", help="a .mid, .wav, .txt or .npz file")
    add("--frames", type=int, metavar="N", help="how many new frames to draw")
    add("--seed", type=int, default=0, metavar="N", help="another seed gives another sample")
    add("--temperature", type=float, default=1.0, metavar="T", help="under 1 is tamer (default 1)")
    add("--start", metavar="FILE", help="a piece whose start is continued")
    add("--start-frames", type=int, metavar="N", help="how many of its frames to keep")
    add("--prompt", metavar="TEXT", help="words for a text model to continue")
    sample.set_defaults(handle=_sample)


def _add_source(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a name, a path, or a mapping as in a study file")
    add("--set", action="append", default=[], metavar="OPTION=VALUE", help="such as length=50")
    add("--json", action="store_true", help="print one JSON object")


def _add_checkpoint(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a .ckpt file")
    parser.add_argument("--cell", metavar="FILE.py", help="the file of the model's own cell")


def _source(args: Namespace) -> "Source":
    from pipeline.data.sources import as_source
    from pipeline.study.document import split_assignment

    values = {"source": args.source}
    if args.source.startswith("{") and args.source.endswith("}"):
        values = split_assignment(f"SOURCE={args.source}", "In")[1]
    for key, value in map(split_assignment, args.set):
        values[key.removeprefix("data.")] = value
    return as_source(values)


def _remarks(skipped: list[tuple[str, str]], notes: list[str]) -> list[str]:
    return [*(f"Skipped {file}: it {reason}." for file, reason in skipped), *notes]


def _data(args: Namespace) -> None:
    from pipeline.data.describe import describe

    found = describe(_source(args), export=args.export)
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
    if remarks := _remarks(found.skipped, found.notes):
        say("\n" + "\n".join(remarks))
    if args.export:
        say(f"\nWrote {args.export}")


def _evaluate(args: Namespace) -> int:
    from pipeline.trained import evaluate

    found = evaluate(args.checkpoint, _source(args), cell=args.cell)
    for remark in _remarks(found.skipped, found.notes):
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


def _sample(args: Namespace) -> None:
    from pipeline.trained import sample

    names = ("frames", "seed", "temperature", "start", "start_frames", "prompt", "cell")
    sample(args.checkpoint, args.out, **{name: getattr(args, name) for name in names})
    say(f"Wrote {args.out}")
