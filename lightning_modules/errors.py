"""Errors that are the user's to fix."""


class InputError(ValueError):
    """Bad input. The message names the cause in a line or two, and needs no traceback."""


class SettingError(InputError):
    """A bad setting. `key` is its dotted name, so that a caller can find its line in a file."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key} {self.problem}"
