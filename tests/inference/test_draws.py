"""The draws of `infer` and `what_if`: a calibration gate, and the mechanisms that it rests on."""

import importlib.util
from dataclasses import replace

import experts
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayes_irl as birl
from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl.choice.noise import Tsallis


def test_the_simulated_experts_have_the_oracles_counterfactuals(shared_data):
    spec = importlib.util.spec_from_file_location("cells", shared_data.parent / "cells.py")
    spec.loader.exec_module(oracle := importlib.util.module_from_spec(spec))
    for name, cell in oracle.CELLS.items():
        if "continuous" not in name or name.startswith("machine"):
            assert experts.cell(name).change(rc=0.5) == pytest.approx(
                cell.truth()["change"].to_numpy()
            )


@compiled
def tsallis(shape, value):
    noise, allowed = Tsallis(1.0, shape), np.ones(value.shape, bool)
    slope = jax.grad(lambda own: noise.emax(own, allowed)[0])(value)
    return *noise.emax(value, allowed), slope, jax.jacfwd(noise.log_prob)(value, allowed)


@given(st.floats(-0.49, 0.49), st.lists(st.floats(-6, 6), min_size=3, max_size=3))
def test_tsallis_noise_is_the_best_policy_under_its_entropy(shape, value):
    def policy(level, value=np.array(value)):  # noqa: B008
        if abs(shape) < 1e-9:
            return np.exp(value - level)
        return np.exp(special.log1p(np.maximum(shape * (value - level), -1 + 1e-16)) / shape)

    def solved(value):
        level = (
            optimize.brentq(
                lambda x: policy(x, value).sum() - 1, max(value), max(value) + 3, xtol=1e-14
            )
            if policy(max(value), value).sum() > 1
            else max(value)
        )
        return policy(level, value)

    wanted = solved(np.array(value))
    bonus = -wanted @ special.boxcox(wanted.clip(1e-300), shape) / (1 + shape)
    with our_modes():
        best, chosen, slope, slopes = map(np.asarray, tsallis(np.float64(shape), np.array(value)))
    assert best == pytest.approx(wanted @ value + bonus, abs=1e-8)
    assert [*chosen, *slope] == pytest.approx([*wanted, *wanted], abs=1e-5)
    moved = np.array([solved(value + step) for step in 1e-6 * np.eye(3)]).T
    assert wanted[:, None] * slopes == pytest.approx((moved - wanted[:, None]) / 1e-6, abs=1e-3)


def too_many(misses, logs, rate=0.1):
    """Whether an end that misses at the promised rate would miss so often in 1 run of 500."""
    return stats.binom.sf(np.max(misses) - 1, logs, rate) < 0.002


def missed(table, truth, column=""):
    return np.array([table[f"{column}lower"] > truth, table[f"{column}upper"] < truth])


def test_the_default_what_if_holds_for_people_who_differ_slip_and_are_not_logit():
    cell, logs = experts.cell("machine/all"), 12
    truth, default, written = cell.change(rc=0.5), 0, 0
    for seed in range(logs):
        found = cell.inferred(cell.log(seed), draws=60, seed=seed)
        default += missed(cell.halved(found), truth, "change_")
        written += missed(cell.halved(found, assume="model"), truth, "change_")
    assert not too_many(default, logs)
    assert too_many(written, logs)


def test_on_logit_logs_both_what_ifs_hold_and_the_default_is_not_much_wider():
    cell, logs = experts.cell("machine/logit"), 12
    truth, misses, ratios = cell.change(rc=0.5), 0, []
    for seed in range(logs):
        found = cell.inferred(cell.log(seed), draws=60, seed=seed)
        tables = cell.halved(found), cell.halved(found, assume="model")
        misses += np.array(
            [missed(found.table, [0.4, 4]), *(missed(x, truth, "change_") for x in tables)]
        )
        ratios.append(np.divide(*(x.eval("change_upper - change_lower").iloc[0] for x in tables)))
    assert not too_many(misses, logs)
    assert 1 < np.median(ratios) < 5


def test_a_noiseless_expert_who_slips_gets_no_interval():
    cell = experts.cell("machine/hard-slips")
    table = cell.halved(cell.inferred(cell.log(0), draws=60))
    assert np.isinf(table[["change_lower", "change_upper"]]).all(axis=None)
    assert table["note"].str.contains("no noise but random slips").all()


def test_a_point_where_rounding_rules_has_no_likelihood():
    """On the careers log, a search once found "probabilities" of 10²³ at such a point."""
    cell = experts.cell("machine/logit")
    mode = cell.inferred(cell.log(0), draws=0)._analysis.mode
    found = mode.surface.evaluate(np.outer([1, 1e6, 1e20], mode.point)).log_likelihood.sum(axis=1)
    assert found[1] < found[0] < 0 and np.isnan(found[2])


def prize(gap):
    return replace(experts.cell("prize/logit"), world=experts.prize(gap))


def test_a_prize_that_acts_through_noisy_dynamics_is_covered_and_so_is_its_what_if():
    """Here the maximum is about half the truth, and many standard errors from it."""
    cell, logs = prize(0.25), 12
    truth, misses, fits = cell.change(theta=0.5), 0, []
    for seed in range(logs):
        found = cell.inferred(cell.log(seed), model=None, draws=60, seed=seed)
        answer = cell.halved(found, "theta", assume="model")
        misses += np.array([missed(found.table, [10, 1]), missed(answer, truth, "change_")])
        fits.append(found.table.loc["theta"])
    assert not too_many(misses, logs)
    assert np.median([(10 - fit["mle"]) / fit["se"] for fit in fits]) > 4
    assert np.median([fit["upper"] for fit in fits]) < 20


def test_a_what_if_carries_the_doubt_about_the_dynamics():
    """The share of time in the prize's states is mostly the dynamics' doing, as is its error."""
    cell = prize(0.25)
    tables = [
        cell.halved(cell.inferred(cell.log(0), model=model, draws=60), "theta", assume="model")
        for model in (None, cell.world.mdp)
    ]
    learned, known = (x.eval("before_upper - before_lower")["state < 4"] for x in tables)
    binomial = 2 * 1.645 * np.sqrt(0.25 / 9000)
    assert known < 0.5 * binomial < 0.7 * learned


def test_a_prize_that_acts_through_noise_alone_is_seldom_missed_and_mostly_withheld():
    cell, logs = prize(0), 12
    fits = [cell.inferred(cell.log(seed), model=None, draws=60) for seed in range(logs)]
    assert not too_many(sum(missed(found.table, [10, 1]) for found in fits), logs)
    swamped = [found for found in fits if np.isinf(found.table.loc["theta", "upper"])]
    assert len(swamped) > logs / 2
    for found in swamped:
        assert not found.checks.set_index("check").loc["noise in the dynamics", "passed"]
        assert 0.5 < found.table.loc["rc", "lower"] < found.table.loc["rc", "upper"] < 1.5


def test_a_flexible_reward_cannot_feed_on_guessed_dynamics(shared_data):
    columns = {"episode": "Bus_ID", "step": "period", "action": "decision", "terminated": False}
    log = birl.read_log(shared_data / "rust_bus" / "bus_engines.csv", where="group == 4", **columns)
    reward = "-a*exp(k*state)*(decision == 0) - rc*(decision == 1)"
    found = birl.infer(log, reward, parameters=["a", "k", "rc"], discount=0.9999, draws=0)
    assert np.isinf(found.table.loc["rc", "se"])
    assert "noise in the dynamics" in found.table.loc["rc", "note"]
    straight = "-2.87*state/1000*(decision == 0) - 10.95*(decision == 1)"
    ranked = birl.rank(log, found.rewards() | {"straight": straight}, discount=0.9999, draws=20)
    assert "dynamics" in ranked.loc["fitted", "note"]
    assert "dynamics" not in ranked.loc["straight", "note"]


def test_the_interval_allows_for_a_row_of_the_dynamics_that_was_never_visited():
    """The worker never goes to yard 2, where a part is nearly never made, and is paid for parts."""
    rng, made = np.random.default_rng(0), np.array([0.9, 0.8, 0.05])
    yard = rng.choice(3, 2000, p=special.softmax(8 * made + [0, 0.5, -8]))
    parts = 1 * (rng.random(2000) < made[yard])
    frame = pd.DataFrame({"episode": range(2000), "parts": 0, "yard": yard, "next_parts": parts})
    columns = {"state": "parts", "action": "yard", "next_state": "next_parts", "terminated": False}
    log = birl.read_log(frame, actions=[0, 1, 2], **columns)
    rules = birl.Dynamics({"parts": "made"}, shocks={"made": [0, 1]}, given={"made": ["yard"]})
    found = birl.infer(
        log, "pay*next_parts", parameters=["pay"], discount=0, model=rules, draws=200
    )
    assert found.table.loc["pay", "upper"] > 3
    assert "yard" in found.checks.set_index("check").loc["unvisited", "message"]
