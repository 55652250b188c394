"""Exact noncompatibility in a known model."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayes_irl._util.errors import InputError
from bayes_irl.dynamics.known import MDP, arrays_of, check_stages, known_kernel, staged_policy
from bayes_irl.planning.host import Strategy, plan
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.masks import legal_mask, support_of
from bayes_irl.rewards.objectives import Objective, least_noncompatibility
from bayes_irl.rewards.problem import RewardProblem, pose, refuse_unbounded
from bayes_irl.screening.scale import find_scale


def pose_known(
    mdp: Any, rewards: Mapping[str, Any], legal: Any, settings: Settings
) -> RewardProblem:
    if not isinstance(mdp, MDP):
        raise InputError(f"mdp must be an MDP, not {type(mdp).__name__}.")
    check_stages(mdp, settings.horizon)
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
        horizon=settings.horizon,
        discount=settings.discount,
        objective=settings.objective,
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
    settings = Settings(
        threshold=0,
        horizon=horizon,
        discount=discount,
        suboptimality=suboptimality,
        scale=scale,
        objective=objective,
    )
    problem = pose_known(mdp, rewards, legal, settings).centred()
    task, staged = problem.task, staged_policy(mdp, policy, settings.horizon)
    illegal = staged.any(axis=0) & ~task.allowed[0].T & problem.space.goes_on[:, None]
    for state, action in zip(*illegal.nonzero(), strict=True):
        raise InputError(f"The policy plays action {action} in state {state}, which legal forbids.")
    optimal = mdp.start @ plan(task, known_kernel(mdp))[0]
    expert = mdp.start @ plan(task, known_kernel(mdp), Strategy(policy=staged))[0]
    refuse_unbounded(problem, optimal, expert)
    gap = problem.shortfall(optimal, expert)
    if scale == "relative":
        gap = find_scale(problem, task, known_kernel(mdp), mdp.start, scale).of(gap)
    found = least_noncompatibility(gap, gap, settings.suboptimality)
    return pd.Series(found, index=problem.names, name="noncompatibility")
