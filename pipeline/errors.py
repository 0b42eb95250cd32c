"""Failures of the work itself, as against bad input."""


class NoUsableTrial(Exception):
    """A winner was asked for where no trial is complete."""
