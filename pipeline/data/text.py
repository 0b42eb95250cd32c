"""Text, character by character."""

import io
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_modules.errors import InputError
from lightning_modules.sequences import Dataset, Layout
from pipeline.data.files import read_bytes
from pipeline.data.options import TextOptions
from pipeline.data.prepared import Prepared
from pipeline.data.splits import cut, join, split_in_order

MAX_MEGABYTES = 500
MAX_SYMBOLS = 65_536
# Ends every alphabet, and stands for the characters of other texts that the alphabet lacks.
UNKNOWN = "\N{REPLACEMENT CHARACTER}"


def read_text(path: Path, options: TextOptions, like: Mapping[str, Any] | None) -> Prepared:
    text = decode(read_bytes(path, MAX_MEGABYTES))
    alphabet = like["alphabet"] if like else "".join(sorted(set(text) - {UNKNOWN})) + UNKNOWN
    if len(alphabet) > MAX_SYMBOLS:
        raise InputError(f"has more than the limit of {MAX_SYMBOLS:,} different characters")
    symbols = encode(text, alphabet)
    notes = []
    if like and (unknown := np.count_nonzero(symbols == len(alphabet) - 1)):
        notes.append(f"Characters that the model lacks, scored as one unknown: {unknown:,}.")
    pieces = {name: cut(part, options.length) for name, part in split_in_order(symbols, 5).items()}
    layout = Layout(kind="categorical", inputs=len(alphabet), outputs=len(alphabet))
    encoding = {"alphabet": alphabet, "length": options.length}
    return Prepared(
        Dataset(domain="text", layout=layout, encoding=encoding, **join(pieces)), [], notes
    )


def decode(content: bytes) -> str:
    """The same text, whatever its line ends, byte-order mark or way of writing accents."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"is not UTF-8 (line {line}). Save it again as UTF-8") from None
    if "\0" in text:
        raise InputError("holds NUL characters, as UTF-16 does. Save it again as UTF-8")
    if not text:
        raise InputError("is empty")
    return unicodedata.normalize("NFC", text)


def encode(text: str, alphabet: str) -> np.ndarray:
    symbols = {character: symbol for symbol, character in enumerate(alphabet)}
    table = {ord(character): symbols.get(character, len(alphabet) - 1) for character in set(text)}
    return np.frombuffer(text.translate(table).encode("utf-32-le", "surrogatepass"), "<i4")
