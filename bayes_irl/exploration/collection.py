"""The loop that every strategy runs in: plan, play a batch, count it, and perhaps stop."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.limits import check_memory
from bayes_irl._util.threads import check_progress, progress_bar
from bayes_irl.data.counts import Entries, Space, count_starts
from bayes_irl.data.log import Log
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.exploration.simulators import Offered, simulator_of
from bayes_irl.linear_mdp.rollouts import Rollouts, join, numbered_log
from bayes_irl.planning.host import plan
from bayes_irl.planning.kernel import Layout
from bayes_irl.planning.task import Task
from bayes_irl.uncertainty.options import Options

_WIDTH = 8  # slots at first; each doubling compiles the recursions again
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
        self, env: Any, options: Options, episodes: Any, progress: Any,
        epsilon: Any = None, batch: Any = None, *, numbered: bool,
    ) -> None:  # fmt: skip
        self.horizon = whole_number(options.horizon, "horizon")
        self.budget = whole_number(episodes, "episodes")
        self.target = -math.inf if epsilon is None else number(epsilon, "epsilon", strict=True)
        self.batch = None if batch is None else whole_number(batch, "batch")
        self.rng = np.random.default_rng(options.seed)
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


class Visits:
    """`count[h, s, a, i]` is how often (s, a) had `outcome[s, a, i]` at stage h.

    With one stage, all stages count together. Rows have one width, so that plans seldom compile
    again. A free slot holds the outcome "elsewhere", and the last slot is always free.
    """

    def __init__(self, space: Space, stages: int) -> None:
        self.space, self.free = space, len(space.next_state)
        check_memory(
            96.0 * stages * np.prod(space.shape) * _WIDTH,
            f"Counting visits to {len(space.states):,} states",
            "Merge states, or use exploration.explore_linear.",
        )
        self.outcome = np.full((*space.shape, min(self.free + 1, _WIDTH)), self.free, np.int32)
        self.count = np.zeros((stages, *self.outcome.shape))
        self.starts = np.zeros(len(space.states))
        self._layout: Layout | None = None

    def add(self, log: Log | Rollouts) -> None:
        if isinstance(log, Rollouts):
            log = numbered_log(log, self.space.states, self.space.actions)
        pair, outcome = (log.state, log.action), self.space.outcome(log.next_state, log.terminated)
        found = self.outcome[pair] == outcome[:, None]
        if (new := ~found.any(axis=1)).any():
            for cell in np.unique(np.stack([*pair, outcome])[:, new], axis=1).T:
                self._admit(*cell)
            found = self.outcome[pair] == outcome[:, None]
        np.add.at(self.count, (log.stage % len(self.count), *pair, found.argmax(axis=1)), 1)
        self.starts += count_starts(log)

    def _admit(self, state: int, action: int, outcome: int) -> None:
        slot = int(np.count_nonzero(self.outcome[state, action] != self.free))
        if slot + 1 == self.outcome.shape[-1]:
            more = [(0, 0)] * 3 + [(0, min(slot + 1, self.free - slot))]
            self.outcome = np.pad(self.outcome, more[1:], constant_values=self.free)
            self.count = np.pad(self.count, more)
        self.outcome[state, action, slot], self._layout = outcome, None

    @property
    def frequencies(self) -> Float[np.ndarray, "#stage state action slot"]:
        """A pair that was never played leads elsewhere: to any state alike."""
        totals, elsewhere = self.count.sum(axis=-1, keepdims=True), np.eye(self.count.shape[-1])[-1]
        return np.where(totals > 0, self.count / np.maximum(totals, 1), elsewhere)

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            stages, states, actions, width = self.count.shape
            outcome = np.broadcast_to(self.outcome, self.count.shape).ravel()
            entries = Entries(np.arange(len(outcome)) // width, outcome, (stages, states, actions))
            self._layout = lay_out(entries, 1.0 - self.space.terminated)
        return self._layout

    def optimal_return(self, task: Task) -> Float[np.ndarray, " reward"]:
        """Backward induction on the frequencies (Lazzati et al. 2025, Eq. 13)."""
        values = plan(task, kernel_of(self.layout, self.frequencies.ravel()))[0]
        return self.starts / self.starts.sum() @ values
