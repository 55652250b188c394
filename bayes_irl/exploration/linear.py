"""Least-squares value iteration in a linear MDP, and exploration in the style of RFLin.

If p_h(· | s, a) = φ(s, a)·μ_h, the mean of any next value is linear in φ. So each stage is one
ridge regression over the logged rows, and values are needed at the logged states alone:

    Λ = λ I + Σ φ φᵀ,   w = Λ⁻¹ Σ φ (V_{h+1}(s') - m),   Q_h = r_h + m + φ·w + β |φ|_{Λ⁻¹}

m is the rows' mean of V_{h+1}(s'), so that a constant added to the reward changes no shortfall.
This is a variant of Wagenmaker et al.'s (2022) algorithm, and carries no PAC claim.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.limits import check_memory
from bayes_irl.exploration.collection import Advice, Collection
from bayes_irl.exploration.simulators import simulator_of
from bayes_irl.linear.features import FeatureMap, Features, Paid, States, feature_map
from bayes_irl.linear.rollouts import Rollouts, join

_TIE = 1e-9


class Fit(NamedTuple):
    """Regressions of several values on the same features."""

    offset: Float[np.ndarray, " value"]
    weights: Float[np.ndarray, "feature value"]

    def at(self, features: Float[np.ndarray, "*pair feature"]) -> Float[np.ndarray, "*pair value"]:
        return self.offset + np.tensordot(features, self.weights, 1)


@dataclass(frozen=True, eq=False)
class Stage:
    """The states met at one stage, and the transitions from them.

    `following` is a row's place among the next stage's states, or -1 if nothing more is earned.
    `features` have been divided by `unit`, which puts them in the unit ball.
    """

    states: States
    features: Features
    unit: Float[np.ndarray, " feature"]
    episode: Int[np.ndarray, " row"]
    state: Int[np.ndarray, " row"]
    action: Int[np.ndarray, " row"]
    following: Int[np.ndarray, " row"]
    ridge: float = 1.0

    def keeping(self, rows: Bool[np.ndarray, " row"]) -> "Stage":
        names = ("episode", "state", "action", "following")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @cached_property
    def _played(self) -> tuple[Float[np.ndarray, "pair feature"], sparse.csr_array]:
        """The features of each distinct pair, and which rows played it."""
        actions, row = self.features.shape[1], np.arange(len(self.state))
        pairs, pair = np.unique(self.state * actions + self.action, return_inverse=True)
        merge = sparse.csr_array((np.ones(len(row)), (pair, row)), (len(pairs), len(row)))
        return self.features[pairs // actions, pairs % actions], merge

    @cached_property
    def gram(self) -> Float[np.ndarray, "feature feature"]:
        design, merge = self._played
        return (design.T * np.diff(merge.indptr)) @ design + self.ridge * np.eye(len(self.unit))

    @cached_property
    def inverse(self) -> Float[np.ndarray, "feature feature"]:
        return np.linalg.inv(self.gram)

    def reached(self, later: Float[np.ndarray, "state value"]) -> Float[np.ndarray, "row value"]:
        return np.concatenate([later, np.zeros((1, later.shape[1]))])[self.following]

    def regress(self, target: Float[np.ndarray, "row value"]) -> Fit:
        (design, merge), offset = self._played, target.sum(axis=0) / max(len(target), 1)
        return Fit(offset, self.inverse @ (design.T @ (merge @ (target - offset))))

    def residuals(self, target: Float[np.ndarray, "row value"]) -> Float[np.ndarray, "row value"]:
        """Enlarged by each row's leverage, so that they vary as much as the noise does."""
        design, merge = self._played
        errors = target - merge.T @ self.regress(target).at(design)
        return errors / np.sqrt(1 - merge.T @ self.leverage(design))[:, None]

    def leverage(self, features: Float[np.ndarray, "*pair feature"]) -> Float[np.ndarray, "*pair"]:
        """|φ|² in the norm of Λ⁻¹: 1 / (n + λ) for a one-hot feature seen n times."""
        return (np.tensordot(features, self.inverse, 1) * features).sum(axis=-1)


def _unit(features: Sequence[Features]) -> Float[np.ndarray, " feature"]:
    """Divisors that make the ridge indifferent to the units of each feature."""
    largest = np.max([abs(part).max(axis=(0, 1), initial=0) for part in features], axis=0)
    largest[largest == 0] = 1
    norm = max(((part / largest) ** 2).sum(axis=-1).max(initial=0) for part in features)
    return largest * math.sqrt(max(norm, 1))


def stages_of(played: Rollouts, phi: FeatureMap, ridge: float = 1.0) -> list[Stage]:
    """The stages that some episode reached. A table of features is read once for each state."""
    met, place = [], np.full((len(played), played.horizon + 1), -1)
    for stage in range(played.length.max()):
        alive = played.length > stage
        states, at = played.states[alive, stage], np.arange(alive.sum())
        if phi.tabular and states.ndim == 1:
            states, at = np.unique(states, return_inverse=True)
        place[alive, stage] = at
        met.append(states)
    features = [phi(states) for states in met]
    unit, stages = _unit(features), []
    for stage, (states, part) in enumerate(zip(met, features, strict=True)):
        rows = np.flatnonzero(played.length - played.cut_off > stage)
        moves = place[rows, stage], played.actions[rows, stage], place[rows, stage + 1]
        stages.append(Stage(states, part / unit, unit, rows, *moves, ridge))
    return stages


def bonus_width(features: int, horizon: int, episodes: int, delta: float) -> float:
    """RFLin's β for rewards in [0, 1], with its unknown constant set to 1."""
    size = features * math.log(1 + features * horizon * episodes)
    return horizon * math.sqrt(size + math.log(horizon / delta))


def plan_linear(
    stages: Sequence[Stage],
    paid: Sequence[Paid],
    bounds: Float[np.ndarray, "2 reward"],
    width: float = 0,
    arrival: Sequence[Float[np.ndarray, "row reward"]] | None = None,
) -> tuple[Float[np.ndarray, " reward"], list[Float[np.ndarray, "state action reward"]]]:
    """The value of the start (Lazzati et al. 2025, Eq. 14), and each stage's Q before clipping.

    `bounds` is the range of one step's reward, and `width` is β for a range of 1. `arrival`
    is the part of a reward that needs the outcome.
    """
    least, most = bounds
    values, worths = np.zeros((0, len(least))), []
    for index, stage in reversed(list(enumerate(stages))):
        target = stage.reached(values) + (0 if arrival is None else arrival[index])
        bonus = width * (most - least) * np.sqrt(stage.leverage(stage.features))[..., None]
        worths.append(paid[index] + stage.regress(target).at(stage.features) + bonus)
        left = len(stages) - index
        values = np.clip(worths[-1].max(axis=1), left * least, left * most)
    return values[stages[0].state].mean(axis=0), worths[::-1]


class RFLin:
    """Plans optimistically for the reward min(1, φᵀ Λ⁻¹ φ), at all stages at once."""

    growth = 0.05

    def __init__(self, phi: FeatureMap, width: Callable[[int], float]) -> None:
        self.phi, self.width = phi, width
        self.parts: list[Rollouts] = []

    def observe(self, played: Rollouts) -> None:
        self.parts = [join([*self.parts, played])]

    def advise(self, target: float) -> Advice:
        stages = stages_of(self.parts[0], self.phi) if self.parts else []
        fits: dict[int, Fit] = {}
        values = np.zeros((0, 1))

        def worth(index: int, features: Features) -> Float[np.ndarray, "state action"]:
            novelty = stages[index].leverage(features)
            bonus = self.width(features.shape[-1]) * np.sqrt(novelty)
            return np.minimum(novelty, 1) + fits[index].at(features)[..., 0] + bonus

        for index, stage in reversed(list(enumerate(stages))):
            fits[index] = stage.regress(stage.reached(values))
            best = worth(index, stage.features).max(axis=1, keepdims=True)
            values = np.clip(best, 0, len(stages) - index)

        def rule(index: int, states: States) -> Bool[np.ndarray, "state action"]:
            if index >= len(stages):
                return np.ones((len(states), self.phi.actions), bool)
            found = worth(index, self.phi(states) / stages[index].unit)
            return found >= found.max(axis=1, keepdims=True) - _TIE

        return Advice(rule)


def rflin(phi: FeatureMap, horizon: int, episodes: int, delta: float, scale: float) -> RFLin:
    return RFLin(phi, lambda size: scale * bonus_width(size, horizon, episodes, delta / 2))


def one_hot(states: int, actions: int, horizon: int) -> Features:
    """The features under which every finite MDP is linear."""
    pairs = states * actions
    what = f"One feature for each of {pairs:,} pairs"
    check_memory(32.0 * horizon * pairs**2, what, "Give a few features, with features=.")
    return np.eye(pairs).reshape(states, actions, pairs)


def explore_linear(
    env: Any,
    *,
    features: Any,
    horizon: int,
    episodes: int,
    bonus_scale: float = 1.0,
    delta: float = 0.05,
    seed: int = 0,
    progress: bool | None = None,
) -> Rollouts:
    """Explore a linear MDP for `screen_linear`, with no table over its states.

    `env` is an `MDP`, or a Gymnasium environment with discrete actions and any array of numbers
    as its observation. `features(states, actions)` takes an array of each, with actions numbered
    from 0, and gives a row for each pair. An (S, A, d) array will also do. The run spends all its
    `episodes`, and an interrupt returns those that were finished.
    """
    horizon, episodes = whole_number(horizon, "horizon"), whole_number(episodes, "episodes")
    delta, scale = number(delta, "delta", most=1, strict=True), number(bonus_scale, "bonus_scale")
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    simulator = simulator_of(env, horizon, rng, numbered=False)
    phi = feature_map(features, simulator.action_count)
    collection = Collection(simulator, episodes, None, progress)
    with collection.bar:
        outcome = collection.run(rflin(phi, horizon, episodes, delta, scale), episodes, None)
    return replace(join(collection.parts), action_count=phi.actions, stopped=outcome.stopped)
