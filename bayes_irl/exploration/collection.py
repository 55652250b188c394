"""The loop that every strategy runs in: plan, play a batch, look at it, and perhaps stop."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.limits import check_limit, check_memory
from bayes_irl._util.progress import check_progress, progress_bar
from bayes_irl.exploration.simulators import Offered, simulator_of
from bayes_irl.linear_mdp.rollouts import Rollouts, join

_BYTES_PER_DECISION = 150.0


class NextPolicy(NamedTuple):
    """What to play next, and the accuracy reached: twice the error allowed in J* (Eq. 7)."""

    policy: Offered
    epsilon: float = math.inf


class Explorer(Protocol):
    """A strategy. It plans again once the episodes have grown by the share `growth`."""

    growth: float

    def observe(self, played: Rollouts) -> None: ...

    def advise(self, target: float) -> NextPolicy:
        """An accuracy that is worse than `target` need not be worked out."""


class Stop(NamedTuple):
    episodes: int
    cause: str
    epsilon: float


class Collection:
    """The episodes of one or more runs. The arguments are `explore`'s, and are checked here."""

    def __init__(
        self, env: Any, horizon: Any, episodes: Any, seed: Any, progress: Any,
        epsilon: Any = None, batch: Any = None, *, numbered: bool,
    ) -> None:  # fmt: skip
        self.horizon = whole_number(horizon, "horizon")
        self.budget = whole_number(episodes, "episodes")
        self.target = -math.inf if epsilon is None else number(epsilon, "epsilon", strict=True)
        self.batch = None if batch is None else whole_number(batch, "batch")
        check_limit(self.horizon, "stages", "horizon")
        self.rng = np.random.default_rng(whole_number(seed, "seed", least=0))
        self.simulator = simulator_of(env, self.horizon, self.rng, numbered=numbered)
        self.parts: list[Rollouts] = []
        self.bar = progress_bar(check_progress(progress), "episode", total=episodes)

    def check_budget(self) -> None:
        """For a run that no rule will stop."""
        needed = _BYTES_PER_DECISION * self.budget * self.horizon
        check_memory(needed, f"A log of {self.budget:,} episodes", "Lower episodes=.")

    def run(self, explorer: Explorer, budget: int) -> Stop:
        """An interrupt keeps every finished episode, unless there is none."""
        first = len(self.parts)
        try:
            return self._run(explorer, budget)
        except KeyboardInterrupt:
            if not self.parts:
                raise
            return Stop(sum(map(len, self.parts[first:])), "interrupt", math.inf)

    def _run(self, explorer: Explorer, budget: int) -> Stop:
        spent = 0
        while True:
            policy, epsilon = explorer.advise(self.target if spent < budget else math.inf)
            if spent and epsilon <= self.target:
                return Stop(spent, "rule", epsilon)
            if spent == budget:
                return Stop(spent, "budget", epsilon)
            size = min(self.batch or int(explorer.growth * spent) + 1, budget - spent)
            first = len(self.parts)
            for part in self.simulator.play(policy, size):
                self.parts.append(part)
                self.bar.update(len(part))
            self.parts[first:] = [join(self.parts[first:])]
            explorer.observe(self.parts[-1])
            spent += size
