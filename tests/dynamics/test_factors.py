"""The posterior of the factors against closed forms, and the checks of what the rules claim."""

import jax
import numpy as np
import pandas as pd
import pytest
import shop
from scipy import stats

import bayes_irl as birl
from bayes_irl.dynamics.inspection import parts_of
from bayes_irl.dynamics.model import evidence_for
from bayes_irl.dynamics.rules.factored import factored_transitions
from bayes_irl.dynamics.rules.fit import check_rules


def posterior(rules, log):
    evidence = evidence_for(rules, log, None, None, None)
    return evidence, factored_transitions(evidence.pooled, evidence)


def failed(rules, log):
    evidence, found = posterior(rules, log)
    return [c.message for c in check_rules(evidence.pooled, evidence.space, found) if not c.passed]


def moves(counts, **options):
    """A log of single transitions, from {(state, action, next state): how many}."""
    rows = [move for move, count in counts.items() for _ in range(count)]
    frame = pd.DataFrame(rows, columns=["x", "action", "later", "done"][: len(rows[0])])
    options = {"state": "x", "next_state": "later", "terminated": False} | options
    return birl.read_log(frame.assign(episode=frame.index), **options)


def test_a_shock_that_the_log_shows_has_its_counts_and_one_that_does_not_matter_adds_none():
    log = moves({(0, 1, 0): 7, (0, 1, 1): 2, (1, 1, 3): 1, (0, 0, 0): 50})
    rules = birl.Dynamics({"x": "(x + action*step) % 5"}, shocks={"step": [0, 1, 2]})
    evidence, found = posterior(rules, log)
    assert found.factors.mean[:3] == pytest.approx((np.array([7, 2, 1]) + 1 / 3) / 11)
    assert found.visits[0, :, 1].tolist() == [10] * 5
    assert found.visits[0, :, 0].min() > 1e9
    assert evidence.space.states.tolist() == [0, 1, 2, 3, 4]


def test_a_censored_shock_has_the_generalised_dirichlet_posterior():
    """From 1, demands of 1, 2 and 3 look alike; from 2, demands of 2 and 3 do."""
    log = moves({(1, 0, 1): 30, (1, 0, 0): 90, (2, 0, 2): 10, (2, 0, 1): 20, (2, 0, 0): 40})
    _, found = posterior(birl.Dynamics({"x": "max(x - d, 0)"}, shocks={"d": range(4)}), log)
    with jax.enable_x64(True):
        drawn = np.asarray(found.factors.sample(jax.random.key(0), (200,)))[:, :4]
    sticks = drawn[:, :3] / drawn[:, ::-1].cumsum(axis=1)[:, :0:-1]
    exact = [(40.25, 150.75), (20.25, 40.5), (0.25, 0.25)]
    for stick, shape in zip(sticks.T, exact, strict=True):
        assert stats.kstest(stick, stats.beta(*shape).cdf).pvalue > 0.001
    assert found.factors.mean[0] == pytest.approx(40.25 / 191)
    assert found.imputed.settled


def test_a_row_that_was_cut_off_counts_as_not_ending():
    rows = [(e, t, "a", e % 5 == 0 and t == 1) for e in range(50) for t in (0, 1)]
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "done"])
    rules = birl.Dynamics({"state": "min(state + 1, 2)"}, given={"terminated": []})
    _, found = posterior(rules, birl.read_log(frame, terminated="done"))
    assert found.shown[:2].tolist() == [90, 10]


def test_mixed_rules_give_the_true_transitions_with_a_long_log():
    evidence, found = posterior(shop.rules(), shop.simulated(600))
    space, mean = evidence.space, found.rows.mean
    for row, outcome, probability in zip(*found.entries[:2], mean, strict=True):
        truth = shop.outcomes(*space.states[row // 3], space.actions[row % 3])
        assert probability == pytest.approx(truth[space.states[outcome]], abs=0.03)
    assert np.bincount(found.entries.row, mean) == pytest.approx(1)


def test_a_row_that_the_log_never_reads_leaves_its_pairs_uncovered():
    log = moves({(0, 0, 1): 3, (1, 1, 2): 2})
    rules = birl.Dynamics({"x": "min(x + step, 3)"}, shocks={"step": [0, 1]}, given={"step": "x"})
    assert np.minimum(posterior(rules, log)[1].visits[0, :, 0], 99).tolist() == [3, 2, 0, 99]


def test_a_missing_parent_is_named_even_where_the_shock_is_censored():
    log = shop.simulated()
    assert failed(shop.rules(), log) == []
    (message,) = failed(shop.rules(given={"weather": ["weather"]}), log)
    assert "demand depends on weather" in message
    assert "given={'demand': ['weather']}" in message


def test_effects_that_cancel_between_rows_are_found():
    stays = {
        (x, a, x ^ flip): 80 if flip == a else 20 for x in (0, 1) for a in (0, 1) for flip in (0, 1)
    }
    assert "next_x depends on action" in failed(birl.Dynamics(given={"x": ["x"]}), moves(stays))[0]


def test_columns_that_move_together_are_found():
    values = np.random.default_rng(0).integers(2, size=200)
    log = shop.read([(0, value, value, "a") for value in values], ["x", "y"])
    assert "next_x depends on next_y" in failed(birl.Dynamics(), log)[0]
    assert failed(birl.Dynamics(given={"x": [], "y": ["next_x"]}), log) == []


def test_given_probabilities_are_tested():
    log = moves({(0, 0, 0): 70, (0, 0, 1): 30})
    right, wrong = (birl.Dynamics({"x": "e"}, shocks={"e": {0: p, 1: 1 - p}}) for p in (0.7, 0.5))
    assert failed(right, log) == []
    assert "does not fit the probabilities given for e" in failed(wrong, log)[0]


def yards(visits_to_west):
    """Work in the north and the south yard succeeds 86 times in 100, and in the west it fails."""
    rows = [(yard, made) for yard in ("north", "south") for made in [1] * 86 + [0] * 14]
    frame = pd.DataFrame(rows + [("west", 0)] * visits_to_west, columns=["yard", "next_made"])
    frame = frame.assign(episode=frame.index, made=0, action="work", next_yard="west")
    columns = {"state": ["yard", "made"], "next_state": ["next_yard", "next_made"]}
    rules = birl.Dynamics({"yard": "'west'"}, given={"made": ["yard"]})
    return birl.fit(birl.read_log(frame, terminated=False, **columns), model=rules, draws=1000)


def chance_in(yard, fit):
    drawn = dict(parts_of(fit)[1].groups)["posterior"]["next_made"]
    return drawn.sel(next_made_given=yard, next_made_value=1).to_numpy().ravel()


def test_a_row_with_no_visit_borrows_nothing_and_is_named():
    fit = yards(0)
    assert stats.kstest(chance_in("west", fit), stats.beta(0.5, 0.5).cdf).pvalue > 1e-3
    assert chance_in("north", fit).mean() == pytest.approx(0.86, abs=0.01)
    (note,) = fit.notes
    assert "never show next_made where yard = 'west'" in note


def test_two_rows_that_agree_do_not_outweigh_the_one_visit_of_a_third():
    fit = yards(1)
    assert np.quantile(chance_in("west", fit), 0.05) < 0.1
    assert fit.notes == []


def test_a_shock_may_have_a_name_that_arviz_uses():
    rules = birl.Dynamics({"x": "draw"}, shocks={"draw": [0, 1]})
    fit = birl.fit(moves({(0, 0, 0): 7, (0, 0, 1): 3}), model=rules, draws=4)
    assert dict(parts_of(fit)[1].groups)["posterior"]["draw_shock"].shape == (4, 1, 2)


def test_a_cap_that_hides_one_row_leaves_the_others_their_common_rate():
    """No step of 2 is logged in 200 thin rows. An even prior in each would give it 1 in 12."""
    log = moves({(x, 0, x + step): 2 - step for x in range(200) for step in (0, 1)})
    rules = birl.Dynamics({"x": "min(x + e, 200)"}, shocks={"e": range(3)}, given={"e": "x"})
    table = posterior(rules, log)[1].factor_means()["e"]
    assert table.loc[:198, 2].max() < 0.01
