"""The cell families, and the base class of a user's own."""

from lightning_modules.cells.base import Cell, Gates

__all__ = ["Cell", "Gates"]
