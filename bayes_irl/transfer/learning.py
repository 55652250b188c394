"""Uniform Sampling IRL and TRAVEL (Ramponi et al. 2021, Algorithms 1 and 2), and a Bayesian kin."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bayes_irl._util.arguments import choice, number, whole_number
from bayes_irl._util.errors import InputError, require
from bayes_irl.mdp.known import MDP
from bayes_irl.transfer import sources
from bayes_irl.transfer.allocation import Counts, Pruning, allocate, spread_evenly
from bayes_irl.transfer.bounds import error_scale
from bayes_irl.transfer.choices import NAMES
from bayes_irl.transfer.feasible import Chooser, FeasibleSet
from bayes_irl.transfer.learned import Learned, Setting
from bayes_irl.transfer.world import World, checked_discounts

_STRATEGIES = ("uniform", "travel", "posterior")
_LEAST_GROWTH = 0.05
_MOST_SAMPLES = 10**15  # counts stay exact as floats


def learn(
    source: MDP | Callable[[int, int, int, np.random.Generator], Any],
    expert: Any,
    target: MDP,
    *,
    discount: float,
    target_discount: float | None = None,
    strategy: str = "travel",
    irl: str | Chooser = "max-gap",
    prune: bool = True,
    epsilon: float | None = None,
    budget: int | None = None,
    delta: float = 0.1,
    seed: int = 0,
    state_only: bool = True,
    batch: int | None = None,
    callback: Callable[[Learned], Any] | None = None,
) -> Learned:
    """Sample `source`, and choose a reward in [0, 1] that explains `expert`, for use in `target`.

    `source` is an MDP, or a function (state, action, size, rng) that returns `size` next states.
    `expert` is (S, A) probabilities, (S,) actions, or a function from a state to its one action.
    Sampling stops when the bound on the target's Q error reaches `epsilon`, or at `budget`.

    `strategy` is "uniform", "travel" or "posterior", and `prune` lets TRAVEL ignore policies that
    look bad in the target. `irl` and `state_only` are those of `FeasibleSet.choose`. A round takes
    `batch` samples, by default up to as many as all before it, and then calls `callback`.
    """
    discount, target_discount = checked_discounts(discount, target_discount)
    world = World.of(target, target_discount, "target").endless("target")
    if callable(source):
        known, sample = None, sources.from_function(source)
    else:
        known = _known_source(source, discount, world)
        sample = sources.from_world(known)
    goal, budget = _checked_limits(epsilon, budget, math.prod(world.shape))
    batch = None if batch is None else whole_number(batch, "batch")
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    actions = [expert(state) for state in range(world.shape[0])] if callable(expert) else expert
    setting = Setting(
        expert=world.checked_policy(actions, "expert"),
        discount=discount,
        target=world,
        strategy=choice(strategy, "strategy", _STRATEGIES),
        irl=irl if callable(irl) else choice(irl, "irl", NAMES),
        state_only=state_only,
        delta=number(delta, "delta", most=1, strict=True),
    )
    if strategy != "uniform":
        require("cvxpy", "transfer")
    prune = prune and strategy == "travel"

    now = Learned(setting, sample(np.ones(world.shape, int), rng), _next_seed(rng))
    while True:
        if callback is not None:
            callback(now)
        if now.epsilon <= goal or now.samples >= budget:
            break
        pruning = _pruning(now) if prune else None
        size = min(batch or _batch(now, goal), budget - now.samples)
        tally = now._tally + sample(_allocation(now, size, pruning), rng)
        now = Learned(setting, tally, _next_seed(rng), pruning, now._rounds)
    for doubt in _doubts(now, known, prune):
        warnings.warn(doubt, stacklevel=2)
    return now


def _known_source(source: MDP, discount: float, target: World) -> World:
    world = World.of(source, discount, "source").endless("source")
    if world.shape != target.shape:
        raise InputError(
            f"source has (states, actions) = {world.shape}, and target has {target.shape}. "
            "Number the same states and actions in both."
        )
    return world


def _checked_limits(epsilon: float | None, budget: int | None, pairs: int) -> tuple[float, int]:
    if epsilon is None and budget is None:
        raise InputError("Say when to stop: give epsilon=, budget= or both.")
    if budget is not None and whole_number(budget, "budget", most=_MOST_SAMPLES) < pairs:
        raise InputError(f"budget must be at least {pairs}, to sample each pair once.")
    goal = 0.0 if epsilon is None else number(epsilon, "epsilon", strict=True)
    return goal, _MOST_SAMPLES if budget is None else int(budget)


def _next_seed(rng: np.random.Generator) -> int:
    """A round's own seed, so that looking at its reward or posterior changes no later sample."""
    return int(rng.integers(2**32))


def _batch(now: Learned, goal: float) -> int:
    """Half of what ε ∝ 1 / √samples says is missing, and at most the samples so far."""
    growth = 1.0 if now.epsilon > 2 * goal else min(((now.epsilon / goal) ** 2 - 1) / 2, 1)
    return max(now.counts.size, int(now.samples * max(growth, _LEAST_GROWTH)))


def _pruning(now: Learned) -> Pruning | None:
    """TRAVEL's limit on a policy's loss under the current reward, if some policy breaks it."""
    target, allowance = now._setting.target, 4 * now.epsilon
    if allowance >= 1 / (1 - target.discount):
        return None
    gaps = target.solve(now.reward).gaps.clip(0)
    return Pruning(gaps, allowance) if target.solve(gaps).values.max() > allowance else None


def _allocation(now: Learned, batch: int, pruning: Pruning | None) -> Counts:
    setting, counts = now._setting, now.counts
    if setting.strategy == "uniform":
        return spread_evenly(counts, batch)
    if setting.strategy == "travel":
        scale = error_scale(counts, setting.discount, setting.delta)
    else:
        scale = now._worst.reward_errors * np.sqrt(counts)
    return allocate(setting.target, counts, scale, batch, pruning)


def _doubts(found: Learned, source: World | None, prune: bool) -> Iterator[str]:
    setting = found._setting
    if found.degenerate:
        yield (
            "The reward is degenerate: every policy is optimal for it in the estimated source. "
            "Take more samples, or pass state_only=False if rewards may depend on the action."
        )
    if found.samples >= _MOST_SAMPLES:
        yield f"Sampling stopped at {_MOST_SAMPLES:.0e} samples, with epsilon {found.epsilon:.3g}."
    if not prune:
        return
    pruned = found.history["pruned"].any()
    effect = (
        "Pruning relied on it, so epsilon has no guarantee. Pass prune=False."
        if pruned
        else "No policy was pruned, so epsilon holds. Pass prune=False to keep it so."
    )
    if source is None and pruned:
        yield f"Assumption 4.1 cannot be tested on a source function. {effect}"
    if source is not None:
        here, there = (FeasibleSet._of(side, setting.expert) for side in (source, setting.target))
        if not here.within(there):
            yield (
                "Assumption 4.1 fails: rewards that explain the expert in the source disagree on "
                f"what to do in the target. {effect}"
            )
