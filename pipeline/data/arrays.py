"""Any other sequences, as an .npz file of plain arrays."""

import bisect
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_modules.errors import InputError
from lightning_modules.sequences import MAX_FRAMES_PER_PIECE, Dataset, Layout
from pipeline.data import splits
from pipeline.data.options import ArrayOptions
from pipeline.data.prepared import Prepared
from pipeline.data.text import MAX_SYMBOLS

MAX_MEGABYTES = 8000  # unpacked
MAX_COLUMNS = 4096
_DEFAULT_LENGTH = 200  # of the pieces that one long sequence is cut into

Pieces = dict[str, list[np.ndarray]]


def read_arrays(path: Path, options: ArrayOptions, like: Mapping[str, Any] | None) -> Prepared:
    arrays = open_arrays(path)
    lengths = {name: arrays.pop(name) for name in list(arrays) if name.endswith("lengths")}
    if not arrays:
        raise InputError("holds no arrays of sequences")
    kind = options.kind or _evident_kind(list(arrays.values()))
    owners = {re.sub(r"_?lengths$", "", name): value for name, value in lengths.items()}
    if "" in owners and len(arrays) == 1:
        owners[next(iter(arrays))] = owners.pop("")
    if strays := sorted(owners.keys() - arrays.keys()):
        raise InputError(f"has lengths, but no array {strays[0]!r} that they belong to")
    named = {name: pieces_of(name, array, kind, owners.get(name)) for name, array in arrays.items()}
    shapes = {piece.shape[1:]: name for name, pieces in named.items() for piece in pieces}
    if len(shapes) > 1:
        (one, first), (other, second) = list(shapes.items())[:2]
        raise InputError(f"has frames of {one[0]} values in {first} and of {other[0]} in {second}")
    if not shapes:
        raise InputError("holds no frames")

    dealt = _deal(named)
    alone = all(len(pieces) <= 1 for pieces in dealt.values())
    length = options.length or (_DEFAULT_LENGTH if alone else None)
    encoding = {**(like or _fit(kind, dealt)), "length": options.length}
    encoded = {
        name: [
            part
            for piece in _encode_all(pieces, encoding)
            for part in splits.cut(piece, length or MAX_FRAMES_PER_PIECE)
        ]
        for name, pieces in dealt.items()
    }
    width = encoding["width"]
    layout = Layout(kind=kind, inputs=width, outputs=width, components=options.components)
    return Prepared(
        Dataset(domain="arrays", layout=layout, encoding=encoding, **splits.join(encoded))
    )


def open_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MEGABYTES * 1_000_000:
                raise InputError(f"unpacks to more than the limit of {MAX_MEGABYTES:,} MB")
        with np.load(path, allow_pickle=False) as file:
            return {name: np.asarray(file[name]) for name in file}
    except InputError:
        raise
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "holds Python objects, which could run code. Save pieces of unequal length as "
                "one array each: numpy.savez(file, *pieces)"
            ) from None
        raise InputError(f"cannot be read as an .npz file: {error}") from None


def _evident_kind(arrays: Sequence[np.ndarray]) -> Any:
    types = {array.dtype.kind for array in arrays}
    if types == {"b"}:
        return "binary"
    if types == {"U"}:
        return "categorical"
    if types == {"f"} and any((array != array.round()).any() for array in arrays):
        return "real"
    raise InputError("needs kind: binary, categorical or real, since its values could be several")


def pieces_of(
    name: str, array: np.ndarray, kind: str, lengths: np.ndarray | None = None
) -> list[np.ndarray]:
    """One piece, or a stack of them. A frame is a symbol, or the last axis of other kinds."""
    rank = 1 if kind == "categorical" else 2
    if array.ndim == 1 and rank == 2:
        array = array[:, None]
    if array.ndim == 3 and rank == 1 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (rank, rank + 1):
        frame = "frames" if rank == 1 else "frames, values"
        raise InputError(
            f"has {name} of shape {array.shape}, but {kind} data is [{frame}] or [pieces, {frame}]"
        )
    if array.dtype.kind not in ("biufU" if rank == 1 else "biuf"):
        raise InputError(f"has {name} of type {array.dtype}, which cannot be {kind}")
    if rank == 2 and not 1 <= array.shape[-1] <= MAX_COLUMNS:
        raise InputError(
            f"has {name} with {array.shape[-1]:,} values a frame, outside 1 to {MAX_COLUMNS:,}"
        )
    pieces = list(array) if array.ndim > rank else [array]
    if lengths is not None:
        fits = lengths.shape == (len(pieces),) and lengths.dtype.kind in "iu"
        if not fits or not all(0 <= n <= len(p) for n, p in zip(lengths, pieces, strict=True)):
            raise InputError(f"must have, for each piece of {name}, one whole length that fits it")
        pieces = [piece[:length] for piece, length in zip(pieces, lengths, strict=True)]
    for piece in pieces:
        _check_values(name, piece, kind)
    return [piece for piece in pieces if len(piece)]


def _check_values(name: str, piece: np.ndarray, kind: str) -> None:
    if kind == "binary":
        bad, rule = (piece != 0) & (piece != 1), "binary values are 0 or 1"
    elif piece.dtype.kind != "f":
        return
    elif kind == "real":
        bad, rule = ~np.isfinite(piece), "real values are finite"
    else:
        bad, rule = (
            ~np.isfinite(piece) | (piece != piece.round()),
            "symbols are whole numbers or text",
        )
    if bad.any():
        raise InputError(f"has {piece[bad][0]} in {name}, but {rule}")


def _deal(named: Pieces) -> Pieces:
    stated = {}
    for name in named:
        words = re.findall("[a-z]+", name.lower().replace("data", ""))
        stated[name] = next(filter(None, map(splits.split_named, words)), None)
    pieces = [piece for group in named.values() for piece in group]
    if any(stated.values()):
        if strays := [name for name, split in stated.items() if split is None]:
            raise InputError(f"has {strays[0]}, whose name says none of train, valid and test")
        return splits.deal(pieces, [str(stated[name]) for name in named for _ in named[name]])
    if len(pieces) == 1:
        parts = splits.split_in_order(pieces[0], 15)
        return {name: [part] if len(part) else [] for name, part in parts.items()}
    # In one type, so that copies are copies however they were stored.
    text = any(piece.dtype.kind == "U" for piece in pieces)
    plain = (np.array(repr(p.tolist())) if text else p.astype(np.float64) for p in pieces)
    return splits.deal(pieces, splits.split_by_content([splits.content_digest(p) for p in plain]))


def _fit(kind: str, dealt: Pieces) -> dict[str, Any]:
    everything = [piece for pieces in dealt.values() for piece in pieces]
    if kind == "categorical":
        if len({piece.dtype.kind == "U" for piece in everything}) > 1:
            raise InputError("has both text and numbers as symbols")
        symbols = np.unique(np.concatenate(everything))
        if len(symbols) > MAX_SYMBOLS:
            raise InputError(f"has more than the limit of {MAX_SYMBOLS:,} different symbols")
        plain = symbols.tolist() if symbols.dtype.kind == "U" else [int(s) for s in symbols]
        return {"kind": kind, "width": len(symbols), "symbols": plain}
    encoding: dict[str, Any] = {"kind": kind, "width": everything[0].shape[1]}
    if kind == "real":
        frames = np.concatenate(dealt["train"] or everything)  # an empty split is refused later
        mean = frames.mean(axis=0, dtype=np.float64)
        deviation = np.where(frames.min(0) == frames.max(0), 1, frames.std(0, dtype=np.float64))
        encoding |= {"mean": mean.tolist(), "deviation": deviation.tolist()}
    return encoding


def _encode_all(pieces: list[np.ndarray], encoding: Mapping[str, Any]) -> list[np.ndarray]:
    if encoding["kind"] != "categorical" or not pieces:
        return [encode(piece, encoding) for piece in pieces]
    # Together, so that each symbol is looked up once.
    starts = np.cumsum([len(piece) for piece in pieces[:-1]], dtype=np.int64)
    return np.split(encode(np.concatenate(pieces), encoding), starts)


def encode(piece: np.ndarray, encoding: Mapping[str, Any]) -> np.ndarray:
    if encoding["kind"] == "categorical":
        values = np.unique(piece)
        codes = np.array([_place(encoding["symbols"], v) for v in values.tolist()], np.int32)
        return codes[np.searchsorted(values, piece)]
    if piece.shape[1] != encoding["width"]:
        raise InputError(f"has {piece.shape[1]} values a frame, and the model {encoding['width']}")
    if encoding["kind"] == "binary":
        return piece.astype(np.uint8)
    return ((piece - np.array(encoding["mean"])) / encoding["deviation"]).astype(np.float32)


def _place(symbols: Sequence[Any], value: Any) -> int:
    alike = isinstance(value, str) == isinstance(symbols[0], str)
    place = bisect.bisect_left(symbols, value) if alike else len(symbols)
    if symbols[place : place + 1] != [value]:
        raise InputError(f"has the symbol {value!r}, which the model's data lacked")
    return place


def decode(frames: np.ndarray, encoding: Mapping[str, Any]) -> np.ndarray:
    if encoding["kind"] == "categorical":
        return np.array(encoding["symbols"])[frames]
    if encoding["kind"] == "binary":
        return frames
    return frames * np.array(encoding["deviation"]) + encoding["mean"]
