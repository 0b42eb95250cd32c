"""Numbers and names as the report writes them."""

from collections.abc import Iterable

MOST_NAMED = 8


def number(value: float) -> str:
    """Three digits, in as few letters as reads well."""
    value = float(f"{value:.3g}")
    if value and not 1e-3 <= abs(value) < 1e6:
        digits, exponent = f"{value:e}".split("e")
        return f"{float(digits):g}e{int(exponent)}"
    return f"{value:,g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], last: str = "and") -> str:
    names = list(names)
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1} others"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]


def printable(text: str) -> str:
    """On one line, with any control character spelt out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
