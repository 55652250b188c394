"""Would two rewards lead to different behaviour? (Lazzati et al. 2025, section 7.)

    d_all(r, r') = max over policies of |J(r) - J(r')| = max(J*(r - r'), J*(r' - r))

Remark 7.1: if π and π' are optimal for r and r', then π loses at most max|r'| · ‖d^π - d^π'‖₁
under r', where d counts a policy's discounted visits to each (stage, state, action).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.dynamics.inspection import Posterior, parts_of
from bayes_irl.dynamics.known import MDP
from bayes_irl.dynamics.transitions import TransitionPosterior, known_transitions
from bayes_irl.planning.host import Strategy, look_ahead, occupancy, plan
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.problem import RewardProblem, pose, refuse_unbounded
from bayes_irl.rewards.task import ENDLESS, settle
from bayes_irl.screening.canonical import Canonical, Square
from bayes_irl.screening.exact import pose_known

PerPair = Float[np.ndarray, "stage state action reward"]
_TIE = 1e-10  # of a value's size
_MOST_DRAWS = 200


def _posed(
    source: Any, rewards: Mapping[str, Any], legal: Any, settings: Settings
) -> tuple[RewardProblem, TransitionPosterior, Float[np.ndarray, " state"]]:
    if isinstance(source, MDP):
        problem = pose_known(source, rewards, legal, settings)
        return problem, known_transitions(source, problem.space), source.start
    if not isinstance(source, Posterior):
        raise InputError(f"distance takes an MDP or fit(log), not {type(source).__name__}.")
    if legal is not None:
        raise InputError("With a posterior, give legal= to fit.")
    evidence, fitted = parts_of(source)[:2]
    if 1 < (stages := fitted.transitions.entries.shape[0]) != settings.horizon:
        raise InputError(f"The posterior has dynamics for {stages} stages. Give horizon={stages}.")
    length = {"horizon": settings.horizon, "discount": settings.discount}
    problem = pose(rewards, evidence.space, evidence.legal, evidence.support, **length)
    return problem, fitted.transitions, fitted.start.mean


def _even_optimum(task: Task, kernel: Kernel, values: np.ndarray) -> PerPair:
    """Each reward's policy that shares evenly among its best actions, whatever their order."""
    stages = []
    for stage in range(len(values)):
        ahead = look_ahead(task, kernel, values, stage=stage).action_values
        top = ahead.max(axis=1, keepdims=True)
        best = ahead >= top - _TIE * (task.size + abs(top))
        stages.append(best / best.sum(axis=1, keepdims=True))
    return np.stack(stages)


def _lead(task: Task, kernel: Kernel, start: np.ndarray, own: int) -> Float[np.ndarray, " reward"]:
    """J*(r' - r) for one reward r and every r'."""
    gap = replace(
        task,
        pair=task.pair - task.pair[..., [own]],
        arrival=task.arrival - task.arrival[..., [own]],
        size=task.size + task.size[own],
    )
    return settle(gap, start @ plan(gap, kernel)[0])


def _by_policy(
    problem: RewardProblem, kernel: Kernel, start: Float[np.ndarray, " state"]
) -> dict[str, Square]:
    task = problem.task
    values = plan(task, kernel, every_stage=True)
    refuse_unbounded(problem, optimal := start @ values[0], optimal)
    policy = _even_optimum(task, kernel, values)
    visits = occupancy(task, kernel, Strategy(policy=policy), start)

    def against(used: int) -> tuple[np.ndarray, ...]:
        earned = start @ plan(task, kernel, Strategy(policy=policy[..., used]))[0]
        gap = abs(visits - visits[..., [used]]).sum(axis=(0, 1, 2))
        return _lead(task, kernel, start, used), gap, problem.shortfall(optimal, earned)

    lead, gap, loss = map(np.stack, zip(*map(against, range(len(optimal))), strict=True))
    gap = np.where(task.undiscounted & (gap > ENDLESS), np.inf, gap)
    nonzero = task.pair.any(axis=(0, 1, 2)) | task.arrival.any(axis=(0, 1, 2))
    return {
        "d_all": np.maximum(np.maximum(lead, lead.T), 0),
        "visit_gap": gap,
        "loss": loss,
        "loss_bound": np.where(nonzero, gap * task.size, 0),
    }


def _by_shape(
    problem: RewardProblem, dynamics: TransitionPosterior, source: Any, delta: float
) -> dict[str, Square]:
    """EPIC and STARC on the mean dynamics, and with a posterior their intervals."""
    canonical = Canonical(problem, dynamics.entries)

    def both(kernel: Kernel, probability: np.ndarray) -> tuple[Square, Square]:
        return canonical.epic(kernel, probability), canonical.starc(kernel)

    found = dict(zip(("epic", "starc"), both(dynamics.mean, dynamics.rows.mean), strict=True))
    if isinstance(source, MDP):
        return found
    _, fitted, draws, seed = parts_of(source)
    draws = min(draws, _MOST_DRAWS)
    drawn = [both(*fitted.draw(seed, index)[:2]) for index in range(draws)]
    columns = {}
    ends = np.quantile(drawn, [delta, 1 - delta], axis=0)
    for (name, mean), lower, upper in zip(found.items(), *ends, strict=True):
        columns[name] = mean
        columns[f"{name}_lower"] = np.minimum(lower, mean)
        columns[f"{name}_upper"] = np.maximum(upper, mean)
    return columns


def distance(
    world: MDP | Posterior,
    rewards: Mapping[str, Any],
    *,
    horizon: int | None = None,
    discount: float | None = None,
    legal: Any = None,
    delta: float | None = None,
) -> pd.DataFrame:
    """How far apart rewards are, in a known `MDP` or on the mean dynamics of `fit(log)`.

    Args:
        world: A known `MDP`, or the posterior from `fit`.
        rewards: Two or more rewards, as for `screen`.
        horizon: The number of decisions.
        discount: The discount. Give this, `horizon` or both.
        legal: The actions that can be played in an `MDP`. A posterior has its own.
        delta: The posterior probability beyond each end of an interval. By default, 0.05.

    Returns:
        A row for each ordered pair, which optimises the reward `used` when the right one is `true`.

        - `d_all`: the most that the two rewards disagree on any policy's return.
        - `visit_gap`: the L1 distance between the occupancies of their optimal policies.
        - `loss`: what the policy for `used` loses under `true`.
        - `loss_bound`: `visit_gap` times the size of `true`, which `loss` cannot exceed.
        - `epic` (0 to 1) and `starc` (0 to 2): distances that ignore shaping and scale.

        With a posterior, `epic` and `starc` also have a `_lower` and an `_upper` end.
    """
    if delta is not None and isinstance(world, MDP):
        raise InputError("A known MDP gives no intervals. Drop delta=, or pass fit(log).")
    settings = Settings(
        threshold=0, horizon=horizon, discount=discount, delta=0.05 if delta is None else delta
    )
    problem, dynamics, start = _posed(world, rewards, legal, settings)
    task, count = problem.task, len(problem.names)
    if count < 2:
        raise InputError("distance compares rewards, so give two or more.")
    squares = 20 if isinstance(world, MDP) else 6 * _MOST_DRAWS
    numbers = 5 * (task.horizon or 1) * task.pair[0].size + squares * count**2
    check_memory(8.0 * numbers, f"Comparing {count:,} rewards", "Compare fewer at a time.")
    columns = _by_policy(problem, dynamics.mean, start)
    columns |= _by_shape(problem, dynamics, world, settings.delta)
    used, true = np.nonzero(~np.eye(count, dtype=bool))
    index = pd.MultiIndex.from_arrays(
        [problem.names[used], problem.names[true]], names=["used", "true"]
    )
    return pd.DataFrame({name: table[used, true] for name, table in columns.items()}, index)
