"""Running counts of transitions, in rows of one width, so that plans seldom compile again."""

import numpy as np
from jaxtyping import Float

from bayes_irl._util.limits import check_memory
from bayes_irl.data.counts import Entries, count_starts
from bayes_irl.data.log import Log
from bayes_irl.data.space import Space
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.linear_mdp.rollouts import Rollouts, numbered_log
from bayes_irl.planning.host import plan
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.planning.task import Task

_WIDTH = 8  # slots at first; each doubling compiles the recursions again


class Visits:
    """`count[h, s, a, i]` is how often (s, a) had `outcome[s, a, i]` at stage h.

    With one stage, all stages count together. A free slot holds the outcome "elsewhere", and the
    last slot is always free.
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
    def totals(self) -> Float[np.ndarray, "#stage state action"]:
        return self.count.sum(axis=-1)

    @property
    def start(self) -> Float[np.ndarray, " state"]:
        return self.starts / self.starts.sum()

    def kernel(self, probability: Float[np.ndarray, "#stage state action slot"]) -> Kernel:
        if self._layout is None:
            stages, states, actions, width = self.count.shape
            outcome = np.broadcast_to(self.outcome, self.count.shape).ravel()
            entries = Entries(np.arange(len(outcome)) // width, outcome, (stages, states, actions))
            self._layout = lay_out(entries, 1.0 - self.space.terminated)
        return kernel_of(self._layout, probability.ravel())

    def optimal_return(self, task: Task) -> Float[np.ndarray, " reward"]:
        """Backward induction on the frequencies (Lazzati et al. 2025, Eq. 13)."""
        return self.start @ plan(task, self.kernel(normalised(self.count)))[0]


def normalised(weight: Float[np.ndarray, "*row slot"]) -> Float[np.ndarray, "*row slot"]:
    """Rows in proportion to `weight`. A row with none goes on to any state alike."""
    total = weight.sum(axis=-1, keepdims=True)
    return np.where(total > 0, weight / np.maximum(total, 1e-300), np.eye(weight.shape[-1])[-1])
