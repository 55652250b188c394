"""The maximum is the global one, whatever a column's origin and unit, and whatever the prior."""

import machine
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from machine import Sized, inferred, passed, read
from scipy import optimize, stats
from scipy.special import expit, log_expit

import bayes_irl as birl

FIGURES = ["median", "lower", "upper", "mle", "se"]
LINE = "(a + b*x)*action"


def yes_or_no(log_odds, seed=0, **columns):
    """300 single choices. Every such log has one shape, and so shares its compiled programs."""
    chosen = np.random.default_rng(seed).random(300) < expit(log_odds)
    frame = {"episode": np.arange(300), "action": chosen.astype(int), **columns}
    return read(frame, state=[], covariates=list(columns))


def logit(design, chosen):
    """Plain logistic regression: the maximum, its value, and the Hessian's standard errors."""
    design, weights = np.column_stack(design), np.zeros(len(design))
    for _ in range(25):
        p = expit(design @ weights)
        information = design.T * (p * (1 - p)) @ design + 1e-10 * np.eye(len(weights))
        weights += np.linalg.solve(information, design.T @ (chosen - p))
    value = log_expit((2 * chosen - 1) * (design @ weights)).sum()
    return weights, value, np.sqrt(np.diag(np.linalg.inv(information)))


YEAR = np.random.default_rng(1).integers(-1, 2, 300).astype(float)
AGE = np.random.default_rng(2).integers(30, 80, 300).astype(float)
ONE = np.ones(300)


def line(x, **options):
    log = yes_or_no(0.3 + 0.6 * YEAR, x=x)
    return birl.infer(log, LINE, **{"parameters": ["a", "b"], "draws": 200} | options)


@pytest.fixture(scope="module")
def centred():
    return line(YEAR)


def test_a_static_fit_is_logistic_regression(centred):
    weights, value, se = logit([ONE, YEAR], yes_or_no(0.3 + 0.6 * YEAR).action)
    assert centred.table["mle"].tolist() == pytest.approx(weights, abs=1e-4)
    assert centred.log_likelihood == pytest.approx(value)
    assert centred.table["se"].tolist() == pytest.approx(se, rel=0.05)


@settings(max_examples=10)
@given(st.floats(-1e6, 1e6), st.floats(-8, 8), st.sampled_from([-1, 1]))
@example(2019, 0, 1)
def test_no_affine_change_of_a_column_changes_a_slope(centred, origin, decades, sign):
    unit = sign * 10.0**decades
    table = line((YEAR + origin) * unit).table
    slope, wanted = table.loc["b", FIGURES].astype(float) * unit, centred.table.loc["b"]
    assert [slope["mle"], abs(slope["se"])] == pytest.approx(wanted[["mle", "se"]].tolist(), 1e-3)
    ends = sorted(slope[["lower", "median", "upper"]])
    assert ends == pytest.approx(wanted[["lower", "median", "upper"]].tolist(), abs=0.01)
    assert not table["note"].any()


def test_a_calendar_year_in_the_state_of_a_planner():
    usual, later = (
        inferred(reward=f"-wear*(state + {year})*(action == 0) - cost*(action == 1)").table
        for year in (0, 2015)
    )
    assert later.loc["wear", ["mle", "se"]].tolist() == pytest.approx(
        usual.loc["wear", ["mle", "se"]].tolist(), rel=1e-3
    )


NOISE = np.random.default_rng(3).normal(size=(2, 300))


@pytest.mark.parametrize(
    ("given", "orthogonal"),
    [
        ((ONE, YEAR + 2019, (YEAR + 2019) ** 2), (ONE, YEAR, YEAR**2)),
        ((YEAR, YEAR + 1e-6 * NOISE[0], NOISE[1]), (YEAR, NOISE[0], NOISE[1])),
    ],
    ids=["a year and its square", "nearly equal terms"],
)
def test_a_weak_direction_is_not_a_flat_one(given, orthogonal):
    log = yes_or_no(0.3 + 0.6 * YEAR, **dict(zip("xyz", given, strict=True)))
    found = birl.infer(log, "(a*x + b*y + c*z)*action", parameters=["a", "b", "c"], draws=0)
    weights, value, se = logit(orthogonal, log.action)
    assert found.log_likelihood == pytest.approx(value, abs=1e-5)
    assert found.table.loc["c", "mle"] == pytest.approx(weights[2], abs=1e-3)
    assert found.table.loc["c", "se"] == pytest.approx(se[2], rel=0.1)
    assert "not identified" not in str(found)


CURVES = {
    "tanh((x - k)/5)": (lambda k: np.tanh((AGE - k) / 5), 2, np.linspace(30, 79, 197)),
    "max(x - k, 0)": (lambda k: np.maximum(AGE - k, 0), 0.2, np.linspace(30, 78, 193)),
    "exp(-(x - k)**2/50)": (lambda k: np.exp(-((AGE - k) ** 2) / 50), 3, np.linspace(25, 85, 241)),
    "exp(k*x*5000)": (lambda k: np.exp(k * AGE * 5000), None, np.linspace(-3e-5, 3e-5, 240)),
}


@pytest.mark.parametrize("curve", CURVES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_the_maximum_is_that_of_a_search_over_a_grid(curve, seed):
    column, height, grid = CURVES[curve]
    true = column(np.random.default_rng(seed).choice(grid[len(grid) // 5 : -len(grid) // 5]))
    log = yes_or_no((height or 1 / true.std()) * (true - true.mean()), seed, x=AGE)
    best = max(logit([ONE, column(k) / column(k).std()], log.action)[1] for k in grid)
    found = birl.infer(log, f"(a + b*{curve})*action", parameters=["a", "b", "k"], draws=0)
    assert found.log_likelihood > best - 0.01
    assert "drop it" not in str(found)


def test_a_bump_in_a_planners_reward():
    owner, level = Sized(), np.arange(10)
    log = read(owner.frame(bonus=2 * np.exp(-((level - 6) ** 2) / 2)), states=range(10))

    def log_likelihood(wear, cost, h, mu):
        played = Sized(10, wear, cost).policy(h * np.exp(-((level - mu) ** 2) / 2))
        return np.log(played[log.state, log.action]).sum()

    best = optimize.minimize(lambda x: -log_likelihood(*x), [0.4, 3, 2, 6])
    reward = machine.COST + " + h*exp(-(state - mu)**2/2)*(action == 0)"
    found = inferred(log, reward, parameters=["wear", "cost", "h", "mu"], model=owner.mdp)
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert found.table["mle"].tolist() == pytest.approx(best.x, abs=0.01)


@pytest.mark.parametrize("prior", ["Gamma(0.01, 0.01)", "Gamma(0.001, 0.001)", "LogNormal(9, 0.1)"])
def test_no_prior_chooses_the_maximum(centred, prior):
    table = line(YEAR, parameters={"a": prior, "b": prior}, draws=0).table
    assert table["mle"].tolist() == pytest.approx(centred.table["mle"].tolist(), rel=1e-3)
    assert table["se"].tolist() == pytest.approx(centred.table["se"].tolist(), rel=0.01)
    assert "not identified" not in "".join(table["note"])


def test_draws_stay_inside_a_shifted_prior():
    shift = dist.transforms.AffineTransform(1.0, 1.0)
    prior = dist.TransformedDistribution(dist.Exponential(1.0), shift)
    slopes = line(YEAR, parameters={"a": None, "b": prior}).idata.posterior["b"]
    assert 1 < slopes.min() < slopes.max() < 1.6


def test_clusters_do_not_weaken_a_prior():
    """Ten copies of each choice hold no more than one, so the posterior is that of the one."""
    chosen, x = (np.random.default_rng(0).random(300) < expit(0.8 * YEAR)).astype(int), YEAR
    frame = {"episode": np.arange(300), "action": chosen, "x": x}
    copies = {name: np.repeat(column, 10) for name, column in frame.items()}
    log = read(copies, state=[], covariates=["x"])
    table = birl.infer(log, "b*x*action", parameters={"b": "Normal(0, 0.2)"}).table
    grid = np.linspace(-0.5, 1.5, 401)
    mass = np.exp(log_expit(np.outer(grid, x * (2 * chosen - 1))).sum(axis=1))
    mass *= stats.norm.pdf(grid, 0, 0.2)
    wanted = np.interp([0.05, 0.5, 0.95], (mass.cumsum() - mass / 2) / mass.sum(), grid)
    assert table.loc["b", ["lower", "median", "upper"]].tolist() == pytest.approx(wanted, abs=0.03)
    assert wanted[2] < table.loc["b", "mle"]


def test_choices_that_a_column_separates_give_only_a_bound():
    found = birl.infer(yes_or_no(1e3 * NOISE[0], x=NOISE[0]), LINE, parameters=["a", "b"], draws=0)
    assert "b has only a bound: it is at least" in found.table.loc["b", "note"]
    assert passed(found)["maximum"]


def test_a_small_delta_needs_more_draws():
    with pytest.raises(birl.InputError, match="needs 999,999 draws"):
        inferred(delta=1e-6, draws=1000)
