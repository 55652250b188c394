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
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.mdp.flow import Flow
from bayes_irl.mdp.known import MDP
from bayes_irl.mdp.planner import Strategy, look_ahead, plan
from bayes_irl.posterior.inspection import Posterior
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.problem import RewardProblem, pose, refuse_unbounded
from bayes_irl.rewards.task import ENDLESS, settle
from bayes_irl.screening.exact import pose_known

PerPair = Float[np.ndarray, "stage state action reward"]
_TIE = 1e-10  # of a value's size


def _posed(
    world: Any, rewards: Mapping[str, Any], legal: Any, settings: Settings
) -> tuple[RewardProblem, Kernel, Float[np.ndarray, " state"]]:
    if isinstance(world, MDP):
        return pose_known(world, rewards, legal, settings), world._kernel, world.start
    if not isinstance(world, Posterior):
        raise InputError(f"distance takes an MDP or fit(log), not {type(world).__name__}.")
    if legal is not None:
        raise InputError("With a posterior, give legal= to fit.")
    evidence, mean = world._evidence, world._fitted.mean
    if 1 < (stages := len(mean.kernel.outcome)) != settings.horizon:
        raise InputError(f"The posterior has dynamics for {stages} stages. Give horizon={stages}.")
    length = {"horizon": settings.horizon, "discount": settings.discount}
    problem = pose(rewards, evidence.space, evidence.legal, evidence.support, **length)
    return problem, mean.kernel, mean.start


def _even_optimum(task: Task, kernel: Kernel, values: np.ndarray) -> PerPair:
    """Each reward's policy that shares evenly among its best actions, whatever their order."""
    stages = []
    for stage in range(len(values)):
        worth = look_ahead(task, kernel, values, stage=stage).action_values
        top = worth.max(axis=1, keepdims=True)
        best = worth >= top - _TIE * (task.size + abs(top))
        stages.append(best / best.sum(axis=1, keepdims=True))
    return np.stack(stages)


def _visits(task: Task, kernel: Kernel, start: np.ndarray, policy: PerPair) -> PerPair:
    kept = policy.swapaxes(1, 2)
    none = np.zeros(kept.shape[1:], int)
    if task.horizon is None:
        flow, still = Flow(task, kernel), none[..., 0]
        mass = [flow.solve(own.T, still, still, right=start, transposed=True) for own in kept[0].T]
        return np.stack(mass, axis=1)[:, None] * policy
    flows = [Flow(task, kernel, stage) for stage in range(len(kernel.outcome))]
    mass = [np.repeat(start[:, None], len(task.size), axis=1)]
    for stage in range(task.horizon - 1):
        mass.append(flows[min(stage, len(flows) - 1)].forward(kept[stage] * mass[-1], none, none))
    return np.stack(mass)[:, :, None] * policy


def _lead(task: Task, kernel: Kernel, start: np.ndarray, own: int) -> Float[np.ndarray, " reward"]:
    """J*(r' - r) for one reward r and every r'."""
    gap = replace(
        task,
        pair=task.pair - task.pair[..., [own]],
        arrival=task.arrival - task.arrival[..., [own]],
        size=task.size + task.size[own],
    )
    return settle(gap, start @ plan(gap, kernel)[0])


def distance(
    world: MDP | Posterior,
    rewards: Mapping[str, Any],
    *,
    horizon: int | None = None,
    discount: float | None = None,
    legal: Any = None,
) -> pd.DataFrame:
    """How far apart rewards are, in a known `MDP` or on the mean dynamics of `fit(log)`.

    There is a row for each ordered pair: optimise the reward `used` when the right one is `true`.

    - `d_all`: the most that the two rewards disagree on any policy's return.
    - `visit_gap`: the L1 distance between the visits of their optimal policies.
    - `loss`: what the policy for `used` loses under `true`.
    - `loss_bound`: `visit_gap` times the size of `true`, which `loss` cannot exceed.
    """
    problem, kernel, start = _posed(
        world, rewards, legal, Settings(threshold=0, horizon=horizon, discount=discount)
    )
    task, count = problem.task, len(problem.names)
    if count < 2:
        raise InputError("distance compares rewards, so give two or more.")
    numbers = 5 * (task.horizon or 1) * task.pair[0].size + 20 * count**2
    check_memory(8.0 * numbers, f"Comparing {count:,} rewards", "Compare fewer at a time.")
    values = plan(task, kernel, every_stage=True)
    refuse_unbounded(problem, optimal := start @ values[0], optimal)
    policy = _even_optimum(task, kernel, values)
    visits = _visits(task, kernel, start, policy)

    def against(used: int) -> tuple[np.ndarray, ...]:
        earned = start @ plan(task, kernel, Strategy(policy=policy[..., used]))[0]
        gap = abs(visits - visits[..., [used]]).sum(axis=(0, 1, 2))
        return _lead(task, kernel, start, used), gap, problem.shortfall(optimal, earned)

    lead, gap, loss = map(np.stack, zip(*map(against, range(count)), strict=True))
    gap = np.where(task.undiscounted & (gap > ENDLESS), np.inf, gap)
    pays = task.pair.any(axis=(0, 1, 2)) | task.arrival.any(axis=(0, 1, 2))
    columns = {
        "d_all": np.maximum(np.maximum(lead, lead.T), 0),
        "visit_gap": gap,
        "loss": loss,
        "loss_bound": np.where(pays, gap * task.size, 0),
    }
    used, true = np.nonzero(~np.eye(count, dtype=bool))
    index = pd.MultiIndex.from_arrays(
        [problem.names[used], problem.names[true]], names=["used", "true"]
    )
    return pd.DataFrame({name: table[used, true] for name, table in columns.items()}, index)
