"""Each command calls the function of the same name in `pipeline`, and prints what it returns."""

import contextlib
import dataclasses
import signal
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pipeline
from pipeline.terminal import note, print_json, progress_line, say

if TYPE_CHECKING:
    from pipeline.local import Outcome


def run(args: Namespace) -> int:
    options = {key: vars(args)[key] for key in ("workspace", "name", "address", "sets", "redo")}
    folder = pipeline.run(args.study, **options)

    from pipeline.cli.standings import print_next_commands, print_standings
    from pipeline.record import Record
    from pipeline.report.findings import findings

    record = Record(folder)
    say()
    standings = print_standings(record)
    for title, finding in findings(record):
        say("\n" + textwrap.fill(f"{title}: {finding}", 100, break_on_hyphens=False))
    print_next_commands(record, standings)
    lost = [s for s in standings if s.search.planned and s.valid_nll is None]
    unconfirmed = [s for s in standings if s.search.planned and s.failed and not s.seeds]
    for standing in lost or unconfirmed:
        note(f"{standing.search.label} has no usable trial.")
    return 1 if lost or unconfirmed else 0


def check(args: Namespace) -> None:
    from pipeline.cli.plans import print_plan
    from pipeline.study import read_study

    read_study(args.study, args.sets)  # a mistake in the file is told before torch is imported
    print_plan(pipeline.check(args.study, sets=args.sets))


def status(args: Namespace) -> None:
    if args.json:
        print_json(pipeline.status(args.folder))
        return

    from pipeline.cli.standings import print_standings
    from pipeline.record import Record

    print_standings(Record(args.folder))


def ui(args: Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with pipeline.ui(args.workspace, port=args.port) as interface:
        for name, link in (interface.links or {"MLflow": interface.address}).items():
            say(f"{name}: {link}")
        if interface.process is None:
            return 0
        note("Press Ctrl-C to stop.")
        interface.process.wait()
    note("MLflow's server has stopped.")
    return 1


def selectors(args: Namespace) -> dict[str, Any]:
    from pipeline.study.document import split_assignment

    at = dict(split_assignment(point, "--at") for point in args.at)
    return {"data": args.data, "arm": args.arm, "at": at}


def best(args: Namespace) -> None:
    say(pipeline.best(args.folder, **selectors(args)).rstrip("\n"))


def train(args: Namespace) -> int:
    options = {"workspace": args.workspace, "sets": args.sets, "threads": args.threads}
    return _local(args, lambda: pipeline.train(args.trial_file, **options))


def rerun(args: Namespace) -> int:
    options = {"workspace": args.workspace, "sets": args.sets, "trial": args.trial}
    return _local(args, lambda: pipeline.rerun(args.target, **selectors(args), **options))


def _local(args: Namespace, operation: Callable[[], "Outcome"]) -> int:
    from pipeline.cli.outcomes import print_outcome

    with contextlib.redirect_stdout(sys.stderr):  # a user's cell may print
        outcome = operation()
    if args.json:
        print_json(dataclasses.asdict(outcome))
    else:
        print_outcome(outcome)
    if outcome.status == "diverged":
        note(f"The trial diverged in epoch {outcome.epochs}. Lower the learning rate, or clip.")
    return int(outcome.status != "complete")


def report(args: Namespace) -> None:
    with progress_line() as show:
        show("Writing the report")
        page = pipeline.write_report(args.folder)
    say(f"Wrote {page}")
