"""The scale in which C is given. The unit is how far random play falls short: J* - J^uniform."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bayes_irl.planning.host import plan, policy_return, uniform_policy
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.objectives import in_units
from bayes_irl.rewards.problem import RewardProblem, refuse_rewards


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
