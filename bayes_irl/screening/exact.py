"""Noncompatibility in a known `MDP`, and the scale in which it is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.arguments import choice
from bayes_irl._util.errors import InputError
from bayes_irl.dynamics.known import MDP, arrays_of, check_stages, known_kernel, staged_policy
from bayes_irl.planning.host import Strategy, plan, policy_return, uniform_policy
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.masks import legal_mask, support_of
from bayes_irl.rewards.problem import (
    Objective,
    RewardProblem,
    check_suboptimality,
    in_units,
    least_noncompatibility,
    pose,
    refuse_rewards,
    refuse_unbounded,
)
from bayes_irl.uncertainty.options import Options


class Scale(NamedTuple):
    unit: Float[np.ndarray, " reward"]
    relative: bool

    def of(self, shortfall: Float[np.ndarray, "*batch reward"]) -> np.ndarray:
        return in_units(shortfall, self.unit) if self.relative else shortfall


def find_scale(
    problem: RewardProblem,
    optimum: Task,
    kernel: Kernel,
    start: Float[np.ndarray, " state"],
    scale: str,
) -> Scale:
    """`optimum` is the problem's task, perhaps with fewer actions allowed."""
    uniform = policy_return(problem.task, kernel, uniform_policy(optimum).policy, start)
    unit = problem.shortfall(start @ plan(optimum, kernel)[0], uniform)
    fault = 'has no finite unit: random play may never end. Use scale="absolute", or a horizon.'
    refuse_rewards(problem, np.isinf(unit) & (scale == "relative"), fault)
    return Scale(unit, scale == "relative")


def pose_known(
    mdp: Any, rewards: Mapping[str, Any], legal: Any, options: Options, objective: Any = "return"
) -> RewardProblem:
    if not isinstance(mdp, MDP):
        raise InputError(f"mdp must be an MDP, not {type(mdp).__name__}.")
    check_stages(mdp, options.horizon)
    space = arrays_of(mdp).space
    mask = legal_mask(legal, space)
    stuck = mask.sum(axis=1) == 0
    if (stuck & space.goes_on).any():
        raise InputError(
            f"No action is legal in state {(stuck & space.goes_on).argmax()}. "
            "Make it terminal, or widen legal=."
        )
    return pose(
        rewards,
        space,
        mask | stuck[:, None],
        support_of(None, space),
        horizon=options.horizon,
        discount=options.discount,
        objective=objective,
    )


def noncompatibility(
    mdp: MDP,
    policy: Any,
    rewards: Mapping[str, Any],
    *,
    horizon: int | None = None,
    discount: float | None = None,
    suboptimality: tuple[float, float] = (0, 0),
    scale: str = "absolute",
    legal: Any = None,
    objective: Objective = "return",
) -> pd.Series:
    """The exact C of each reward, for an (S, A) or (H, S, A) policy. Options are `screen`'s."""
    options = Options(horizon=horizon, discount=discount)
    allowed = check_suboptimality(suboptimality)
    scale = choice(scale, "scale", ("absolute", "relative"))
    problem = pose_known(mdp, rewards, legal, options, objective).centred()
    task, staged = problem.task, staged_policy(mdp, policy, options.horizon)
    illegal = staged.any(axis=0) & ~task.allowed[0].T & problem.space.goes_on[:, None]
    if illegal.any():
        state, action = np.argwhere(illegal)[0]
        raise InputError(f"The policy plays action {action} in state {state}, which legal forbids.")
    optimal = mdp.start @ plan(task, known_kernel(mdp))[0]
    expert = mdp.start @ plan(task, known_kernel(mdp), Strategy(policy=staged))[0]
    refuse_unbounded(problem, optimal, expert)
    gap = problem.shortfall(optimal, expert)
    if scale == "relative":
        gap = find_scale(problem, task, known_kernel(mdp), mdp.start, scale).of(gap)
    found = least_noncompatibility(gap, gap, allowed)
    return pd.Series(found, index=problem.names, name="noncompatibility")
