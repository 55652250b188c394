"""Logs as they really come: mixed, cut off, reordered, and silent on some states."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, screened, simulated, typed

import bayes_irl as birl
from bayes_irl.data.log import concatenate
from bayes_irl.results.result import source_of
from bayes_irl.screening.guard import guard_ends
from bayes_irl.uncertainty.intervals import Span

BEST = birl.envs.optimal_policy(MDP, rewards()["a"], horizon=HORIZON)
ENDLESS = {"horizon": None, "discount": 0.9}
FREQUENTIST = ["caty_best", "caty_worst", "certified_lower", "certified_upper"]


def people(count, each, seed):
    """Each person is optimal for reward a with probability 0.7, and otherwise plays at random."""
    careless = np.random.default_rng(seed).binomial(count - 2, 0.3) + 1
    log = concatenate(
        simulated((count - careless) * each, 2 * seed, BEST),
        simulated(careless * each, 2 * seed + 1, UNIFORM),
    )
    return replace(log, clusters=pd.Index(np.arange(count * each) // each))


def scattered(log):
    """With no clusters, and its episodes in a random order."""
    frame, order = log.to_frame(), np.random.default_rng(1).permutation(len(log.episodes))
    frame = frame.assign(episode=order[log.episode]).sort_values(["episode", "step"])
    return birl.read_log(frame, step="step", next_state="next_state", terminated=False)


def mixing(result):
    return result.checks.query("check == 'mixing'").set_index("reward")


@pytest.mark.slow
def test_the_interval_for_people_who_differ_comes_from_their_number():
    truth = 0.3 * birl.noncompatibility(MDP, UNIFORM, rewards(), horizon=HORIZON)["a"]
    missed = {"by person": 0, "in a row": 0, "scattered": 0}
    for seed in range(12):
        log = people(20, 50, seed)
        for name, own in zip(
            missed, (log, replace(log, clusters=None), scattered(log)), strict=True
        ):
            row = screened(own, draws=40, threshold=100).table.loc["a"]
            missed[name] += not row.lower <= truth <= row.upper
            assert name != "by person" or row.certified_lower <= truth <= row.certified_upper
    assert missed["by person"] <= 2
    assert missed["in a row"] <= 3
    assert missed["scattered"] >= 6


def test_clusters_reach_compare_and_the_pac_threshold_and_the_check_says_so():
    log = people(20, 50, 0)
    clustered, plain = screened(log, draws=100), screened(scattered(log), draws=100)
    spread = [
        result.idata.posterior["expert_return"].sel(reward="a").std()
        for result in (clustered, plain)
    ]
    assert spread[0] > 2 * spread[1]
    assert clustered.pac.epsilon_posterior > 2 * plain.pac.epsilon_posterior
    assert not mixing(clustered).loc["a", "passed"]
    assert all(word in clustered.table.loc["a", "note"] for word in ("read_logs", "vary="))
    unnamed = screened(replace(log, clusters=None), draws=100)
    assert "Neighbouring episodes are alike" in unnamed.table.loc["a", "note"]
    assert mixing(screened(simulated(1000)))["passed"].all()


def test_compare_does_not_take_a_few_people_for_many_decisions():
    """Each person always plays one action, so the two rewards tie but for who was sampled."""
    forms = {"a": "action == 0", "b": "action == 1", "c": "state"}
    log = concatenate(
        *(simulated(50 * count, a, np.eye(2)[[a] * 3]) for a, count in enumerate((11, 9)))
    )
    people = replace(log, clusters=pd.Index(np.arange(1000) // 50))
    exact = stats.beta.sf(0.5, 11, 9)
    assert screened(people, forms, draws=400).compare("a", "b") == pytest.approx(exact, abs=0.08)
    assert screened(scattered(log), forms, draws=100).compare("a", "b") > 0.97


def test_a_mixture_is_no_markov_policy():
    """Half stay in state 0 for good, and half leave at once. Pooled, they seem to leave slowly."""
    log = typed([[(0, 0)] * 80 + [(0, None)], [(0, 1)] + [(1, 0)] * 79 + [(1, None)]], 400)
    behavior = typed([[(1, 1), (1, None)], [(2, 0), (2, 1), (2, None)]], 400)
    forms = dict.fromkeys("abc", "state == 0")
    row = screened(log, forms, behavior=behavior, **ENDLESS).table.loc["a"]
    assert row.estimate == pytest.approx(4.5, abs=0.1)
    assert row.lower < 4.5 < row.upper
    assert row.certified_lower < 4.5 < row.certified_upper
    assert "different policies" in row.note


def windows(policy, seed, **options):
    """Action 0 ends the process with probability 0.2. Each episode shows three rows at most."""
    rng = np.random.default_rng(seed)
    action = rng.random((20_000, 3)) < policy
    done = ~action & (rng.random(action.shape) < 0.2)
    episode, step = np.nonzero(done.cumsum(axis=1) - done == 0)
    rows = {"episode": episode, "state": 0, "action": 1 * action[episode, step]}
    return birl.read_log(pd.DataFrame(rows | {"done": done[episode, step]}), terminated="done")


def test_windows_do_not_make_endings_look_common():
    expert, behavior = windows(1, 0), windows(0.5, 1)
    ending = birl.fit(expert, behavior=behavior).transition(0, 0)
    assert np.asarray(ending.mean)[1] == pytest.approx(0.2, abs=0.007)
    forms, truth = {"r": "where(action == 0, 1, 0.3)"}, 1 / (1 - 0.9 * 0.8) - 3
    row = screened(expert, forms, behavior=behavior, threshold=0.4, draws=100, **ENDLESS).table.loc[
        "r"
    ]
    assert [row.estimate, row.posterior, row.caty_best] == pytest.approx([truth] * 3, abs=0.08)
    assert row.lower < truth < row.upper
    assert row.certified_lower < truth < row.certified_upper
    assert row.verdict == "incompatible"


@pytest.mark.parametrize("declared", [None, [0, 1, 2]])
def test_a_prize_in_a_state_that_is_never_shown_is_not_ranked_first(declared):
    log = typed([[(0, 0), (1, 1), (0, 1), (1, 0), (0, None)]], 200, states=declared)
    forms = {"unseen": "next_state == 2", "seen": "action == 1", "penalty": "action - (state == 2)"}
    result = screened(log, forms, threshold=2.5)
    table = result.table
    assert table["verdict"].tolist() == ["undecided", "compatible", "compatible"]
    assert table["estimate"].idxmax() == table["posterior"].idxmax() == "unseen"
    assert not table["trivial"].any()
    assert ("state 2" if declared else "next_state == 2") in table.loc["unseen", "note"]
    assert table.loc["unseen", "certified_upper"] > 2.5


def test_an_ending_that_is_never_shown_can_be_declared():
    episodes, forms = [[(0, 0), (1, 0), (0, 0), (1, 0), (0, None)]], {"prize": "10*terminated"}
    silent = screened(typed(episodes, 100, actions=[0, 1]), forms).table.loc["prize"]
    assert "endings=" in silent.note
    declared = screened(typed(episodes, 100, actions=[0, 1], endings=[2]), forms).table.loc["prize"]
    assert (declared.verdict, declared.certified_lower) == ("undecided", 0)
    assert declared.certified_upper >= 10


def test_caty_and_the_certificate_do_not_depend_on_the_model():
    truth = birl.noncompatibility(MDP, POLICY, rewards(), horizon=HORIZON, scale="relative")
    options = {"behavior": simulated(3000, 1, UNIFORM), "scale": "relative"}
    default, *others = (
        screened(simulated(3000), model=model, **options).table
        for model in (None, birl.DirichletModel(1e6, 1e6), MDP)
    )
    for table in others:
        pd.testing.assert_frame_equal(table[FREQUENTIST], default[FREQUENTIST])
    assert truth.between(default["certified_lower"], default["certified_upper"]).all()


def test_an_offset_changes_nothing_where_nothing_ends():
    forms = {"plain": "1.0*action", "high": "action + 1e9", "low": "action - 1e9 + 0*next_state"}
    result = screened(forms=forms, horizon=None, discount=0.9999)
    numbers = result.table[["estimate", "lower", "upper", *FREQUENTIST]].to_numpy()
    assert numbers[0, 1] > 1000
    np.testing.assert_allclose(numbers[1:], numbers[[0, 0]], rtol=2e-3)
    returns = result.idata.posterior["optimal_return"].mean(["chain", "draw"])
    np.testing.assert_allclose(returns, [1e4, 1e13 + 1e4, 1e4 - 1e13], rtol=1e-7)


def test_the_table_does_not_depend_on_the_names_or_a_random_order_of_episodes():
    frame = scattered(concatenate(simulated(30, 0, BEST), simulated(10, 1, UNIFORM))).to_frame()
    rng = np.random.default_rng(0)
    renamed = frame.assign(episode=rng.permutation(40)[frame["episode"]]).sample(
        frac=1, random_state=0
    )
    one, other = (
        screened(birl.read_log(own, step="step", next_state="next_state", terminated=False))
        for own in (frame, renamed)
    )
    pd.testing.assert_frame_equal(one.table, other.table)
    pd.testing.assert_frame_equal(one.checks, other.checks)


def test_a_verdict_that_hangs_on_the_seed_is_undecided():
    lower = screened(draws=400, threshold=0).table["lower"]
    name, threshold = lower.idxmax(), lower.max() * (1 - 1e-6)
    row = screened(draws=400, threshold=threshold).table.loc[name]
    assert (row.verdict, row.lower <= threshold) == ("undecided", True)
    assert "seed" in row.note


def test_the_estimate_takes_out_the_luck_of_a_placebo():
    mdp = birl.MDP(MDP.transitions[:, [0, 0]], MDP.start)
    forms = {name: np.tile(form[:, :1], 2) for name, form in rewards().items()}
    logs = (mdp.simulate(UNIFORM, episodes=50, horizon=HORIZON, seed=seed) for seed in range(12))
    table = pd.concat(screened(log, forms).table for log in logs)
    assert table["estimate"].between(table["lower"], table["upper"]).all()
    assert table["estimate"].mean() < table["caty_best"].mean() / 2


def test_the_floor_takes_off_all_of_the_witnesss_optimism():
    found = source_of(screened(simulated(20, policy=UNIFORM))).found
    optimism, none = found.optimism, Span(0, 0)
    hopeful, wary = (
        guard_ends(found.inputs.problem, found.drawn.races, own, none).least
        for own in (0 * optimism, optimism)
    )
    assert optimism.max() > 0
    assert (hopeful - wary >= optimism - 1e-12).all()


def test_advice_that_the_log_does_not_support_is_marked():
    why = screened(forms=dict.fromkeys("abc", "10*action")).explain("a")
    guessed, logged = why.losses.loc[2, 0], why.losses.loc[0, 0]
    assert (guessed.best_action, guessed.support, guessed.note) == (1, 0, "never logged there")
    frame = simulated().to_frame()
    assert (logged.support, logged.note) == (len(frame.query("state == 0 and action == 1")), "")
    assert "never logged there" in repr(why)
