"""The loop that every strategy runs in: plan, play a batch, look at it, and perhaps stop."""

import math
from typing import NamedTuple, Protocol

from tqdm.auto import tqdm

from bayes_irl.exploration.simulators import Policy, Simulator
from bayes_irl.linear.rollouts import Rollouts, join


class Advice(NamedTuple):
    """What to play next, and the accuracy reached: twice the error allowed in J* (Eq. 7)."""

    policy: Policy
    epsilon: float = math.inf


class Explorer(Protocol):
    """A strategy. It plans again once the episodes have grown by the share `growth`."""

    growth: float

    def observe(self, played: Rollouts) -> None: ...

    def advise(self, target: float) -> Advice:
        """An accuracy that is worse than `target` need not be worked out."""


class Outcome(NamedTuple):
    episodes: int
    stopped: str
    epsilon: float


class Collection:
    """The episodes of one or more runs."""

    def __init__(
        self, simulator: Simulator, budget: int, batch: int | None, progress: bool | None
    ) -> None:
        self.simulator, self.batch = simulator, batch
        self.parts: list[Rollouts] = []
        hidden = None if progress is None else not progress
        self.bar = tqdm(total=budget, unit="episode", disable=hidden, delay=0 if progress else 2)

    def run(self, explorer: Explorer, budget: int, epsilon: float | None) -> Outcome:
        """An interrupt keeps every finished episode, unless there is none."""
        first = len(self.parts)
        try:
            return self._run(explorer, budget, -math.inf if epsilon is None else epsilon)
        except KeyboardInterrupt:
            if not self.parts:
                raise
            return Outcome(sum(map(len, self.parts[first:])), "interrupt", math.inf)

    def _run(self, explorer: Explorer, budget: int, target: float) -> Outcome:
        spent = 0
        while True:
            advice = explorer.advise(target if spent < budget else math.inf)
            if spent and advice.epsilon <= target:
                return Outcome(spent, "rule", advice.epsilon)
            if spent == budget:
                return Outcome(spent, "budget", advice.epsilon)
            size = min(self.batch or int(explorer.growth * spent) + 1, budget - spent)
            first = len(self.parts)
            for part in self.simulator.play(advice.policy, size):
                self.parts.append(part)
                self.bar.update(len(part))
            self.parts[first:] = [join(self.parts[first:])]
            explorer.observe(self.parts[-1])
            spent += size
