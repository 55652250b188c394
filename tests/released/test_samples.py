"""Files of format 2, from simulated logs, and the tables that they held. Never rewrite them."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest

import bayes_irl as birl

SAMPLES = Path(__file__).parent / "samples"
KEPT = json.loads((SAMPLES / "version_2.json").read_text())


@pytest.mark.parametrize("sample", KEPT)
def test_a_version_2_file_opens_whole(sample):
    loaded = birl.load(SAMPLES / f"{sample}_version_2.nc")
    for name, text in KEPT[sample].items():
        table = loaded.what_ifs[name].table if name == "half" else getattr(loaded, name)
        then, now = (pd.read_csv(io.StringIO(own)) for own in (text, table.to_csv()))
        pd.testing.assert_frame_equal(now[then.columns], then)
    assert loaded.idata.posterior.sizes["draw"] == 10


def test_a_version_2_inference_answers_its_what_if_again():
    loaded = birl.load(SAMPLES / "types_version_2.nc")
    change = {"parameters": {"cost": "cost/2"}, "over": "long-run", "assume": "model"}
    again = loaded.what_if({"new": "action == 1"}, **change).table["change_mle"].item()
    assert again == pytest.approx(loaded.what_ifs["half"].table["change_mle"].item(), rel=1e-3)
