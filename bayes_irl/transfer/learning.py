"""Uniform Sampling IRL and TRAVEL (Ramponi et al. 2021, Algorithms 1 and 2), and a Bayesian kin."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bayes_irl._util.arguments import choice, flag, number, whole_number
from bayes_irl._util.errors import InputError, require
from bayes_irl.data.log import Log
from bayes_irl.dynamics.known import MDP
from bayes_irl.transfer import sources
from bayes_irl.transfer.allocation import Pruning, allocate, spread_evenly
from bayes_irl.transfer.bounds import error_scale
from bayes_irl.transfer.choices import NAMES
from bayes_irl.transfer.cone import Cone
from bayes_irl.transfer.discounted import (
    DiscountedMDP,
    Moves,
    Visits,
    checked_discounts,
    discounted,
)
from bayes_irl.transfer.feasible import Chooser, FeasibleSet
from bayes_irl.transfer.learned import Learned, Setting
from bayes_irl.transfer.posterior import variation_scale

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

    Args:
        source: An MDP, or a function (state, action, size, rng) that returns `size` next states.
        expert: (S, A) probabilities, (S,) actions, or a function from a state to its one action.
        target: The known MDP in which the reward will be used.
        discount: The expert's discount.
        target_discount: The discount in the target. By default, the expert's.
        strategy: "uniform", "travel" or "posterior".
        irl: How one feasible reward is picked: see `FeasibleSet.choose`.
        prune: Whether "travel" may ignore policies that look bad in the target. The other
            strategies never do.
        epsilon: Stop when the bound on the target's Q error reaches this.
        budget: Stop at this many samples. Give this, `epsilon` or both.
        delta: The probability with which the bound may be wrong.
        seed: The same seed gives the same result.
        state_only: Whether the reward ignores the action.
        batch: The samples in a round. By default, up to as many as in all rounds before it.
        callback: A function that gets the result so far after each round.
    """
    if isinstance(source, Log) or isinstance(expert, Log):
        raise InputError("learn samples a simulator. For a log, call from_log(expert, target).")
    discount, target_discount = checked_discounts(discount, target_discount)
    model = discounted(target, target_discount, "target").endless("target")
    if callable(source):
        known, sample = None, sources.from_function(source)
    else:
        known = _known_source(source, discount, model)
        sample = sources.from_model(known)
    goal, budget = _checked_limits(epsilon, budget, math.prod(model.shape))
    batch = None if batch is None else whole_number(batch, "batch")
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    actions = [expert(state) for state in range(model.shape[0])] if callable(expert) else expert
    setting = Setting(
        expert=model.checked_policy(actions, "expert"),
        discount=discount,
        target=model,
        strategy=choice(strategy, "strategy", _STRATEGIES),
        irl=irl if callable(irl) else choice(irl, "irl", NAMES),
        state_only=flag(state_only, "state_only"),
        delta=number(delta, "delta", most=1, strict=True),
    )
    if strategy != "uniform":
        require("cvxpy", "transfer")
    if not (callback is None or callable(callback)):
        raise InputError("callback must be a function, which gets the result after each round.")
    prune = flag(prune, "prune") and strategy == "travel"

    model.check_room(model.shape[0])
    moves = sample(np.ones(model.shape, int), rng)
    now, rounds = Learned(setting, moves, _next_seed(rng)), []
    pruning = None
    while True:
        if callback is not None:
            callback(now)
        if now.epsilon <= goal or now.samples >= budget:
            break
        rounds.append((now.samples, now.epsilon, pruning is not None))
        pruning = _pruning(now, model) if prune else None
        size = min(batch or _batch(now, goal), budget - now.samples)
        moves = moves + sample(_allocation(setting, moves, size, pruning), rng)
        now = Learned(setting, moves, _next_seed(rng), pruning, tuple(rounds))
    for doubt in _doubts(now, setting, known, prune):
        warnings.warn(doubt, stacklevel=2)
    return now


def _known_source(source: MDP, discount: float, target: DiscountedMDP) -> DiscountedMDP:
    model = discounted(source, discount, "source").endless("source")
    if model.shape != target.shape:
        raise InputError(
            f"source has (states, actions) = {model.shape}, and target has {target.shape}. "
            "Number the same states and actions in both."
        )
    return model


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


def _pruning(now: Learned, target: DiscountedMDP) -> Pruning | None:
    """TRAVEL's limit on a policy's loss under the current reward, if some policy breaks it."""
    allowance = 4 * now.epsilon
    if allowance >= 1 / (1 - target.discount):
        return None
    gaps = target.solve(now.reward).gaps.clip(0)
    return Pruning(gaps, allowance) if target.solve(gaps).values.max() > allowance else None


def _allocation(setting: Setting, moves: Moves, batch: int, pruning: Pruning | None) -> Visits:
    counts = moves.sum(axis=2)
    if setting.strategy == "uniform":
        return spread_evenly(counts, batch)
    if setting.strategy == "travel":
        scale = error_scale(counts, setting.discount, setting.delta)
    else:
        scale = variation_scale(moves)
    return allocate(setting.target, counts, scale, batch, pruning)


def _transferable(source: DiscountedMDP, setting: Setting) -> bool:
    """Assumption 4.1: some one policy is optimal in the target for every feasible reward.

    For rewards of the pair, that can only be the expert's. For rewards of the state, it is the
    target's optimal policy for any reward in the interior of the set.
    """
    target = setting.target
    here = FeasibleSet(source.mdp, setting.expert, discount=source.discount)
    if here.within(FeasibleSet(target.mdp, setting.expert, discount=target.discount)):
        return True
    if not setting.state_only or callable(setting.irl):
        return False
    cone = Cone(source, setting.expert, state_only=True)
    policy = target.greedy(cone.reward(cone.interior()))
    return here.within(FeasibleSet(target.mdp, policy, discount=target.discount), state_only=True)


def _doubts(
    found: Learned, setting: Setting, source: DiscountedMDP | None, prune: bool
) -> Iterator[str]:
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
    if source is not None and not _transferable(source, setting):
        yield (
            "Assumption 4.1 fails: rewards that explain the expert in the source disagree on "
            f"what to do in the target. {effect}"
        )
