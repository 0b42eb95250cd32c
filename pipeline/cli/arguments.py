"""The command line's grammar."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from pipeline.cli import commands, data_commands
from pipeline.terminal import note, say
from pipeline.workspace import DEFAULT_WORKSPACE

_DESCRIPTION = (
    "Find which recurrent cell, and which cure for vanishing or exploding gradients, works best on "
    "your sequences. To see it work: rnnstudy run quickstart"
)
_EXIT_STATUS = "Exit status: 0 done, 1 the work failed, 2 bad input, 130 interrupted."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{self.prog}: {message}\nSee `{self.prog} --help`.")
        self.exit(2)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        say(f"rnnstudy {version('rnnstudy')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="rnnstudy", description=_DESCRIPTION, epilog=_EXIT_STATUS)
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    group = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(handle: Callable[[argparse.Namespace], int | None], summary: str) -> Any:
        added = group.add_parser(handle.__name__, help=summary, description=summary)
        added.set_defaults(handle=handle)
        return added.add_argument

    add = command(commands.run, "run a study, or continue it")
    _study(add)
    _workspace(add)
    add("--name", metavar="NEW", help="run it as a separate study of this name")
    add("--address", metavar="RAY", help="a Ray cluster to join (default: RAY_ADDRESS, else here)")
    add("--redo", action="append", default=[], metavar="ARM", help="start this arm again")

    add = command(commands.check, "validate a study file and print its plan")
    _study(add)

    add = command(commands.status, "show a study's leaderboard and progress")
    _folder(add)
    _json(add)

    add = command(commands.ui, "open the runs in MLflow's web interface")
    _workspace(add)
    add("--port", type=int, metavar="N", help="default: 5000, or any other if that is in use")

    add = command(commands.best, "print the trial file of the best configuration")
    _folder(add)
    _selectors(add)

    add = command(commands.train, "train one configuration here, and score it on the test split")
    add("trial_file", metavar="TRIAL_FILE", help="a file such as `best` prints")
    _workspace(add)
    _sets(add, "seed=3")
    add("--threads", type=int, default=1, metavar="N", help="CPU threads (default: 1)")
    _json(add)

    add = command(commands.rerun, "train a recorded trial again, and compare")
    add("target", metavar="FOLDER_OR_RUN_ID", help="a study's folder, or an MLflow run id")
    _selectors(add)
    add("--trial", metavar="ID", help="this trial of the folder, in place of the best")
    add("--workspace", metavar="DIR", help=f"default: the folder's own, else {DEFAULT_WORKSPACE}")
    _sets(add, "clip=none")
    _json(add)

    add = command(commands.report, "write a study's report, tables and figures")
    _folder(add)

    add = command(data_commands.data, "describe a data source, with its baselines")
    _source(add)
    add("--export", metavar="OUT.json", help="write the piano rolls to this file")

    add = command(data_commands.evaluate, "score a trained model on other data")
    _model(add)
    _source(add)

    add = command(data_commands.sample, "write music, speech or text from a trained model")
    _model(add)
    add("--out", required=True, metavar="FILE", help="a .mid, .wav, .txt or .npz file")
    add("--frames", type=int, metavar="N", help="how many new frames to draw")
    add("--seed", type=int, default=0, metavar="N", help="another seed gives another sample")
    add("--temperature", type=float, default=1.0, metavar="T", help="under 1 is tamer (default 1)")
    add("--start", metavar="FILE", help="a piece whose start is continued")
    add("--start-frames", type=int, metavar="N", help="how many of its frames to keep")
    add("--prompt", metavar="TEXT", help="words for a text model to continue")
    return root


def _study(add: Callable) -> None:
    add("study", metavar="STUDY", help="a study file, or a shipped study such as quickstart")
    _sets(add, "search.trials=40")


def _source(add: Callable) -> None:
    add("source", metavar="SOURCE", help="a name, a path, or a mapping as in a study file")
    _sets(add, "length=50")
    _json(add)


def _model(add: Callable) -> None:
    add("checkpoint", metavar="CHECKPOINT", help="a .ckpt file, or a study's folder for its best")
    _selectors(add)
    add("--cell", metavar="FILE.py", help="the file of the model's own cell")


def _sets(add: Callable, example: str) -> None:
    summary = f"override a value, as in {example}; may be repeated"
    add("--set", dest="sets", action="append", default=[], metavar="KEY=VALUE", help=summary)


def _folder(add: Callable) -> None:
    add("folder", metavar="FOLDER", help=f"a study's folder: {DEFAULT_WORKSPACE}/NAME")


def _workspace(add: Callable) -> None:
    summary = "the folder of studies and of MLflow's database (default: %(default)s)"
    add("--workspace", default=DEFAULT_WORKSPACE, metavar="DIR", help=summary)


def _selectors(add: Callable) -> None:
    add("--data", metavar="D", help="trained on this set; needed if the study has several")
    add("--arm", metavar="A", help="of this arm")
    add("--at", action="append", default=[], metavar="KEY=VALUE", help="at this sweep point")


def _json(add: Callable) -> None:
    add("--json", action="store_true", help="print one JSON object and nothing else")
