"""`infer`, against a likelihood in plain NumPy and a posterior on a grid."""

from concurrent.futures import ThreadPoolExecutor

import machine
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from machine import COST, inferred, log_likelihood, maximum, passed, simulated
from scipy import stats

import bayes_irl as birl

LOG = simulated()


@pytest.fixture(scope="module")
def found():
    return inferred(draws=1000)


def test_the_maximum_is_that_of_a_plain_computation(found):
    point, top = maximum(lambda *x: log_likelihood(LOG, *x), [0.5, 3])
    assert found.table["mle"].tolist() == pytest.approx(point, rel=1e-3)
    assert found.log_likelihood == pytest.approx(top, abs=1e-5)
    assert found.checks["passed"].all()
    assert found.policy.to_numpy() == pytest.approx(machine.policy(*point), abs=1e-3)
    assert found.predict(LOG).to_numpy() == pytest.approx(found.policy.to_numpy()[LOG.state])


def test_a_posterior_under_given_priors_is_that_on_a_grid():
    log = simulated(1)  # with one episode, nothing is widened
    priors = {"wear": "Normal(0.5, 0.3)", "cost": dist.Normal(3.0, 2.0)}
    posterior = inferred(log, parameters=priors, draws=1000).idata.posterior
    axes = np.linspace(-0.6, 1.7, 24), np.linspace(-1, 10, 24)
    density = np.exp([[log_likelihood(log, w, c) for c in axes[1]] for w in axes[0]])
    density *= np.outer(stats.norm.pdf(axes[0], 0.5, 0.3), stats.norm.pdf(axes[1], 3, 2))
    for at, (name, axis) in enumerate(zip(priors, axes, strict=True)):
        mass = density.sum(axis=1 - at) / density.sum()
        wanted = np.array([0.05, 0.5, 0.95])
        levels = np.interp(np.quantile(posterior[name], wanted), axis, mass.cumsum() - mass / 2)
        assert (abs(levels - wanted) < 4 * np.sqrt(wanted * (1 - wanted) / 500)).all()


def test_units_change_nothing_else(found):
    table = inferred(reward=COST.replace("wear*", "wear/1000*"), draws=1000).table
    figures = table.drop(columns="note").div([1000, 1], axis=0)
    assert figures.to_numpy() == pytest.approx(found.table.iloc[:, :-1].to_numpy(), rel=1e-3)


def test_a_function_that_is_not_linear_with_a_free_discount_and_a_horizon():
    log = simulated(300, horizon=20)

    def reward(root, cost, state, action):
        return -(root**2) * state * (action == 0) - cost * (action == 1)

    priors = {"root": "HalfNormal(2)", "cost": None, "patience": None}
    found = inferred(log, reward, parameters=priors, discount="patience", horizon=20)
    point, top = maximum(
        lambda root, cost, patience: log_likelihood(
            log, root**2, cost, discount=patience, horizon=20
        ),
        [0.7, 3, 0.9],
    )
    assert found.table["mle"].abs().tolist() == pytest.approx(point, rel=2e-3)
    assert found.log_likelihood == pytest.approx(top, abs=1e-4)


def test_a_free_temperature_is_the_inverse_of_the_scale(found):
    wear, cost = found.table["mle"]
    options = {"parameters": ["cost", "noise"], "temperature": "noise"}
    table = inferred(reward=COST.replace("wear*", ""), **options).table
    assert table["mle"].tolist() == pytest.approx([cost / wear, 1 / wear], rel=1e-3)


def test_an_illegal_action_takes_no_probability():
    legal = np.column_stack([machine.WEAR < 5, machine.WEAR > 0])
    log = simulated(legal=legal)
    point, _ = maximum(lambda *x: log_likelihood(log, *x, legal=legal), [0.5, 3])
    assert inferred(log, legal=legal).table["mle"].tolist() == pytest.approx(point, rel=1e-3)


def test_copies_of_an_episode_add_nothing(found):
    """They are one cluster if that is said, and else are found as neighbours."""
    frame = LOG.to_frame()
    copies = pd.concat(frame.assign(copy=copy) for copy in range(9))
    columns = {"episode": ["episode", "copy"], "next_state": "next_state", "terminated": False}
    together = inferred(birl.read_log(copies, cluster="episode", **columns), draws=1000)
    unnamed = inferred(birl.read_log(copies, **columns))
    assert together.table["se"].tolist() == pytest.approx(found.table["se"].tolist(), rel=0.15)
    ratio = unnamed.table["se"] / found.table["se"]  # a third, if the copies counted
    assert ratio.between(*np.sqrt(stats.chi2.ppf([0.025, 0.975], 7) / 7)).all()  # from 8 blocks
    assert not passed(unnamed)["independent episodes"]
    width = together.table.eval("upper - lower") / together.table["se"]
    assert width.tolist() == pytest.approx([2 * stats.norm.ppf(0.95)] * 2, rel=0.15)
    assert not passed(together)["episodes alike"]


def test_doubt_about_the_dynamics_reaches_a_parameter_that_acts_through_them():
    """The prize lies in a state, so only the dynamics say what an action does for it."""
    log, prize = simulated(15), "-wear*state - cost*(action == 1)"
    counts = np.ones((6, 2, 6))
    np.add.at(counts, (log.state, log.action, log.next_state), 1)
    options = {"draws": 200, "model": birl.DirichletModel(1)}
    learned = inferred(log, prize, **options)
    mean = counts / counts.sum(axis=2, keepdims=True)
    known = inferred(log, prize, draws=200, model=birl.MDP(mean, machine.WEAR == 0))
    assert learned.table["mle"].tolist() == pytest.approx(known.table["mle"].tolist(), rel=1e-3)
    ratio = learned.table.eval("upper - lower") / known.table.eval("upper - lower")
    assert ratio["wear"] > 1.2
    with ThreadPoolExecutor(2) as pool:
        assert inferred(log, prize, executor=pool, **options).table.equals(learned.table)


def test_groups_are_pooled_in_part():
    """So few groups are sampled by NUTS."""
    sizes, costs = [60, 60, 60, 60, 1], [2.0, 2.5, 3.0, 3.5, 6.0]
    logs = {
        f"site {at}": simulated(size, seed=at, cost=cost)
        for at, (size, cost) in enumerate(zip(sizes, costs, strict=True))
    }
    found = inferred(logs, vary=["cost"], draws=200)
    groups = found.groups.xs("cost", level=1)
    assert groups.index.tolist() == list(logs)
    assert (abs(groups["mle"] - costs) < 3 * groups["se"])[:4].all()
    assert (abs(groups["median"] - groups["mle"]) < groups["se"])[:4].all()
    wear = found.table.loc["wear", "mle"]
    (alone,), _ = maximum(lambda cost: log_likelihood(logs["site 4"], wear, cost), [6])
    for pooled in groups[["mle", "median"]].iloc[4]:  # mle is the mode, given the population
        assert groups["median"].iloc[:4].mean() < pooled < alone
    assert list(found.rewards()) == [f"fitted {name}" for name in logs]

    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    nodes = found.table.loc["cost", "mle"] + found.spread["mle"].item() * nodes
    new, weights = simulated(1, seed=9), weights / weights.sum()
    predicted = found.predict({"site 0": new, "a new site": new})
    own = machine.policy(wear, groups["mle"].iloc[0])[new.state]
    mixed = np.tensordot(weights, [machine.policy(wear, cost) for cost in nodes], 1)[new.state]
    assert predicted.to_numpy() == pytest.approx(np.vstack([own, mixed]), abs=2e-3)
    wanted = np.log(weights @ np.exp([log_likelihood(new, wear, cost) for cost in nodes]))
    assert found.score({"a new site": new}).to_dict() == pytest.approx({"a new site": wanted}, 1e-3)


def test_a_missing_term_fails_the_check_of_the_choices():
    found = inferred(reward="-cost*(action == 1)", parameters=["cost"])
    assert not passed(found)["choices by state"]
    assert "may lack a term" in " ".join(str(found).split())
    answer = found.what_if({"new": "action"}, parameters={"cost": 0}, over="long-run")
    for message in found.checks.query("not passed")["message"]:
        assert message in answer.table.loc["new", "note"]
        assert message in found.table.loc["cost", "note"]


@pytest.mark.parametrize(
    ("term", "options", "lost", "words"),
    [
        ("+ extra", {}, ["extra"], "constant or of a shaping term"),
        ("+ extra*(0.9*next_state**2 - state**2)", {}, ["extra"], "shaping term"),
        ("+ 2*extra*action", {}, ["cost", "extra"], "raising cost by 1 and raising extra by 0.5"),
        ("", {"temperature": "extra"}, ["wear", "cost", "extra"], "only their ratios"),
    ],
    ids=["constant", "shaping", "twins", "scale"],
)
def test_what_the_log_cannot_tell_is_named(found, term, options, lost, words):
    result = inferred(reward=COST + term, parameters=["wear", "cost", "extra"], **options)
    table = result.table
    assert table.index[table["note"].str.contains("not identified")].tolist() == lost
    assert table["note"][lost].str.contains(words).all()
    assert np.isinf(table["se"][lost]).all()
    assert result.log_likelihood == pytest.approx(found.log_likelihood, abs=1e-4)


def test_a_constant_gets_no_narrow_interval_and_leaves_the_others_alone(found):
    table = inferred(reward=COST + "+ extra", parameters=["wear", "cost", "extra"], draws=400).table
    width = table.eval("upper - lower")
    assert width["extra"] > 100
    assert width[:2].tolist() == pytest.approx(found.table.eval("upper - lower").tolist(), rel=0.25)


def test_an_action_that_is_never_chosen_has_the_exact_bound():
    log = machine.MDP.simulate(np.eye(2)[[0] * 6], episodes=5, horizon=20)
    found = inferred(log, "-cost*(action == 1)", parameters=["cost"], draws=200)
    keeps = 0.05 ** (1 / len(log))  # at this probability of keeping, 5% of logs never replace
    cost = found.table.loc["cost"]
    assert cost["lower"] == pytest.approx(np.log(keeps / (1 - keeps)), rel=0.01)
    assert cost["upper"] == np.inf
    assert "never chose action 1" in cost["note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": ["wear", "cots"]}, "'cost'"),
        ({"parameters": ["wear", "cost", "spare"]}, "'spare' is not used"),
        ({"parameters": ["wear", "cost", "state"]}, "'state'"),
        ({"parameters": ["wear", "cost", "wear"]}, "'wear' twice"),
        ({"parameters": {"wear": "Normel(0, 1)", "cost": None}}, "'wear'.*'Normal'"),
        ({"parameters": {"wear": "Normal(0, -1)", "cost": None}}, "prior of 'wear'"),
        ({"parameters": {"wear": "open('x')", "cost": None}}, "prior of 'wear'"),
        ({"parameters": {"wear": dist.Poisson(1.0), "cost": None}}, "'wear'.*continuous"),
        ({"parameters": {"wear": 3, "cost": None}}, "To fix a parameter"),
        ({"temperature": "noise"}, "temperature='noise'"),
        ({"progress": "no"}, "progress"),
        ({"reward": "wear/state - cost*action"}, "finite"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(birl.InputError, match=message):
        inferred(**options)
