"""`what_if`, against stationary distributions in plain NumPy."""

import re

import jax.numpy as jnp
import machine
import numpy as np
import pandas as pd
import pytest
from machine import inferred, long_run, policy

import bayes_irl as birl

OUTCOMES = {"new": "action == 1", "wear": "state"}
FRAME = machine.simulated().to_frame()[["episode", "state", "action"]]
COVARIATES = ["size", "brand", "price", "age"]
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


def test_new_dynamics_may_reach_other_states():
    def rules(new):
        rule = f"min(where(action == 1, {new}, state) + step, 5)"
        return birl.Dynamics({"state": rule}, shocks={"step": {0: 0.35, 1: 0.5, 2: 0.15}})

    found = inferred(machine.read(FRAME), model=rules(0))
    asked = {"model": rules(-2), "over": 1, "start": "last", "by": "state > 2"}
    table = found.what_if({"wear": "state"}, **asked).table
    last = FRAME.groupby("episode")["state"].last()
    assert table["after"].tolist() == pytest.approx(last.groupby(last > 2).sum() / len(last))


def test_a_choice_that_ends_the_episode_is_made_once():
    """There is no state, but who accepts an offer gets no more."""
    rng = np.random.default_rng(0)
    wage = rng.integers(3, size=500)
    accept = (wage - 2.5 + rng.logistic(size=500) > 0).astype(int)
    frame = pd.DataFrame({"episode": accept.cumsum() - accept, "wage": wage, "action": accept})
    log = birl.read_log(frame, state=[], covariates=["wage"], terminated="action == 1")
    found = birl.infer(log, "(wage - c)*action", parameters=["c"], draws=0)
    table = found.what_if({"jobs": "action", "offers": "1"}, parameters={"c": 0}).table
    wanted = [1, 1 / np.mean(1 / (1 + np.exp(-wage)))]
    assert table["after"].tolist() == pytest.approx(wanted, rel=0.02)


@pytest.fixture(scope="module")
def sized():
    """Machines of three sizes, which have an order, and of three brands, which have none."""
    third, sizes = FRAME["episode"] % 3, ["small", "medium", "large"]
    frame = FRAME.assign(
        size=pd.Categorical.from_codes(third, sizes, ordered=True),
        brand=np.array(["a", "b", "c"])[third],
        price=1.0 + third,
        age=third.where(third > 0),
    )
    reward = machine.COST + " - price*action*(brand == 'b')/10"
    return inferred(machine.read(frame, covariates=COVARIATES), reward, horizon=20), frame


def test_a_split_keeps_a_columns_order_and_names_missing_values(sized):
    found, large = sized[0], {"large": "size == 'large'"}
    table = found.what_if(large, over="log", by="size >= 'medium'").table
    assert table["before"].tolist() == pytest.approx([0, 0.5])
    table = found.what_if(large, over="log", by="age").table
    assert table.index.unique("age").tolist() == [1, 2, "missing"]


@pytest.mark.parametrize("over", ["episode", "log"])
def test_a_path_of_prices_is_not_taken_for_noise(sized, over):
    with pytest.raises(birl.InputError, match="Put stage in reward="):
        sized[0].what_if(OUTCOMES, columns={"price": "price + stage"}, over=over)


def test_a_new_log_may_lack_a_label_but_not_a_covariate(sized):
    found, frame = sized
    others = frame.replace({"brand": {"b": "d"}})
    predicted = found.predict(machine.read(others, covariates=COVARIATES)).to_numpy()
    played = policy(*found.table["mle"], horizon=20)
    assert predicted == pytest.approx(played[np.arange(len(frame)) % 20, frame["state"]])
    with pytest.raises(birl.InputError, match="reads the covariate 'brand'"):
        found.score(machine.read(FRAME))


def test_a_sweep_may_be_any_array(best):
    table = best.what_if(OUTCOMES, parameters={"cost": jnp.arange(1, 3)}, over="long-run").table
    assert table.index.unique("cost").tolist() == [1, 2]


def test_a_misspelt_outcome_is_refused_before_any_draw(capsys):
    found = inferred(draws=100, progress=True)
    assert "draw" in capsys.readouterr().err
    with pytest.raises(birl.InputError, match="'acton'"):
        found.what_if({"new": "acton == 1"}, parameters={"cost": 1}, over="long-run")
    assert not capsys.readouterr().err


def test_the_intervals_are_order_statistics_of_the_draws():
    found = inferred(draws=100)
    drawn = (found.idata.posterior[name].to_numpy().ravel() for name in ("wear", "cost"))
    changes = [
        long_run(policy(wear, cost / 2))[:, 1].sum() - long_run(policy(wear, cost))[:, 1].sum()
        for wear, cost in zip(*drawn, strict=True)
    ]
    answer = found.what_if(OUTCOMES, parameters={"cost": "cost/2"}, over="long-run", assume="model")
    ends = answer.table.loc["new", ["change_lower", "change", "change_upper"]].tolist()
    wanted = np.sort(changes)[4], np.median(changes), np.sort(changes)[-5]  # each leaves out 5/101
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
    with pytest.raises(birl.InputError, match="start at different steps"):
        found.predict(machine.read(FRAME.assign(step=FRAME.index), step="step"))


def test_the_note_says_when_few_logged_decisions_carry_the_new_plan():
    log = machine.simulated(wear=2, cost=3)
    counts = np.zeros((6, 2))
    np.add.at(counts, (log.state, log.action), 1)
    found = inferred(log)
    share = long_run(policy(found.table.loc["wear", "mle"], 40))
    table = found.what_if(OUTCOMES, parameters={"cost": [2.5, 40]}, over="long-run").table
    near, far = table.loc["new", "note"]
    assert "rests on the reward's form" not in near
    assert "rests on the reward's form" in far
    carried = float(re.search(r"About (\S+) logged decisions", far)[1])
    assert carried == pytest.approx(1 / (share**2 / (1 + counts)).sum(), rel=0.05)
    assert table.loc[("new", 40), "after"] == pytest.approx(share[:, 1].sum(), rel=1e-3)


def test_a_sweep_split_by_the_state(best):
    """Each part is a mean over the decisions that are made there."""
    asked = {"parameters": {"cost": ["cost/2", 1]}, "over": "long-run", "by": "state >= 2"}
    table, (wear, cost) = best.what_if(OUTCOMES, **asked).table, best.table["mle"]
    assert table.index.names == ["outcome", "cost", "state >= 2"]
    for label, value in (("cost/2", cost / 2), (1, 1)):
        parts = np.split(long_run(policy(wear, value)), [2])
        wanted = [part[:, 1].sum() / part.sum() for part in parts]
        assert table["after"].xs("new").xs(label).tolist() == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("name", ["discount", "temperature"])
def test_the_planners_own_settings_can_change_but_no_formula_may_use_them(best, name):
    wear, cost = best.table["mle"]
    played = policy(wear, cost, discount=0.5) if name == "discount" else policy(2 * wear, 2 * cost)
    table = best.what_if(OUTCOMES, parameters={name: 0.5}, over="long-run").table
    assert table["after"].tolist() == pytest.approx(outcomes(long_run(played)), rel=1e-4)
    reward = f"{machine.COST} + {name}*action"
    with pytest.raises(birl.InputError, match="changes how the expert plans"):
        best.what_if(OUTCOMES, reward=reward, parameters={name: 0.5}, over="long-run")


def test_a_change_that_leaves_the_logged_states_gets_no_answer():
    owner, factors = machine.Sized(60, 0.1, 8, 0.95), [0.25, 0.5, 1.5, 3]
    found = inferred(machine.read(owner.frame(100, 100)), model=None, discount=0.95)
    costs = {"cost": [f"{factor}*cost" for factor in factors]}
    table = found.what_if({"new": "action"}, parameters=costs, over="long-run").table
    wanted = [owner._replace(cost=8 * factor).replacements() for factor in factors[:3]]
    assert table["after"].tolist() == pytest.approx([*wanted, np.nan], rel=0.05, nan_ok=True)
    assert table["note"].str.contains("no answer.*Dynamics").tolist() == [False] * 3 + [True]
    assert table["after_upper"].iloc[3] == np.inf


def test_a_chain_of_states_that_is_guessed_is_refused():
    rng = np.random.default_rng(0)
    frame = {"episode": np.arange(300) // 10, "state": rng.integers(400, size=300)}
    log = machine.read(frame | {"action": rng.integers(2, size=300)})
    found = inferred(log, model=None, discount=0)
    with pytest.raises(birl.InputError, match=r"guessed.*Dynamics.*covariates="):
        found.what_if(OUTCOMES, parameters={"cost": 1}, over="long-run")


@pytest.mark.slow
def test_states_that_the_fit_never_saw_are_predicted_under_rules():
    owner, frame = machine.Sized(), machine.Sized().frame()
    rules = birl.Dynamics(
        {"state": "min(where(action == 1, 0, state) + more, 9)"}, shocks={"more": {0: 0.4, 1: 0.6}}
    )
    young = inferred(machine.read(frame, where="state < 4"), model=rules)
    played = owner._replace(**young.table["mle"]).policy()
    log = machine.read(frame)
    assert young.predict(log).to_numpy() == pytest.approx(played[frame["state"]])
    each = np.log(played[frame["state"], frame["action"]])
    assert young.score(log).tolist() == pytest.approx(np.bincount(frame["episode"], each))
    with pytest.raises(birl.InputError, match=r"row \d+: the fit has no decision in state"):
        inferred(machine.read(frame, where="state < 3"), model=None).predict(log)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"cots": 1}}, "'cots', which nothing uses.*'cost'"),
        ({"parameters": {"cost": "cots/2"}}, "no parameter 'cots'"),
        ({"legal": "state > 0"}, "no action in state 0"),
        ({"over": "episode"}, "may never end"),
        ({"over": "year"}, "long-run"),
        ({"outcomes": {"paid": "tax*state"}, "parameters": {"tax": 1}}, "no value before"),
    ],
)
def test_refusals(best, options, message):
    with pytest.raises(birl.InputError, match=message):
        best.what_if(**{"outcomes": OUTCOMES, "over": "long-run"} | options)
