import os
from pathlib import Path

import pytest

from lightning_modules.settings import Settings
from pipeline.data import load
from pipeline.data.sources import parse_source
from pipeline.trial import run_trial


@pytest.mark.skipif(not os.environ.get("RNNSTUDY_DATA"), reason="needs the published files")
def test_a_gru_of_46_units_with_weight_noise_reaches_the_published_range_on_jsb():
    data = load(parse_source("jsb_chorales", Path())).dataset
    settings = Settings.from_mapping(
        {"cell": "gru", "hidden_size": 46, "weight_noise": 0.075, "epochs": 300}
    )
    assert 8 < run_trial(settings, data, 0, assess=True).assessment.test_nll <= 8.67
