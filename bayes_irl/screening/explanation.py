"""Why a reward got its verdict, on the posterior-mean model.

The losses are the terms of the performance difference lemma: J* - J^expert is the sum, over the
expert's discounted visits to (s, a), of V*(s) - Q*(s, a).
"""

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int
from scipy.special import xlogy

from bayes_irl.dynamics.joint import Draw
from bayes_irl.planning.host import (
    BEST,
    OPTIMAL,
    Strategy,
    look_ahead,
    plan,
    state_occupancy,
)
from bayes_irl.planning.task import Task
from bayes_irl.rewards.objectives import in_units
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.scale import Scale

PerPair = Float[np.ndarray, "state action reward"]


def explanation_group(
    problem: RewardProblem,
    optimum: Task,
    mean: Draw,
    witness: Strategy,
    uncovered: Float[np.ndarray, "#stage state action"] | None,
    scale: Scale,
    trivial: Bool[np.ndarray, " reward"],
) -> xr.Dataset:
    values = plan(optimum, mean.kernel, every_stage=True)
    gain = None if uncovered is None else _gains(optimum, mean, uncovered)  # needs the most memory
    loss, visits, best = _losses(problem.task, optimum, mean, values)

    def scaled(amount: PerPair) -> PerPair:
        if problem.objective == "ratio":
            amount = in_units(amount, mean.start @ values[0])
        return np.where(scale.unit == 0, amount * ~trivial, scale.of(amount))

    actions = witness.actions if witness.policy is None else witness.policy.argmax(axis=2)
    axes = ("state", "action", "reward")
    return xr.Dataset(
        {
            "loss": (axes, scaled(loss)),
            "visits": (axes[:2], visits),
            "best_action": (("state", "reward"), best),
            "gain": (axes, np.zeros(loss.shape) if gain is None else scaled(gain)),
            "witness": (("stage", "state", "reward"), actions.astype(np.int32)),
        }
    )


def _losses(
    task: Task, optimum: Task, mean: Draw, values: Float[np.ndarray, "#stage state reward"]
) -> tuple[PerPair, Float[np.ndarray, "state action"], Int[np.ndarray, "state reward"]]:
    """Each pair's loss and discounted visits, and the action that would have lost least."""
    visits = np.zeros(mean.policy.shape[1:])
    loss, regret = np.zeros((2, *visits.shape, len(task.size)))
    occupancy = state_occupancy(task, mean.kernel, Strategy(policy=mean.policy), mean.start)
    for stage, mass in enumerate(occupancy):
        policy = mean.policy[min(stage, len(mean.policy) - 1), ..., None]
        value = look_ahead(task, mean.kernel, values, stage=stage).action_values
        behind = np.where(np.isinf(value), 0, values[stage][:, None] - value)
        behind[abs(behind) <= 1e-12 * (task.size + abs(values[stage]))[:, None]] = 0
        loss += mass[:, None] * (policy * behind + task.noise.temperature * xlogy(policy, policy))
        regret += mass[:, None] * behind
        visits += mass * policy[..., 0]
    allowed = optimum.allowed.max(axis=0).T[..., None]
    return loss, visits, np.where(allowed, regret, np.inf).argmin(axis=1).astype(np.int32)


def _gains(task: Task, mean: Draw, uncovered: Float[np.ndarray, "#stage state action"]) -> PerPair:
    """What the best-case optimum expects of each uncovered pair, beyond the model's guess."""
    gain = np.zeros((*uncovered.shape[1:], len(task.size)))
    hopeful = OPTIMAL.sending(uncovered, BEST)
    values = plan(task, mean.kernel, hopeful, every_stage=True)
    for stage, mass in enumerate(state_occupancy(task, mean.kernel, hopeful, mean.start)):
        hoped, guessed = (
            look_ahead(task, mean.kernel, values, strategy, stage).action_values
            for strategy in (hopeful, OPTIMAL.sending(0 * uncovered, BEST))
        )
        chosen = hoped.argmax(axis=1)[:, None] == np.arange(gain.shape[1])[:, None]
        gain += mass[:, None] * np.subtract(hoped, guessed, where=chosen, out=np.zeros(gain.shape))
    return gain
