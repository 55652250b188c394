"""The exploration phase of CATY-IRL (Lazzati et al. 2025, Algorithm 1)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.arguments import choice, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.space import Space
from bayes_irl.exploration.collection import Collection, Explorer, Outcome
from bayes_irl.exploration.explored import ExploredLog, Method, own_estimates
from bayes_irl.exploration.linear import one_hot, rflin
from bayes_irl.exploration.optimism import BPIUCBVI, RFExpress, Uniform, prefers_bpi, reward_range
from bayes_irl.exploration.sampling import PosteriorSampling, RewardFreeSampling
from bayes_irl.exploration.simulators import simulator_of
from bayes_irl.exploration.visits import Visits
from bayes_irl.linear.features import FeatureMap, feature_map
from bayes_irl.linear.rollouts import Rollouts, join, label_values, steps_of
from bayes_irl.rewards.masks import legal_mask, support_of
from bayes_irl.rewards.problem import RewardProblem, pose

STRATEGIES = ("posterior", "caty", "rf-express", "bpi-ucbvi", "rflin", "uniform")
_BYTES_PER_DECISION = 150.0
_CUT_OFF = "The environment cut off {:,} episodes before the horizon. Raise its max_episode_steps."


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
    """Play an `MDP` or a discrete Gymnasium environment, for a log to pass as `behavior`.

    The run stops after `episodes`, or once the strategy holds each reward's J* to be within
    `epsilon` / 2; the other half of the error in C is left for the expert's return. Without
    `rewards`, that must hold for all rewards in [-1, 1]. An interrupt returns what was collected.

    "posterior" plays drawn models. "rf-express", "bpi-ucbvi" and "rflin" (which takes `features`)
    are the paper's subroutines, and "caty" picks one by the paper's rule. `bonus_scale` multiplies
    their bonuses; below 1, they carry no PAC claim. A strategy plans again after each `batch` of
    episodes, by default a few percent of those so far. docs/exploration.md has the details.
    """
    horizon, episodes = whole_number(horizon, "horizon"), whole_number(episodes, "episodes")
    epsilon = None if epsilon is None else number(epsilon, "epsilon", strict=True)
    batch = None if batch is None else whole_number(batch, "batch")
    delta, scale = number(delta, "delta", most=1, strict=True), number(bonus_scale, "bonus_scale")
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    simulator = simulator_of(env, horizon, rng, numbered=True)
    space = simulator.space
    if epsilon is None:
        needed = _BYTES_PER_DECISION * episodes * horizon
        check_memory(needed, f"A log of {episodes:,} episodes", "Lower episodes=.")
    problem = _pose({"none": 0} if rewards is None else rewards, space, legal, horizon)
    chosen = _choose(strategy, rewards, features, space, delta)
    _check_options(chosen, rewards, episodes, scale, legal)
    method = Method(
        strategy=chosen,
        stages=horizon if chosen == "rf-express" or simulator.by_stage else 1,
        delta=delta,
        scale=scale,
        runs={},
        phi=_features(features, space, horizon) if chosen == "rflin" else None,
        space=space,
    )
    collection = Collection(simulator, episodes, batch, progress)
    run = _Run(method, problem, rewards is not None, horizon, episodes, epsilon)
    with collection.bar:
        if chosen == "bpi-ucbvi":
            run, outcome = run.for_each_reward(collection)
        else:
            outcome = collection.run(run.explorer(rng), episodes, epsilon)
    return run.log(join(collection.parts), outcome)


def _pose(rewards: Mapping[str, Any], space: Space, legal: Any, horizon: int) -> RewardProblem:
    """A state with no legal action is taken to be an ending. Its row is only a placeholder."""
    mask = legal_mask(legal, space)
    space = replace(space, goes_on=space.goes_on & mask.any(axis=1))
    support = support_of(None, space)
    return pose(
        rewards,
        space,
        mask | ~mask.any(axis=1, keepdims=True),
        support,
        horizon=horizon,
        discount=None,
    )


def _choose(strategy: str, rewards: Any, features: Any, space: Space, delta: float) -> str:
    strategy = choice(strategy, "strategy", STRATEGIES)
    if features is not None and strategy not in ("caty", "rflin"):
        raise InputError(
            f'strategy="{strategy}" takes no features. For linear dynamics, use strategy="rflin". '
            "For linear rewards, pass rewards=linear_rewards(features, weights)."
        )
    if strategy != "caty":
        return strategy
    if features is not None:
        return "rflin"
    few = rewards is not None and prefers_bpi(len(rewards), len(space.states), delta)
    return "bpi-ucbvi" if few else "rf-express"


def _check_options(strategy: str, rewards: Any, episodes: int, scale: float, legal: Any) -> None:
    if strategy == "bpi-ucbvi" and rewards is None:
        raise InputError(
            'bpi-ucbvi explores for given rewards. Pass rewards=, or use "rf-express".'
        )
    if strategy == "bpi-ucbvi" and episodes < len(rewards):
        raise InputError(
            f"bpi-ucbvi runs once for each reward. Give episodes={len(rewards)} or more."
        )
    if strategy in ("posterior", "uniform") and scale != 1:
        raise InputError(f'strategy="{strategy}" has no bonus. Drop bonus_scale=.')
    if strategy == "rflin" and legal is not None:
        raise InputError("rflin plays every action. Drop legal=, or use another strategy.")


def _features(features: Any, space: Space, horizon: int) -> FeatureMap:
    """φ over numbered states and actions. A user's function sees their labels."""
    if not callable(features):
        table = one_hot(*space.shape, horizon) if features is None else features
        phi = feature_map(table, len(space.actions))
        if len(table) != len(space.states):
            raise InputError(
                f"features has rows for {len(table)} states. Give {len(space.states)}."
            )
        return phi
    return FeatureMap(_Labelled(features, space), len(space.actions))


@dataclass(frozen=True, eq=False)
class _Labelled:
    function: Any
    space: Space

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> Any:
        return self.function(label_values(self.space.states[states]), actions)


@dataclass(frozen=True, eq=False)
class _Run:
    """A call of `explore`, after checking. Unless `rewarded`, the problem's reward is a blank."""

    method: Method
    problem: RewardProblem
    rewarded: bool
    horizon: int
    budget: int
    epsilon: float | None

    def explorer(self, rng: np.random.Generator) -> Explorer:
        method, task, allowed = self.method, self.problem.task, self.problem.task.allowed[0]
        if method.strategy == "uniform":
            return Uniform(allowed)
        if method.phi is not None:
            return rflin(method.phi, self.horizon, self.budget, method.delta, method.scale)
        if method.strategy == "rf-express":
            span = np.ptp(reward_range(task), axis=0).max() if self.rewarded else 2
            return RFExpress(method.space, allowed, self.horizon, method.delta, method.scale, span)
        sampling = PosteriorSampling if self.rewarded else RewardFreeSampling
        return sampling(Visits(method.space, method.stages), task, method.delta, rng)

    def for_each_reward(self, collection: Collection) -> tuple["_Run", Outcome]:
        """BPI-UCBVI's runs. Each has an equal share of the episodes that are left."""
        method, names = self.method, list(map(str, self.problem.names))
        runs, outcomes, spent = dict.fromkeys(names, slice(0)), [], 0
        for reward, name in enumerate(names):
            delta, share = method.delta / len(names), (self.budget - spent) // (len(names) - reward)
            explorer = BPIUCBVI(method.space, self.problem.task, reward, delta, method.scale)
            outcomes.append(outcome := collection.run(explorer, share, self.epsilon))
            runs[name] = slice(spent, spent := spent + outcome.episodes)
            if outcome.stopped == "interrupt":
                break
        stopped = max((o.stopped for o in outcomes), key=["rule", "budget", "interrupt"].index)
        joint = Outcome(spent, stopped, max(o.epsilon for o in outcomes))
        return replace(self, method=replace(method, runs=runs)), joint

    def log(self, played: Rollouts, outcome: Outcome) -> ExploredLog:
        steps, method = steps_of(played), self.method
        estimates = own_estimates(method, played, self.problem) if self.rewarded else np.zeros(0)
        names = self.problem.names[: len(estimates)]
        return ExploredLog(
            states=method.space.states,
            actions=method.space.actions,
            episodes=pd.RangeIndex(len(played), name="episode"),
            **steps._asdict(),
            row=np.arange(len(steps.state)),
            source=f"{method.strategy} exploration",
            declared_states=True,
            declared_actions=True,
            notes=(_CUT_OFF.format(cut),) if (cut := played.cut_off.sum()) else (),
            strategy=method.strategy,
            horizon=self.horizon,
            stopped=outcome.stopped,
            epsilon=outcome.epsilon,
            estimates=pd.Series(estimates, names, name="optimal_return"),
            _method=method,
        )
