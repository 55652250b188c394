"""Distances between rewards that ignore shaping and scale.

Shaping a reward by the values V of random play gives the same canonical reward,

    C(s, a, o) = r(s, a, o) + γ V(o) - V(s),

for all its shaped copies. V is 0 after an ending and after the horizon.

STARC (Skalse et al. 2024) takes V under the dynamics, averages C over the outcomes, scales it to
length 1, and measures the Euclidean distance. EPIC (Gleave et al. 2021) takes V as if all outcomes
were equally likely, and measures √((1 - ρ) / 2), where ρ is the correlation of two rewards' C over
the transitions. Here every stage and legal pair counts equally, and outcomes follow the dynamics.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.data.counts import Entries
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.planning.host import look_ahead, plan, uniform_policy
from bayes_irl.planning.kernel import Kernel
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.rewards.task import settle

Square = Float[np.ndarray, "reward reward"]
Values = Float[np.ndarray, "#stage state reward"]

_SAME = 1e-10  # a smaller squared distance is rounding, at a discount near 1


@dataclass(frozen=True, eq=False)
class Canonical:
    """Rewards, and the entries whose probabilities make up any model of the dynamics."""

    problem: RewardProblem
    entries: Entries

    @cached_property
    def _pairs(self) -> Bool[np.ndarray, "state action"]:
        return self.problem.task.allowed[0].T & self.problem.space.goes_on[:, None]

    def _random_values(self, kernel: Kernel) -> Values:
        task = self.problem.task
        return plan(task, kernel, uniform_policy(task), every_stage=True)

    @cached_property
    def _even_values(self) -> Values:
        """The values of random play if every pair led evenly to all the outcomes it may have."""
        rows, outcomes = self._pairs.size, self.problem.task.support.shape[1]
        entries = Entries(np.arange(rows), np.full(rows, outcomes), (1, *self.problem.space.shape))
        return self._random_values(kernel_of(lay_out(entries, np.ones(outcomes)), np.ones(rows)))

    def _means(self, kernel: Kernel, values: Values) -> Iterator[Float[np.ndarray, "pair reward"]]:
        """Each stage's canonical rewards, averaged over the outcomes."""
        for stage, own in enumerate(values):
            ahead = look_ahead(self.problem.task, kernel, values, stage=stage).action_values
            yield (ahead - own[:, None])[self._pairs]

    def advantages(self, kernel: Kernel) -> Float[np.ndarray, "cell reward"]:
        """STARC's canonical rewards. They are linear in the reward, and 0 if all policies tie."""
        return np.concatenate([*self._means(kernel, self._random_values(kernel))])

    def starc(self, kernel: Kernel) -> Square:
        values = self._random_values(kernel)
        products = sum(part.T @ part for part in self._means(kernel, values))
        return self._apart(products / (len(values) * self._pairs.sum()), values)

    def epic(self, kernel: Kernel, probability: Float[np.ndarray, " entry"]) -> Square:
        task, values = self.problem.task, self._even_values
        arrivals = self._arrivals(kernel, probability)
        later = np.concatenate([values[1:], 0 * values[:1]]) if task.horizon else values
        endings = (0, arrivals.shape[2] - values.shape[1]), (0, 0)
        products, total = np.zeros((len(task.size),) * 2), np.zeros(len(task.size))
        for stage, mean in enumerate(self._means(kernel, values)):
            pair, arrival, weight = (
                part[min(stage, len(part) - 1)] for part in (task.pair, task.arrival, arrivals)
            )
            # The variance over outcomes is E[T²] - E[T]², with T the part of C that they affect.
            table = arrival + task.discount * np.pad(later[stage], endings)
            table, weight = table.reshape(weight.size, -1), weight.ravel()
            centre = weight @ table / weight.sum()
            expected = mean + (values[stage] - pair).swapaxes(0, 1)[self._pairs] - centre
            table = table - centre
            products += mean.T @ mean + (table.T * weight) @ table - expected.T @ expected
            total += mean.sum(axis=0)
        cells = len(values) * self._pairs.sum()
        return self._apart(products / cells - np.outer(total, total) / cells**2, values) / 2

    def _arrivals(
        self, kernel: Kernel, probability: Float[np.ndarray, " entry"]
    ) -> Float[np.ndarray, "#stage group outcome"]:
        """The probability of each outcome, summed over the pairs of each group."""
        task, entries = self.problem.task, self.entries
        stage, state, action = np.unravel_index(entries.row, entries.shape)
        shape = entries.shape[0], len(task.support), task.support.shape[1] + 1
        cell = np.ravel_multi_index((stage, task.group[action, state], entries.outcome), shape)
        weight = probability[: len(cell)] * self._pairs[state, action]
        listed = np.bincount(cell, weight, np.prod(shape)).reshape(shape)
        shared = task.support * kernel.shared
        return listed[..., :-1] + listed[..., -1:] * shared / shared.sum(axis=1, keepdims=True)

    def _apart(self, products: Square, values: Values) -> Square:
        """Distances between vectors with these inner products, once each has length 1 or 0."""
        size = settle(self.problem.task, abs(values[:, self._pairs.any(axis=1)]).max(axis=(0, 1)))
        length = np.sqrt(products.diagonal().clip(0))
        real = length > 100 * self.problem.rounding(size)
        scale = np.where(np.isfinite(size), real / np.where(real, length, 1), np.nan)
        square = 1.0 * real + real[:, None] - 2 * products * scale * scale[:, None]
        return np.sqrt(np.where(square < _SAME, 0, square))
