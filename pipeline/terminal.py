"""Terminal output. Results go to standard output, and all else to standard error."""

import json
import os
import re
import shutil
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# Names come from files, and a terminal would obey the control characters in them.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ERASE_LINE = "\r\x1b[K"
_NUMBER = re.compile(r"[-\d\[]")


def _safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(_safe(text), flush=True)


def note(text: str) -> None:
    print(_ERASE_LINE * sys.stderr.isatty() + _safe(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False, default=os.fspath), flush=True)


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return wide + sum(not unicodedata.combining(letter) for letter in text)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Prints aligned columns, numbers to the right. A column with nothing in it is left out."""
    columns = []
    for index, title in enumerate(header):
        cells = [_safe(str(row[index])).replace("\n", " ") for row in rows]
        if any(cells):
            numeric = index > 0 and all(_NUMBER.match(cell) for cell in cells if cell)
            widths = [(cell, _width(cell)) for cell in [title, *cells]]
            widest = max(width for _, width in widths)
            padded = [(cell, " " * (widest - width)) for cell, width in widths]
            columns.append([pad + cell if numeric else cell + pad for cell, pad in padded])
    say("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def remarks(skipped: Sequence[tuple[str, str]], notes: Sequence[str]) -> list[str]:
    """What to tell the user about their data, from each skipped file and its reason."""
    return [*(f"Skipped {file}: it {reason}." for file, reason in skipped), *notes]


def duration(seconds: float) -> str:
    """To at least two digits."""
    size, unit = (1, "s") if seconds < 90 else (60, "min") if seconds < 5400 else (3600, "h")
    amount = seconds / size
    return f"{amount:.{(amount < 1) + (amount < 10)}f} {unit}"


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """A line that is redrawn in a terminal. A log gets it at intervals that grow to a minute."""
    live = sys.stderr.isatty()
    started = time.monotonic()
    due, topic = started + (0 if live else 2), ""

    def show(text: str) -> None:
        nonlocal due, topic
        now = time.monotonic()
        if live and (now >= due or text[:5] != topic):  # a new activity is shown at once
            columns = shutil.get_terminal_size().columns
            print(_ERASE_LINE + _safe(text)[: columns - 1], end="", file=sys.stderr, flush=True)
            due, topic = now + 0.1, text[:5]
        elif now >= due:
            note(text)
            due = now + min(60, max(5, (now - started) / 5))

    try:
        yield show
    finally:
        if live:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Display:
    show: Callable[[str], None]  # what is going on now
    note: Callable[[str], None]  # a line that stays

    def count(self, what: str, done: int, total: int) -> None:
        self.show(what if total == 1 else f"{what}: {done:,} of {total:,}")


@contextmanager
def display(quiet: bool) -> Iterator[Display]:
    with progress_line() as show:
        yield Display(lambda _: None, lambda _: None) if quiet else Display(show, note)
