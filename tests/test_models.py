"""The programs in models/. NUTS is slow to compile, so most are tested by their densities."""

import itertools
from functools import partial

import arviz as az
import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy.special import softmax

import bayes_irl as birl
from examples import compare_models
from models import (
    learning_expert,
    observed_wages,
    pooled_experts,
    pooled_groups,
    shared_steps,
    slippery_grid,
    switching_goals,
)

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
COSTS = {"rust": (0.002293, 10.075), "cheap": (0.002293, 2)}
BUS_REWARDS = {
    name: f"-{wear}*state*(decision == 0) - {price}*(decision == 1)"
    for name, (wear, price) in COSTS.items()
}


def run(program, log, **latent):
    """The program's sites at one point, and its log-likelihood there."""

    def sites(point):
        trace = handlers.trace(handlers.substitute(program, point)).get_trace(data)
        seen = [site for site in trace.values() if site.get("is_observed")]
        score = sum(site["fn"].log_prob(site["value"]).sum() for site in seen)
        return {name: site["value"] for name, site in trace.items()}, score

    data = birl.fit(log).counts
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(sites)(latent))


def dense(sites):
    table = np.zeros((*sites["successors"].shape[:2], len(sites["successors"])))
    state, action, _ = np.indices(sites["successors"].shape)
    np.add.at(table, (state, action, sites["successors"]), sites["transitions"])
    return table


def test_the_slippery_grid_is_frozen_lake():
    lake = birl.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    log = lake.simulate(np.full((16, 4), 0.25), episodes=50, horizon=20)
    sites, score = run(slippery_grid.program, log, slip=2 / 3)
    live = np.setdiff1d(np.arange(16), lake.terminal)
    np.testing.assert_allclose(dense(sites)[live], lake.transitions[live])
    logged = lake.transitions[log.state, log.action, log.next_state]
    assert score == pytest.approx(np.log(logged).sum())


def test_a_learner_moves_from_its_first_policy_to_its_last():
    frame = pd.DataFrame({"episode": [0, 1, 2], "state": 0, "action": [0, 0, 1]})
    log, first, change = birl.read_log(frame, terminated=True), [[np.log(3), 0]], [[0, np.log(9)]]
    sites, score = run(learning_expert.program, log, first=np.array(first), change=np.array(change))
    np.testing.assert_allclose(sites["policy"], [[0.25, 0.75]])
    assert score == pytest.approx(np.log(0.75 * 0.5 * 0.75))


def test_groups_deviate_from_common_rows():
    rows = [
        (0, "n", 0, "a"),
        (0, "n", 1, "b"),
        (0, "n", 1, "a"),
        (1, "s", 1, "a"),
        (1, "s", 0, "b"),
    ]
    log = birl.read_log(
        pd.DataFrame(rows, columns=["episode", "site", "level", "action"]),
        state=["site", "level"],
        states=list(itertools.product("ns", range(2))),
        terminated=False,
    )
    rng = np.random.default_rng(0)
    common, deviation = rng.dirichlet([1, 1], (2, 2)), rng.normal(size=(2, 2, 2, 2))
    sites, score = run(pooled_groups.program, log, common=common, spread=0.5, deviation=deviation)
    north, south = softmax(np.log(common) + 0.5 * deviation, axis=-1)
    expected = np.block([[[north, 0 * north]], [[0 * south, south]]])
    np.testing.assert_allclose(dense(sites), expected)
    assert score == pytest.approx(np.log(north[0, 0, 1] * north[1, 1, 1] * south[1, 0, 0]))


def test_colleagues_count_towards_the_common_policy():
    log = compare_models.fleet(3).simulate(np.full((3, 2), 0.5), episodes=5, horizon=4)
    rng = np.random.default_rng(0)
    common, deviation = rng.normal(size=(3, 2)), rng.normal(size=(2, 3, 2))
    colleague = rng.integers(9, size=(3, 2))
    program = partial(pooled_experts.program, colleagues=[colleague])
    sites, score = run(program, log, common=common, spread=0.5, deviation=deviation)
    own, other = softmax(common + 0.5 * deviation, axis=-1)
    np.testing.assert_allclose(sites["policy"], own)
    expected = np.log(own[log.state, log.action]).sum() + (colleague * np.log(other)).sum()
    assert score == pytest.approx(expected)


@pytest.mark.slow
def test_the_example_finds_the_steps():
    ranking, results, exact = compare_models.main(levels=3, buses=60, months=4, draws=100)
    assert set(ranking.index) == set(results)
    shared = results["shared steps"]
    mean = shared.idata.posterior["step_chance"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, compare_models.STEP_PROBABILITY, atol=0.1)
    np.testing.assert_allclose(shared.table["posterior"], exact, atol=0.5)


@pytest.fixture(scope="module")
def read_buses(shared_data):
    path = shared_data / "rust_bus" / "bus_engines.csv"
    columns = {"episode": "Bus_ID", "step": "period", "action": "decision"}
    return partial(birl.read_log, path, terminated=False, where="group == 4", **columns)


@pytest.fixture(scope="module")
def buses(read_buses):
    return read_buses()


@pytest.mark.slow
def test_rusts_own_counts_narrow_the_interval(buses, read_buses):
    program = partial(shared_steps.program, round_up=True)
    counts, chances = np.array([1682, 2555, 55]), np.array([0.2, 0.3, 0.5])
    score = run(program, read_buses(states=range(90)), step_chance=chances)[1]
    assert score == pytest.approx(counts @ np.log(chances))
    exact = np.random.default_rng(0).dirichlet(counts + 1, 100)  # so the posterior is conjugate
    model = birl.Program(program, samples={"step_chance": exact})
    shared, default = (
        birl.screen(buses, BUS_REWARDS, discount=0.9999, threshold=1500, model=m, draws=100)
        for m in (model, None)
    )
    ours, theirs = (r.table["upper"] - r.table["lower"] for r in (shared, default))
    assert (ours < theirs).all()
    plain = birl.fit(buses, model=birl.DirichletModel(concentration=1), draws=100)
    assert az.compare({"plain": plain.idata, "shared": shared.idata}).index[0] == "shared"


def test_the_bus_figures_under_rusts_dynamics(buses):
    transitions, level = np.zeros((90, 2, 90)), np.arange(90)
    for step, count in enumerate((1682, 2555, 55)):
        transitions[level, 0, np.minimum(level + step, 89)] += count / 4292
        transitions[:, 1, step] += count / 4292
    decisions = np.zeros((90, 2))
    followed = buses.next_state >= 0  # the 4,292 months behind Rust's counts
    np.add.at(decisions, (buses.state[followed], buses.action[followed]), 1)
    decisions[decisions.sum(axis=1) == 0] = 1
    policy = decisions / decisions.sum(axis=1, keepdims=True)
    rewards = {name: text.replace("decision", "action") for name, text in BUS_REWARDS.items()}
    exact = partial(birl.noncompatibility, birl.MDP(transitions, level == 0), policy, rewards)
    assert exact(discount=0.9999).round(1).tolist() == [117.1, 154.2]
    soft = exact(discount=0.9999, objective=birl.Entropy())
    assert (round(soft["rust"], 1), round(soft["cheap"])) == (101.5, 1655)


@pytest.mark.slow
def test_entropy_puts_rust_ahead_of_cheap(buses):
    options = {"discount": 0.9999, "threshold": 1500, "objective": birl.Entropy(), "draws": 100}
    result = birl.screen(buses, BUS_REWARDS, **options)
    rust, cheap = (result.idata.posterior["plain"].sel(reward=x) for x in ("rust", "cheap"))
    assert (rust < cheap).mean() > 0.95 and result.compare("rust", "cheap") > 0.5


def joint_log_likelihood(program, point):
    trace = handlers.trace(handlers.substitute(program, point)).get_trace()
    seen = [site for site in trace.values() if site.get("is_observed")]
    return sum(site["fn"].log_prob(site["value"]).sum() for site in seen)


def test_the_mouse_seeks_water_before_a_paid_visit_and_not_after(shared_data):
    """The points are the maxima, with one goal and with two. The figures are from plain NumPy."""
    moves = pd.read_csv(shared_data / "mouse_labyrinth" / "labyrinth_steps.csv")
    mouse = switching_goals.Mouse(moves)
    one = mouse.likelihood.log_prob({"water": 0.716, "home": 68.80, "inward": 4.179})
    assert one.sum() == pytest.approx(-8457.19, abs=0.02)
    best = {"water": np.array([-1.62, 22]), "home": 100.15, "inward": 6.614, "first": 0.654}
    best["stay"] = np.array([0.9777, 0.818])
    assert joint_log_likelihood(mouse, best) == pytest.approx(-7847.18, abs=0.02)
    paid = np.flatnonzero(moves.sort_values(["session", "bout", "step"])["reward"] > 0)
    goal = np.asarray(mouse.goal(best))
    assert [goal[paid - 3].mean(), goal[paid + 3].mean()] == pytest.approx([0.98, 0.12], abs=0.01)
    line = mouse.plot(best, bout=0).axes[0].lines[0].get_ydata()
    assert line == pytest.approx(goal[mouse.log.episode == 0])


def test_careers_and_their_wages_have_the_known_joint_maximum(shared_data):
    careers = observed_wages.Careers(pd.read_csv(shared_data / "careers" / "careers.csv"))
    tastes = [15.35393, 0.07545, -3.27536, 16.73914, 2.34895, 7.09392, -1.30733]
    slope = [
        [0.07989, 0.10714, 0.06017, -0.00394],
        [0.03208, 0.04769, 0.07989, 0.04577],
        [0.05957, 0.03324, 0.00448, 0.12823],
    ]
    best = dict(zip(observed_wages.TASTES, tastes, strict=True)) | {"noise": 2.40812}
    best |= {"level": np.array([8.46596, 8.99884, 8.43169]), "slope": np.array(slope)}
    best["sd"] = np.array([0.47394, 0.46112, 0.2987])
    with jax.enable_x64(True):
        assert float(joint_log_likelihood(careers, best)) == pytest.approx(-16_171.268, abs=0.01)
