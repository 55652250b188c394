"""Simulated experts who are not one logit planner, with their exact counterfactuals."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special, stats

import bayes_irl as birl

COST = "-theta*state*(action == 0) - rc*(action == 1)"


def gumbel(q):
    """Each noise takes values over (state, action) to the expected maximum and the policy."""
    return special.logsumexp(q, axis=1), special.softmax(q, axis=1)


def binary(shock, partial_mean):
    """From the difference of the two shocks, and its E[x; x > -gap]."""

    def noise(q):
        gap = q[:, 1] - q[:, 0]
        p = shock.cdf(gap)
        return q[:, 0] + gap * p + partial_mean(gap), np.column_stack([1 - p, p])

    return noise


_NORMAL, _STUDENT = stats.norm(scale=np.pi / np.sqrt(3)), stats.t(3, scale=1.25)
normal = binary(_NORMAL, lambda gap: _NORMAL.var() * _NORMAL.pdf(gap))
student = binary(_STUDENT, lambda gap: (3 * 1.25**2 + gap**2) / 2 * _STUDENT.pdf(gap))


def noiseless(q):
    return q.max(axis=1), np.eye(q.shape[1])[q.argmax(axis=1)]


@dataclass(frozen=True, eq=False)
class World:
    """What a row of `moves` lacks of 1 ends the episode. `reward` takes the state, then `truth`."""

    moves: np.ndarray  # over (state, action, next state)
    start: np.ndarray
    reward: object
    formula: str
    truth: dict
    episodes: int
    length: int
    discount: float = 0.95
    horizon: int | None = None
    outcomes: dict = field(
        default_factory=lambda: {"action == 1": lambda s, a: a == 1, "state": lambda s, a: s}
    )

    @cached_property
    def mdp(self):
        """Any ending is one more state."""
        ends = 1 - self.moves.sum(axis=2, keepdims=True)
        if ends.max() < 1e-9:
            return birl.MDP(self.moves, self.start)
        moves = np.pad(np.concatenate([self.moves, ends], axis=2), ((0, 1), (0, 0), (0, 0)))
        moves[-1, :, -1] = 1
        return birl.MDP(moves, np.append(self.start, 0), terminal=[len(self.start)])


def wearing(states, truth, episodes, length, steps=(0.35, 0.5, 0.15)):
    """A machine to keep or replace."""
    state, moves = np.arange(states), np.zeros((states, 2, states))
    for step, probability in enumerate(steps):
        np.add.at(moves, (state, 0, np.minimum(state + step, states - 1)), probability)
        moves[:, 1, step] = probability

    def reward(state, theta, rc):
        return np.column_stack([-theta * state, np.full(len(state), -rc)])

    truth = dict(zip(("theta", "rc"), truth, strict=True))
    return World(moves, 1.0 * (state == 0), reward, COST, truth, episodes, length)


def job_search():
    offers = np.array([0.3, 0.25, 0.2, 0.12, 0.08, 0.05])
    moves = np.stack([0.7 * offers + 0.3 * np.eye(6), np.zeros((6, 6))], axis=1)
    return World(
        moves,
        offers,
        lambda state, theta, rc: np.column_stack([np.full(len(state), -rc), theta * state]),
        "theta*state*(action == 1) - rc*(action == 0)",
        {"theta": 1.5, "rc": 0.8},
        episodes=600,
        length=8,
        discount=1.0,
        horizon=8,
        outcomes={"action == 0": lambda s, a: a == 0, "state*(action == 1)": lambda s, a: s * a},
    )


def with_repairs():
    """A third action takes the machine half way back."""
    two = wearing(12, (0.25, 5.0), 80, 30)
    repaired = two.moves[np.arange(12) // 2, :1]
    return replace(
        two,
        moves=np.concatenate([two.moves, repaired], axis=1),
        reward=lambda state, theta, rc, fix: np.c_[two.reward(state, theta, rc), 0 * state - fix],
        formula=f"{COST} - fix*(action == 2)",
        truth=two.truth | {"fix": 3.5},
    )


def curved():
    """The cost of wear is a power of it."""
    line = wearing(20, (1.0, 6.0), 100, 40)
    return replace(
        line,
        reward=lambda state, theta, rc, power: line.reward(((state + 1) / 10) ** power, theta, rc),
        formula=COST.replace("state", "((state + 1)/10)**power"),
        truth=line.truth | {"power": 1.5},
    )


def prize(gap=0.3, states=12):
    """A prize that acts through where three actions lead, which differ in a share `gap`."""
    rng = np.random.default_rng(0)
    shared = rng.dirichlet(np.ones(states), (states, 1))
    return World(
        (1 - gap) * shared + gap * rng.dirichlet(np.full(states, 0.3), (states, 3)),
        np.ones(states) / states,
        lambda state, theta, rc: theta * (state[:, None] < 4) - rc * (np.arange(3) == 1),
        "theta*(state < 4) - rc*(action == 1)",
        {"theta": 10.0, "rc": 1.0},
        episodes=300,
        length=30,
        discount=0.9,
        outcomes={"action == 1": lambda s, a: a == 1, "state < 4": lambda s, a: s < 4},
    )


WORLDS = {
    "engine": wearing(20, (0.1, 6.0), 100, 40),
    "machine": wearing(8, (0.4, 4.0), 40, 30),
    "search": job_search(),
    "repairs": with_repairs(),
    "fleet": wearing(200, (0.01, 6.0), 100, 40, steps=np.full(17, 1 / 17)),
    "curved": curved(),
    "prize": prize(),
}


@dataclass(frozen=True, eq=False)
class Experts:
    """`people` has each kind's share, and its factors on theta and rc. Slips are not foreseen."""

    world: World
    people: tuple = ((1.0, 1.0, 1.0),)
    noise: object = gumbel
    slip: float = 0.0
    power: float = 1.0  # of the state in the true reward, about its middle
    discount: float | None = None  # the true one
    mood: float = 0.0  # a hidden liking or dislike of action 1, which turns in a tenth of the steps

    @cached_property
    def process(self):
        """The moves and the start, over moods and states."""
        moods = np.array([[0.9, 0.1], [0.1, 0.9]]) if self.mood else np.eye(1)
        moves = np.einsum("mn,sat->msant", moods, self.world.moves)
        start = np.tile(self.world.start, len(moods)) / len(moods)
        return moves.reshape(len(start), -1, len(start)), start

    def plan(self, values):
        """The policy over (stage, mood and state, action), by Newton's method if it has no end."""
        world, (moves, start) = self.world, self.process
        middle, discount = len(world.start) / 2, self.discount or world.discount
        reward = world.reward(middle * (np.arange(2 * middle) / middle) ** self.power, **values)
        liking = self.mood * (np.arange(reward.shape[1]) == 1)
        reward = np.vstack([reward + liking, reward - liking])[: len(start)]
        value, stages = np.zeros(len(start)), []
        for _ in range(world.horizon or 15):
            best, policy = self.noise(reward + discount * moves @ value)
            chain = discount * np.einsum("sa,sat->st", policy, moves) * (world.horizon is None)
            value = value + np.linalg.solve(np.eye(len(start)) - chain, best - value)
            stages.insert(0, (1 - self.slip) * policy + self.slip / policy.shape[1])
        return np.array(stages[: world.horizon or 1])

    def plans(self, **factors):
        truth = {name: x * factors.get(name, 1) for name, x in self.world.truth.items()}
        own = ({"theta": truth["theta"] * a, "rc": truth["rc"] * b} for _, a, b in self.people)
        return np.array([self.plan(truth | values) for values in own])

    @cached_property
    def logged(self):
        return self.plans()

    def outcomes(self, plans):
        """Sums over the horizon, or else means in the long run."""
        (moves, start), world, visits = self.process, self.world, 0
        for (share, *_), plan in zip(self.people, plans, strict=True):
            mass = start
            for policy in plan:
                chain = np.einsum("sa,sat->st", policy, moves)
                mass = mass if world.horizon else start @ np.linalg.matrix_power(chain, 2**14)
                visits, mass = visits + share * mass[:, None] * policy, mass @ chain
        state, action = np.indices(visits.shape)
        return [
            (visits * f(state % len(world.start), action)).sum() for f in world.outcomes.values()
        ]

    def change(self, **factors):
        """In each outcome, if everybody's parameters are multiplied by the factors."""
        return np.subtract(self.outcomes(self.plans(**factors)), self.outcomes(self.logged))

    def log(self, seed, episodes=None):
        world, (moves, start), rng = self.world, self.process, np.random.default_rng(seed)
        who, states, rows = np.arange(episodes or world.episodes), len(world.start), []
        kind = rng.choice(len(self.people), len(who), p=[share for share, *_ in self.people])
        state = rng.choice(len(start), len(who), p=start)

        def drawn(probability):
            return (probability.cumsum(axis=1) < rng.random((len(who), 1))).sum(axis=1)

        for step in range(world.length):
            action = drawn(self.logged[kind[who], min(step, self.logged.shape[1] - 1), state])
            later = drawn(moves[state, action])
            ends = later == len(start)
            rows.append(np.c_[who, 0 * who + step, state % states, action, later % states, ends])
            who, state = who[~ends], later[~ends]
        names = ["episode", "step", "state", "action", "next_state", "ends"]
        frame = pd.DataFrame(np.concatenate(rows), columns=names)
        frame.loc[frame["ends"] == 1, "next_state"] = states
        return birl.read_log(frame, step="step", next_state="next_state", terminated="ends")

    def inferred(self, log, **options):
        world = self.world
        given = {"discount": world.discount, "horizon": world.horizon, "model": world.mdp}
        return birl.infer(log, world.formula, parameters=list(world.truth), **given | options)

    def halved(self, found, name="rc", **options):
        """The what-if of half that parameter."""
        outcomes, over = self.world.outcomes, "episode" if self.world.horizon else "long-run"
        changed = {name: f"{name}/2"}
        return found.what_if(
            {x: x for x in outcomes}, parameters=changed, over=over, **options
        ).table


def lognormal(sd_theta, sd_rc):
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    tastes = list(zip(weights / weights.sum(), nodes, strict=True))
    return tuple(
        (u * v, np.exp(sd_theta * x), np.exp(sd_rc * y)) for u, x in tastes for v, y in tastes
    )


TWO_TYPES = ((0.4, 1.0, 0.6), (0.6, 1.0, 1.3))
KINDS = {
    "logit": {},
    "types": {"people": TWO_TYPES},
    "continuous": {"people": lognormal(0.3, 0.25)},
    "slips": {"slip": 0.06},
    "probit": {"noise": normal},
    "all": {"people": TWO_TYPES, "slip": 0.03, "noise": normal},
    "three": {"people": tuple((1 / 3, 1.0, cost / 4) for cost in (2.5, 4, 5.5))},
    "student": {"noise": student},
    "hard-slips": {"noise": noiseless, "slip": 0.1},
    "shape": {"power": 2.0},
    "serial": {"mood": 1.5},
    "myopic": {"discount": 0.8},
}


def cell(name):
    """A world and a kind of experts, as in "engine/types"."""
    world, kind = name.split("/")
    return Experts(WORLDS[world], **KINDS[kind])
