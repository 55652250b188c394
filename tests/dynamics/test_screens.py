"""`Dynamics` through the front doors, against the shop's true model."""

import numpy as np
import pandas as pd
import pytest
import shop

import bayes_irl as birl
from bayes_irl.dynamics.inspection import parts_of

HORIZON = 10
REWARDS = {"full": "stock - 0.5*order", "thrift": "-1.0*order"}
OPTIONS = {"horizon": HORIZON, "threshold": 7, "draws": 100}


def true_shortfall(reward):
    best = expert = {(stock, weather): 0 for stock in range(5) for weather in shop.STAYS}

    def values(state, later):
        return [
            eval(reward, {"stock": state[0], "order": order})
            + sum(p * later[to] for to, p in shop.outcomes(*state, order).items())
            for order in range(3)
        ]

    for _ in range(HORIZON):
        best = {state: max(values(state, best)) for state in best}
        expert = {s: np.dot(shop.ordering(s[0]), values(s, expert)) for s in expert}
    return best[2, "sun"] - expert[2, "sun"]


@pytest.fixture(scope="module")
def log():
    return shop.simulated()


@pytest.fixture(scope="module")
def result(log):
    return birl.screen(log, REWARDS, model=shop.rules(), **OPTIONS)


def test_the_interval_holds_the_truth(result):
    for name, reward in REWARDS.items():
        row = result.table.loc[name]
        assert row["lower"] < true_shortfall(reward) < row["upper"] < 1.5 * row["lower"]
    assert result.checks.query("check == 'independence'")["passed"].tolist() == [True, True]


def test_rows_open_in_arviz_by_label_and_survive_a_file(result, tmp_path):
    result.save(tmp_path / "shop.nc")
    demand = birl.load(tmp_path / "shop.nc").idata.posterior["demand"]
    rain = demand.sel(demand_given="rain").mean(("chain", "draw"))
    assert rain.sel(demand_value=[0, 1]).to_numpy() == pytest.approx([0.5, 0.3], abs=0.08)


def test_the_witness_is_cross_validated_on_the_factors(log):
    transitions = parts_of(birl.fit(log, model=shop.rules(), draws=4))[1].transitions
    planned, moved = np.swapaxes(list(transitions.folds(np.random.default_rng(0))), 0, 1)
    assert np.bincount(transitions.entries.row, moved[0]) == pytest.approx(1)
    assert planned.mean(axis=0) == pytest.approx(transitions.rows.mean, abs=0.01)
    assert 0.005 < abs(planned[0] - planned[1]).max() < 0.1


def test_simulated_logs_keep_to_the_rules(log):
    simulated = birl.fit(log, model=shop.rules(), draws=4).simulate(episodes=300, horizon=5)
    weather = birl.fit(simulated, model=shop.rules(), draws=4).factors["weather"]
    assert len(simulated) == 1500
    assert weather.loc["sun", "sun"] == pytest.approx(0.8, abs=0.07)


@pytest.fixture(scope="module")
def savings():
    """Savers who never get beyond 2 in the log, though the rules let them."""
    choices = [(1, 0, 0, 0), (0, 1, 0, 1), (1, 1, 0, 0), (0, 0, 1, 0)] * 10
    rows = [(e, t, sum(own[:t]), a) for e, own in enumerate(choices) for t, a in enumerate(own)]
    log = shop.read(rows, ["year", "saved"], "save")
    rules = birl.Dynamics({"year": "year + 1", "saved": "saved + save"})
    rewards = {"wealth": "1.0*saved", "goal": "saved == 3", "habit": "1.0*save*saved"}
    options = {"horizon": 4, "threshold": 0.5, "draws": 100}
    return log, rules, *(birl.screen(log, rewards, model=m, **options) for m in (rules, None))


def test_a_prize_beyond_the_log_counts(savings):
    table = savings[2].table.iloc[:2]
    assert table["verdict"].tolist() == ["incompatible"] * 2
    assert table["estimate"].tolist() == pytest.approx([6 - 11 / 4, 1], abs=0.05)


def test_caty_and_the_certificate_are_those_of_the_default_model(savings):
    columns = ["caty_best", "caty_worst", "certified_lower", "certified_upper"]
    pd.testing.assert_frame_equal(savings[2].table[columns], savings[3].table[columns])
    assert "take the 8 states of the logs" in savings[2].table["note"].iloc[0]


def test_want_of_coverage_points_to_dynamics(savings):
    assert "Dynamics, which `bayes-irl inspect` drafts" in savings[3].table["note"]["habit"]


def test_losses_and_coverage_are_told_by_column(savings):
    explanation = savings[2].explain("wealth")
    by_column = explanation.by_column
    assert by_column.loc["year", "loss"].tolist() == pytest.approx([1.5, 1, 0.75, 0], abs=0.1)
    assert by_column.loc["saved", "loss"].sum() == pytest.approx(explanation.shortfall)
    assert by_column.loc[("year", 0), "costliest_action"] == 0
    assert "by column" in repr(explanation)
    made = birl.plots.coverage(savings[2])
    assert {axes.get_xlabel() for axes in made.axes} >= {"year", "saved"}
    assert "the rules cover all 20" in made.get_suptitle()


def test_the_compatible_set_counts_states_beyond_the_log(savings):
    """Saving 3 by the last year earns `prize`, which no logged saver did, and costs 0.1 each."""
    log, rules, _, _ = savings
    options = {"horizon": 4, "threshold": 0.5, "model": rules, "draws": 20}
    reward, ranges = "prize*(saved == 3) - 0.1*save", {"prize": (0, 2)}
    table = birl.compatible_set(log, reward, parameters=ranges, **options).table
    assert table.loc["prize", "upper"] == pytest.approx(0.5 + 0.3 - 0.15, abs=0.06)


def test_rank_scores_the_decisions_of_a_logit_saver(savings):
    """Saving in year t adds 3 - t to the later rewards, whatever else is done."""
    log, rules, _, _ = savings
    found = birl.rank(log, {"wealth": "1.0*saved"}, horizon=4, model=rules)
    gain = 3 - log.stage
    expected = (gain * log.action - np.logaddexp(0, gain)).sum()
    assert found["log_likelihood"].iloc[0] == pytest.approx(expected)
