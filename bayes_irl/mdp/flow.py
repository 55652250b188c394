"""A kernel as SciPy matrices: for exact solves on many states, and to move occupancy forwards."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import linalg

from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task

_DIRECT_STATES = 500


class Flow:
    """One stage's dynamics over the states, then one extra node per group for "elsewhere"."""

    def __init__(self, task: Task, kernel: Kernel, stage: int = 0) -> None:
        stage = min(stage, len(kernel.outcome) - 1)
        (groups, outcomes), (_, self.states) = task.support.shape, task.group.shape
        group, width = task.group.ravel(), kernel.probability.shape[-1]
        listed = np.tile(np.arange(width), len(group)) if kernel.dense else kernel.outcome[stage]
        parts = [(np.arange(len(group)), listed, kernel.probability[stage])]
        parts += [[array[stage] for array in level] for level in kernel.spill]
        row = np.concatenate([np.repeat(own, p.shape[-1]) for own, _, p in parts])
        outcome, chance = (np.concatenate([part[i].ravel() for part in parts]) for i in (1, 2))
        keep = (chance > 0) & ((outcome < self.states) | (outcome == outcomes))
        column = np.where(outcome == outcomes, self.states + group[row], outcome)
        shape = len(group), self.states + groups
        self.rows = sparse.csr_array((chance[keep], (row[keep], column[keep])), shape)
        shared = task.support * kernel.shared
        self.shared = (shared / shared.sum(axis=1, keepdims=True))[:, : self.states]
        self.discount = task.discount

    def forward(
        self, kept: Float[np.ndarray, "action state batch"], sent: np.ndarray, target: np.ndarray
    ) -> Float[np.ndarray, "state batch"]:
        """Where mass on the pairs is one step later, discounted. `sent` goes to `target`."""
        batch = kept.shape[-1]
        moved = self.rows.T @ kept.reshape(-1, batch)
        going = (sent > 0) & (target < self.states)
        cell = (target * batch + np.arange(batch))[going]
        extreme = np.bincount(cell, sent[going], self.states * batch).reshape(-1, batch)
        rest = self.shared.T @ moved[self.states :]
        return self.discount * (moved[: self.states] + rest + extreme)

    def solve(
        self,
        kept: Any,
        sent: Any,
        target: Int[Any, "action state"],
        *,
        right: Float[Any, " state"],
        transposed: bool = False,
    ) -> Float[np.ndarray, " state"]:
        """x with (I - γ P) x = right. P weighs rows by `kept` and sends `sent` to `target`."""
        nodes, pair = self.rows.shape[1], np.flatnonzero(kept)
        weights = kept.ravel()[pair], (pair % self.states, pair)
        moves = sparse.csr_array(weights, (self.states, kept.size)) @ self.rows
        going = (sent > 0) & (target < self.states)
        moves += sparse.csr_array((sent[going], (going.nonzero()[1], target[going])), moves.shape)
        rest = sparse.csr_array(np.pad(self.shared, ((0, 0), (0, nodes - self.states))))
        matrix = sparse.eye_array(nodes) - sparse.vstack([self.discount * moves, rest])
        matrix, right = matrix.T if transposed else matrix, np.pad(right, (0, nodes - self.states))
        found = _iterate(matrix, right) if self.states > _DIRECT_STATES else None
        return (linalg.splu(matrix.tocsc()).solve(right) if found is None else found)[: self.states]


def _iterate(matrix: Any, right: Float[np.ndarray, " node"]) -> Float[np.ndarray, " node"] | None:
    """The solution by Krylov steps, or None once they stall.

    They are quick where the chain mixes fast, and there LU fills in and can take many minutes.
    They break down from a tiny or an even residual, so each run starts from neither.
    """
    found, left, uneven = np.zeros(len(right)), right, np.sin(np.arange(len(right)) ** 2.0)
    with np.errstate(all="ignore"):
        while (size := np.linalg.norm(left)) > 1e-8 * np.linalg.norm(right):
            step, _ = linalg.bicgstab(
                matrix, left / size, uneven * left / size, rtol=1e-11, maxiter=150
            )
            found += size * step
            left = right - matrix @ found
            if not np.linalg.norm(left) < size / 10:
                return None
    return found
