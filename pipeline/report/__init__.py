"""Turns a record into a finding: a page, tables and figures. Importing this package is quick."""

from pathlib import Path

from pipeline.workspace import PathLike


def write_report(folder: PathLike, *, pdf: bool = True) -> Path:
    """Writes the report of a study, finished or not, into its folder. Returns the page's path.

    Without `pdf`, figures are written as PDF only if an earlier report did so.
    """
    from pipeline.record import Record
    from pipeline.report.files import write_files

    return write_files(Record(folder), pdf)
