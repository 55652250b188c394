"""People who differ, against mixtures in plain NumPy, and on the real logs."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from machine import inferred, long_run, policy, simulated
from scipy import optimize, special

import bayes_irl as birl
from bayes_irl.data.log import concatenate

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(31)
WEIGHTS /= WEIGHTS.sum()


def by_person(log, *parameters):
    return np.bincount(log.episode, np.log(policy(*parameters)[log.state, log.action]))


def mixed(log, wear, costs, shares):
    each = np.array([by_person(log, wear, cost) for cost in costs])
    return special.logsumexp(each, b=np.array(shares)[:, None], axis=0)


def shuffled(logs):
    """One log, whose people are in no order."""
    frame = concatenate(*logs).to_frame()
    frame["episode"] = np.random.default_rng(0).permutation(frame["episode"].max() + 1)[
        frame["episode"]
    ]
    return birl.read_log(frame, step="step", next_state="next_state", terminated=False)


def maximum(function, start):
    found = optimize.minimize(lambda x: -function(*x).sum(), start)
    return found.x, -found.fun


TWO = shuffled([simulated(40, 1, cost=5.0), simulated(20, 2, cost=1.5)])


@pytest.fixture(scope="module")
def types():
    return inferred(TWO, types=2, vary=["cost"], draws=200)


def test_two_types_have_the_maximum_of_a_plain_mixture(types):
    (wear, *costs, share), top = maximum(
        lambda wear, one, other, share: mixed(TWO, wear, [one, other], [share, 1 - share]),
        [0.5, 5, 1.5, 0.6],
    )
    assert types.log_likelihood == pytest.approx(top, abs=1e-4)
    wanted = [share, costs[0], 1 - share, costs[1]]
    assert types.types["mle"].tolist() == pytest.approx(wanted, rel=2e-3)
    mean = share * costs[0] + (1 - share) * costs[1]
    assert types.table["mle"].tolist() == pytest.approx([wear, mean], rel=2e-3)
    first = share * np.exp(
        by_person(TWO, wear, costs[0]) - mixed(TWO, wear, costs, [share, 1 - share])
    )
    assert types.membership[0].to_numpy() == pytest.approx(first, abs=2e-3)
    assert types.score(TWO).sum() == pytest.approx(top, abs=1e-4)
    assert types.checks.set_index("check").loc["types", "passed"]


def test_the_search_for_types_shows_its_progress(capsys):
    inferred(TWO, types=2, vary=["cost"], progress=True)
    assert "49/49" in capsys.readouterr().err


def test_types_keep_their_labels_in_every_draw(types):
    costs = types.idata.posterior["cost_type"]
    assert (costs.sel(type=0) > costs.sel(type=1)).all()
    width = types.types.eval("upper - lower") / (2 * 1.645 * types.types["se"])
    assert width.between(0.7, 1.5).all()


def test_a_what_if_mixes_over_the_types(types):
    wear, kinds = types.table.loc["wear", "mle"], types.types["mle"].unstack()
    after = sum(
        x.share * long_run(policy(wear, x.cost / 2))[:, 1].sum() for x in kinds.itertuples()
    )
    how = {"parameters": {"cost": "cost/2"}, "over": "long-run", "assume": "model"}
    answer = types.what_if({"new": "action"}, **how).table.loc["new"]
    assert answer["after_mle"] == pytest.approx(after, rel=1e-4)
    assert answer["after_lower"] < after < answer["after_upper"]


def test_one_kind_of_people_shows_no_second_type():
    found = inferred(shuffled([simulated(60)]), types=2, vary=["cost"])
    assert found.table["note"].str.contains("no second type").all()


def test_normal_costs_have_the_maximum_of_a_plain_quadrature():
    costs = 3 + np.random.default_rng(0).normal(size=60)
    log = shuffled([simulated(1, seed, cost=cost) for seed, cost in enumerate(costs)])
    (wear, cost, sd), top = maximum(
        lambda wear, cost, sd: mixed(log, wear, cost + sd * NODES, WEIGHTS), [0.5, 3, 1]
    )
    found = inferred(log, vary=["cost"], draws=100)
    assert found.log_likelihood == pytest.approx(top, abs=0.05)
    assert [*found.table["mle"], *found.spread["mle"]] == pytest.approx([wear, cost, sd], rel=0.01)
    assert found.spread.loc["cost", "lower"] < sd < found.spread.loc["cost", "upper"]
    own = WEIGHTS[:, None] * np.exp([by_person(log, wear, x) for x in cost + sd * NODES])
    means = (cost + sd * NODES) @ (own / own.sum(axis=0))
    assert found.groups["median"].to_numpy() == pytest.approx(means, abs=0.4)
    assert found.groups["difference"].to_numpy() == pytest.approx(means - cost, abs=0.4)


BUS_COST = "-theta*state/1000*(decision == 0) - rc*(decision == 1)"
STEPS = birl.Dynamics(
    {"state": "min(where(decision == 1, 0, state) + miles, 89)"}, shocks={"miles": [0, 1, 2]}
)


def buses(shared_data, where, **options):
    columns = {"episode": "Bus_ID", "step": "period", "action": "decision", "terminated": False}
    log = birl.read_log(shared_data / "rust_bus" / "bus_engines.csv", where=where, **columns)
    usual = {"parameters": ["theta", "rc"], "discount": 0.9999, "model": STEPS, "draws": 0}
    return birl.infer(log, BUS_COST, vary=["rc"], **usual, **options)


@pytest.mark.slow
def test_the_buses_of_group_4_are_all_alike(shared_data):
    types, normal = buses(shared_data, "group == 4", types=2), buses(shared_data, "group == 4")
    assert [types.log_likelihood, normal.log_likelihood] == pytest.approx([-163.583] * 2, abs=1e-3)
    assert "no second type" in types.table.loc["rc", "note"]
    assert normal.spread.loc["rc", "mle"] == 0
    assert normal.table["mle"].tolist() == pytest.approx([2.281, 10.089], abs=2e-3)


@pytest.mark.slow
def test_two_types_among_all_the_buses(shared_data):
    found = buses(shared_data, None, types=2)
    assert found.log_likelihood == pytest.approx(-615.517, abs=1e-3)
    assert found.table.loc["theta", "mle"] == pytest.approx(4.256, abs=2e-3)
    assert found.types["mle"].tolist() == pytest.approx([0.787, 11.37, 0.213, 22.61], abs=6e-3)


def choices(shared_data, name, covariates):
    columns = {"episode": "id", "step": "chid", "action": "choice", "alternative": "alt"}
    path = shared_data / "choices" / f"{name}_long.csv"
    return birl.read_log(path, state=[], covariates=covariates, terminated=False, **columns)


BRANDS = ["hiland", "weight", "yoplait"]


def yogurt(log, **options):
    reward = " + ".join([*(f"{x}*(alt == '{x}')" for x in BRANDS), "cost*price + shown*feat"])
    found = birl.infer(log, reward, parameters=[*BRANDS, "cost", "shown"], draws=0, **options)
    dearer = {"price": "price*where(alt == 'yoplait', 1.1, 1)"}
    answer = found.what_if({"share": "alt == 'yoplait'"}, columns=dearer, over="log")
    return found, answer.table.loc["share", "change"]


def test_two_types_of_yogurt_buyers(shared_data):
    """Most searches stop at a local maximum of -1,915.863, where the change is -0.0592."""
    log = choices(shared_data, "yogurt", ["price", "feat"])
    found, change = yogurt(log, types=2)
    kinds = found.types["mle"].unstack()
    brands = pd.get_dummies(log.actions)[BRANDS].to_numpy(float)

    def utilities(kind, price):
        return brands @ kind[BRANDS] + kind.cost * price + kind.shown * log.covariates["feat"]

    price, each, shares = log.covariates["price"], [], np.zeros(2)
    for _, kind in kinds.iterrows():
        logs = special.log_softmax(utilities(kind, price), axis=1)
        each.append(
            np.log(kind.share) + np.bincount(log.episode, logs[range(len(log)), log.action])
        )
        dearer = special.softmax(utilities(kind, price * (1 + 0.1 * brands[:, 2])), axis=1)
        shares += kind.share * (np.array([np.exp(logs), dearer]) @ brands[:, 2]).mean(axis=1)
    assert found.log_likelihood == pytest.approx(special.logsumexp(each, axis=0).sum(), abs=1e-6)
    assert found.log_likelihood > -1915.863 + 0.5
    assert change == pytest.approx(shares[1] - shares[0], rel=1e-6)


@pytest.mark.slow
def test_normal_tastes_for_brands_of_yogurt(shared_data):
    found, change = yogurt(choices(shared_data, "yogurt", ["price", "feat"]), vary=BRANDS)
    assert found.log_likelihood == pytest.approx(-1251, abs=1)
    assert change == pytest.approx(-0.043, abs=1e-3)


@pytest.mark.slow
def test_six_normal_tastes_for_electricity(shared_data, optimised):
    """xlogit's figures are from 600 draws, which leave its log-likelihood 10 too low."""
    columns = ["pf", "cl", "loc", "wk", "tod", "seas"]
    names, log = [f"b_{x}" for x in columns], choices(shared_data, "electricity", columns)
    reward = " + ".join(f"b_{x}*{x}" for x in columns)
    found = birl.infer(log, reward, parameters=names, vary=names, draws=0)
    assert found.log_likelihood == pytest.approx(-3878.75, abs=1)
    xlogit = [-1.000, -0.236, 2.231, 1.625, -9.607, -9.789]
    assert (abs(found.table["mle"] - xlogit) < 1.5 * found.table["se"]).all()


@pytest.mark.parametrize(
    ("options", "log_likelihood", "years"),
    [
        ({}, -13_414.708, 2.035),
        ({"types": 2, "vary": ["study", "home"], "shares": ["school >= 10"]}, -12_793.701, 0.382),
    ],
    ids=["one type", "two types"],
)
@pytest.mark.slow
def test_a_subsidy_for_college(shared_data, optimised, options, log_likelihood, years):
    study = tomllib.loads((Path(__file__).parents[2] / "examples/careers/study.toml").read_text())
    columns = {name: x for name, x in study["log"].items() if name != "path"}
    log = birl.read_log(shared_data / "careers" / "careers.csv", **columns)
    wages = """
      (choice == 'white')*exp(7.7457 + .1283*school + .1308*xwhite + .1051*xblue + .037*xmilitary)
    + (choice == 'blue')*exp(8.8225 + .0438*school + .0792*xwhite + .0972*xblue + .0124*xmilitary)
    + (choice == 'military')
      * exp(8.4304 + .0609*school - .0064*xwhite + .0392*xblue + .1053*xmilitary)"""
    school = "study + college*(school >= 12) + graduate*(school >= 16) + older*(age - 16)"
    constants = ["home", "military", "white"]
    terms = [f"({wages})/1000", f"(choice == 'school')*({school})"]
    found = birl.infer(
        log,
        " + ".join([*terms, *(f"{x}*(choice == '{x}')" for x in constants)]),
        parameters=[*constants, "study", "college", "graduate", "older", "noise"],
        temperature="noise",
        horizon=11,
        discount=0.95,
        model=birl.Dynamics(study["screen"]["model"]["next"]),
        draws=0,
        **options,
    )
    answer = found.what_if({"years": "choice == 'school'"}, parameters={"college": "college + 2"})
    assert found.log_likelihood == pytest.approx(log_likelihood, abs=2e-3)
    assert answer.table.loc["years", "change"] == pytest.approx(years, abs=1e-3)
    if options:
        assert found.types.xs("share", level=1)["mle"].tolist() == pytest.approx(
            [0.73, 0.27], abs=5e-3
        )
