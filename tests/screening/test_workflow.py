"""A screen in ArviZ: its likelihood, its priors, and leaving each person out."""

from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax
from small import HORIZON, MDP, UNIFORM, assert_one_answer, screened, simulated

import bayes_irl as birl
from bayes_irl._util.arviz_data import arviz_module
from bayes_irl.data.log import take
from bayes_irl.dynamics import likelihood
from bayes_irl.dynamics.inspection import parts_of

FLAT = birl.DirichletModel(1, 1, policy_by_stage=False)
PEOPLE = replace(simulated(60), clusters=pd.Index([f"p{i % 12}" for i in range(60)], name="who"))


def pointwise(loo):
    return loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i


def sampled(posterior):
    """By plain importance sampling, which is accurate where each person weighs little."""
    drawn = np.concatenate(posterior.idata.log_likelihood["log"].to_numpy())
    return np.log(len(drawn)) - logsumexp(-drawn, axis=0)


def refitted(log, person, **options):
    """The log of the mean likelihood of a person's rows, in draws from a fit to the others."""
    own = np.isin(log.episode, np.flatnonzero(log.clusters == person))
    posterior = birl.fit(take(log, ~own), draws=4000, **options)
    drawn, rows = posterior.sample().stack(sample=["chain", "draw"]), take(log, own)
    entry = {key: at for at, key in enumerate(posterior.entries.itertuples(False, None))}
    at = [
        entry[s, a, str(t)]
        for s, a, t in zip(rows.state, rows.action, rows.next_state, strict=True)
    ]
    policy = drawn["policy"].to_numpy()
    policy = policy[(rows.stage,) * (policy.ndim == 4) + (rows.state, rows.action)]
    total = np.log(drawn["transitions"].to_numpy()[at] * policy).sum(axis=0)
    return logsumexp(total) - np.log(len(total))


@pytest.fixture(scope="module")
def result():
    return screened(PEOPLE, model=FLAT, draws=200)


@pytest.mark.filterwarnings("ignore:.*draws|Estimated shape")
def test_arviz_compares_screens_fresh_and_loaded(result, tmp_path):
    result.save(tmp_path / "result.nc")
    loaded, az = birl.load(tmp_path / "result.nc"), arviz_module()
    assert pointwise(loaded.loo()).equals(pointwise(result.loo()))
    assert pointwise(loaded.loo())["cluster"].to_numpy().tolist() == [f"p{i}" for i in range(12)]
    heavy = birl.fit(PEOPLE, model=birl.DirichletModel(1, 100), draws=4)
    ranking = az.compare({"heavy": heavy.loo(), "flat": loaded.loo()})
    assert ranking.index.tolist() == ["flat", "heavy"]
    theirs = az.loo(loaded.idata, pointwise=True)
    np.testing.assert_allclose(pointwise(theirs), pointwise(result.loo()), atol=0.3)
    tree = xr.load_datatree(tmp_path / "result.nc", engine="h5netcdf")
    assert {"log_prior", "log_likelihood", "prior_predictive", "left_out"} <= set(tree.children)
    with pytest.raises(birl.InputError, match="combined or linear"):
        birl.combine([result, result]).loo()


def test_arviz_gets_the_decisions_before_and_after_the_data(result):
    idata, visits = result.idata, np.bincount(PEOPLE.state)
    logged = pd.crosstab(PEOPLE.state, PEOPLE.action)
    np.testing.assert_array_equal(idata.observed_data["decisions"], logged)
    assert (
        set(idata.prior_predictive) == set(idata.posterior_predictive) == set(idata.observed_data)
    )
    for group, alpha in (
        (idata.prior_predictive, 1 + 0 * logged),
        (idata.posterior_predictive, 1 + logged),
    ):
        assert (group["decisions"].sum("action") == visits).all()
        exact = stats.betabinom(visits, alpha[0], alpha[1])
        error = group["decisions"].isel(action=0).mean(["chain", "draw"]) - exact.mean()
        assert (abs(error) < 4 * exact.std() / np.sqrt(40)).all()


def test_the_log_prior_is_that_of_the_draws_log_ratios(result):
    drawn = birl.fit(PEOPLE, model=FLAT, horizon=HORIZON, draws=200).sample().isel(chain=3, draw=7)
    found = result.idata.log_prior.isel(chain=3, draw=7)
    for name, width in (("transitions", 3), ("policy", 2)):
        rows = drawn[name].to_numpy().reshape(-1, width)
        density = sum(stats.dirichlet(np.ones(width)).logpdf(row) for row in rows)
        assert found[name].item() == pytest.approx(density + np.log(rows).sum())


@pytest.mark.parametrize("by_stage", [False, True])
def test_loo_agrees_with_refitting(by_stage):
    options = {"model": replace(FLAT, policy_by_stage=by_stage), "horizon": HORIZON}
    found = pointwise(birl.fit(PEOPLE, draws=4, **options).loo())
    for person in ("p0", "p7"):
        assert found.sel(cluster=person) == pytest.approx(
            refitted(PEOPLE, person, **options), abs=0.1
        )


def windows():
    """Episodes may end, and the last row of one that is cut off shows only that it went on."""
    transitions = 0.7 * np.pad(MDP.transitions, ((0, 1), (0, 0), (0, 1)))
    transitions[:3, :, 3] = 0.3
    mdp = birl.MDP(transitions, np.append(MDP.start, 0), terminal=[3])
    frame = mdp.simulate(np.full((4, 2), 0.5), episodes=150, horizon=2).to_frame()
    return birl.read_log(frame.drop(columns="next_state"), terminated="terminated")


def wear():
    rng = np.random.default_rng(0)
    state = rng.integers(0, 3, 200)
    frame = pd.DataFrame(
        {"episode": np.arange(200), "state": state, "action": rng.integers(0, 2, 200)}
    )
    frame["next_state"] = (state + rng.binomial(1, 0.3, 200)) % 3
    return birl.read_log(frame, next_state="next_state", terminated=False)


CASES = {
    "windows": lambda: birl.fit(windows(), model=FLAT, draws=4000),
    "behavior": lambda: birl.fit(
        simulated(80), behavior=simulated(80, 1, UNIFORM), model=FLAT, draws=4000
    ),
    "known": lambda: birl.fit(
        simulated(80), model=birl.DirichletModel(None, 1, dynamics=MDP), draws=4000
    ),
    "rules": lambda: birl.fit(
        wear(), model=birl.Dynamics({"state": "(state + d) % 3"}, shocks={"d": [0, 1]}), draws=4000
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_closed_form_is_what_the_draws_give(case):
    """This fails if the likelihood leaves out anything that the posterior counted."""
    posterior = CASES[case]()
    loo = posterior.loo()
    assert not loo.pareto_k.any()
    error = pointwise(loo).to_numpy() - sampled(posterior)
    assert np.median(abs(error)) < 0.01
    assert abs(error).max() < 0.3


def test_a_large_log_keeps_a_thinned_likelihood(result, monkeypatch):
    monkeypatch.setattr(likelihood, "_MOST_KEPT", 12 * 40)
    thinned, whole = screened(PEOPLE, model=FLAT, draws=200), result.idata
    assert thinned.idata.posterior.sizes["draw"] == 50
    for group, name in (("log_likelihood", "log"), ("log_prior", "policy")):
        kept = thinned.idata[group][name]
        np.testing.assert_allclose(kept, whole[group][name].sel(draw=kept["draw"]))
        assert kept.sizes["draw"] == 10
    assert pointwise(thinned.loo()).equals(pointwise(result.loo()))


def test_a_power_of_the_prior_is_a_stronger_concentration():
    """Weighted by the prior's density, the draws are those of twice the concentration."""
    log = simulated(12)
    weak, strong = (
        birl.fit(log, model=replace(FLAT, policy_concentration=k), draws=4000) for k in (1, 2)
    )
    weight = softmax(weak.idata.log_prior["policy"].to_numpy())
    drawn = weak.sample()["policy"].sel(state=2).to_numpy()
    np.testing.assert_allclose(np.tensordot(weight, drawn), strong.policy(2).mean, atol=0.01)
    assert abs(weak.policy(2).mean - strong.policy(2).mean).min() > 0.03


def test_the_buses_have_one_answer_and_an_exact_loo(bus_log):
    """Each bus is scored, row after row, by a fit that never saw it. The policy's κ may differ."""
    log = bus_log
    rewards = {"rust": "-0.002293*state*(decision == 0) - 10.075*(decision == 1)"}
    result = birl.screen(log, rewards, discount=0.9999, threshold=1500, draws=100)
    assert_one_answer(result)
    exact = np.zeros(37)
    for bus in range(37):
        fitted = parts_of(birl.fit(take(log, log.episode != bus), draws=4))[1]
        rows, choices = fitted.transitions, fitted.policy.counts + fitted.policy.prior
        moves = np.zeros((choices.size, len(log.states) + 1))
        moves[rows.entries[:2]] = rows.rows.concentration
        moves = moves[:, :-1] + moves[:, -1:] * rows.prior.shared / rows.prior.shared.sum()
        own = take(log, log.episode == bus)
        for state, action, following in zip(own.state, own.action, own.next_state, strict=True):
            for table, row, cell in (
                (choices, state, action),
                (moves, 2 * state + action, following),
            ):
                if cell >= 0:
                    exact[bus] += np.log(table[row, cell] / table[row].sum())
                    table[row, cell] += 1
    np.testing.assert_allclose(pointwise(result.loo()), exact, atol=0.2)


def test_arviz_reweights_a_programs_draws_or_loo_refuses():
    """The program is the flat model, and its draws are that model's own."""

    def program(data):
        numpyro.sample("transitions", dist.Dirichlet(np.ones((3, 2, 3))))

    def fitted(draws):
        exact = birl.fit(PEOPLE, model=FLAT, draws=draws)
        samples = {"transitions": exact.sample()["transitions"].to_numpy().reshape(-1, 3, 2, 3)}
        model = birl.DirichletModel(None, 1, dynamics=birl.Program(program, samples=samples))
        return exact, birl.fit(PEOPLE, model=model, draws=draws)

    exact, found = fitted(2000)
    assert (found.loo().pareto_k != 0).all()
    np.testing.assert_allclose(pointwise(found.loo()), pointwise(exact.loo()), atol=0.2)
    np.testing.assert_allclose(found.idata.log_prior["transitions"], 6 * np.log(2))
    with pytest.raises(birl.InputError, match=r"fails for 12 of the 12 clusters"):
        fitted(40)[1].loo()
