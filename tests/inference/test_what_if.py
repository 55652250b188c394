"""`what_if`, against stationary distributions in plain NumPy."""

import machine
import numpy as np
import pytest
from machine import inferred, long_run, policy

import bayes_irl as birl

OUTCOMES = {"new": "action == 1", "wear": "state"}
SLOWER = machine.dynamics((0.6, 0.3, 0.1))


def outcomes(visits):
    return [visits[:, 1].sum(), visits.sum(axis=1) @ machine.WEAR]


@pytest.fixture(scope="module")
def best():
    return inferred()


@pytest.mark.parametrize(
    ("change", "owner"),
    [
        ({"parameters": {"cost": "cost/2"}}, lambda wear, cost: {"cost": cost / 2}),
        ({"parameters": {"cost": "wear", "wear": 1}}, lambda wear, cost: {"cost": wear, "wear": 1}),
        (
            {"reward": machine.COST + " + grant*action", "parameters": {"grant": 1}},
            lambda wear, cost: {"cost": cost - 1},
        ),
        ({"model": SLOWER}, lambda wear, cost: {"mdp": SLOWER}),
        (
            {"legal": "action == 0 or state > 2"},
            lambda wear, cost: {"legal": np.column_stack([machine.WEAR >= 0, machine.WEAR > 2])},
        ),
    ],
    ids=["formula", "from the old values", "reward", "dynamics", "legal"],
)
def test_the_expert_plans_again(best, change, owner):
    fitted = best.table["mle"].to_dict()
    changed = fitted | owner(**fitted)
    table = best.what_if(OUTCOMES, over="long-run", **change).table
    before = outcomes(long_run(policy(**fitted)))
    after = outcomes(long_run(policy(**changed), changed.get("mdp", machine.MDP)))
    assert table["before"].tolist() == pytest.approx(before, rel=1e-4)
    assert table["after"].tolist() == pytest.approx(after, rel=1e-4)
    assert table["change"].tolist() == pytest.approx(np.subtract(after, before), rel=1e-3)


def test_the_intervals_are_quantiles_over_the_draws():
    found = inferred(draws=100)
    drawn = (found.idata.posterior[name].to_numpy().ravel() for name in ("wear", "cost"))
    changes = [
        long_run(policy(wear, cost / 2))[:, 1].sum() - long_run(policy(wear, cost))[:, 1].sum()
        for wear, cost in zip(*drawn, strict=True)
    ]
    answer = found.what_if(OUTCOMES, parameters={"cost": "cost/2"}, over="long-run")
    ends = answer.table.loc["new", ["change_lower", "change", "change_upper"]].tolist()
    wanted = np.quantile(changes, [0.05, 0.5, 0.95], method="weibull")
    assert ends == pytest.approx(wanted, rel=1e-3)


def test_an_episode_is_summed_without_its_discount():
    found = inferred(machine.simulated(horizon=20), horizon=20)
    wear, cost = found.table["mle"]
    mass, visits = machine.MDP.start, 0
    for stage in policy(wear, cost / 2, horizon=20):
        visits += mass[:, None] * stage
        mass = np.einsum("s,sa,sat->t", mass, stage, machine.MDP.transitions)
    table = found.what_if(OUTCOMES, parameters={"cost": "cost/2"}).table
    assert table["after"].tolist() == pytest.approx(outcomes(visits), rel=1e-5)


def test_the_note_gives_the_share_of_decisions_that_the_log_never_shows():
    log = machine.simulated(wear=2, cost=3)
    logged = np.zeros((6, 2), bool)
    logged[log.state, log.action] = True
    found = inferred(log)
    share = long_run(policy(found.table.loc["wear", "mle"], 40))[~logged].sum()
    note = found.what_if(OUTCOMES, parameters={"cost": 40}, over="long-run").table["note"]["new"]
    assert f"{share:.0%} of the decisions" in note
    assert "rests on the model alone" in note


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"cots": 1}}, "'cots', which nothing uses.*'cost'"),
        ({"parameters": {"cost": "cots/2"}}, "no parameter 'cots'"),
        ({"legal": "state > 0"}, "no action in state 0"),
        ({"over": "episode"}, "may never end"),
        ({"over": "year"}, "long-run"),
    ],
)
def test_refusals(best, options, message):
    with pytest.raises(birl.InputError, match=message):
        best.what_if(OUTCOMES, **{"over": "long-run"} | options)
