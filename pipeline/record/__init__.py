"""A study's folder: the one source of truth. Anyone reads it; only the driver writes it."""

from pipeline.record.entries import DataEntry, RunEntry, SearchEntry, Trial
from pipeline.record.leaderboard import Estimate, Standing, leaderboard, status
from pipeline.record.reader import Record

__all__ = [
    "DataEntry",
    "Estimate",
    "Record",
    "RunEntry",
    "SearchEntry",
    "Standing",
    "Trial",
    "leaderboard",
    "status",
]
