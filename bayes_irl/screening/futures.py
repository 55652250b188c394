"""Logs like a screen's own, simulated in a draw from its posterior."""

from dataclasses import replace

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import count_starts
from bayes_irl.data.log import Log
from bayes_irl.dynamics.dirichlet.policy import dirichlet_policy
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.dynamics.model import dynamics_of
from bayes_irl.dynamics.predictive import cut_offs, simulate
from bayes_irl.dynamics.program.program import Program
from bayes_irl.rewards.returns import episodes
from bayes_irl.screening.inputs import Inputs
from bayes_irl.uncertainty.rows import DirichletRows


class Loggers:
    """The posterior of what made each log: the same dynamics, and its own policy and start."""

    def __init__(self, inputs: Inputs, fitted: Fitted, asked: str) -> None:
        if isinstance(dynamics_of(inputs.model), Program):
            raise InputError(
                f"{asked} refits the model many times, so it takes no NumPyro program."
            )
        self.evidence, self.horizon = inputs.evidence, inputs.settings.horizon
        space, behavior = self.evidence.space, self.evidence.behavior
        self.played = [episodes(log, space, inputs.problem.task) for log in self.evidence.logs]
        self.fitted = [fitted]
        if behavior is not None:
            own = replace(self.evidence, expert=behavior)
            policy = dirichlet_policy(own, self.horizon, None, None)
            start = DirichletRows(count_starts(behavior))
            self.fitted.append(replace(fitted, policy=policy, start=start))

    def draw(self, seed: int, index: int) -> list[Draw]:
        return [fitted.draw(seed, index) for fitted in self.fitted]

    def simulate(self, which: int, model: Draw, count: int, rng: np.random.Generator) -> Log:
        """Episodes that are cut off as those of log number `which` are."""
        limits = np.sort(cut_offs(self.played[which], self.horizon, rng))
        lengths = np.maximum(rng.choice(limits, count), 1)
        return simulate(self.evidence, self.fitted[0].transitions.entries, model, lengths, rng)
