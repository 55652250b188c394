"""Rust's (1987) buses and Keane and Wolpin's (1997) careers. These skip without the data."""

from pathlib import Path

import numpy as np
import pytest
from machine import passed

import bayes_irl as birl
from bayes_irl.cli.study import read_inference_study, read_study

COST = "-theta*state/1000*(decision == 0) - rc*(decision == 1)"
HALF_PRICE = {"parameters": {"rc": "rc/2"}, "over": "long-run"}
ENGINES = {"engines": "12*(decision == 1)"}
STEPS = birl.Dynamics(
    {"state": "min(where(decision == 1, 0, state) + miles, 89)"}, shocks={"miles": [0, 1, 2]}
)
CAREERS = Path(__file__).parents[2] / "examples" / "careers" / "study.toml"


def rusts_dynamics():
    transitions, level = np.zeros((90, 2, 90)), np.arange(90)
    for step, count in enumerate((1682, 2555, 55)):
        transitions[level, 0, np.minimum(level + step, 89)] += count / 4292
        transitions[:, 1, step] += count / 4292
    return birl.MDP(transitions, level == 0)


@pytest.fixture(scope="module")
def buses(shared_data):
    def infer(where="group == 4", reward=COST, **options):
        columns = {"episode": "Bus_ID", "step": "period", "action": "decision", "actions": [0, 1]}
        path = shared_data / "rust_bus" / "bus_engines.csv"
        log = birl.read_log(path, terminated=False, where=where, **columns)
        usual = {"parameters": ["theta", "rc"], "discount": 0.9999, "draws": 0}
        return birl.infer(log, reward, **usual | {"model": rusts_dynamics()} | options)

    return infer


@pytest.mark.parametrize(
    ("where", "maximum", "log_likelihood"),
    [
        ("group == 4 and period > 0", [2.293, 10.075], -163.584),
        ("group == 4", [2.294, 10.078], -163.586),
    ],
    ids=["Table IX", "all rows"],
)
def test_the_maximum_under_rusts_dynamics(buses, where, maximum, log_likelihood):
    found = buses(where)
    assert found.table["mle"].tolist() == pytest.approx(maximum, abs=1e-3)
    assert found.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)
    assert (found.table["se"] > [0.553, 1.345]).all()  # never under the Hessian's errors
    assert found.table["se"].tolist() == pytest.approx([0.554, 1.35], rel=0.1)
    table = found.what_if(ENGINES, **HALF_PRICE).table
    assert table.loc["engines", ["before", "after"]].tolist() == pytest.approx(
        [0.131, 0.292], abs=1e-3
    )


def test_the_posterior_under_rusts_dynamics(buses, optimised):
    """Against a weighted bootstrap of the buses on a grid, in plain NumPy.

    The buses differ less than the model says, so the draws are topped up and are a little wider.
    """
    found = buses(draws=1000)
    ends = found.table[["lower", "median", "upper"]]
    assert ends.loc["rc"].tolist() == pytest.approx([8.63, 10.38, 12.94], abs=0.5)
    assert ends.loc["theta"].tolist() == pytest.approx([1.68, 2.43, 3.48], abs=0.2)
    assert (ends["upper"] - ends["lower"] > [3.48 - 1.68, 12.94 - 8.63]).all()
    assert found.checks["passed"].all()
    table = found.what_if(ENGINES, **HALF_PRICE, assume="model").table
    after = table.loc["engines", ["after_lower", "after", "after_upper"]]
    assert after.tolist() == pytest.approx([0.24, 0.28, 0.36], abs=0.02)


@pytest.mark.slow
def test_steps_learned_by_one_line_of_rules(buses):
    assert buses(model=STEPS).table["mle"].tolist() == pytest.approx([2.281, 10.089], abs=2e-3)


@pytest.mark.slow
def test_a_cap_on_the_cost_is_found_among_the_mileages(buses):
    """Lower caps are likelier still, but feed on the guessed dynamics, and a check says so."""
    reward = "-a*min(state, cap)*(decision == 0) - rc*(decision == 1)"
    found = buses(reward=reward, parameters=["a", "cap", "rc"], model=None)
    assert found.log_likelihood == pytest.approx(-160.9, abs=0.05)
    assert found.table.loc["cap", "mle"] == pytest.approx(57, abs=1)
    assert not passed(found)["guessed dynamics"]


def test_the_demand_for_engines_and_its_welfare(buses):
    factors = [0.25, 0.5, 1, 1.5]
    prices = {"rc": [f"{factor}*rc" for factor in factors]}
    found = buses(model=STEPS)
    table = found.what_if(ENGINES, parameters=prices, over="long-run", welfare="rc/12").table
    wanted = [1.0335, 0.2901, 0.1300, 0.0888]
    assert table.loc["engines", "after"].tolist() == pytest.approx(wanted, abs=1e-4)
    gain = table.loc[("welfare", "0.5*rc"), "change"]
    assert gain == pytest.approx(0.0916, abs=1e-4)
    assert gain * found.table.loc["rc", "mle"] == pytest.approx(0.9246, abs=1e-4)


def test_the_years_after_the_price_is_halved(buses):
    asked = {"parameters": {"rc": "rc/2"}, "over": 120, "start": "last", "by": "stage // 12"}
    table = buses(model=STEPS).what_if({"engines": "decision == 1"}, **asked).table
    assert table["after"].tolist()[:3] == pytest.approx([0.3872, 0.3102, 0.2880], abs=1e-4)
    assert table[["before", "after"]].sum().tolist() == pytest.approx([1.2355, 3.009], abs=1e-3)


@pytest.mark.slow
def test_the_default_dynamics_leave_rusts_figures_inside_their_intervals(buses):
    found = buses(model=None, draws=200)
    table = found.table
    assert (table["lower"] < [2.293, 10.075]).all()
    assert (table["upper"] > [2.293, 10.075]).all()
    assert 8.6 < table.loc["rc", "median"] < 12.9  # the interval under his dynamics
    assert table.loc["rc", "upper"] - table.loc["rc", "lower"] < 7
    prices = {"parameters": {"rc": ["rc/2", "rc*2"]}, "over": "long-run", "assume": "model"}
    half, double = found.what_if(ENGINES, **prices).table.to_dict("records")
    assert half["after_lower"] < 0.292 < half["after_upper"] < 0.5
    assert np.isnan(double["after"])
    assert "Dynamics" in double["note"]


def test_a_discount_that_tends_to_1_is_not_said_to_change_no_choice(buses):
    found = buses(parameters=["theta", "rc", "patience"], discount="patience")
    assert "no maximum within the parameters' range" in found.table.loc["patience", "note"]


def test_groups_that_never_replace_give_only_a_bound(buses):
    rc = buses("group <= 2").table.loc["rc"]
    assert "never chose action 1" in rc["note"]
    assert np.isinf(rc["se"])


def test_careers_from_the_example_study(shared_data):
    assert len(CAREERS.read_text().splitlines()) < 40
    study = read_inference_study(CAREERS, shared_data / "careers" / "careers.csv")
    study.options["draws"] = 0
    found = study.infer()
    assert found.log_likelihood == pytest.approx(-14_528.497, abs=2e-3)
    wanted = [15.626, 1.560, -2.822, 13.862, 0.542, 2.590]
    assert found.table["mle"].tolist() == pytest.approx(wanted, abs=2e-3)
    (answer,) = study.what_ifs(found).values()
    assert answer.table.iloc[0][["before", "after"]].tolist() == pytest.approx(
        [3.233, 5.203], abs=2e-3
    )


@pytest.mark.slow
def test_careers_are_not_spent_in_pursuit_of_staying_at_home(shared_data):
    study = read_study(CAREERS, shared_data / "careers" / "careers.csv")
    study.options["draws"] = 20
    assert study.screen().table.loc["home", "verdict"] == "incompatible"
