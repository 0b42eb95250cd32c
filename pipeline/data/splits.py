"""Deals pieces into the training, validation and test splits."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_modules.sequences import Sequences

SPLITS = ("train", "valid", "test")
_SPELLINGS = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation"),
    "test": ("test", "testing"),
}


def split_named(word: str) -> str | None:
    """The split that a folder's or an array's name stands for."""
    return next((name for name in SPLITS if word.lower() in _SPELLINGS[name]), None)


def content_digest(piece: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(piece).data).digest()


def split_by_content(digests: Sequence[bytes], groups: Sequence[str] | None = None) -> list[str]:
    """Each piece's split: 70/15/15 in order of digest, with copies and groups kept together.

    Fewer than three units cannot fill the splits, and all go to `test`, to be scored as they are.
    """
    leader = {digest: digest for digest in digests}

    def unit(digest: bytes) -> bytes:  # the least digest among all that are tied to this one
        while leader[digest] != digest:
            leader[digest] = digest = leader[leader[digest]]
        return digest

    first: dict[str, bytes] = {}
    for group, digest in zip(groups or (), digests, strict=False):
        low, high = sorted([unit(digest), unit(first.setdefault(group, digest))])
        leader[high] = low

    ranked = sorted({unit(digest) for digest in digests})
    count = len(ranked)
    if count < 3:
        return ["test"] * len(digests)
    valid_from = min((70 * count + 50) // 100, count - 2)
    test_from = min((85 * count + 50) // 100, count - 1)
    split = {d: SPLITS[(i >= valid_from) + (i >= test_from)] for i, d in enumerate(ranked)}
    return [split[unit(digest)] for digest in digests]


def split_in_order(sequence: np.ndarray, percent_held_out: int) -> dict[str, np.ndarray]:
    """Cuts one long sequence in three. Validation and test each get the given share."""
    cuts = [len(sequence) * (100 - shares * percent_held_out) // 100 for shares in (2, 1)]
    return dict(zip(SPLITS, np.split(sequence, cuts), strict=True))


def deal(pieces: Sequence[Any], splits: Sequence[str]) -> dict[str, list[Any]]:
    return {
        name: [piece for piece, split in zip(pieces, splits, strict=True) if split == name]
        for name in SPLITS
    }


def cut(sequence: np.ndarray, length: int) -> list[np.ndarray]:
    return [sequence[start : start + length] for start in range(0, len(sequence), length)]


def join(pieces: Mapping[str, Sequence[np.ndarray]]) -> dict[str, Any]:
    """Each split's pieces as `Sequences`. At least one split must have a piece."""
    example = next(split[0] for split in pieces.values() if split)
    empty = Sequences(offsets=np.zeros(1, np.int64), targets=example[:0].copy())
    return {
        name: Sequences.from_pieces(pieces[name]) if pieces.get(name) else empty for name in SPLITS
    }
