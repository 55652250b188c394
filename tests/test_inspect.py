"""`bayes-irl inspect` on long tables and covariates. tests/test_cli.py has the command itself."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl
from bayes_irl.cli.survey import survey
from bayes_irl.data.formula import Formula

RANDOM = np.random.default_rng(0)
DECISION, OPTION = np.divmod(np.arange(120), 3)
LONG = pd.DataFrame({
    "Person ID": DECISION // 5,
    "task": DECISION % 5,
    "what": np.array(["car", "night bus", "rail"])[OPTION],
    "took": np.where(RANDOM.integers(3, size=40)[DECISION] == OPTION, "yes", "no"),
    "fare (EUR)": RANDOM.random(120).round(2),
    "income": (DECISION // 5) % 3 * 10,
    "survey_weight": 1.5,
})  # fmt: skip
PANEL = pd.DataFrame({
    "episode": np.arange(120) // 6,
    "step": np.arange(120) % 6,
    "action": (np.arange(120) % 6 == 5).astype(int),
    "price": RANDOM.random(120).round(3),
    "region": np.array(["north", "south"])[np.arange(120) // 60],
})  # fmt: skip


@pytest.fixture
def inspect(tmp_path):
    def run(frame, **given):
        frame.to_csv(tmp_path / "log.csv", index=False)
        findings, draft = survey(tmp_path / "log.csv", given, tmp_path)
        return findings, draft, tomllib.loads(draft)

    return run


def test_a_long_table_is_told_by_its_shape(inspect):
    findings, draft, study = inspect(LONG.drop(index=np.flatnonzero(LONG.took == "no")[0]))
    path = study["log"].pop("path")
    assert study["log"] == {
        "episode": "Person ID", "step": "task", "state": [], "action": "took",
        "terminated": False, "alternative": "what", "covariates": ["fare (EUR)", "income"],
    }  # fmt: skip
    assert "long table" in findings and "2 to 3 actions in a decision" in findings
    assert '# weight = "survey_weight"' in draft
    assert len(birl.read_log(path, **study["log"])) == 40
    assert study["infer"]["parameters"] == ["is_night_bus", "is_rail", "b_fare_EUR"]
    columns = {"what": LONG.what[:3].to_numpy(), "fare (EUR)": np.array([1, 2, 3])}
    columns |= dict(zip(study["infer"]["parameters"], [10, 20, -1], strict=True))
    assert Formula(study["infer"]["reward"], "").evaluate(columns).tolist() == [-1, 8, 17]


def test_decisions_with_names_are_clustered_by_person(inspect):
    *_, study = inspect(LONG.assign(task=[f"q{number}" for number in DECISION]))
    assert (study["log"]["step"], study["log"]["cluster"]) == ("task", "Person ID")
    assert "episode" not in study["log"]


def test_one_stop_in_each_episode_makes_no_long_table(inspect):
    findings, draft, study = inspect(PANEL.assign(state=PANEL.step))
    assert "alternative" not in study["log"] and "covariates" not in study["log"]
    assert "look like covariates" in findings and '# covariates = ["price", "region"]' in draft


def test_covariates_alone_leave_one_state(inspect):
    *_, study = inspect(PANEL)
    assert (study["log"]["state"], study["log"]["covariates"]) == ([], ["price", "region"])
    assert study["infer"]["reward"] == "is_1*(action == 1) + b_price_1*price*(action == 1)"
    for wear in (PANEL.step // 2, PANEL.price.cumsum()):
        findings, _, study = inspect(PANEL.assign(wear=wear))
        assert "state" not in study["log"] and "name columns with --state" in findings


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("yogurt", "is_hiland is_weight is_yoplait b_feat b_price"),
        ("electricity", "b_pf b_cl b_loc b_wk b_tod b_seas"),
    ],
)
def test_the_real_panels_get_their_usual_logit(shared_data, tmp_path, name, parameters):
    study = tomllib.loads(survey(shared_data / "choices" / f"{name}_long.csv", {}, tmp_path)[1])
    roles = [study["log"][key] for key in ("episode", "step", "alternative", "action", "state")]
    assert roles == ["id", "chid", "alt", "choice", []]
    assert study["infer"]["parameters"] == parameters.split()
