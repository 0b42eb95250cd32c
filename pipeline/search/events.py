"""What a running study tells its caller."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Counts of trials, over both stages and over earlier runs too."""

    stage: Literal["starting", "search", "confirm"]
    done: int
    total: int
    running: int
    epochs: int  # trained in this run: it moves while long trials are under way
    seconds_left: float | None  # None until a trial has ended


class StudyFailed(Exception):
    """The study cannot go on for now. Its record is whole, and the same command continues it."""


@dataclass
class Listener:
    """The caller's callbacks. Each note is passed on once, and progress when it changes."""

    on_progress: Callable[[Progress], None] | None
    on_note: Callable[[str], None] | None
    loading: Callable[[str, int, int], None] | None
    _said: set[str] = field(default_factory=set)
    _shown: Progress | None = None

    def note(self, text: str, *, about: str | None = None) -> None:
        """Of the notes with the same `about`, only the first is passed on."""
        if self.on_note and (about or text) not in self._said:
            self._said.add(about or text)
            self.on_note(text)

    def progress(self, progress: Progress) -> None:
        if self.on_progress and progress != self._shown:
            self._shown = progress
            self.on_progress(progress)
