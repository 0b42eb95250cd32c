"""The `rnnstudy` command. What is slow to import is imported by the command that needs it."""

import os
import sys
from collections.abc import Sequence

from lightning_modules.errors import InputError
from pipeline.cli.arguments import parser
from pipeline.errors import NoUsableTrial
from pipeline.search import StudyFailed
from pipeline.terminal import note

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    args = parser().parse_args(arguments)
    try:
        return args.handle(args) or 0
    except InputError as error:
        note(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        note("Interrupted." + " The same command continues the study." * (args.command == "run"))
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (StudyFailed, NoUsableTrial, OSError) as error:
        note(str(error))
        return FAILED
