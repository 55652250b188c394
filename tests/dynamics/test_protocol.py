"""What every kind of model answers, and its form in a file."""

import json
from pathlib import Path

import jax
import numpy as np
import numpyro
import pytest
import shop
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_irl as birl
from bayes_irl.dynamics.model import evidence_for, fit_model, restored_model, stored_model

MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
LOG = MDP.simulate([[0.8, 0.2], [0.3, 0.7], [0.5, 0.5]], episodes=20, horizon=4)
ENDS = birl.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [1, 0], terminal=[1])
COIN = birl.Dynamics({"state": "heads*1"}, shocks={"heads": {True: 0.25, False: 0.75}})


def fitted(model, log=LOG, **options):
    evidence = evidence_for(model, log, None, None, None)
    return fit_model(model, evidence, horizon=None, draws=8, seed=0, **options)


def fixed(data):
    numpyro.deterministic("transitions", MDP.transitions)


def reloaded(model, **options):
    plain, arrays = stored_model(model)
    return restored_model(json.loads(json.dumps(plain)), arrays, **options)


@pytest.mark.parametrize(
    ("model", "known"), [(None, False), (birl.Dynamics(), False), (MDP, True), (fixed, True)]
)
def test_a_fit_without_the_policy_draws_the_same_dynamics(model, known):
    whole, bare = fitted(model), fitted(model, policy=False)
    assert bare.draw(0, 3).policy is None
    assert bare.mean.policy is None
    assert np.array_equal(bare.draw(0, 3).probabilities, whole.draw(0, 3).probabilities)
    same = np.array_equal(bare.draw(0, 3).probabilities, bare.draw(0, 4).probabilities)
    assert bare.known == same == known


def test_a_program_that_records_only_the_policy_is_refused_where_none_is_fitted():
    def expert(data):
        numpyro.deterministic("policy", np.full((3, 2), 0.5))

    with pytest.raises(birl.InputError, match="records only the policy"):
        fitted(expert, policy=False)


def test_the_default_rows_weigh_their_visits_and_their_prior():
    visits = np.zeros((1, 3, 2))
    np.add.at(visits[0], (LOG.state, LOG.action), 1)
    transitions = fitted(birl.DirichletModel(concentration=0.5)).transitions
    assert np.array_equal(transitions.support_count, visits)
    assert transitions.row_weight == pytest.approx(visits.ravel() + 1.5)
    trusted = fitted(MDP).transitions
    assert (trusted.row_weight, trusted.support_count) == (None, None)


def test_under_rules_a_pair_rests_on_the_least_seen_row_that_it_reads():
    log = shop.read([(0, x, a) for x, a in [(0, 1), (0, 1), (1, 0), (1, 1), (2, 0)]], ["x"])
    rules = birl.Dynamics({"x": "min(x + action*e, 3)"}, shocks={"e": [0, 1]}, given={"e": "x"})
    count = fitted(rules, log).transitions.support_count[0]
    assert count.tolist() == [[np.inf, 2], [np.inf, 1], [np.inf, 0], [np.inf, np.inf]]
    assert fitted(
        birl.Dynamics({"x": "min(x + 1, 2)"}), shop.read([(0, 0, 0), (0, 1, 0)], ["x"])
    ).known


@pytest.mark.parametrize(
    "model",
    [
        birl.DirichletModel(),
        birl.DirichletModel(np.float32(0.5), 2, "next_state >= 0", policy_by_stage=np.True_),
        shop.rules(),
        COIN,
        birl.DirichletModel(policy_concentration=np.float32(0.25), dynamics=shop.rules()),
    ],
    ids=repr,
)
def test_settings_and_rules_come_back_from_their_stored_form(model):
    assert reloaded(model) == model


@pytest.mark.parametrize("mdp", [ENDS, birl.MDP.by_stage(MDP.transitions[None], MDP.start)])
def test_an_mdp_comes_back_alone_or_beside_settings(mdp):
    beside = reloaded(birl.DirichletModel(policy_concentration=2, dynamics=mdp))
    assert beside.policy_concentration == 2
    for found in (reloaded(mdp), beside.dynamics):
        assert np.array_equal(found.transitions, mdp.transitions)
        assert np.array_equal(found.start, mdp.start)
        assert found.terminal == mdp.terminal


@pytest.mark.parametrize("model", [fixed, birl.DirichletModel(dynamics=fixed)])
def test_a_program_is_not_stored(model):
    assert reloaded(model, unsaved="gone") == "gone"


def test_rules_beside_settings_are_read_from_a_file_of_format_1():
    tree = xr.load_datatree(Path(__file__).with_name("rules_with_settings.nc"), engine="h5netcdf")
    plain = json.loads(tree.attrs["bayes_irl_inference"])["question"]["model"]
    rules = shop.rules(
        shocks={"demand": dict.fromkeys(range(4), 0.25)}, given={"weather": "weather"}
    )
    expected = birl.DirichletModel(policy_concentration=1, dynamics=rules)
    assert restored_model(plain, tree["model"]) == expected


VALUES = [st.integers(-(10**9), 10**9), st.floats(-1e9, 1e9), st.text("abc é'", min_size=1)]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.one_of(st.lists(kind, min_size=1, max_size=4, unique=True) for kind in VALUES))
def test_any_shock_comes_back_with_its_values_in_order(values):
    shocks = {"learned": values, "given": dict.fromkeys(values, 1 / len(values))}
    found = reloaded(birl.DirichletModel(dynamics=birl.Dynamics(shocks=shocks))).dynamics.shocks
    assert found["learned"] == list(found["given"]) == values
    assert list(found["given"].values()) == pytest.approx([1 / len(values)] * len(values))


@pytest.mark.parametrize("model", [None, birl.Dynamics(), MDP, fixed])
def test_a_posterior_is_the_same_where_rank_promotion_raises(model):
    usual = birl.fit(LOG, model=model, draws=4).sample()
    with jax.numpy_rank_promotion("raise"):
        strict = birl.fit(LOG, model=model, draws=4)
        assert strict.sample().identical(usual)
        drawn = numpyro.handlers.trace(numpyro.handlers.seed(strict.program, 0)).get_trace()
    assert drawn["transitions"]["value"].sum() == pytest.approx(6)
