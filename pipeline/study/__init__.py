"""Study files and trial files, read into typed plans. Imports no torch, Optuna or Ray."""

from pipeline.study.document import Sets, assignments
from pipeline.study.plan import Resources, Search, SearchOptions, Study, search_label
from pipeline.study.ranges import Range, Suggest, as_text
from pipeline.study.reader import read_study, shipped_studies
from pipeline.study.space import Space, acting, dotted
from pipeline.study.trial_file import TrialFile, read_trial_file, trial_file_text

__all__ = [
    "Range",
    "Resources",
    "Search",
    "SearchOptions",
    "Sets",
    "Space",
    "Study",
    "Suggest",
    "TrialFile",
    "acting",
    "as_text",
    "assignments",
    "dotted",
    "read_study",
    "read_trial_file",
    "search_label",
    "shipped_studies",
    "trial_file_text",
]
