import arviz as az
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy.special import gammaln

import bayes_irl as birl

FLAT = birl.DirichletModel(concentration=1, policy_concentration=1)
ROWS = [(0, "low", "wait"), (0, "low", "wait"), (0, "high", "sell"), (1, "low", "wait")]
ROWS += [(1, "high", "wait"), (1, "high", "sell"), (2, "high", "sell")]
LOG = birl.read_log(pd.DataFrame(ROWS, columns=["episode", "state", "action"]), terminated=True)
MDP = birl.envs.random_mdp(3, 2, seed=1).mdp
LONG = MDP.simulate([[0.8, 0.2], [0.3, 0.7], [0.5, 0.5]], episodes=80, horizon=4)


def table(row):
    return dict(zip(row.labels, row.concentration, strict=True))


def test_rows_are_labelled_dirichlets():
    posterior = birl.fit(LOG, model=FLAT, legal="state == 'high' or action == 'wait'")
    row = posterior.transition("low", "wait")
    assert isinstance(row, dist.Dirichlet)
    assert table(row) == {"high": 3, "low": 2, "(end)": 1}
    assert table(posterior.policy("high")) == {"sell": 4, "wait": 2}
    assert table(posterior.policy("low")) == {"wait": 4}
    assert table(posterior.start()) == {"high": 1, "low": 2}
    with pytest.raises(birl.InputError, match="cannot be played"):
        posterior.transition("low", "sell")
    with pytest.raises(birl.InputError, match="Did you mean 'high'"):
        posterior.policy("hihg")


def test_rows_by_stage():
    model = birl.DirichletModel(concentration=1, dynamics_by_stage=True)
    posterior = birl.fit(LOG, model=model, horizon=3, draws=4)
    assert table(posterior.transition("low", "wait", stage=1)) == {"high": 2, "low": 1, "(end)": 1}
    arrivals = posterior.idata.posterior_predictive["arrivals"]
    assert (arrivals.sum("outcome") == [3, 4]).all()
    with pytest.raises(birl.InputError, match="stage"):
        posterior.transition("low", "wait", stage=3)


def test_a_known_model_has_no_rows():
    with pytest.raises(birl.InputError, match="no Dirichlet row"):
        birl.fit(LONG, model=MDP).transition(0, 0)


def assert_same_moments(ours, theirs, effective):
    for one, other in ((ours, theirs), (ours**2, theirs**2)):
        error = np.sqrt(one.var(axis=0) * (1 / len(one) + 1 / effective))
        assert (abs(one.mean(axis=0) - other.mean(axis=0)) <= 4.5 * error + 0.005).all()


def test_the_program_the_draws_and_the_rows_are_one_distribution():
    """NUTS knows the program by its density alone, so it is a check of the sampler too."""
    posterior = birl.fit(LOG, horizon=3, model=birl.DirichletModel(policy_by_stage=True))
    sampler = MCMC(
        NUTS(posterior.program, max_tree_depth=6),
        num_warmup=200,
        num_samples=1000,
        progress_bar=False,
    )
    sampler.run(jax.random.key(0))
    drawn, rows = posterior.sample(), posterior.entries.groupby(["state", "action"]).ngroup()
    predicted = Predictive(posterior.program, num_samples=500)(jax.random.key(0))
    for theirs, effective in ((sampler.get_samples(), 200), (predicted, 500)):
        for name in ("transitions", "policy", "start"):
            ours = np.concatenate(drawn[name].to_numpy())
            assert_same_moments(ours, np.asarray(theirs[name]), effective)
        np.testing.assert_allclose(np.bincount(rows, theirs["transitions"][-1]), 1, rtol=1e-5)
    alpha = posterior.transition("low", "wait").concentration
    own = posterior.entries.query("state == 'low' and action == 'wait'").index
    mean = drawn["transitions"][..., own].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, alpha / alpha.sum(), atol=0.03)


def test_the_program_of_a_known_model_gives_it_back():
    posterior = birl.fit(LONG, model=MDP)
    point = {"policy": np.full((3, 2), 0.5)}
    trace = handlers.trace(handlers.substitute(posterior.program, point)).get_trace()
    np.testing.assert_allclose(trace["transitions"]["value"], MDP.transitions.ravel(), rtol=1e-6)
    np.testing.assert_allclose(trace["start"]["value"], MDP.start, rtol=1e-6)


def test_an_episodes_likelihood_is_the_product_of_its_steps():
    posterior = birl.fit(LOG, model=FLAT, draws=4)
    draw = posterior.sample().isel(chain=2, draw=0)
    keys = posterior.entries.itertuples(index=False, name=None)
    move = dict(zip(keys, draw["transitions"].to_numpy(), strict=True))
    steps = [("low", "wait", "high"), ("high", "wait", "high"), ("high", "sell", "(end)")]
    probabilities = [move[s] * draw["policy"].sel(state=s[0], action=s[1]).item() for s in steps]
    found = posterior.idata.log_likelihood["log"].sel(chain=2, draw=0, episode=1)
    assert found.item() == pytest.approx(np.log(probabilities).sum())


def test_loo_matches_the_closed_form():
    def evidence(keep):
        moves, choices = np.zeros((3, 2, 3)), np.zeros((3, 2))
        np.add.at(moves, (LONG.state[keep], LONG.action[keep], LONG.next_state[keep]), 1)
        np.add.at(choices, (LONG.state[keep], LONG.action[keep]), 1)
        return sum(gammaln(n + 1).sum() - gammaln((n + 1).sum(-1)).sum() for n in (moves, choices))

    exact = [evidence(LONG.episode >= 0) - evidence(LONG.episode != i) for i in range(80)]
    loo = az.loo(birl.fit(LONG, model=FLAT, draws=4000).idata, pointwise=True)
    found = loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i
    np.testing.assert_allclose(found, exact, atol=0.1)


def test_predictive_counts_centre_on_the_log():
    idata = birl.fit(LONG, draws=40).idata
    for name in ("decisions", "arrivals"):
        again, seen = idata.posterior_predictive[name], idata.observed_data[name]
        assert (abs(again.mean(["chain", "draw"]) - seen) < again.std(["chain", "draw"])).all()
    assert idata.observed_data["arrivals"].sel(action=1, outcome="2") == np.count_nonzero(
        (LONG.action == 1) & (LONG.next_state == 2)
    )


def test_a_simulated_log_keeps_the_order_of_a_column():
    frame = pd.DataFrame(ROWS, columns=["episode", "state", "action"])
    frame["state"] = pd.Categorical(frame["state"], ["low", "high"], ordered=True)
    posterior = birl.fit(birl.read_log(frame, terminated=True), draws=4)
    assert posterior.simulate(episodes=1, horizon=1).orders == {"state": ("low", "high")}


def test_the_seed_fixes_the_draws():
    first, again, other = (birl.fit(LOG, draws=4, seed=seed).sample() for seed in (0, 0, 1))
    assert first.identical(again)
    assert not first.identical(other)
