"""The exploration phase of CATY-IRL (Lazzati et al. 2025, Algorithm 1), and the log it gives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.caty.sample_sizes import prefers_bpi
from bayes_irl.data.counts import Space
from bayes_irl.data.log import Log
from bayes_irl.exploration.collection import Collection, Explorer, Visits
from bayes_irl.exploration.optimism import (
    RFExpress,
    UniformPlay,
    reward_range,
    run_for_each_reward,
    upper_values,
)
from bayes_irl.exploration.rflin import RFLin, feature_function, linear_values
from bayes_irl.exploration.sampling import PosteriorSampling
from bayes_irl.linear_mdp.features import PairFunction
from bayes_irl.linear_mdp.rollouts import join, label_values, numbered_log
from bayes_irl.rewards.masks import legal_mask, support_of
from bayes_irl.rewards.problem import RewardProblem, pose
from bayes_irl.rewards.task import episodes
from bayes_irl.uncertainty.intervals import PerReward
from bayes_irl.uncertainty.options import Options

STRATEGIES = ("posterior", "caty", "rf-express", "bpi-ucbvi", "rflin", "uniform")
_NO_RULE = "has no stopping rule"
_UNUSED = {  # these only get a note, so that one set of options can serve several strategies
    "rflin": {"epsilon": _NO_RULE},
    "uniform": {"epsilon": _NO_RULE, "delta": _NO_RULE, "batch": "makes no plans"},
}
_NOT_USED = '{}= was not used in exploring, because "{}" {}.'
_CUT_OFF = "The environment cut off {:,} episodes before the horizon. Raise its max_episode_steps."
_OPTIMISTIC = ("bpi-ucbvi", "rflin")  # their estimate is an upper bound
_CAUSES = {"rule": "its rule", "budget": "the budget", "interrupt": "an interrupt"}
_OTHER = (
    "The log was explored for other rewards, actions or objectives, so its guarantee does not hold "
    "for this reward: explore again for it."
)


class Guarantee(NamedTuple):
    """What a run's `epsilon` speaks of, in terms that do not depend on the order of the labels."""

    choices: int  # the legal actions, summed over the logged states
    spans: PerReward
    sums: PerReward | None  # each reward's returns in one number; None for any reward of that span

    @classmethod
    def of(cls, log: Log, problem: RewardProblem) -> "Guarantee":
        task, returns = problem.task, episodes(log, problem.space, problem.task).returns
        sums = np.sin(np.arange(len(returns))) @ (returns - returns[0])
        return cls(task.allowed[0][:, log.state].sum(), np.ptp(reward_range(task), axis=0), sums)

    def covers(self, other: "Guarantee") -> Bool[np.ndarray, " reward"]:
        same = other.spans[:, None] <= self.spans * (1 + 1e-9)
        if self.sums is not None and other.sums is not None:
            same &= abs(other.sums[:, None] - self.sums) <= 1e-6 * self.spans
        return same.any(axis=1) & (self.choices == other.choices)


Estimator = Callable[[Log, RewardProblem], PerReward]
"""A strategy's own J* of each reward: line 2 of Algorithm 2 (Lazzati et al. 2025)."""


def _on_frequencies(stages: int, log: Log, problem: RewardProblem) -> PerReward:
    """Eq. 13, where so many `stages` have dynamics of their own."""
    visits = Visits(problem.space, stages)
    visits.add(log)
    return visits.optimal_return(problem.task)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExploredLog(Log):
    """A log that also says how it was collected. Pass it to `screen` as `behavior`.

    `strategy` is the one that ran. `stopped` is "rule", "budget" or "interrupt". `epsilon` is the
    accuracy reached by the strategy's own measure, infinite if it has none: J* is held to be within
    half of it. `estimates` holds its J* for each reward that it was given.
    """

    strategy: str
    horizon: int
    stopped: str
    epsilon: float
    estimates: pd.Series
    _estimator: Estimator
    _guarantee: Guarantee
    _scale: float

    def __repr__(self) -> str:
        reached = f", at epsilon {self.epsilon:.3g}" if self.epsilon < math.inf else ""
        lines = [super().__repr__(), f"Stopped by {_CAUSES[self.stopped]}{reached}."]
        if self._scale != 1:
            lines.append(f"Bonuses were scaled by {self._scale:g}: there is no PAC claim.")
        return "\n".join(lines)

    def optimal_returns(self, problem: RewardProblem) -> tuple[PerReward, list[str]]:
        """For `caty.classify`: the strategy's own J* of each reward, and a warning or ""."""
        task, mend = problem.task, "or treat the log as any other with online=False."
        plain = task.discount == 1 and not task.noise.smooth
        if task.horizon != self.horizon:
            raise InputError(f"behavior was explored with horizon={self.horizon}. Use it, {mend}")
        if self.strategy in _OPTIMISTIC and not plain:
            raise InputError(f"{self.strategy} knows no discount or entropy. Drop it, {mend}")
        covered = plain & self._guarantee.covers(Guarantee.of(self, problem))
        notes = [f"{self._warning()} {'' if known else _OTHER}".strip() for known in covered]
        return self._estimator(self, problem), notes

    def _warning(self) -> str:
        if self._scale != 1:
            return "The bonuses were scaled, so there is no PAC claim."
        if self.stopped == "rule":
            return ""
        if self.strategy in _OPTIMISTIC:
            return "Exploration did not finish, and J* includes its bonus: C may be far too high."
        return f"Exploration was stopped by {_CAUSES[self.stopped]}, not by a rule."


def explore(
    env: Any,
    *,
    horizon: int,
    episodes: int,
    strategy: str = "posterior",
    rewards: Mapping[str, Any] | None = None,
    features: Any = None,
    epsilon: float | None = None,
    delta: float = 0.05,
    seed: int = 0,
    legal: Any = None,
    bonus_scale: float = 1.0,
    batch: int | None = None,
    progress: bool | None = None,
) -> ExploredLog:
    """Play a simulator, for a log to pass as `behavior`. An interrupt returns what was collected.

    Args:
        env: An `MDP`, or a Gymnasium environment with discrete states and actions.
        horizon: The decisions in an episode.
        episodes: The most episodes to play.
        strategy: "posterior" plays drawn models. "rf-express", "bpi-ucbvi" and "rflin" are the
            paper's subroutines, "caty" picks one by the paper's rule, and "uniform" is random.
        rewards: The rewards to explore for, as in `screen`. By default, all rewards in [-1, 1].
        features: For "rflin": a function of (states, actions) or an (S, A, d) array.
        epsilon: Stop once each reward's J* is held to be within half of this. The other half of
            the error in C is left for the expert's return. "rflin" and "uniform" have no
            stopping rule, and their log says that this was not used.
        delta: The probability of error allowed in that claim.
        seed: Seeds the play and the environment.
        legal: The actions that can be played, as in `screen`.
        bonus_scale: Multiplies the subroutines' bonuses. Below 1, they carry no PAC claim.
        batch: Episodes between plans. By default, a few percent of those so far.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
    """
    options = Options(horizon=horizon, discount=1, delta=delta, seed=seed)
    delta, scale = options.delta, number(bonus_scale, "bonus_scale")
    collection = Collection(env, options, episodes, progress, epsilon, batch, numbered=True)
    space, horizon = collection.simulator.space, collection.horizon
    problem = _pose({"none": 0} if rewards is None else rewards, space, legal, horizon)
    strategy, task = _choose(strategy, rewards, features, space, delta), problem.task
    if scale != 1 and strategy in ("posterior", "uniform"):
        raise InputError(f'"{strategy}" has no bonus. Drop bonus_scale=, or use another strategy.')
    if legal is not None and strategy == "rflin":
        raise InputError('"rflin" plays every action. Drop legal=, or use another strategy.')
    given = {"epsilon": epsilon is not None, "delta": delta != 0.05, "batch": batch is not None}
    unused = _UNUSED.get(strategy, {})
    notes = [_NOT_USED.format(name, strategy, unused[name]) for name in unused if given[name]]
    if epsilon is None or "epsilon" in unused:
        collection.check_budget()

    stages = horizon if strategy == "rf-express" or collection.simulator.by_stage else 1
    span = 2 if rewards is None else np.ptp(reward_range(task), axis=0).max()
    explorer: Explorer = UniformPlay(task.allowed)
    estimator: Estimator = partial(_on_frequencies, stages)
    if strategy == "rflin":
        function = _features(features, space, horizon)
        explorer = RFLin(function, len(space.actions), horizon, collection.budget, delta, scale)
        estimator = partial(linear_values, function, space, delta, scale)
    elif strategy == "rf-express":
        explorer = RFExpress(space, task, delta, scale, span)
    elif strategy == "posterior":
        visits, reward_free = Visits(space, stages), rewards is None
        explorer = PosteriorSampling(visits, task, delta, collection.rng, reward_free)
    with collection.bar:
        if strategy == "bpi-ucbvi":
            runs, stop = run_for_each_reward(collection, problem, delta, scale)
            estimator = partial(upper_values, runs, delta, scale)
        else:
            stop = collection.run(explorer, collection.budget)

    played = join(collection.parts)
    log = numbered_log(played, space.states, space.actions, f"{strategy} exploration")
    guarantee = Guarantee.of(log, problem)
    if rewards is None or strategy not in ("posterior", "bpi-ucbvi"):
        span = np.inf if strategy in ("uniform", "rflin") else span
        guarantee = guarantee._replace(spans=np.array([span]), sums=None)
    estimates = np.zeros(0) if rewards is None else estimator(log, problem)
    if cut := played.cut_off.sum():
        notes.append(_CUT_OFF.format(cut))
    return ExploredLog(
        **vars(replace(log, declared_states=True, declared_actions=True, notes=tuple(notes))),
        strategy=strategy,
        horizon=horizon,
        stopped=stop.cause,
        epsilon=stop.epsilon,
        estimates=pd.Series(estimates, problem.names[: len(estimates)], name="optimal_return"),
        _estimator=estimator,
        _guarantee=guarantee,
        _scale=scale,
    )


def _pose(rewards: Mapping[str, Any], space: Space, legal: Any, horizon: int) -> RewardProblem:
    """A state with no legal action is taken to be an ending. Its row is only a placeholder."""
    mask = legal_mask(legal, space)
    space = replace(space, goes_on=space.goes_on & mask.any(axis=1))
    mask = mask | ~mask.any(axis=1, keepdims=True)
    return pose(rewards, space, mask, support_of(None, space), horizon=horizon, discount=None)


def _choose(strategy: str, rewards: Any, features: Any, space: Space, delta: float) -> str:
    strategy = choice(strategy, "strategy", STRATEGIES)
    if features is not None and strategy not in ("caty", "rflin"):
        raise InputError(
            f'strategy="{strategy}" takes no features. For linear dynamics, use strategy="rflin". '
            "For linear rewards, pass rewards=linear_rewards(features, weights)."
        )
    if strategy == "bpi-ucbvi" and rewards is None:
        raise InputError(
            'bpi-ucbvi explores for given rewards. Pass rewards=, or use "rf-express".'
        )
    if strategy != "caty":
        return strategy
    if features is not None:
        return "rflin"
    few = rewards is not None and prefers_bpi(len(rewards), len(space.states), delta)
    return "bpi-ucbvi" if few else "rf-express"


def _features(features: Any, space: Space, horizon: int) -> PairFunction:
    """φ over numbered states and actions; by default one-hot, under which any MDP is linear."""
    if callable(features):
        return partial(_on_labels, features, label_values(space.states))
    if features is None:
        pairs = len(space.states) * len(space.actions)
        what = f"One feature for each of {pairs:,} pairs"
        check_memory(64.0 * horizon * pairs**2, what, "Give a few features, with features=.")
        features = np.eye(pairs).reshape(*space.shape, pairs)
    function = feature_function(features, len(space.actions))
    if len(features) != len(space.states):
        raise InputError(f"features has rows for {len(features)} states. Give {len(space.states)}.")
    return function


def _on_labels(function: PairFunction, labels: np.ndarray, states: Any, actions: Any) -> Any:
    return function(labels[states], actions)
