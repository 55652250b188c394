"""An inference in ArviZ and NumPyro: its groups, simulated logs, and leaving out each person."""

from dataclasses import replace

import arviz as az
import jax
import jax.numpy as jnp
import machine
import numpy as np
import pandas as pd
import pytest
from machine import inferred
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats
from scipy.special import expit, logsumexp

import bayes_irl as birl
from bayes_irl.inference import workflow

PRIORS = {"wear": "Normal(0, 2)", "cost": "Gamma(2, 0.5)"}
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


@pytest.fixture(scope="module")
def found():
    return inferred(parameters=PRIORS, draws=400)


def elpd(loo):
    return loo["elpd_loo"] if isinstance(loo, pd.Series) else loo.elpd


def by_decision(log, wear, cost):
    return np.log(machine.policy(wear, cost)[log.state, log.action])


def by_episode(log, wear, cost):
    return np.bincount(log.episode, by_decision(log, wear, cost))


def purchases(count, **reading):
    """Simulated people who each buy or not, once, with log-odds of 1 - 2*price."""
    rng = np.random.default_rng(0)
    price = rng.random(count)
    bought = 1 * (rng.random(count) < expit(1 - 2 * price))
    frame = pd.DataFrame({"episode": range(count), "price": price, "action": bought})
    frame["game"] = frame["episode"] % 25
    return birl.read_log(frame, state=[], covariates=["price"], terminated=True, **reading)


def buyers(log, **options):
    return birl.infer(log, "(a - b*price)*action", parameters=["a", "b"], **options)


def test_the_groups_are_those_of_the_quoted_draws(found):
    idata, log = found.idata, machine.simulated()
    wear, cost = (idata.posterior[name].to_numpy() for name in PRIORS)
    assert np.median(cost) == found.table.loc["cost", "median"]
    likelihood = idata.log_likelihood["decisions"].to_numpy()
    assert likelihood[2, 7] == pytest.approx(by_episode(log, wear[2, 7], cost[2, 7]))
    prior = stats.gamma(2, scale=2)
    assert idata.log_prior["cost"].to_numpy() == pytest.approx(prior.logpdf(cost), abs=0.01)
    assert stats.kstest(idata.prior["cost"].to_numpy().ravel(), prior.cdf).pvalue > 0.001
    assert np.array_equal(idata.observed_data["action"], log.action)
    for group in ("posterior", "prior"):
        drawn = zip(*(idata[group][name].to_numpy().ravel() for name in PRIORS), strict=True)
        expected = np.array([machine.policy(*own)[log.state, 1].mean() for own in drawn])
        replicates = idata[f"{group}_predictive"]["action"].mean("decision").to_numpy().ravel()
        assert abs(replicates - expected).max() < 5 * 0.5 / np.sqrt(len(log))


def test_arviz_summarises_plots_and_compares(found):
    idata = found.idata
    assert az.summary(idata).index.tolist() == ["wear", "cost"]
    if hasattr(az, "from_datatree"):
        az.plot_ppc(idata, num_pp_samples=5)
        az.plot_bf(idata, var_name="wear")
        sensitivity = az.psens(idata)
    else:
        az.plot_ppc_dist(idata, num_samples=5, kind="ecdf")
        az.plot_bf(idata, var_names="wear")
        sensitivity = az.psense(idata)
    assert 0 < float(sensitivity["cost"]) < 0.05
    assert elpd(az.loo(idata)) == pytest.approx(elpd(found.loo()), abs=1)
    poorer = inferred(parameters=PRIORS | {"wear": "Normal(0, 0.01)"}, draws=400)
    assert az.compare({"poor": poorer.idata, "good": idata}).index[0] == "good"
    assert az.compare({"poor": poorer.loo(), "good": found.loo()}).index[0] == "good"


@pytest.mark.slow
def test_many_single_choices_keep_their_likelihood_and_thinning_is_said(monkeypatch):
    log = purchases(20_500)
    fit = buyers(log, draws=20)
    a, b = (fit.idata.posterior[name].to_numpy()[..., None] for name in "ab")
    odds = a - b * log.covariates["price"][:, 0]
    expected = log.action * odds - np.logaddexp(0, odds)
    np.testing.assert_allclose(fit.idata.log_likelihood["decisions"], expected, rtol=1e-6)

    monkeypatch.setattr(workflow, "_MOST_VALUES", 8 * len(log))
    with pytest.warns(UserWarning, match="only the first 2 draws of each chain") as said:
        thinned = buyers(log, draws=20).idata
    assert any("log_likelihood" in str(each.message) for each in said)
    np.testing.assert_allclose(thinned.log_likelihood["decisions"], expected[:, :2], rtol=1e-6)


def test_a_cluster_is_the_person_in_the_text_and_in_arviz():
    fit = inferred(
        birl.read_log(
            machine.simulated().to_frame().eval("game = episode % 15"),
            next_state="next_state",
            terminated=False,
            cluster="game",
        ),
        draws=400,
    )
    assert "clustered by game" in " ".join(str(fit).split())
    assert fit.idata.log_likelihood["decisions"].shape == (4, 100, 15)
    assert az.loo(fit.idata).n_data_points == fit.loo().n_data_points == 15


def test_a_parameter_with_only_a_bound_has_no_draws_and_the_rest_still_works():
    never = machine.simulated()
    never = replace(never, action=np.where(never.state == 0, 0, never.action))
    reward = f"{machine.COST} - new*(state == 0)*(action == 1)"
    fit = inferred(never, reward, parameters=["wear", "cost", "new"], draws=40)
    assert np.isinf(fit.table.loc["new", "upper"])
    assert list(fit.idata.posterior.data_vars) == ["wear", "cost"]
    assert np.isfinite(elpd(az.loo(fit.idata)))
    derived = fit.derive({"sum": "cost + new", "ratio": "cost/wear"})
    assert np.isinf(derived["upper"]).tolist() == [True, False]
    assert fit.table.loc["new", "note"] in derived.loc["sum", "note"]
    assert "new is at least" in fit.report()


def assert_recovers(fit, again):
    for name in ("table", "types", "spread"):
        if (table := getattr(again, name)) is not None:
            assert (abs(table["mle"] - getattr(fit, name)["mle"]) < 4 * table["se"]).all()


def test_simulated_logs_follow_the_seed_and_the_prior(found):
    def share(log):
        return log.action.mean()

    first, second = found.simulate(2)
    assert np.array_equal(first.action, found.simulate()[0].action)
    assert len(first) == 1200 and not np.array_equal(first.action, second.action)
    posterior, prior = ([*map(share, found.simulate(10, prior=x))] for x in (False, True))
    assert np.mean(posterior) == pytest.approx(share(machine.simulated()), abs=0.02)
    assert np.std(prior) > 5 * np.std(posterior)


def two_kinds():
    frames = [machine.simulated(30, cost, cost=cost).to_frame() for cost in (1, 5)]
    frames[1]["episode"] += 30
    return birl.read_log(pd.concat(frames), next_state="next_state", terminated=False)


@pytest.fixture(scope="module", params=[{"types": 2}, {}], ids=["types", "normal"])
def differing(request):
    options = {"parameters": PRIORS, "vary": ["cost"]} | request.param
    return inferred(two_kinds(), **options), options


def test_simulated_people_differ_as_the_fit_says(differing):
    fit, options = differing
    assert_recovers(fit, inferred(fit.simulate()[0], **options))


def test_simulated_episodes_end_and_plan_for_the_horizon():
    transitions = np.pad(machine.MDP.transitions, ((0, 1), (0, 0), (0, 1)))
    transitions[2:, 0] *= 0.7  # a worn machine may break for good
    transitions[..., 6] = 1 - transitions.sum(axis=2)
    mdp = birl.MDP(transitions, np.arange(7) == 0, terminal=[6])
    log = mdp.simulate(np.tile([0.7, 0.3], (7, 1)), episodes=400, horizon=6)
    options = {"model": mdp, "horizon": 6, "discount": None}
    fit = inferred(log, **options)
    (new,) = fit.simulate()
    assert new.stage.max() == 5 and not (new.stage[1:][new.terminated[:-1]]).any()
    worn = (new.state >= 2) & (new.action == 0)
    assert new.terminated[worn].mean() == pytest.approx(0.3, abs=4 * 0.46 / np.sqrt(worn.sum()))
    assert_recovers(fit, inferred(new, **options))


def test_simulated_choices_meet_the_logged_covariates():
    fit = buyers(log := purchases(20_500), draws=0)
    (new,) = fit.simulate()
    assert np.array_equal(new.covariates["price"], log.covariates["price"])
    assert new.terminated.all()
    assert_recovers(fit, buyers(new, draws=0))


@pytest.mark.slow
def test_simulated_groups_come_as_a_dictionary_and_keep_their_own_values():
    logs = {cost: machine.simulated(30, cost, cost=cost) for cost in (1, 5)}
    (new,) = inferred(logs, parameters=PRIORS, vary=["cost"]).simulate()
    for cost, log in logs.items():
        assert (len(new[cost]), len(new[cost].episodes)) == (600, 30)
        assert new[cost].action.mean() == pytest.approx(log.action.mean(), abs=0.05)


def refitted(read, column, labels, fit):
    return [fit(read(f"{column} != {x}")).score(read(f"{column} == {x}")).item() for x in labels]


def pointwise(loo):
    return (loo["loo_i"] if isinstance(loo, pd.Series) else loo.elpd_i).to_series()


def test_leaving_out_a_household_agrees_with_refitting(shared_data):
    path = shared_data / "choices" / "yogurt_long.csv"
    roles = {"episode": "id", "step": "chid", "action": "choice", "alternative": "alt"}
    log = birl.read_log(path, state=[], covariates=["price", "feat"], terminated=False, **roles)
    brands = ["hiland", "weight", "yoplait"]
    reward = " + ".join(f"{x}*(alt == '{x}')" for x in brands) + " + b*price + c*feat"
    fit = birl.infer(log, reward, parameters=[*brands, "b", "c"], draws=0)
    assert elpd(fit.loo()) == pytest.approx(-2779.7, abs=0.3)


@pytest.mark.slow
def test_leaving_out_a_bus_agrees_with_refitting(shared_data):
    def read(where="True"):
        roles = {"episode": "Bus_ID", "step": "period", "action": "decision", "actions": [0, 1]}
        path = shared_data / "rust_bus" / "bus_engines.csv"
        return birl.read_log(path, terminated=False, where=f"group == 4 and {where}", **roles)

    def fit(log):
        cost = "-theta*state/1000*(decision == 0) - rc*(decision == 1)"
        return birl.infer(
            log, cost, parameters=["theta", "rc"], discount=0.9999, model=steps, draws=0
        )

    rule = {"state": "min(where(decision == 1, 0, state) + miles, 89)"}
    steps = birl.Dynamics(rule, shocks={"miles": {0: 0.39, 1: 0.6, 2: 0.01}})
    whole = fit(read())
    left_out = pointwise(whole.loo())
    gap = (whole.score(read()) - left_out).nlargest(2)
    assert (gap > 0.1).all()
    exact = refitted(read, "Bus_ID", gap.index, fit)
    assert left_out[gap.index].tolist() == pytest.approx(exact, abs=0.02)


@pytest.fixture(scope="module")
def likelihood():
    options = {"parameters": list(PRIORS), "discount": machine.DISCOUNT, "model": machine.MDP}
    return birl.Likelihood(machine.simulated(), machine.COST, **options)


@pytest.mark.parametrize("x64", [False, True])
def test_the_likelihood_works_under_every_transformation(likelihood, x64):
    def log_prob(theta):
        return likelihood.log_prob({"wear": theta[0], "cost": theta[1]})

    def total(theta):
        return log_prob(theta).sum()

    def slopes(function, step=1e-4):
        return lambda x: (
            np.array([function(x + d) - function(x - d) for d in step * np.eye(2)]) / (2 * step)
        )

    def plain(theta):
        return by_decision(log, *theta)

    log, thetas = machine.simulated(), np.array([[0.5, 3.0], [0.2, 1.0], [1.0, 4.0]])
    gradient, first = slopes(lambda x: plain(x).sum()), thetas[0]
    gradients = [*map(gradient, thetas)]
    cases = [
        (log_prob, first, plain(first)),
        (jax.grad(total), first, gradients[0]),
        (jax.jit(jax.vmap(log_prob, 1)), thetas.T, [*map(plain, thetas)]),
        (jax.jit(jax.vmap(jax.grad(total))), thetas, gradients),
        (jax.grad(lambda x: jax.vmap(jax.jit(total))(x).sum()), thetas, gradients),
        (jax.jit(jax.jacfwd(log_prob)), first, slopes(plain)(first).T),
        (jax.jit(jax.hessian(total)), first, slopes(gradient, 1e-3)(first)),
    ]
    with jax.enable_x64(x64), jax.numpy_rank_promotion("raise"):
        for function, argument, expected in cases:
            result = function(jnp.asarray(argument))
            assert result.dtype == (np.float64 if x64 else np.float32)
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_a_likelihood_may_be_made_while_jax_traces():
    @jax.jit
    def log_prob(values):
        options = {"parameters": list(PRIORS), "discount": machine.DISCOUNT, "model": machine.MDP}
        return birl.Likelihood(log, machine.COST, **options).log_prob(values)

    log = machine.simulated()
    expected = by_decision(log, 0.5, 3.0)
    np.testing.assert_allclose(log_prob({"wear": 0.5, "cost": 3.0}), expected, rtol=1e-5)


def test_the_likelihood_names_a_missing_parameter(likelihood):
    with pytest.raises(birl.InputError, match="needs a value for 'cost'"):
        likelihood.log_prob({"wear": 1, "costs": 2})


def test_nuts_on_the_program_agrees_with_the_bootstrap(found):
    sampler = MCMC(NUTS(found.program), num_warmup=200, num_samples=1000, progress_bar=False)
    sampler.run(jax.random.key(0))
    for name, draws in sampler.get_samples().items():
        row = found.table.loc[name]
        ends = row[["lower", "median", "upper"]].tolist()
        assert np.quantile(draws, [0.05, 0.5, 0.95]) == pytest.approx(ends, abs=0.6 * row["se"])


def test_the_program_of_people_who_differ_is_the_model_as_written(differing):
    fit, log = differing[0], two_kinds()
    drawn = Predictive(fit.program, num_samples=3)(jax.random.key(0))
    draw = {name: np.asarray(values[1], float) for name, values in drawn.items()}
    trace = handlers.trace(handlers.substitute(fit.program, draw)).get_trace()
    if fit.types is None:
        costs = draw["cost"] * np.exp(draw["cost_sd"] * draw["deviations"][:, 0])
        assert draw["cost_group"] == pytest.approx(costs, rel=1e-5)
        expected = [by_episode(log, draw["wear"], cost)[at] for at, cost in enumerate(costs)]
    else:
        assert draw["cost"] == pytest.approx(draw["share"] @ draw["cost_type"])
        each = [by_episode(log, draw["wear"], cost) for cost in draw["cost_type"]]
        expected = logsumexp(each, axis=0, b=draw["share"][:, None])
    np.testing.assert_allclose(trace["decisions"]["fn"].log_factor, expected, rtol=1e-3)
