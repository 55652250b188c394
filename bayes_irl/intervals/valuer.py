"""Returns in one world after another, each solve starting from the mean world's answer."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.mdp.planner import Strategy, plan

_TOLERANCE = 1e-5  # of the largest possible value; far below a posterior's spread


@dataclass(eq=False)
class Valuer:
    """The first values computed under a name are the guess for every later solve of that name.

    So one pass must be made before the draws are shared out, or their order would matter.
    """

    guesses: dict[str, np.ndarray] = field(default_factory=dict)
    found: dict[str, np.ndarray] = field(default_factory=dict)  # in this world

    def __call__(
        self,
        name: str,
        task: Task,
        kernel: Kernel,
        start: Float[np.ndarray, " state"],
        strategy: Strategy,
        like: str | None = None,
    ) -> Float[np.ndarray, " reward"]:
        """The return. `like` names an earlier solve in this world that is a better guess."""
        if task.horizon is not None:
            self.found[name] = plan(task, kernel, strategy)
        else:
            if name not in self.guesses:
                self.guesses[name] = plan(task, kernel, strategy, tolerance=_TOLERANCE / 100)
            guess = self.guesses[name] if like is None else self.found[like]
            self.found[name] = plan(task, kernel, strategy, guess=guess, tolerance=_TOLERANCE)
        return start @ self.found[name][0]
