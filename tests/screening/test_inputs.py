"""Logs with covariates or late episodes, and notes that are made only where they can matter."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from small import HORIZON, MDP, POLICY, UNIFORM, rewards, screened, simulated, typed

import bayes_irl as birl
from bayes_irl.screening.inputs import pose_on_logs
from bayes_irl.uncertainty.options import Options

TASTE = "(2*keen - 1)*action"


def people(**options):
    """Keen people are paid for action 1, and the others for action 0. All take 1 in 80% of rows."""
    frame = simulated(400, policy=np.tile([0.2, 0.8], (3, 1))).to_frame()
    rng = np.random.default_rng(0)
    frame["keen"], frame["income"] = frame["episode"] % 4 == 0, rng.random(400)[frame["episode"]]
    frame["keen"], frame["price"] = 1 * frame["keen"], rng.random(len(frame))
    covariates = ["keen", "income", "price"]
    return birl.read_log(frame, step="step", terminated=False, covariates=covariates, **options)


def test_a_constant_covariate_is_each_persons_own():
    truth = HORIZON * (0.25 * 0.2 + 0.75 * 0.8)
    row = screened(people(), {"taste": TASTE}).table.loc["taste"]
    assert truth - 0.3 < row["lower"] < truth < row["upper"] < truth + 0.3
    found = birl.caty.classify(people(), {"taste": TASTE}, threshold=1, horizon=4, split=False)
    assert found["caty_worst"].item() == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"reward": TASTE},
        {"reward": lambda d: d.keen * d.action},
        {"reward": birl.linear_rewards({"x": TASTE}, {"w": [1]})["w"]},
        {"reward": pd.DataFrame({"Keen": [0, 1], "reward": [0, 1]})},
        {"reward": xr.DataArray([0, 1], {"keen": [0, 1]})},
        {"legal": "keen >= 0"},
        {"model": birl.DirichletModel(support="next_state >= -keen")},
        {"model": birl.Dynamics(given={"state": ["state", "action", "keen"]})},
    ],
)
def test_only_the_covariates_that_are_read_become_states_and_they_never_change(options):
    given = dict(options)
    forms = {"r": given.pop("reward", "action")}
    evidence, _, _ = pose_on_logs(people(), forms, Options(horizon=HORIZON), **given)
    states = evidence.space.states
    assert states.names == ["state", "keen"]
    keen = states.get_level_values("keen").to_numpy()
    if evidence.branches is None:
        reachable = evidence.support.mask[evidence.support.group[:, 0]]
        np.testing.assert_array_equal(reachable, keen[:, None] == keen)
    else:
        entries = evidence.branches.entries
        np.testing.assert_array_equal(keen[entries.outcome], keen[entries.row // 2])


def test_a_prize_that_only_others_reached_is_not_assumed_out_of_reach():
    rows = [(e, e % 2, s * (e % 2), e % 2) for e in range(100) for s in (0, 1)]
    frame = pd.DataFrame(rows, columns=["episode", "keen", "state", "action"])
    log = birl.read_log(frame, terminated=False, covariates="keen")
    found = birl.caty.classify(log, {"r": "state + 0*keen"}, threshold=0, horizon=2, split=False)
    assert found["caty_worst"].item() == pytest.approx(0.5)


@pytest.mark.parametrize("form", ["price*action", lambda d: d.price * d.action])
def test_a_covariate_that_changes_is_refused_if_a_reward_reads_it(form):
    with pytest.raises(birl.InputError, match="price changes within an episode"):
        screened(people(), {"r": form})


def test_other_refusals_of_covariates():
    with pytest.raises(birl.InputError, match="has no covariate 'keen'"):
        screened(people(), {"r": TASTE}, behavior=simulated())
    with pytest.raises(birl.InputError, match="which a known MDP lacks"):
        screened(people(), {"r": TASTE}, model=MDP)
    with pytest.raises(birl.InputError, match="has weights"):
        screened(people(weight="income"), {"r": "action"})
    with pytest.raises(birl.InputError, match="'income' is also a column"):
        ranges = {"income": (0, 1)}
        birl.compatible_set(people(), "income*action", parameters=ranges, threshold=1, horizon=4)


def joining_late(origin, least=0):
    """Half of the episodes are a random player's, and are first logged at stage 2."""
    early, late = simulated(300).to_frame(), simulated(300, 1, UNIFORM).to_frame().query("step > 1")
    frame = pd.concat([early, late.assign(episode=late["episode"] + 300)]).query("step >= @least")
    return birl.read_log(frame, step="step", terminated=False, origin=origin)


def test_episodes_that_begin_late_inform_the_dynamics_and_are_not_judged():
    result = screened(joining_late(0), draws=100)
    truth = birl.noncompatibility(MDP, POLICY, rewards(), horizon=HORIZON)
    np.testing.assert_allclose(result.table["estimate"], truth, atol=0.15)
    assert result.table["note"].str.contains("300 of the expert's 600 episodes begin after").all()
    assert result.coverage["decisions"].sum() == 300 * 4
    assert result.coverage["transitions"].sum() == 300 * 3 + 300 * 1


def test_a_log_that_shows_no_start_is_refused():
    with pytest.raises(birl.InputError, match=r"no episode shows stage 0.*Raise origin= by 1"):
        screened(joining_late(0, least=1))
    with pytest.raises(birl.InputError, match="which is stage 0"):
        screened(joining_late(None))


@pytest.mark.parametrize("length", [{"horizon": 1}, {"horizon": None, "discount": 0}])
def test_where_only_the_first_decision_counts_no_note_is_about_the_dynamics(length):
    log = typed([[(0, 0), (1, 0), (0, 0)], [(1, 1), (0, 0), (1, 0)]], repeat=20)
    note = screened(log, {"r": "-action"}, threshold=0.1, **length).table["note"].item()
    for words in ("cut off", "no ending", "uncovered", "episode length", "near the horizon"):
        assert words not in note


def test_a_prize_at_an_ending_that_no_log_shows_is_never_compatible():
    forms = {"goal": "10*terminated - 1", "crash": "-10*terminated - action"}
    table = screened(simulated(), forms, threshold=100).table
    assert table["verdict"].tolist() == ["undecided", "compatible"]
    assert table.loc["goal", "upper"] == np.inf
    assert "an ending, which the logs never show" in table.loc["goal", "note"]


@pytest.mark.parametrize("form", [lambda d: d.state - d.state.mean(), lambda d: d.state.rank()])
def test_a_function_that_mixes_its_rows_is_refused(form):
    with pytest.raises(birl.InputError, match="must depend on its own row alone"):
        birl.noncompatibility(MDP, POLICY, {"r": form}, discount=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": np.zeros(2)},
        {"suboptimality": pd.Series([2, 1], ["x", "y"])},
        {"legal": 10**400},
        {"forms": {"r": 10**400}},
    ],
)
def test_absurd_arguments_are_refused(options):
    with pytest.raises(birl.InputError):
        screened(**options)
