"""Copies records into MLflow, from a process of its own. Importing this does not import MLflow."""

from pipeline.tracking.ledger import Ledger
from pipeline.tracking.process import copying

__all__ = ["Ledger", "copying"]
