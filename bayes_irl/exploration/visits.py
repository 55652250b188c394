"""Running counts of transitions, kept in the planner's fixed-width form."""

import numpy as np
from jaxtyping import Float

from bayes_irl._util.limits import check_memory
from bayes_irl.data.space import Space
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.linear.rollouts import Rollouts, steps_of
from bayes_irl.mdp.planner import plan

_WIDTH = 8  # slots at first; each doubling compiles the recursions again


class Visits:
    """`count[h, a, s, i]` is how often (s, a) had `outcome[a, s, i]` at stage h.

    With one stage, all stages count together. A free slot holds the outcome "elsewhere".
    """

    def __init__(self, space: Space, stages: int) -> None:
        (states, actions), self.space, self.free = space.shape, space, len(space.next_state)
        check_memory(
            48.0 * stages * states * actions * _WIDTH,
            f"Counting visits to {states:,} states",
            "Merge states, or use exploration.explore_linear.",
        )
        self.outcome = np.full((actions, states, min(self.free, _WIDTH)), self.free, np.int32)
        self.count = np.zeros((stages, *self.outcome.shape))
        self.starts = np.zeros(states)

    def add(self, played: Rollouts) -> None:
        steps = steps_of(played)
        pair = (steps.action, steps.state)
        outcome = self.space.outcome(steps.next_state, steps.terminated)
        found = self.outcome[pair] == outcome[:, None]
        if (new := ~found.any(axis=1)).any():
            for cell in np.unique(np.stack([*pair, outcome])[:, new], axis=1).T:
                self._admit(*cell)
            found = self.outcome[pair] == outcome[:, None]
        np.add.at(self.count, (steps.stage % len(self.count), *pair, found.argmax(axis=1)), 1)
        np.add.at(self.starts, played.states[:, 0], 1)

    def _admit(self, action: int, state: int, outcome: int) -> None:
        slot = int(np.count_nonzero(self.outcome[action, state] != self.free))
        if slot == self.outcome.shape[-1]:
            more = [(0, 0)] * 3 + [(0, min(slot, self.free - slot))]
            self.outcome = np.pad(self.outcome, more[1:], constant_values=self.free)
            self.count = np.pad(self.count, more)
        self.outcome[action, state, slot] = outcome

    @property
    def totals(self) -> Float[np.ndarray, "#stage action state"]:
        return self.count.sum(axis=-1)

    @property
    def start(self) -> Float[np.ndarray, " state"]:
        return self.starts / self.starts.sum()

    def kernel(self, weight: Float[np.ndarray, "#stage action state slot"]) -> Kernel:
        """Rows in proportion to `weight`. A row with none goes on to any state alike."""
        total = weight.sum(axis=-1, keepdims=True)
        empty, width = total == 0, weight.shape[-1]
        return Kernel(
            outcome=np.where(empty, np.int32(self.free), self.outcome),
            probability=np.where(empty, 1 / width, weight / (total + empty)),
            shared=1.0 - self.space.terminated,
        )

    def optimal_return(self, task: Task) -> Float[np.ndarray, " reward"]:
        """Backward induction on the frequencies (Lazzati et al. 2025, Eq. 13)."""
        return self.start @ plan(task, self.kernel(self.count))[0]
